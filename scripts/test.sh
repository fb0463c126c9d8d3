#!/usr/bin/env bash
# Installs what is missing, then runs the linters and the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
venv=${VENV:-.venv}
unset PYTHONDONTWRITEBYTECODE # or each of many processes would compile PyTorch anew

scripts/install-packages.sh build test dist
scripts/install-python.sh "$venv" &
installer=$!
make test-builds
wait "$installer"

"$venv/bin/python" tests/python/fetch_models.py &
scripts/lint.sh "$venv"
ctest --test-dir build/sanitized --parallel "$(nproc)" --output-on-failure
wait
# The workers share the cores, so their threads must not spin while they wait.
OMP_WAIT_POLICY=passive "$venv/bin/pytest" --quiet --numprocesses 3 --dist worksteal "$@"
