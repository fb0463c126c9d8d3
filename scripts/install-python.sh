#!/usr/bin/env bash
# Makes the virtual environment that the tests, linters and benchmarks run in, unless it is current.
set -euo pipefail
cd "$(dirname "$0")/.."
venv=$1

cmp --silent tests/requirements.txt "$venv/requirements.txt" && exit 0
python3 -c 'import ensurepip' 2>/dev/null || scripts/install-packages.sh python
# A distribution builds its Python with profile-guided optimisation, and pyenv does not.
python=/usr/bin/python$(python3 -c 'import sys; print(*sys.version_info[:2], sep=".")')
"$python" -c 'import ensurepip' 2>/dev/null || python=python3
echo "Installing PyTorch, transformers and the linters into $venv" >&2
[[ -x $venv/bin/pip ]] || "$python" -m venv "$venv"
install=("$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile)
# uv takes a fraction of pip's time, but does not read pip's settings, such as a mirror.
{ "${install[@]}" uv && "$venv/bin/uv" pip install --quiet --no-cache --python "$venv" \
  -r tests/requirements.txt; } || "${install[@]}" -r tests/requirements.txt
cp tests/requirements.txt "$venv/"
