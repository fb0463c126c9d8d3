"""Keeps a script that runs again and again from piling up the models that its saves set aside.

That happens where it starts from its own output folder, or also writes there by `save_pretrained`.
The first model that was in the way stays, and so does the latest.
"""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from yoke._paths import is_same_folder

_RECORD = ".yoke-replaced.json"
_VERSION = 1


def _stamp(path: Path) -> list[int]:
    status = path.lstat()
    return [status.st_ino, status.st_mtime_ns, status.st_size]


def _weights_in(place: Path) -> list[Path]:
    found = [*place.glob("*model*.safetensors*"), *place.glob("*model*.bin*")]
    return [path for path in found if path.is_file() and not path.is_symlink()]


def _without_shard(name: str) -> str:
    """Weights replace only those that have the same such name."""
    return re.sub(r"-\d+-of-\d+|\.index\.json$", "", name)


def _delete_unchanged(place: Path, stamps: dict[str, Any]) -> None:
    for path in _weights_in(place):
        if stamps.get(path.name) == _stamp(path):
            path.unlink()
    if not any(place.iterdir()):
        place.rmdir()


def _read(path: Path) -> dict[str, Any] | None:
    """None unless it is there, and this release's."""
    with contextlib.suppress(OSError, ValueError):
        record = json.loads(path.read_text())
        is_valid = isinstance(record, dict) and isinstance(record.get("weights"), dict)
        return record if is_valid and record.get("format_version") == _VERSION else None
    return None


@contextlib.contextmanager
def bounded(folder: Path, source: str | None) -> Iterator[None]:
    """For around a save into `folder`. `source` is where the model came from, which stays too."""
    before = set(folder.glob("set-aside-*"))
    yield
    new = [place for place in folder.glob("set-aside-*") if place not in before]
    weights = {path.name: _stamp(path) for place in new for path in _weights_in(place)}
    if not weights:
        return
    last = _read(folder / _RECORD)
    record = {"format_version": _VERSION, "weights": weights if last else {}}
    (folder / _RECORD).write_text(json.dumps(record))
    if not last:
        return
    kinds = {_without_shard(name) for name in [*weights, *(p.name for p in _weights_in(folder))]}
    replaced = {n: stamp for n, stamp in last["weights"].items() if _without_shard(n) in kinds}
    for place in before:
        if _weights_in(place) and not is_same_folder(source, place):
            _delete_unchanged(place, replaced)
