"""Hugging Face's Trainer and Accelerate, done in C. docs/python.md is the guide."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from yoke._api import *


# Names load on first use, so that the command, which starts here too, loads neither NumPy nor the
# library. For a type checker, this also stands for the classes that are made from the registry.
def __getattr__(name: str) -> Any:
    is_public = not name.startswith("_") or name in ("__all__", "__version__")
    api = importlib.import_module("yoke._api") if is_public else None
    if not is_public or not hasattr(api, name):
        raise AttributeError(f"module 'yoke' has no attribute {name!r}")
    return getattr(api, name)


def __dir__() -> list[str]:
    return list(__getattr__("__all__"))
