#!/usr/bin/env bash
# dist.sh [NAME [PROGRAM...]] packs what `make install` gives, and any further programs from the build, as
# build/NAME.tar.gz. It unpacks anywhere, and brings its own shared libraries.
set -euo pipefail
cd "$(dirname "$0")/.."
build=${YOKE_BUILD:-build}
name=${1:-$("$build/yoke" --version | tr ' ' -)-linux-$(uname -m)}
tarball=${YOKE_DIST:-$build}/$name.tar.gz
programs=(yoke "${@:2}")

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/$name
cmake --install "$build" --prefix "$root" >/dev/null
for program in "${@:2}"; do cp "$build/$program" "$root/bin"; done
[[ -f $root/lib/libyoke_cuda.so ]] ||
  echo "warning: this build has no CUDA module, so the tarball will use only the CPU" >&2

# Not those of the MPI module: the machine's own Open MPI has to match its mpirun.
scripts/bundled-libraries.sh "$root/licenses" "${programs[@]/#/$build/}" |
  while read -r library path; do cp -L "$path" "$root/lib/$library"; done
# shellcheck disable=SC2016
find "$root"/{bin,lib} -maxdepth 1 -type f -exec patchelf --set-rpath '$ORIGIN/../lib' {} \;

tar --create --use-compress-program "gzip -${GZIP_LEVEL:-6}" --owner 0 --group 0 \
  --file "$tarball" --directory "$stage" "$name"
glibc=$(objdump -p "$root"/{bin/*,lib/*.so*} | grep -o 'GLIBC_[0-9.]\+' | sort -V | tail -n 1)
echo "$tarball needs glibc ${glibc#GLIBC_} or later"
