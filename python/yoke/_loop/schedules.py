"""The learning rate's schedules, for a loop that the script runs."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from yoke._native.handles import Options, option_text
from yoke._native.library import lib

_ENDLESS = ("constant", "constant_with_warmup", "inverse_sqrt")


class Scheduler:
    def __init__(self, optimizer: Any, options: dict[str, Any], steps: int) -> None:
        self.optimizer, self._steps, self.last_epoch = optimizer, steps, 0
        self.base_lrs = [g.setdefault("initial_lr", g["lr"]) for g in optimizer.param_groups]
        self._options = Options(options | {"learning_rate": max(self.base_lrs)})
        self._apply()

    def _apply(self) -> None:
        rate = ctypes.c_double()
        lib.yoke_learning_rate(self._options, self.last_epoch, self._steps, ctypes.byref(rate))
        for group, base in zip(self.optimizer.param_groups, self.base_lrs, strict=True):
            group["lr"] = rate.value * base / max(self.base_lrs) if base else 0.0

    def step(self) -> None:
        self.last_epoch += 1
        self._apply()

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.last_epoch = state["last_epoch"]
        self._apply()


def get_scheduler(
    name: str,
    optimizer: Any,
    num_warmup_steps: int | None = None,
    num_training_steps: int | None = None,
    scheduler_specific_kwargs: dict[str, Any] | None = None,
) -> Scheduler:
    name = option_text(name)
    if num_training_steps is None and name not in _ENDLESS:
        raise ValueError(f"the schedule {name} needs num_training_steps")
    options = {
        "lr_scheduler_type": name,
        "warmup_steps": 0 if name == "constant" else int(num_warmup_steps or 0),
        "lr_scheduler_kwargs": scheduler_specific_kwargs or None,
    }
    return Scheduler(optimizer, options, int(num_training_steps or 2**62))


def get_linear_schedule_with_warmup(
    optimizer: Any, num_warmup_steps: int, num_training_steps: int
) -> Scheduler:
    return get_scheduler("linear", optimizer, num_warmup_steps, num_training_steps)


def get_cosine_schedule_with_warmup(
    optimizer: Any, num_warmup_steps: int, num_training_steps: int, num_cycles: float = 0.5
) -> Scheduler:
    settings = {"num_cycles": num_cycles}
    return get_scheduler("cosine", optimizer, num_warmup_steps, num_training_steps, settings)


@dataclass
class PreparedScheduler:
    """As in Accelerate, it moves on only with the optimizer, and then once for each process."""

    scheduler: Any
    steps_due: Callable[[], int]

    def step(self, *arguments: Any) -> None:
        for _ in range(self.steps_due()):
            self.scheduler.step(*arguments)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("scheduler"), name)
