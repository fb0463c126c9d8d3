"""A model of `transformers` under Accelerator. Import it only once PyTorch is loaded.

Accelerate trains the very model that it is given, so scripts go on using their first reference to
it. Here the engine trains a copy, and the original's parameters and forward are linked to that.
"""

import functools
import zlib
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
import torch

from yoke._arrays import to_numpy
from yoke._errors import UnsupportedError
from yoke._models import stock
from yoke._models.adoption import AdoptedModel, untracked
from yoke._models.engine import Engine
from yoke._models.parameters import Parameter, refuse_hook
from yoke._models.torch_types import Gradient, operation_name, reads_no_values

_CALL_KEYS = ("pad_token_id", "eos_token_id", "decoder_start_token_id", "problem_type")


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _checksum(parameter: torch.Tensor) -> int:
    with untracked():
        return zlib.crc32(np.ascontiguousarray(to_numpy(parameter)).data)


class _LinkedParameter(torch.nn.Parameter):  # type: ignore[misc]
    """Gets the engine's latest values before any operation reads it."""

    _model: ClassVar["PreparedModel"]
    register_hook = register_post_accumulate_grad_hook = refuse_hook

    @property
    def grad(self) -> torch.Tensor | None:
        return self._model.twin_of(self).grad

    @grad.setter
    def grad(self, value: torch.Tensor | None) -> None:
        self._model.twin_of(self).grad = value
        with untracked():
            torch.Tensor.grad.__set__(self, None)

    def __repr__(self) -> str:
        return repr(torch.nn.Parameter(self.detach(), self.requires_grad))

    def __deepcopy__(self, memo: dict[int, object]) -> torch.nn.Parameter:
        plain = torch.nn.Parameter(self.detach().clone(), self.requires_grad)
        return memo.setdefault(id(self), plain)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if Gradient in types:
            return NotImplemented
        if not reads_no_values(function):
            for argument in _leaves([args, *(kwargs or {}).values()]):
                if isinstance(argument, _LinkedParameter):
                    argument._model.lend(argument, hides_writes=operation_name(function) == "data")
        with untracked():
            return function(*args, **kwargs or {})


class _LinkedForward:
    """The original's `forward`. A call for training runs in the engine, and any other in PyTorch,
    which has all of `generate` and of the outputs."""

    def __init__(self, model: "PreparedModel") -> None:
        own = model.original.forward
        self._model = model
        self.__wrapped__: Callable[..., Any] = own.__wrapped__ if type(own) is type(self) else own

    def __call__(self, *arguments: Any, **inputs: Any) -> Any:
        is_training = self._model.training and torch.is_grad_enabled()
        return (self._model.forward if is_training else self.__wrapped__)(*arguments, **inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the original is not linked."""
        original = self._model.original
        return functools.partial, (type(original).forward, original)


class PreparedModel(AdoptedModel):
    def link(self) -> None:
        tensors = self.weights.tensors
        self._linked = {name: self.weights.parameters[name] for name in tensors}
        self._names = {id(parameter): name for name, parameter in self._linked.items()}
        self._config_seen = self._read_config()
        self._versions = self._read_versions()
        self._checksums: dict[str, int] = {}
        """Of the parameters whose `.data` is out, since PyTorch does not count writes to that."""
        kind = type("Parameter", (_LinkedParameter,), {"_model": self})
        for parameter in self._linked.values():
            parameter.grad = None
            parameter.__class__ = kind
        self.original.forward = _LinkedForward(self)

    @property
    def training(self) -> bool:
        return bool(self.original.training)

    @training.setter
    def training(self, mode: bool) -> None:
        self.original.train(mode)

    def twin_of(self, parameter: torch.Tensor) -> Parameter:
        return Parameter(self, self._names[id(parameter)])

    def lend(self, parameter: torch.Tensor, hides_writes: bool) -> None:
        """Before PyTorch uses a parameter's values."""
        self.synced()
        name = self._names[id(parameter)]
        if hides_writes and name not in self._checksums:
            self._checksums[name] = _checksum(parameter)

    def _read_config(self) -> dict[str, object]:
        """The keys that the original reads at each call. The others were read as it was built."""
        reads_ids = self.objective.is_classifier or self.objective.has_decoder
        return {key: getattr(self.inner.config, key, None) for key in _CALL_KEYS if reads_ids}

    def _read_versions(self) -> list[int]:
        with untracked():
            return [parameter._version for parameter in self._linked.values()]

    def _follow_original(self) -> None:
        """Takes over what the script has done to it."""
        with untracked():
            stock.check_hooks(self.original)
        self.weights.read_frozen()
        config, versions = self._read_config(), self._read_versions()
        self.config.update({k: v for k, v in config.items() if v != self._config_seen[k]})
        is_written = any(
            _checksum(self._linked[name]) != earlier for name, earlier in self._checksums.items()
        )
        self.weights.edits += is_written or versions != self._versions
        self._config_seen, self._versions, self._checksums = config, versions, {}

    def ready(self) -> Engine:
        self._follow_original()
        return super().ready()

    def check_step(self) -> None:
        super().check_step()
        with untracked():
            reached = [
                n for n, p in self._linked.items() if torch.Tensor.grad.__get__(p) is not None
            ]
        if reached:
            raise UnsupportedError(
                f"a gradient reached {reached[0]} through PyTorch, and yoke would not apply it; "
                "take the loss from the outputs of the model that prepare() returned"
            )
