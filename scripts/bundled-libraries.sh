#!/usr/bin/env bash
# bundled-libraries.sh LICENSES PROGRAM... prints the name and path of each shared library that must
# travel with the programs, and copies the libraries' licences to the folder LICENSES.
set -euo pipefail
mkdir -p "$1"
# It is linked statically, so ldd does not show it.
[[ ! -f /usr/share/doc/libarchive-dev/copyright ]] || cp /usr/share/doc/libarchive-dev/copyright "$1/libarchive"

# Every Linux has the first kind, and must use its own. NVIDIA's are loaded at run time.
left_out='^(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+|yoke))\.so'

# The distribution's folder comes first, because CUDA has a libOpenCL too, which oneDNN links.
libraries=$(LD_LIBRARY_PATH=/usr/lib/$(cc -print-multiarch) ldd "${@:2}" |
  awk '$2 == "=>" { print $1, $3 }' | sort -u | grep -Ev "$left_out")
echo "$libraries"

# dpkg knows some by their path in /lib, and some in /usr/lib. Patterns would take it seconds.
mapfile -t paths < <(awk '{ sub("^/usr", "", $2); print $2; print "/usr" $2 }' <<<"$libraries")
{ dpkg-query --search "${paths[@]}" 2>/dev/null || true; } | cut -d: -f1 |
  while read -r package; do
    [[ ! -f /usr/share/doc/$package/copyright ]] || cp "/usr/share/doc/$package/copyright" "$1/$package"
  done
