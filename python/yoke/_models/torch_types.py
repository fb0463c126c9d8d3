"""PyTorch's view of the engine's outputs and gradients. Import it only once PyTorch is loaded."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.utils._pytree import tree_leaves

from yoke._arrays import Array, map_arrays, to_numpy
from yoke._errors import UnsupportedError
from yoke._models.gradient import StepGradient

_METADATA = {"shape", "dtype", "device", "layout", "ndim", "requires_grad", "grad_fn", "grad"}
_METADATA |= {"is_leaf", "is_sparse", "is_cuda", "is_cpu", "is_meta", "is_nested", "is_quantized"}
_METADATA |= {"size", "dim", "numel", "nelement", "element_size", "__len__", "requires_grad_"}
_METADATA |= {"is_floating_point", "is_complex", "get_device", "_version"}
_METADATA |= {"_backward_hooks", "_post_accumulate_grad_hooks"}


def operation_name(function: Any) -> str:
    """The method's or the attribute's, for what `__torch_function__` is given."""
    name = getattr(function, "__name__", "")
    return str(function.__self__.__name__ if name in ("__get__", "__set__") else name)


def reads_no_values(function: Any) -> bool:
    return operation_name(function) in _METADATA


class _EngineOutput(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: Any, _: torch.Tensor, values: Array, backward: Callable[[Array], None]
    ) -> torch.Tensor:
        context.send = backward
        return torch.from_numpy(values)

    @staticmethod
    def backward(context: Any, grads: torch.Tensor) -> tuple[None, None, None]:
        context.send(to_numpy(grads))
        return None, None, None


def differentiable(values: Array, backward: Callable[[Array], None]) -> torch.Tensor:
    """A tensor whose gradient goes to `backward`."""
    with torch.enable_grad():
        return _EngineOutput.apply(torch.zeros((), requires_grad=True), values, backward)


def refuse_gradient(operation: str) -> NoReturn:
    raise UnsupportedError(
        f"gradients stay in the engine, so .grad has no {operation}; it can be measured with "
        "norm(), clipped by its norm and cleared. Step the optimizer that prepare() returned"
    )


class _Elementwise(torch.Tensor):  # type: ignore[misc]
    """A function of a gradient's values, of which only what follows from the norm is known."""

    _reductions: dict[str, torch.Tensor]

    @staticmethod
    def of(reductions: dict[str, torch.Tensor]) -> "_Elementwise":
        made: _Elementwise = torch.empty(0).as_subclass(_Elementwise)
        made._reductions = reductions
        return made

    @classmethod
    def __torch_function__(
        cls, function: Any, _: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name = operation_name(function)
        if len(args) != 1 or kwargs or name not in getattr(args[0], "_reductions", ()):
            refuse_gradient(name)
        return args[0]._reductions[name]


class Gradient(torch.Tensor):  # type: ignore[misc]
    """A parameter's `.grad`. It has no values, and does what `clip_grad_norm_` and `zero_grad`
    ask of one."""

    _step: StepGradient
    _tensor: str
    parameter: torch.Tensor | None = None
    """If that is one of PyTorch's, which gets the values when the run is handed over."""
    hand_over: Callable[[UnsupportedError], bool] = staticmethod(lambda _: False)

    @staticmethod
    def of(step: StepGradient, tensor: str, shape: list[int]) -> "Gradient":
        made: Gradient = torch.full((), math.nan).expand(shape).as_subclass(Gradient)
        made._step, made._tensor = step, tensor
        return made

    def __repr__(self) -> str:
        return f"Gradient({self._tensor})"

    def _norm(self, order: object = 2, **others: object) -> torch.Tensor:
        order = others.pop("p", others.pop("ord", order))
        if order not in (2, "fro") or others.get("dim") is not None or others.get("keepdim"):
            refuse_gradient("norm but the 2-norm of all its values")
        return torch.tensor(self._step.norm_of(self._tensor))

    def _scale(self, factor: float) -> "Gradient":
        self._step.scale(self._tensor, factor)
        return self

    @classmethod
    def __torch_function__(
        cls, function: Any, _: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        found = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Gradient)]
        if not any(gradient._has_values() for gradient in found):
            try:
                return cls._apply(function, args, kwargs)
            except UnsupportedError as refusal:
                if not any(gradient.hand_over(refusal) for gradient in found[:1]):
                    raise
        return function(*with_values(args), **with_values(kwargs))

    def _has_values(self) -> bool:
        return type(self.parameter) is torch.nn.Parameter

    @staticmethod
    def _apply(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = operation_name(function)
        if reads_no_values(function):
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **kwargs)
        own, *rest = args or (None,)
        if not isinstance(own, Gradient) or getattr(function, "__name__", "") == "__set__":
            refuse_gradient(name)
        if name in ("data", "detach", "detach_", "float"):
            return own
        if name in ("norm", "linalg_norm", "linalg_vector_norm") and len(rest) < 2:
            return own._norm(*rest, **kwargs)
        if name == "square" or (name in ("pow", "__pow__") and rest == [2]):
            return _Elementwise.of({"sum": own._norm().square()})
        if name in ("isnan", "isinf", "isfinite"):
            reduction = "all" if name == "isfinite" else "any"
            return _Elementwise.of({reduction: getattr(own._norm(), name)()})
        if name == "zero_":
            return own._scale(0)
        if name in ("mul_", "div_") and rest and torch.as_tensor(rest[0]).numel() == 1:
            return own._scale(float(rest[0]) if name == "mul_" else 1 / float(rest[0]))
        refuse_gradient(name)


def with_values(value: Any) -> Any:
    """After a hand-over: with PyTorch's own gradient in the place of each `Gradient`."""

    def replace(gradient: Any) -> Any:
        if not isinstance(gradient, Gradient):
            return gradient
        if gradient.parameter is None or not gradient._has_values():
            refuse_gradient("values")
        found = gradient.parameter.grad  # None for a parameter that the loss does not depend on
        return torch.zeros_like(gradient.parameter) if found is None else found

    return map_arrays(replace, value)
