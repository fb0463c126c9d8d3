"""Hugging Face's Trainer and Accelerate, done in C. docs/python.md is the guide."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from yoke._api import *
else:
    # So that the command, which starts here too, loads neither NumPy nor the library.
    def __getattr__(name: str) -> object:
        is_public = not name.startswith("_") or name in ("__all__", "__version__")
        api = importlib.import_module("yoke._api") if is_public else None
        if not is_public or not hasattr(api, name):
            raise AttributeError(f"module 'yoke' has no attribute {name!r}")
        return getattr(api, name)

    def __dir__() -> list[str]:
        return __getattr__("__all__")
