#!/usr/bin/env bash
# dist.sh [NAME [PROGRAM...]] packs the build, and any further programs from it, as
# build/NAME.tar.gz. It unpacks anywhere, and brings its own shared libraries.
set -euo pipefail
cd "$(dirname "$0")/.."
build=${YOKE_BUILD:-build}
name=${1:-$("$build/yoke" --version | tr ' ' -)-linux-$(uname -m)}
programs=(yoke "${@:2}")

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/$name
mkdir -p "$root"/{bin,lib,licenses}
cp -r include docs examples README.md LICENSE "$root"
cp "${programs[@]/#/$build/}" "$root/bin"
cp -L "$build/libyoke.so.0" "$root/lib"
ln -s libyoke.so.0 "$root/lib/libyoke.so"
if [[ -f $build/libyoke_cuda.so ]]; then
  cp "$build/libyoke_cuda.so" "$root/lib"
else
  echo "warning: this build has no CUDA module, so the tarball will use only the CPU" >&2
fi
# It uses the machine's own Open MPI, which has to match its mpirun.
[[ ! -f $build/libyoke_mpi.so ]] || cp "$build/libyoke_mpi.so" "$root/lib"

scripts/bundled-libraries.sh "$root/licenses" "${programs[@]/#/$build/}" |
  while read -r library path; do cp -L "$path" "$root/lib/$library"; done
# shellcheck disable=SC2016
find "$root"/{bin,lib} -type f -exec patchelf --set-rpath '$ORIGIN/../lib' {} \;

tar --create --gzip --owner 0 --group 0 --file "$build/$name.tar.gz" --directory "$stage" "$name"
glibc=$(objdump -p "$root"/{bin,lib}/* | grep -o 'GLIBC_[0-9.]\+' | sort -V | tail -n 1)
echo "$build/$name.tar.gz needs glibc ${glibc#GLIBC_} or later"
