"""The states of a script's callbacks, which checkpoints keep in trainer_state.json."""

import json
from pathlib import Path
from typing import Any

from yoke._loop.json_types import as_plain
from yoke._training.callback_handler import stops_early


def stateful(callbacks: list[Any]) -> dict[str, list[Any]]:
    """By the name of their class. The engine keeps the count of the ones that it runs."""
    found: dict[str, list[Any]] = {}
    for callback in callbacks:
        is_exportable = hasattr(callback, "from_state") and hasattr(callback, "state")
        if is_exportable and not stops_early(callback):
            found.setdefault(type(callback).__name__, []).append(callback)
    return found


def _storable(state: Any) -> Any:
    """The library reads strict JSON, so a state that holds an infinity is kept as text."""
    try:
        return json.loads(json.dumps(state, default=as_plain, allow_nan=False))
    except ValueError:
        return json.dumps(state, default=as_plain)


def export(callbacks: list[Any]) -> dict[str, Any]:
    """As `TrainerState.stateful_callbacks` has them."""
    found = stateful(callbacks).items()
    states = {name: [_storable(callback.state()) for callback in own] for name, own in found}
    return {name: own[0] if len(own) == 1 else own for name, own in states.items()}


def restore(callbacks: list[Any], checkpoint: str) -> None:
    """In place, so that the script's references to them hold."""
    saved = json.loads(Path(checkpoint, "trainer_state.json").read_text())
    for name, own in stateful(callbacks).items():
        states = (saved.get("stateful_callbacks") or {}).get(name, [])
        states = states if isinstance(states, list) else [states]
        for callback, state in zip(own, states, strict=False):
            restored = callback.from_state(json.loads(state) if isinstance(state, str) else state)
            vars(callback).update(vars(restored))
