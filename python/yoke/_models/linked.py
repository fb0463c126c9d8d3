"""Links a PyTorch model's parameters to the engine that trains a copy of them.

Import it only once PyTorch is loaded.
"""

import zlib
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
import torch

from yoke._arrays import to_numpy, untracked
from yoke._errors import UnsupportedError
from yoke._models import stock
from yoke._models.aliases import Aliases
from yoke._models.model import PreTrainedModel
from yoke._models.parameters import Parameter, refuse_hook
from yoke._models.torch_types import Gradient, operation_name, reads_no_values, with_values
from yoke._ranks import world


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _checksum(parameter: torch.Tensor) -> int:
    with untracked():
        return zlib.crc32(np.ascontiguousarray(to_numpy(parameter)).data)


def _clear_pytorchs_gradient(parameter: torch.Tensor) -> None:
    with untracked():
        torch.Tensor.grad.__set__(parameter, None)


class _LinkedParameter(torch.nn.Parameter):  # type: ignore[misc]
    """Gets the engine's latest values before any operation reads it."""

    _link: ClassVar["Link"]

    def register_post_accumulate_grad_hook(self, hook: Callable[..., object]) -> Any:
        self._link.make_way_for_hook()
        return self.register_post_accumulate_grad_hook(hook)

    def register_hook(self, hook: Callable[..., object]) -> Any:
        if not stock.is_watcher(hook):
            self._link.make_way_for_hook()
            return self.register_hook(hook)
        with untracked():
            return super().register_hook(hook)

    @property
    def grad(self) -> torch.Tensor | None:
        gradient = self._link.twin_of(self).grad
        if gradient is not None:
            gradient.parameter, gradient.hand_over = self, self._link.hand_over
        return gradient

    @grad.setter
    def grad(self, value: torch.Tensor | None) -> None:
        try:
            self._link.twin_of(self).grad = value
        except UnsupportedError as refusal:
            if not self._link.hand_over(refusal):
                raise
            self.grad = with_values(value)
        else:
            _clear_pytorchs_gradient(self)

    @property
    def device(self) -> torch.device:
        with untracked():
            return self._link.shown_device(self) or torch.Tensor.device.__get__(self)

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
                    argument._link.lend(argument, hides_writes=operation_name(function) == "data")
        with untracked():
            result = function(*args, **kwargs or {})
        if args and isinstance(args[0], _LinkedParameter):
            args[0]._link.aliases.note(result, args[0], operation_name(function))
        return result


class Link:
    def __init__(
        self, model: PreTrainedModel, parameters: dict[str, torch.Tensor], quantized: set[str]
    ) -> None:
        """`parameters` has each of `model`'s tensors, by name. The `quantized` ones never change,
        and must keep the classes that bitsandbytes knows them by."""
        self._model = model
        tensors = model.weights.tensors.values()
        self._parameters = {
            t.name: parameters[t.name] for t in tensors if t.name not in quantized and not t.buffer
        }
        self._buffers = [parameters[tensor.name] for tensor in tensors if tensor.buffer]
        self._names = {id(parameter): name for name, parameter in self._parameters.items()}
        self._first = next(iter(parameters.values()))
        self._kind = type("Parameter", (_LinkedParameter,), {"_link": self})
        self._earlier_kinds: list[type] = []
        self._versions: list[int] = []
        self._checksums: dict[str, int] = {}
        """Of the parameters whose `.data` is out, since PyTorch does not count writes to that."""
        self.aliases = Aliases(self.lend)
        self.runs_calls: Callable[[], bool] = lambda: False
        """Whether the engine would now take a call of the model."""
        self.hand_over: Callable[[UnsupportedError], bool] = lambda _: False
        """Gives the run to the real library, if it can, which detaches the parameters."""

    def make_way_for_hook(self) -> None:
        try:
            refuse_hook()
        except UnsupportedError as refusal:
            if not self.hand_over(refusal):
                raise

    def shown_device(self, parameter: torch.Tensor) -> torch.device | None:
        """Scripts put their tensors on `model.device`, which is that of the first parameter. So
        that one names the engine's device, wherever its own values lie."""
        engine = self._model.engine
        if parameter is not self._first or not engine or not self.runs_calls():
            return None
        return world.device(bool(engine.options.get("use_cpu")))

    def attach(self) -> None:
        self._earlier_kinds = [type(parameter) for parameter in self._parameters.values()]
        self._versions, self._checksums = self._read_versions(), {}
        for parameter in self._parameters.values():
            _clear_pytorchs_gradient(parameter)
            parameter.__class__ = self._kind

    def detach(self) -> None:
        self.aliases.unwatch()
        for parameter, kind in zip(self._parameters.values(), self._earlier_kinds, strict=True):
            parameter.__class__ = kind

    def twin_of(self, parameter: torch.Tensor) -> Parameter:
        return Parameter(self._model, self._names[id(parameter)])

    def lend(self, parameter: torch.Tensor, hides_writes: bool) -> None:
        """Before PyTorch uses a parameter's values."""
        self._model.synced()
        name = self._names[id(parameter)]
        if hides_writes and name not in self._checksums:
            self._checksums[name] = _checksum(parameter)

    def _read_versions(self) -> list[int]:
        with untracked():
            return [tensor._version for tensor in (*self._parameters.values(), *self._buffers)]

    def take_writes(self) -> bool:
        """Whether the script has written to a parameter since this was last asked."""
        self.aliases.watch()
        versions, checksums = self._versions, self._checksums
        self._versions, self._checksums = self._read_versions(), {}
        return versions != self._versions or any(
            _checksum(self._parameters[name]) != earlier for name, earlier in checksums.items()
        )

    def refuse_pytorchs_gradients(self) -> None:
        with untracked():
            for name, parameter in self._parameters.items():
                if torch.Tensor.grad.__get__(parameter) is not None:
                    raise _outside_gradient(name)

    def refuse_leaves_of(self, loss: torch.Tensor) -> None:
        """The same, before the backward."""
        nodes, seen = [loss.grad_fn], set()
        while nodes:
            if (node := nodes.pop()) is None or node in seen:
                continue
            seen.add(node)
            if name := self._names.get(id(getattr(node, "variable", None))):
                raise _outside_gradient(name)
            nodes += [following for following, _ in node.next_functions]


def _outside_gradient(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"a gradient reached {name} through PyTorch, and yoke would not apply it; take the loss "
        "from the model's outputs alone, and use weight_decay in place of a penalty on the weights"
    )
