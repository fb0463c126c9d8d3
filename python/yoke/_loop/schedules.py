"""The learning rate's schedules, for a loop that the script runs."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from yoke._native.handles import Options, option_text
from yoke._native.library import lib

_ENDLESS = ("constant", "constant_with_warmup", "inverse_sqrt")


class Optimizer(Protocol):
    """Yoke's, or PyTorch's."""

    defaults: dict[str, Any]
    param_groups: list[dict[str, Any]]


class Scheduler:
    def __init__(self, optimizer: Optimizer, options: dict[str, Any], steps: int) -> None:
        self.optimizer, self._steps, self.last_epoch = optimizer, steps, 0
        self.base_lrs = [g.setdefault("initial_lr", g["lr"]) for g in optimizer.param_groups]
        # As in `transformers`, settings such as min_lr are relative to the optimizer's own rate.
        self._peak = optimizer.defaults["lr"] or max(self.base_lrs)
        self._options = Options(options | {"learning_rate": float(self._peak)})
        self._apply()

    def _apply(self) -> None:
        rate = ctypes.c_double()
        lib.yoke_learning_rate(self._options, self.last_epoch, self._steps, ctypes.byref(rate))
        for group, base in zip(self.optimizer.param_groups, self.base_lrs, strict=True):
            group["lr"] = rate.value * base / self._peak if base else 0.0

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
    optimizer: Optimizer,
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
    optimizer: Optimizer, num_warmup_steps: int, num_training_steps: int
) -> Scheduler:
    return get_scheduler("linear", optimizer, num_warmup_steps, num_training_steps)


def get_cosine_schedule_with_warmup(
    optimizer: Optimizer, num_warmup_steps: int, num_training_steps: int, num_cycles: float = 0.5
) -> Scheduler:
    settings = {"num_cycles": num_cycles}
    return get_scheduler("cosine", optimizer, num_warmup_steps, num_training_steps, settings)


@dataclass
class PreparedScheduler:
    """As in Accelerate, it moves on only with the optimizer, and then once for each process."""

    scheduler: Any
    steps_due: Callable[[], int]

    def step(self, *arguments: Any, **named: Any) -> None:
        last = getattr(self.scheduler, "total_steps", None)  # OneCycleLR raises beyond it
        for _ in range(self.steps_due()):
            if last is None or self.scheduler.last_epoch < last:
                self.scheduler.step(*arguments, **named)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("scheduler"), name)
