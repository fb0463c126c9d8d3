"""The learning rate's schedules, for a loop that the script runs."""

import ctypes
from collections.abc import Iterable
from typing import Any, Protocol, SupportsFloat

from yoke._native import messages
from yoke._native.handles import Handle, Options, option_text
from yoke._native.library import lib

_BY_METRIC = ("reduce_lr_on_plateau", "greedy")
_ENDLESS = ("constant", "constant_with_warmup", "inverse_sqrt", *_BY_METRIC)


class Optimizer(Protocol):
    """Yoke's, or PyTorch's."""

    defaults: dict[str, Any]
    param_groups: list[dict[str, Any]]


class Scheduler:
    """Sets the learning rate of each of the optimizer's groups."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer, self.last_epoch = optimizer, 0

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]


class StepScheduler(Scheduler):
    """Follows the count of steps."""

    def __init__(self, optimizer: Optimizer, options: dict[str, Any], steps: int) -> None:
        super().__init__(optimizer)
        self._steps = steps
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

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.last_epoch = state["last_epoch"]
        self._apply()


class MetricScheduler(Scheduler):
    """Follows a metric, as ReduceLROnPlateau and GreedyLR do."""

    def __init__(self, optimizer: Optimizer, options: dict[str, Any]) -> None:
        super().__init__(optimizer)
        self._options, self._first_rates = Options(options), self.get_last_lr()
        self._start()

    def _start(self) -> None:
        self._metrics: list[float] = []
        self._rates = (ctypes.c_double * len(self._first_rates))(*self._first_rates)
        arguments = (self._options, self._rates, len(self._rates))
        self._plateau = Handle(lib.yoke_plateau_free, lib.yoke_plateau_new, *arguments)

    def _take_in(self, metric: float) -> None:
        lib.yoke_plateau_step(self._plateau, metric, self._rates)
        self._metrics.append(metric)

    def _apply(self, rates: Iterable[float]) -> None:
        self.last_epoch = len(self._metrics)
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate

    def step(self, metrics: SupportsFloat) -> None:
        self._rates[:] = [*self.get_last_lr()]  # the script may have changed them
        self._take_in(float(metrics))
        self._apply(self._rates)

    def state_dict(self) -> dict[str, Any]:
        return {"metrics": list(self._metrics), "_last_lr": self.get_last_lr()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._start()
        for metric in state["metrics"]:
            self._take_in(metric)
        self._apply(state["_last_lr"])


def get_scheduler(
    name: str,
    optimizer: Optimizer,
    num_warmup_steps: int | None = None,
    num_training_steps: int | None = None,
    scheduler_specific_kwargs: dict[str, Any] | None = None,
) -> Any:
    """A StepScheduler or, by the name, a MetricScheduler."""
    name, settings = option_text(name), scheduler_specific_kwargs or {}
    has_length = name in _ENDLESS or settings.get("num_stable_steps") is not None
    if num_training_steps is None and not has_length:
        raise ValueError(f"the schedule {name} needs num_training_steps")
    if num_warmup_steps and name in ("constant", *_BY_METRIC):
        messages.show(
            f"warning: the schedule {name} has no warm-up, as in `transformers`: the first step "
            "has the full learning rate"
        )
    options = {
        "lr_scheduler_type": name,
        "warmup_steps": int(num_warmup_steps or 0),
        "lr_scheduler_kwargs": settings or None,
    }
    if name in _BY_METRIC:
        return MetricScheduler(optimizer, options)
    return StepScheduler(optimizer, options, int(num_training_steps or 2**62))


def get_linear_schedule_with_warmup(
    optimizer: Optimizer, num_warmup_steps: int, num_training_steps: int
) -> Any:
    return get_scheduler("linear", optimizer, num_warmup_steps, num_training_steps)


def get_cosine_schedule_with_warmup(
    optimizer: Optimizer, num_warmup_steps: int, num_training_steps: int, num_cycles: float = 0.5
) -> Any:
    settings = {"num_cycles": num_cycles}
    return get_scheduler("cosine", optimizer, num_warmup_steps, num_training_steps, settings)
