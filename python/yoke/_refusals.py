"""What yoke cannot do: members that are refused by name, and when a refusal may wait."""

import os
from collections.abc import Callable
from typing import Any, NoReturn

from yoke._errors import UnsupportedError

is_patched = False
"""Whether `yoke.patch()` has put yoke's classes in the place of the libraries' own."""


def is_native_only(asked: bool | None = None) -> bool:
    """Whether nothing may be handed to PyTorch. `asked` is the script's `native_only`."""
    return bool(asked) or os.environ.get("YOKE_NATIVE_ONLY", "").lower() in ("1", "true", "yes")


def can_wait(native_only: bool | None = None) -> bool:
    """Whether arguments may hold what yoke cannot honour, until a trainer hands the run over.

    A script that imports yoke's classes by name gets the error at once.
    """
    return is_patched and not is_native_only(native_only)


class RefusedMethod:
    """A public method of the original class that yoke lacks. Calling it says what to do instead.

    class Trainer:
        push_to_hub = RefusedMethod("run `hf upload` on the output folder")
    """

    def __init__(self, remedy: str, name: str = "") -> None:
        """`name` is for one that is no member of a class."""
        self.remedy, self.name = remedy, name

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = f"{owner.__name__}.{name}"

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., NoReturn]:
        return self

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise UnsupportedError(f"yoke has no {self.name}(); {self.remedy}")
