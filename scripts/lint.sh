#!/usr/bin/env bash
# lint.sh VENV [PART...] checks all code with the linters in that virtual environment. The parts are
# format, which is quick, and analysis, which needs the test builds.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$(realpath "$1")/bin:$PATH
shift

mapfile -t code < <(find bench examples include src tests tools -path tests/released -prune -o \
  -regex '.*\.\(c\|cpp\|h\|cu\|cuh\)' -print)

check_format() {
  clang-format --dry-run --Werror "${code[@]}"
  ruff format --check --quiet
  ruff check --quiet
}

check_analysis() {
  mypy
  python scripts/tidy.py
}

(($#)) || set -- format analysis
for part in "$@"; do "check_$part"; done
