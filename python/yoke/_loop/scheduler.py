"""A learning rate's scheduler, as `prepare` returns it."""

from typing import Any

from yoke._loop.schedules import Scheduler
from yoke._loop.state import GradientState
from yoke._ranks import world


def is_scheduler(thing: object) -> bool:
    """Accelerate leaves alone any class that does not derive from PyTorch's."""
    names = {kind.__name__ for kind in type(thing).__mro__ if kind.__module__.startswith("torch.")}
    return isinstance(thing, Scheduler) or bool(names & {"LRScheduler", "_LRScheduler"})


class PreparedScheduler:
    """As in Accelerate, it moves on only with the optimizer, and then once for each process."""

    def __init__(
        self,
        scheduler: Any,
        optimizers: list[Any],
        gradient_state: GradientState,
        step_with_optimizer: bool,
        split_batches: bool,
    ) -> None:
        self.scheduler, self.optimizers, self.gradient_state = scheduler, optimizers, gradient_state
        self.step_with_optimizer, self.split_batches = step_with_optimizer, split_batches

    def _steps_due(self) -> int:
        if not self.step_with_optimizer:
            return 1
        was_skipped = any(optimizer.step_was_skipped for optimizer in self.optimizers)
        if was_skipped or not self.gradient_state.sync_gradients:
            return 0
        return 1 if self.split_batches else world.place().processes

    def step(self, *arguments: Any, **named: Any) -> None:
        last = getattr(self.scheduler, "total_steps", None)  # OneCycleLR raises beyond it
        for _ in range(self._steps_due()):
            if last is None or self.scheduler.last_epoch < last:
                self.scheduler.step(*arguments, **named)

    def print_lr(self, *arguments: Any, **named: Any) -> Any:
        return self.scheduler.print_lr(*arguments, **named)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("scheduler"), name)
