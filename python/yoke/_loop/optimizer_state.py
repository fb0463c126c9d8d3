"""Copies an optimizer's state between the engine and the dicts that PyTorch keeps it in."""

import ctypes
from collections.abc import Mapping
from typing import Any

import numpy as np

from yoke._arrays import Array, as_kind, to_numpy
from yoke._loop.optimizer_kinds import Group, Kind
from yoke._models.engine import Engine
from yoke._native.handles import address
from yoke._native.library import lib

TensorState = dict[str, Any]


def _read_array(engine: Engine, name: str, shape: list[int]) -> Array:
    values = np.empty(shape, np.float32)
    engine.team.run(
        lambda rank: lib.yoke_optimizer_read_array(
            rank.trainer, name, values.size, None if rank.index else address(values)
        )
    )
    return values


def _write_array(engine: Engine, name: str, values: Array) -> None:
    engine.team.run(
        lambda rank: lib.yoke_optimizer_write_array(
            rank.trainer, name, values.size, address(values)
        )
    )


def _updates(engine: Engine) -> dict[str, int]:
    counts = (ctypes.c_int64 * len(engine.weights.tensors))()
    lib.yoke_optimizer_get_updates(engine.team.ranks[0].trainer, counts)
    return dict(zip(engine.weights.tensors, counts, strict=True))


def read(engine: Engine, kind: Kind, groups: Mapping[str, Group]) -> dict[str, TensorState]:
    """Of the tensors that have been updated. `groups` has the group of each tensor."""
    updates, states = _updates(engine), {}
    for name, group in groups.items():
        arrays = kind.arrays(group, engine.weights.tensors[name].shape)
        if not updates[name] or not arrays:
            continue
        state = {"step": kind.step_count(updates[name])} if kind.counts_steps else {}
        for array in arrays:
            values = _read_array(engine, f"{name}.{array.name}", array.shape)
            state[array.key] = as_kind(values, "auto")
        states[name] = state
    return states


def write(
    engine: Engine, kind: Kind, groups: Mapping[str, Group], states: Mapping[str, TensorState]
) -> None:
    """A tensor that trains and has no state in `states` starts anew."""
    updates = dict.fromkeys(engine.weights.tensors, 0)
    for tensor in engine.weights.trained():
        if tensor.name not in groups:
            continue
        state = kind.in_fp32(states.get(tensor.name, {}))
        updates[tensor.name] = int(state.get("step", bool(state)))
        # 8-bit AdamW must get its second moment first.
        for array in reversed(kind.arrays(groups[tensor.name], tensor.shape)):
            values = to_numpy(state[array.key]) if state else np.zeros(array.shape)
            if list(values.shape) != array.shape:
                raise ValueError(
                    f"the optimizer's {array.key} for {tensor.name} has the shape "
                    f"{list(values.shape)}; load the state of an optimizer with the same groups"
                )
            name = f"{tensor.name}.{array.name}"
            _write_array(engine, name, np.ascontiguousarray(values, np.float32))
    counts = (ctypes.c_int64 * len(updates))(*updates.values())
    engine.team.run(lambda rank: lib.yoke_optimizer_set_updates(rank.trainer, counts))
