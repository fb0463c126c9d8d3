"""What `save_state` writes: a checkpoint, with one more file for what lives in Python."""

import contextlib
import json
from pathlib import Path
from typing import Any

from yoke import _seeds
from yoke._errors import UnsupportedError
from yoke._models.engine import Engine
from yoke._native.library import lib
from yoke._native.saving import staged
from yoke._ranks import world

_FILE = "yoke_accelerator.json"
_VERSION = 1


def _encode(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"save_state writes JSON, which cannot hold a {type(value).__name__}")


def save(folder: Path, engine: Engine, own: dict[str, Any]) -> None:
    """Files that are there already are replaced only once all the new ones are whole."""
    state = {"format_version": _VERSION, "random": world.gather(_seeds.capture())} | own
    text, is_first = json.dumps(state, default=_encode), world.place().process == 0
    with staged(folder) if is_first else contextlib.nullcontext(folder) as staging:
        if is_first:
            (staging / _FILE).write_text(text)
        engine.call(lib.yoke_trainer_save_state, staging)
    world.barrier()


def load(folder: Path, engine: Engine) -> dict[str, Any]:
    lib.yoke_save_recover(folder)
    if not (folder / _FILE).is_file():
        raise FileNotFoundError(f"{folder} has no {_FILE}; give a folder that save_state() wrote")
    state: dict[str, Any] = json.loads((folder / _FILE).read_text())
    if state.get("format_version") != _VERSION:
        raise UnsupportedError(f"{folder / _FILE} is from a later release of yoke; upgrade")
    try:
        engine.call(lib.yoke_trainer_load_state, folder)
    finally:
        engine.note_update()
    if world.place().process < len(state["random"]):
        _seeds.restore(state["random"][world.place().process])
    return state
