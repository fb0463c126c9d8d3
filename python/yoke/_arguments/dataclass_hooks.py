"""Gives a dataclass, and every dataclass that a script derives from it, *extras*: keywords that are
no fields.

`TrainingArguments` has exactly the fields of its namesake, since a parser makes a flag of each
field, and a further one could collide with a flag of the script's. yoke's own options and the names
that `transformers` has dropped are extras instead.
"""

import abc
import dataclasses
import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

from yoke import _refusals
from yoke._arguments import parsing

Fields = dict[str, dataclasses.Field[Any]]


def make_field(name: str, kind: Any, default: Any, help_text: str = "") -> dataclasses.Field[Any]:
    field = dataclasses.field(default=default, metadata={"help": help_text.replace("%", "%%")})
    field.name, field.type = name, kind
    return field  # type: ignore[no-any-return]


@functools.cache
def _listed_field(name: str) -> dataclasses.Field[Any]:
    """`dataclasses.fields` passes over one that no dataclass has declared."""
    return dataclasses.fields(dataclasses.make_dataclass("Holder", [name]))[0]


class _Constructor:
    """A generated `__init__`, after the instance has taken the extras out of the keywords.

    Scripts inspect its signature or its code to see which names they may give, so it has both.
    """

    def __init__(self, generated: Callable[..., None]) -> None:
        functools.update_wrapper(self, generated)
        self.__code__, self._generated = generated.__code__, generated

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self._generated)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, instance: Any, /, *values: Any, **keywords: Any) -> None:
        code = self.__code__
        names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
        instance._take_keywords(names, dict(zip(names, values, strict=False)) | keywords)
        self._generated(instance, *values, **{k: v for k, v in keywords.items() if k in names})


class _FieldsByReader:
    """`__dataclass_fields__`. Three readers have to know of the extras, and offer no other hook."""

    def __init__(self, fields: Fields) -> None:
        self._fields = fields

    def __get__(self, instance: Any, owner: type) -> Fields:
        reader = sys._getframe(1)
        if reader.f_globals.get("__name__") != "dataclasses" or not reader.f_back:
            return self._fields
        if instance is not None and reader.f_code.co_name in ("replace", "_replace"):
            names = instance._names_to_copy()
            return {name: self._fields.get(name) or make_field(name, Any, None) for name in names}
        if instance is not None and reader.f_back.f_code.co_name == "_asdict_inner":
            others = [name for name in instance._extras_in_use() if name not in self._fields]
            return self._fields | {name: _listed_field(name) for name in others}
        if reader.f_back.f_code.co_name == "_add_dataclass_arguments":
            parsing.extend(reader.f_back.f_locals.get("self"), owner)
            return parsing.fields_to_parse(owner, self._fields)
        return self._fields


def _is_generated(function: Any, owner: type) -> bool:
    """Whether `dataclass` made it. One that a script wrote passes its keywords on to such a one."""
    if not inspect.isfunction(function) or "__dataclass_fields__" not in vars(owner):
        return False
    code = function.__code__
    return code.co_filename == "<string>" and not code.co_flags & inspect.CO_VARKEYWORDS


class WithExtras(abc.ABCMeta):
    """Wraps the two attributes as `dataclass` sets them."""

    def __instancecheck__(cls, instance: object) -> bool:
        """To a script under `yoke.patch()`, one of yoke's classes is its namesake too."""
        bases = type(instance).__mro__
        if cls in bases or not (_refusals.is_patched and cls.__module__.startswith("yoke.")):
            return cls in bases
        real = [base for base in bases if base.__module__.startswith(("transformers.", "trl."))]
        return any(base.__name__ == cls.__name__ for base in real)

    def __setattr__(cls, name: str, value: Any) -> None:
        if name == "__dataclass_fields__" and isinstance(value, dict):
            value = _FieldsByReader(value)
        elif name == "__init__" and _is_generated(value, cls):
            value = _Constructor(value)
        super().__setattr__(name, value)
