# Completion for bash, and for zsh after bashcompinit. It reads the command's own help.
_yoke() {
  local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]} words
  if ((COMP_CWORD == 1)); then
    words=$("${COMP_WORDS[0]}" --help | awk '/^  [a-z]+  / { print $1 }')
  else
    words=$("${COMP_WORDS[0]}" "${COMP_WORDS[1]}" --help 2>/dev/null |
      WORD=$word BEFORE=$before awk '
        !/^  --/ { next }
        ENVIRON["WORD"] ~ /^-/ { print $1 }
        $1 == ENVIRON["BEFORE"] && $2 ~ /\|/ { gsub(/[][|]/, " ", $2); print $2 }')
  fi
  # shellcheck disable=SC2207
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}
complete -o default -F _yoke yoke
