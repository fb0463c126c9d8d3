"""Turns an object of yoke's into one of the real library's, so that every reference follows."""

import importlib
import inspect
from collections.abc import Iterator
from typing import Any

from yoke._errors import UnsupportedError

_HOMES = {
    "Trainer": "transformers",
    "Seq2SeqTrainer": "transformers",
    "TrainingArguments": "transformers",
    "Seq2SeqTrainingArguments": "transformers",
    "SFTTrainer": "trl",
    "SFTConfig": "trl",
    "Accelerator": "accelerate",
}


class ImpossibleError(UnsupportedError):
    """Why a run cannot be handed over, as a clause."""


def is_yokes(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "yoke"


def derives_from_yoke(thing: object) -> bool:
    return any(map(is_yokes, type(thing).__mro__))


def _public_class(kind: type) -> type:
    return next(base for base in kind.__mro__ if is_yokes(base) and base.__name__ in _HOMES)


def library_of(kind: type) -> str:
    return _HOMES[_public_class(kind).__name__]


def original_of(kind: type) -> Any:
    """The real class that `kind`, or the class of yoke's that it derives from, stands in for."""
    library = library_of(kind)
    for name in ("torch", "accelerate", library):
        try:
            module = importlib.import_module(name)
        except ImportError as error:
            raise ImpossibleError(f"{error.name or name} is not installed") from error
    return getattr(module, _public_class(kind).__name__)


def _put_in_by_script(kind: type) -> Iterator[tuple[str, Any]]:
    """The functions that a script has assigned to yoke's classes, as in `Trainer.log = ...`."""
    for base in filter(is_yokes, reversed(kind.__mro__)):
        for name, member in vars(base).items():
            if inspect.isfunction(member) and not name.startswith("__"):
                package = member.__globals__.get("__name__", "").partition(".")[0]
                if package != "yoke":
                    yield name, member


def rebase(kind: type, members: dict[str, Any]) -> tuple[type, Any]:
    """A class like `kind` whose ancestors are the library's wherever they were yoke's.

    The script's classes stay as they are, and `super()` in their methods reaches the library.
    Also returns the class that stands where yoke's began: `super(that, object)` skips the script.
    """
    original = original_of(kind)
    place = next(index for index, base in enumerate(kind.__mro__) if is_yokes(base))
    names = {"__module__": original.__module__}
    boundary = type(original.__name__, (), names | dict(_put_in_by_script(kind)))
    start = type(original.__name__, (), names)
    scripts = kind.__mro__[:place]
    later = [base for base in kind.__mro__[place:] if not is_yokes(base)]
    added = [base for base in original.__mro__ if base not in later]
    ancestors = [*scripts, boundary, start, *added, *later]

    class Rebased(type(kind)):  # type: ignore[misc]
        def mro(cls) -> list[type]:
            return [cls, *ancestors]

    module = kind.__module__ if scripts else original.__module__
    bases = (*scripts[:1], original)
    return Rebased(kind.__name__, bases, {"__module__": module} | members), start


def set_class(thing: object, kind: type) -> None:
    """Past any `__setattr__` or `__class__` that the object's own class defines."""
    vars(object)["__class__"].__set__(thing, kind)


def become(thing: object, other: object) -> None:
    """Afterwards `thing` has `other`'s class, and the two share their attributes."""
    if thing is not other:
        set_class(thing, type(other))
        object.__setattr__(thing, "__dict__", vars(other))
