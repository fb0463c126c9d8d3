"""A live progress bar and table of losses, for Jupyter."""

import html
import importlib
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from yoke._training.arguments import TrainingArguments
from yoke._training.callbacks import TrainerCallback, TrainerControl, TrainerState

_SECONDS_BETWEEN_DRAWS = 0.25
_MOST_ROWS = 200
_HIDDEN = ("runtime", "per_second", "samples")

relay: Callable[[str, bool], None] | None = None
"""Set in a process that a notebook has launched, to draw there."""

_display: Any = None


def is_active() -> bool:
    ipython = sys.modules.get("IPython")
    return relay is not None or hasattr(ipython and ipython.get_ipython(), "kernel")


def draw(page: str, is_new: bool) -> None:
    global _display
    if relay:
        relay(page, is_new)
        return
    display = importlib.import_module("IPython.display")
    if is_new:
        _display = display.display(display.HTML(page), display_id=True)
    else:
        _display.update(display.HTML(page))


def _cell(value: Any) -> str:
    return html.escape(f"{value:.5g}" if isinstance(value, float) else str(value))


def _table(history: list[dict[str, Any]]) -> str:
    rows: dict[int, dict[str, Any]] = {}
    for entry in history:
        names = [n for n in entry if n == "loss" or n.startswith("eval_")]
        if shown := {name: entry[name] for name in names if not name.endswith(_HIDDEN)}:
            rows.setdefault(entry["step"], {"step": entry["step"]}).update(shown)
    columns = list(dict.fromkeys(name for row in rows.values() for name in row))
    lines = ["".join(f"<th>{_cell(name)}</th>" for name in columns)]
    for row in list(rows.values())[-_MOST_ROWS:]:
        lines.append("".join(f"<td>{_cell(row.get(name, ''))}</td>" for name in columns))
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>" if rows else ""


class NotebookProgressCallback(TrainerCallback):
    def __init__(self, describe_device: Callable[[], str]) -> None:
        self._describe_device = describe_device
        self._started = self._drawn = 0.0
        self._first_step, self._table = 0, ""

    def _draw(self, state: TrainerState, is_new: bool = False) -> None:
        self._drawn = time.monotonic()
        spent, done = self._drawn - self._started, state.global_step - self._first_step
        line = f"{state.global_step}/{state.max_steps}, epoch {state.epoch:.2f}"
        if done:
            left = spent / done * (state.max_steps - state.global_step)
            line += (
                f", {timedelta(seconds=round(spent))} spent, {timedelta(seconds=round(left))} left"
            )
            line += f", {self._describe_device()}"
        bar = f'<progress value="{state.global_step}" max="{state.max_steps}"></progress>'
        draw(f"<div>{bar} {_cell(line)}</div>{self._table}", is_new)

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._started, self._first_step = time.monotonic(), state.global_step
        self._table = _table(state.log_history)
        self._draw(state, is_new=True)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        is_first = state.global_step == self._first_step + 1
        if is_first or time.monotonic() - self._drawn > _SECONDS_BETWEEN_DRAWS:
            self._draw(state)

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if self._started:
            self._table = _table(state.log_history)
            self._draw(state)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._draw(state)
        self._started = 0
