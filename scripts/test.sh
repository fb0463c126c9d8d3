#!/usr/bin/env bash
# Installs what is missing, then runs the linters and the tests. Arguments go to pytest.
# Stages overlap, so that no core idles while one downloads, links or waits. It ends with their times.
set -euo pipefail
cd "$(dirname "$0")/.."
export VENV=${VENV:-.venv}
unset PYTHONDONTWRITEBYTECODE # or each of many processes would compile PyTorch anew
# Huge pages for malloc spare the compilers, the linters and Python most of their page faults.
export GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.top_pad=16777216
logs=$(mktemp -d)
declare -A running

# timed NAME COMMAND... runs a stage. In a subshell, other stages that end do not count as its time.
timed() (
  TIMEFORMAT="%0R %0U %0S $1"
  { time "${@:2}" 2>&3; } 3>&2 2>>"$logs/times"
)

# The same in the background. Its output is kept until it is finished.
start() {
  set -m # a process group of its own, so that all of it can be stopped
  timed "$@" &>"$logs/$1.log" </dev/null &
  set +m
  running[$1]=$!
}

finish() {
  local status=0
  wait "${running[$1]}" || status=$?
  unset "running[$1]"
  cat "$logs/$1.log"
  ((status == 0)) || { echo "error: the stage $1 failed" >&2 && exit "$status"; }
}

report() {
  for group in "${running[@]}"; do kill -- "-$group" 2>/dev/null || true; done
  printf '%6s %6s %6s  %s\n' wall user system "seconds of each stage, $SECONDS in all"
  awk '{ printf "%6s %6s %6s  %s\n", $1, $2, $3, $4; user += $2; kernel += $3 }
       END { printf "%6s %6s %6s  all\n", "", user, kernel }' "$logs/times"
  rm -rf "$logs"
}
trap report EXIT

timed packages scripts/install-packages.sh build test dist
start python scripts/install-python.sh "$VENV"
[[ ${CMAKE_FLAGS:-} == *YOKE_CUDA=OFF* ]] || start cuda scripts/install-cuda.sh
timed sanitized-build make sanitized-build
start threads-build make threads-build
finish python
[[ ! -v running[cuda] ]] || finish cuda

start models "$VENV/bin/python" tests/python/fetch_models.py
timed format scripts/lint.sh "$VENV" format
timed tested-build make tested-build
finish threads-build

# It takes only the time that the tests leave, since some of them have deadlines.
start analysis nice -n 19 scripts/lint.sh "$VENV" analysis
export OMP_WAIT_POLICY=passive # the tests share the cores, so their threads must not spin
timed ctest ctest --test-dir build/sanitized --parallel "$(nproc)" --output-on-failure
timed ctest-nvcc ctest --test-dir build --label-regex nvcc --parallel "$(nproc)" --output-on-failure
finish models
timed pytest "$VENV/bin/pytest" --quiet --numprocesses 3 --dist worksteal --durations 20 "$@"
finish analysis
