"""What the library knows about each option's name, and what it makes of a set of options."""

import ctypes
import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from yoke._native.handles import Options
from yoke._native.library import ask_json, encode, lib

CATALOG: dict[str, dict[str, str]] = ask_json(lib.yoke_option_catalog)
"""See yoke_option_catalog()."""

_TYPES = {"bool": bool, "int": int, "number": float}


def kind_of(name: str) -> str | None:
    return CATALOG[name]["kind"] if name in CATALOG else None


def type_of(name: str) -> Any:
    described = CATALOG[name]["type"]
    return list[str] if described == "list" else _TYPES.get(described, str)


def _value(name: str, text: str | None) -> Any:
    kind = type_of(name)
    if text is None or kind not in _TYPES.values():
        return text
    return text.lower() in ("true", "yes", "t", "y", "1") if kind is bool else json.loads(text)


def default_of(name: str) -> Any:
    return _value(name, CATALOG[name].get("default"))


def choices_of(name: str) -> list[str]:
    """All that are valid in `transformers` or in yoke."""
    lists = CATALOG[name]["type"], CATALOG[name].get("refused_values")
    return [choice for listed in lists if listed for choice in listed.split("|")]


def suggestion(typed: str, names: Iterable[str]) -> str | None:
    """The one of `names` that `typed` is a misspelling or a synonym of."""
    encoded = [encode(name) for name in names]
    pointers = (ctypes.c_char_p * len(encoded))(*encoded)
    found = lib.yoke_option_suggest(typed, pointers, len(encoded))
    return found.decode() if found else None


class Resolved(NamedTuple):
    options: dict[str, Any]
    needless: list[str]


def resolve(values: Mapping[str, Any], ranks: int) -> Resolved:
    """Checks the values, and replaces those that stand for other options, such as `deepspeed`."""
    options = Options(values)
    before = ask_json(lib.yoke_options_describe, options)["given"]
    lib.yoke_options_resolve(options, ranks)
    after = ask_json(lib.yoke_options_describe, options)
    resolved = {
        name: values[name] if name in values and text == before.get(name) else _value(name, text)
        for name, text in after["given"].items()
    }
    return Resolved(resolved, after["needless"])
