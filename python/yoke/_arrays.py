"""NumPy arrays and, where the script uses them, PyTorch's tensors."""

import contextlib
import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# PyTorch is optional, so a type checker cannot know its classes.
TorchModule: TypeAlias = Any
TorchTensor: TypeAlias = Any
TorchDevice: TypeAlias = Any


def loaded_torch() -> Any:
    """PyTorch if the script has imported it, else None. Importing it takes seconds."""
    return sys.modules.get("torch")


def need_torch(reason: str) -> Any:
    try:
        return importlib.import_module("torch")
    except ImportError:
        raise ImportError(f"{reason} needs PyTorch; install it with `pip install torch`") from None


def is_tensor(value: object) -> bool:
    torch = loaded_torch()
    return torch is not None and isinstance(value, torch.Tensor)


def without_gradients() -> contextlib.AbstractContextManager[object]:
    torch = loaded_torch()
    return torch.no_grad() if torch else contextlib.nullcontext()


def to_numpy(value: Any) -> Array:
    if not is_tensor(value):
        return np.asarray(value)
    value = value.detach().cpu()
    return np.asarray((value.float() if value.dtype == loaded_torch().bfloat16 else value).numpy())


def to_list(value: object) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def like(array: Array, example: Any) -> Any:
    """A tensor on the example's device if that is one, else the array."""
    return loaded_torch().from_numpy(array).to(example.device) if is_tensor(example) else array


def as_kind(values: Any, kind: str) -> Any:
    """`kind` is as for `return_tensors`. "auto" is "pt" if PyTorch is loaded."""
    if kind not in ("pt", "np", "auto"):
        raise ValueError(f"return_tensors is {kind!r}; yoke has 'pt' and 'np'")
    array = to_numpy(values)
    if array.dtype == np.float64:
        array = array.astype(np.float32) if array.size else array.astype(np.int64)
    if kind == "np" or (kind == "auto" and not loaded_torch()):
        return array
    return need_torch("return_tensors='pt'").from_numpy(array)


def is_array(value: object) -> bool:
    return is_tensor(value) or isinstance(value, np.ndarray)


def map_arrays(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Applies `function` to the arrays at each place of lists, tuples and dicts of one layout."""
    if is_array(first):
        return function(first, *others)
    if isinstance(first, Mapping):
        parts = {key: map_arrays(function, first[key], *(o[key] for o in others)) for key in first}
        with contextlib.suppress(TypeError):
            return type(first)(parts)  # type: ignore[call-arg]
        return parts
    if isinstance(first, list | tuple) and any(is_nested(item) for item in first):
        items = [map_arrays(function, *group) for group in zip(first, *others, strict=True)]
        return type(first)(*items) if hasattr(first, "_fields") else type(first)(items)
    return first


def is_nested(value: object) -> bool:
    """Whether it is an array, or holds one."""
    if isinstance(value, Mapping):
        return any(map(is_nested, value.values()))
    return any(map(is_nested, value)) if isinstance(value, list | tuple) else is_array(value)


def concatenate(*parts: Array, fill: int) -> Array:
    """Along the first axis, after padding the second."""
    if parts[0].ndim < 2:
        return np.concatenate([np.atleast_1d(part) for part in parts])
    shape = (sum(map(len, parts)), max(part.shape[1] for part in parts), *parts[0].shape[2:])
    joined, start = np.full(shape, fill, parts[0].dtype), 0
    for part in parts:
        joined[start : start + len(part), : part.shape[1]] = part
        start += len(part)
    return joined


def untracked() -> contextlib.AbstractContextManager[None]:
    """Within, linked parameters act as plain ones, and may be out of date."""
    return loaded_torch()._C.DisableTorchFunctionSubclass()  # type: ignore[no-any-return]
