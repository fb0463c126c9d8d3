"""Tensors that share a linked parameter's memory, as `param.data` and `state_dict()` give them.

In PyTorch they follow each step, and a moving average of the weights often counts on that. Import
this only once PyTorch is loaded.
"""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from yoke._arrays import untracked
from yoke._models.torch_types import reads_no_values

Lend = Callable[[torch.Tensor, bool], None]
"""Brings a parameter up to date, and is told whether PyTorch would miss a write to it."""


class _Source(NamedTuple):
    parameter: torch.Tensor
    hides_writes: bool
    lend: "weakref.WeakMethod[Lend]"


_watched = WeakIdKeyDictionary()
"""The `_Source` of each `_WatchedAlias`."""


def _stop_watching(alias: torch.Tensor) -> _Source:
    alias.__class__ = torch.Tensor
    return _watched.pop(alias)  # type: ignore[no-any-return]


class _WatchedAlias(torch.Tensor):  # type: ignore[misc]
    """It is a plain tensor again as soon as its values are used."""

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if reads_no_values(function):
            with untracked():
                return function(*args, **kwargs or {})
        found = [leaf for leaf in tree_leaves((args, kwargs)) if type(leaf) is cls]
        for alias in {id(alias): alias for alias in found}.values():
            source = _stop_watching(alias)
            if lend := source.lend():
                lend(source.parameter, source.hides_writes)
        if not found:  # it lies in a container that PyTorch does not look into
            with untracked():
                return function(*args, **kwargs or {})
        return function(*args, **kwargs or {})


class Aliases:
    """Most are dropped at once. Those that the script keeps are watched for their next use."""

    def __init__(self, lend: Lend) -> None:
        self._lend = weakref.WeakMethod(lend)
        self._sources = WeakIdKeyDictionary()

    def note(self, result: object, parameter: torch.Tensor, operation: str) -> None:
        """After any operation on a parameter."""
        if operation in ("data", "detach") and type(result) is torch.Tensor:
            self._sources[result] = _Source(parameter, operation == "data", self._lend)

    def watch(self) -> None:
        """Before the engine may change the weights."""
        for alias, source in list(self._sources.items()):
            if type(alias) is torch.Tensor:
                _watched[alias], alias.__class__ = source, _WatchedAlias

    def unwatch(self) -> None:
        for alias in list(self._sources):
            if type(alias) is _WatchedAlias:
                _stop_watching(alias)
