"""What `save_state` writes: the library's checkpoint, and one file for what lives in Python."""

import contextlib
import json
from pathlib import Path
from typing import Any

from yoke import _seeds
from yoke._errors import UnsupportedError
from yoke._loop import json_types
from yoke._models.engine import Engine
from yoke._native.library import lib
from yoke._native.saving import staged
from yoke._ranks import world

_FILE = "yoke_accelerator.json"
_VERSION = 1


def save(folder: Path, engine: Engine, own: dict[str, Any]) -> None:
    """Files that are there already are replaced only once all the new ones are whole."""
    state = {"format_version": _VERSION, "random": world.gather(_seeds.capture())}
    state |= own | {"types": json_types.describe(own)}
    text, is_first = json.dumps(state, default=json_types.as_plain), world.place().process == 0
    with staged(folder) if is_first else contextlib.nullcontext(folder) as staging:
        if is_first:
            (staging / _FILE).write_text(text)
        engine.call(lib.yoke_trainer_save_state, staging)
    world.barrier()


def load(folder: Path, engine: Engine, own: dict[str, Any]) -> dict[str, Any]:
    """`own` is what would be saved now. It gives the types for a file that does not list them."""
    lib.yoke_save_recover(folder)
    if not (folder / _FILE).is_file():
        raise FileNotFoundError(f"{folder} has no {_FILE}; give a folder that save_state() wrote")
    state: dict[str, Any] = json.loads((folder / _FILE).read_text())
    if state.get("format_version") != _VERSION:
        raise UnsupportedError(f"{folder / _FILE} is from a later release of yoke; upgrade")
    if len(state["objects"]) != len(own["objects"]):
        raise ValueError(f"{folder} has other schedulers; prepare the same ones as before")
    state |= json_types.restore(state, state.get("types", json_types.describe(own)))
    try:
        engine.call(lib.yoke_trainer_load_state, folder)
    finally:
        engine.note_update()
        engine.optimizer_settings = {}
    if world.place().process < len(state["random"]):
        _seeds.restore(state["random"][world.place().process])
    return state
