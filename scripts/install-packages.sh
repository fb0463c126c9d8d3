#!/usr/bin/env bash
# Installs the missing Debian or Ubuntu packages of the named groups: build, dist, test, python.
set -euo pipefail

declare -A groups=(
  [build]="build-essential cmake pkg-config ca-certificates libdnnl-dev libjansson-dev
           libpcre2-dev libutf8proc-dev libcurl4-openssl-dev libssl-dev zlib1g-dev
           libxxhash-dev libarchive-dev libzstd-dev liblzma-dev libbz2-dev nettle-dev
           libopenmpi-dev"
  [dist]="patchelf"
  [test]="git libcmocka-dev fortunes fortunes-de openmpi-bin iproute2 groff-base
          ccache ninja-build libclang-rt-dev"
  [python]="python3 python3-venv"
)

missing=()
for group in "$@"; do
  for package in ${groups[$group]}; do
    state=$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) || true
    [[ $state == installed ]] || missing+=("$package")
  done
done
((${#missing[@]})) || exit 0

if ! command -v apt-get >/dev/null; then
  echo "There is no apt-get here. If a step fails, install what Debian calls: ${missing[*]}" >&2
  exit 0
fi
echo "Installing ${missing[*]}" >&2
as_root=(env DEBIAN_FRONTEND=noninteractive)
((EUID == 0)) || as_root=(sudo "${as_root[@]}")
# One broken source fails the update, though the others may have all that is needed.
"${as_root[@]}" apt-get -qq update || true
"${as_root[@]}" apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends \
  "${missing[@]}" >/dev/null
