#!/usr/bin/env bash
# Checks the format and lints all code. The argument is the virtual environment with the linters.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$(realpath "$1")/bin:$PATH

mapfile -t code < <(find bench examples include src tests tools -regex '.*\.\(c\|h\|cu\|cuh\)')
clang-format --dry-run --Werror "${code[@]}"
ruff format --check --quiet
ruff check --quiet
mypy

# The sanitized build compiles everything, CUDA's kernels too. Only gcc's own folder has the
# headers of OpenMP and the sanitizers.
# At its usual depth for each function, the analyzer would take a quarter of CI's time.
mkdir -p build/lint
echo '#define __malloc__(...) __malloc__' > build/lint/omp.h
echo "#include \"$(cc -print-file-name=include/omp.h)\"" >> build/lint/omp.h
ln -sfn "$(cc -print-file-name=include/sanitizer)" build/lint/sanitizer
printf '%s\n' "${code[@]}" | grep -E '\.cu?$' |
  xargs --max-procs "$(nproc)" --max-args 4 clang-tidy --quiet -p build/sanitized \
    --extra-arg=-isystem"$PWD/build/lint" --extra-arg=-fno-sanitize=all \
    --extra-arg=-fno-caret-diagnostics \
    --extra-arg={-Xclang,-analyzer-config,-Xclang,max-nodes=40000}
