"""An Accelerator's exchanges of tensors and objects between the processes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from yoke._arrays import (
    Array,
    concatenate,
    is_array,
    is_nested,
    is_tensor,
    like,
    map_arrays,
    to_numpy,
)
from yoke._loop.processes import Processes
from yoke._loop.state import GradientState
from yoke._ranks import world


def _as_example(array: Array, example: Any) -> Any:
    """NumPy has no bf16, so such a tensor has travelled in fp32."""
    is_float_tensor = is_tensor(example) and example.is_floating_point()
    return like(array, example).to(example.dtype) if is_float_tensor else like(array, example)


def _has_only_arrays(value: object) -> bool:
    if isinstance(value, Mapping):
        return all(map(_has_only_arrays, value.values()))
    return all(map(_has_only_arrays, value)) if isinstance(value, list | tuple) else is_array(value)


def _join(example: Any, *arrays: Array) -> Any:
    filled = [array for array in arrays if array.ndim == 0 or len(array)] or arrays[:1]
    if len({array.shape[1:] for array in filled}) > 1:
        raise ValueError("the processes' rows differ in width; use pad_across_processes")
    return _as_example(concatenate(*filled, fill=0), example)


class Collectives(Processes):
    gradient_state: GradientState
    flag_tensor: bool | None = None
    """Whether this process has set the trigger."""

    def gather(self, tensor: Any) -> Any:
        """Every process's tensors, joined along the first axis, whose lengths may differ."""
        if not self.use_distributed:
            return tensor
        own = np.array([tensor], np.float32) if isinstance(tensor, float) else tensor
        parts = world.gather(map_arrays(to_numpy, own))
        if not is_nested(own):
            raise TypeError("gather takes tensors; for other values, use gather_for_metrics")
        return map_arrays(_join, own, *parts)

    def _without_filler(self, values: Any) -> Any:
        """Scripts weigh a batch's loss by `loss.repeat(batch_size)`, even if the batch is short."""
        loader = self.gradient_state.active_dataloader
        shortfall = None if loader is None else loader.shortfall()
        if shortfall is None:
            return values
        rows, full = shortfall
        if is_array(values) and values.ndim == 0:
            return values if rows else values.reshape(1)[:0]
        return values[:rows] if len(values) == full or not rows else values

    def gather_for_metrics(self, input_data: Any, use_gather_object: bool = False) -> Any:
        """No row was repeated, so each is there once."""
        is_arrays = is_nested(input_data) and _has_only_arrays(input_data)
        if not use_gather_object and (is_arrays or isinstance(input_data, float)):
            return self.gather(map_arrays(self._without_filler, input_data))
        if isinstance(input_data, list):
            input_data = self._without_filler(input_data)
        if not self.use_distributed:
            return input_data
        return [item for part in world.gather(list(input_data)) for item in part]

    def pad_across_processes(
        self, tensor: Any, dim: int = 0, pad_index: int = 0, pad_first: bool = False
    ) -> Any:
        def pad(own: Any) -> Any:
            if not -own.ndim <= dim < own.ndim:
                return own
            gap = max(world.gather(own.shape[dim])) - own.shape[dim]
            if not gap:
                return own
            widths = [(0, 0)] * own.ndim
            widths[dim] = (gap, 0) if pad_first else (0, gap)
            return _as_example(np.pad(to_numpy(own), widths, constant_values=pad_index), own)

        return map_arrays(pad, tensor)

    def reduce(self, tensor: Any, reduction: str = "sum", scale: float = 1.0) -> Any:
        """As in Accelerate, "none" sums too, and `scale` is for TPUs alone."""
        if reduction not in ("sum", "mean", "none"):
            raise ValueError(f"reduction is {reduction!r}; use 'sum' or 'mean'")
        combine: Any = np.mean if reduction == "mean" else np.sum

        def reduce(own: Any) -> Any:
            if is_tensor(own) and not self.use_distributed:
                return own.clone()
            return _as_example(np.asarray(combine(world.gather(to_numpy(own)), axis=0)), own)

        return map_arrays(reduce, tensor)

    def set_trigger(self) -> None:
        self.flag_tensor = True

    def check_trigger(self) -> bool:
        """Every process calls it. Whether any has set the trigger since the last check."""
        is_set, self.flag_tensor = bool(self.flag_tensor), False
        return any(world.gather(is_set))
