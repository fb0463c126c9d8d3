"""The libraries' trainers that yoke has no stand-in for, such as TRL's `DPOTrainer`."""

from typing import Any

from yoke import _refusals
from yoke._errors import UnsupportedError
from yoke._patching import names


def _before_construction(kind: type, given: list[Any]) -> None:
    """Says that the trainer runs in PyTorch, and turns any arguments of yoke's into real ones."""
    from yoke._handover import announcement, arguments, classes  # they load the native library

    packages = {base: base.__module__.partition(".")[0] for base in kind.__mro__}
    stock = next(base for base, package in packages.items() if package in names.LIBRARIES)
    own = [v for v in given if classes.derives_from_yoke(v) and hasattr(v, "given_fields")]
    if not names.swapped_name_of(stock):
        refusal = UnsupportedError(f"yoke has no {stock.__name__}; run the script with python")
        if _refusals.is_native_only(any(args.native_only for args in own)):
            raise refusal
        announcement.announce(refusal, packages[stock])
    for args in own:
        arguments.hand_over(args)


def watch(real_trainer: type) -> None:
    def new(kind: type, *arguments: Any, **named: Any) -> Any:
        _before_construction(kind, [*arguments, *named.values()])
        return object.__new__(kind)

    vars(new)["__wrapped__"] = vars(real_trainer)["__init__"]  # for inspect.signature()
    real_trainer.__new__ = new  # type: ignore[assignment, method-assign]
