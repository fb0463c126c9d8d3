"""For a script that prepares its model but not the optimizer, or the other way round."""

import gc
from typing import Any

from yoke import _refusals
from yoke._arrays import loaded_torch
from yoke._errors import UnsupportedError
from yoke._loop.optimizer import Optimizer
from yoke._ranks import world


def unprepared_optimizers() -> list[Any]:
    """Those of PyTorch's that the script holds. Nothing else leads from a parameter to them."""
    gc.collect()  # or one that the script has replaced might be among them
    kind = loaded_torch().optim.Optimizer
    found = [thing for thing in gc.get_objects() if issubclass(type(thing), kind)]
    taken = {id(getattr(own, "optimizer", None)) for own in found if isinstance(own, Optimizer)}
    return [thing for thing in found if not isinstance(thing, Optimizer) and id(thing) not in taken]


def redirect(original: Any, stand_in: Optimizer) -> None:
    """As in Accelerate, an optimizer that was not prepared steps whenever it is told to."""

    def step(closure: Any = None) -> Any:
        return stand_in.step(closure)

    vars(step).update(_wrapped_by_lr_sched=True)  # or PyTorch's schedulers would warn of it
    vars(original).update(step=step, zero_grad=stand_in.zero_grad)


def undo_redirect(original: Any) -> bool:
    """Returns whether there was one."""
    was_redirected = isinstance(getattr(original.zero_grad, "__self__", None), Optimizer)
    if was_redirected:
        del original.step, original.zero_grad
    return was_redirected


def leave_to_pytorch(stand_in: Any, native_only: bool | None) -> None:
    """For an optimizer whose parameters are no prepared model's."""
    why = "the optimizer's parameters are not those of a prepared model"
    if _refusals.is_native_only(native_only) or not hasattr(stand_in, "optimizer"):
        raise UnsupportedError(f"{why}; give accelerator.prepare() the model too")
    world.warn(f"{why}, so PyTorch trains them; yoke's speed and guarantees do not apply")
    original = stand_in.optimizer

    def step(*arguments: Any, **named: Any) -> Any:
        return original.step(*arguments, **named) if stand_in.is_due() else None

    def zero_grad(set_to_none: bool | None = None) -> None:
        if stand_in.is_due():
            original.zero_grad(set_to_none is not False)

    vars(stand_in).update(step=step, zero_grad=zero_grad)
