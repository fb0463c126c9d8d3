"""Restores the types that JSON loses, such as the numbers that are MultiStepLR's keys.

A value is stored as plain JSON, beside a description of its types. Nothing is unpickled.
"""

import json
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from yoke._arrays import is_array, is_tensor, need_torch

Types = dict[str, Any] | None
"""None where JSON keeps a value as it is."""

_SEQUENCES = {"list": list, "tuple": tuple}
_PLAIN = (str, int, float, bool, type(None))
_LARGEST_ARRAY = 4096


def as_plain(value: object) -> object:
    """For `json.dumps(default=...)`."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"save_state writes JSON, which cannot hold a {type(value).__name__}")


def _key_text(key: object) -> str:
    return key if isinstance(key, str) else json.dumps(key)


def can_hold(value: Any) -> bool:
    """Whether it would come back as it is. Large arrays are better kept in binary."""
    if is_array(value):
        return math.prod(value.shape) <= _LARGEST_ARRAY and "complex" not in str(value.dtype)
    if type(value) in (dict, Counter):
        keys = {_key_text(key) for key in value if isinstance(key, _PLAIN)}
        return len(keys) == len(value) and all(map(can_hold, value.values()))
    if type(value) in (list, tuple):
        return all(map(can_hold, value))
    return type(value) in _PLAIN or isinstance(value, float | np.integer | np.floating)


def describe(value: Any) -> Types:
    if is_array(value):
        kind = "tensor" if is_tensor(value) else "array"
        return {"kind": kind, "dtype": str(value.dtype).removeprefix("torch.")}
    if isinstance(value, Mapping):
        keys = {_key_text(key): key for key in value if not isinstance(key, str)}
        parts = {_key_text(key): describe(part) for key, part in value.items()}
        kind = "Counter" if isinstance(value, Counter) else "dict"
    elif isinstance(value, list | tuple):
        keys, parts = {}, {str(index): describe(part) for index, part in enumerate(value)}
        kind = "tuple" if isinstance(value, tuple) else "list"
    else:
        return None
    parts = {key: part for key, part in parts.items() if part}
    is_plain = kind in ("dict", "list") and not keys and not parts
    return None if is_plain else {"kind": kind, "keys": keys, "parts": parts}


def restore(value: Any, types: Types) -> Any:
    if types is None or value is None:
        return value
    kind = types["kind"]
    if kind == "array":
        return np.array(value, types["dtype"])
    if kind == "tensor":
        torch = need_torch("a saved tensor")
        return torch.tensor(value, dtype=getattr(torch, types["dtype"]))
    parts = types["parts"]
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](restore(v, parts.get(str(i))) for i, v in enumerate(value))
    items = {types["keys"].get(key, key): restore(v, parts.get(key)) for key, v in value.items()}
    return Counter(items) if kind == "Counter" else items
