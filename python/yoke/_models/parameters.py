"""A model's tensors by name, to freeze them or to group them for an optimizer."""

from collections.abc import Iterator
from typing import Any, NoReturn, Protocol, TypeVar

import numpy as np

from yoke._arrays import TorchDevice, TorchTensor, loaded_torch, need_torch
from yoke._errors import UnsupportedError
from yoke._models.gradient import StepGradient
from yoke._models.quantization_config import NEEDS_ADAPTER
from yoke._models.weights import Weights

M = TypeVar("M", bound="Module")


class Owner(Protocol):
    """The model that the tensors are of."""

    @property
    def weights(self) -> Weights: ...

    @property
    def gradient(self) -> StepGradient | None: ...

    @property
    def device(self) -> TorchDevice: ...


class MissingMemberError(UnsupportedError, AttributeError):
    """It is an AttributeError too, so that a script that probes with `hasattr` goes on."""


def refuse_hook(*_: object, **__: object) -> NoReturn:
    raise UnsupportedError(
        "yoke would not run a hook; remove it. To freeze a tensor set requires_grad, and to see a "
        "gradient's size read param.grad.norm()"
    )


class Parameter:
    """Its values are the engine's; `state_dict()` copies them out."""

    __slots__ = ("model", "name")  # so that setting `data` is an error
    register_hook = register_post_accumulate_grad_hook = refuse_hook

    def __init__(self, model: Owner, name: str) -> None:
        self.model, self.name = model, name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Parameter) and (self.model, self.name) == (other.model, other.name)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"Parameter({self.name}, {list(self.shape)})"

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.model.weights.tensors[self.name].shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> tuple[int, ...] | int:
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> int:
        return self.model.weights.tensors[self.name].size

    nelement = numel

    @property
    def dtype(self) -> Any:
        """That of the master weights, whatever the precision."""
        return (loaded_torch() or np).float32

    def element_size(self) -> int:
        return np.dtype(np.float32).itemsize

    @property
    def device(self) -> TorchDevice:
        return self.model.device

    def __getattr__(self, name: str) -> Any:
        raise MissingMemberError(
            f"a parameter of yoke's has no {name!r}, since its values stay in the engine; use the "
            "model's state_dict() and load_state_dict()"
        )

    @property
    def requires_grad(self) -> bool:
        weights = self.model.weights
        return not weights.tensors[self.name].frozen and self.name not in weights.frozen

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        weights = self.model.weights
        if weights.tensors[self.name].fixed:  # in `transformers` too, it never gets a gradient
            return
        if value and weights.is_quantized and not weights.adapter:
            raise ValueError(NEEDS_ADAPTER)
        if value and weights.tensors[self.name].frozen:
            raise ValueError(f"LoRA freezes {self.name}; add its module to modules_to_save")
        weights.set_frozen(self.name, not value)

    @property
    def grad(self) -> TorchTensor | None:
        """It can be measured, scaled down and cleared, but not read."""
        gradient = self.model.gradient
        if gradient is None or not self.requires_grad:
            return None
        need_torch("a parameter's grad")
        from yoke._models.torch_types import Gradient

        return Gradient.of(gradient, self.name, list(self.shape))

    @grad.setter
    def grad(self, value: TorchTensor | None) -> None:
        gradient = self.model.gradient
        if value is None and gradient and self.requires_grad:
            gradient.scale(self.name, 0)
        # `param.grad /= 2` assigns the stand-in back.
        if value is not None and getattr(value, "_tensor", None) != self.name:
            raise UnsupportedError(
                "gradients stay in the engine, so .grad cannot be set; put that term in the loss"
            )

    def requires_grad_(self, requires_grad: bool = True) -> "Parameter":
        self.requires_grad = requires_grad
        return self


class Module:
    """The tensors whose names start with one of some prefixes, as in `model.transformer.h[:6]`."""

    register_forward_hook = register_forward_pre_hook = refuse_hook
    register_backward_hook = register_full_backward_hook = refuse_hook
    register_full_backward_pre_hook = refuse_hook

    def __init__(self, model: Owner, *prefixes: str) -> None:
        self._model, self._prefixes = model, prefixes

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        for own in self._prefixes:
            for name, tensor in self._model.weights.tensors.items():
                rest = name.removeprefix(own)
                if name.startswith(own) and not tensor.buffer and (recurse or "." not in rest):
                    yield f"{prefix}.{rest}" if prefix else rest, Parameter(self._model, name)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_children(self) -> Iterator[tuple[str, "Layers"]]:
        """Those that have parameters."""
        paths = (name.split(".") for name, _ in self.named_parameters())
        for name in dict.fromkeys(path[0] for path in paths if len(path) > 1):
            yield name, self.get_submodule(name)

    def children(self) -> Iterator["Layers"]:
        return (child for _, child in self.named_children())

    def get_submodule(self, target: str) -> "Layers":
        return self.__getattr__(target)  # type: ignore[no-any-return]

    def get_parameter(self, target: str) -> Parameter:
        return self.__getattr__(target)  # type: ignore[no-any-return]

    def requires_grad_(self: M, requires_grad: bool = True) -> M:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and len(self._prefixes) == 1:
            path, names = self._prefixes[0] + name, self._model.weights.tensors
            if path in names:
                return Parameter(self._model, path)
            if any(other.startswith(path + ".") for other in names):
                return Layers(self._model, path + ".")
        finds_targets = name in ("named_modules", "modules")
        raise MissingMemberError(
            f"{type(self).__name__} has no {name!r} in yoke, whose models are no PyTorch modules; "
            "load the model with `transformers`, and yoke trains that one"
            + ". To adapt every linear layer, give target_modules='all-linear'"
            * finds_targets
        )


class Layers(Module):
    """A module below the top, which may be a list of others."""

    def _items(self) -> list[str]:
        if len(self._prefixes) != 1:
            return list(self._prefixes)
        heads = {name.partition(".")[0] for name, _ in self.named_parameters()}
        numbers = sorted(int(head) for head in heads if head.isdigit())
        return [f"{self._prefixes[0]}{number}." for number in numbers] or list(self._prefixes)

    def __len__(self) -> int:
        return len(self._items())

    def __getitem__(self, index: int | slice) -> "Layers":
        found = self._items()[index]
        return Layers(self._model, *([found] if isinstance(found, str) else found))
