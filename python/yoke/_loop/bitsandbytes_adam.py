"""The Adam and AdamW of bitsandbytes, in 8 or 32 bits, paged or not. Both decay as AdamW does."""

import importlib
import inspect
from typing import Any

from yoke._errors import UnsupportedError
from yoke._loop.optimizer_kinds import Adam, Adam8bit, Group, StateArray
from yoke._ranks import world

_FIXED = {"max_unorm": 0.0, "skip_zeros": False, "percentile_clipping": 100}
_USUAL_MIN_8BIT_SIZE = 4096
_BLOCK_SIZES = (256, 2048)  # earlier releases had the second


def _overrides(optimizer: Any) -> list[dict[str, Any]]:
    """What GlobalOptimManager has been told about the optimizer's parameters."""
    manager, found = optimizer.mng, []
    by_id = {id(getattr(m, name)): c for m, name, c in manager.module_weight_config_triple}
    for number, group in enumerate(optimizer.param_groups):
        for place, parameter in enumerate(group["params"]):
            found.append(manager.index2config.get((number, place), {}))
            found += [table.get(id(parameter), {}) for table in (manager.pid2config, by_id)]
    return [config for config in found if config]


def _check(optimizer: Any) -> None:
    name, update = type(optimizer).__name__, inspect.unwrap(type(optimizer).update_step)
    if optimizer.optimizer_name != "adam" or not update.__module__.startswith("bitsandbytes."):
        raise UnsupportedError(
            f"the optimizer is a {name}; of those of bitsandbytes, yoke has Adam and AdamW"
        )
    for key, wanted in _FIXED.items():
        if (value := getattr(optimizer.args, key, wanted)) != wanted:
            raise UnsupportedError(f"{name} in yoke cannot have {key}={value!r}; remove it")
    overrides = _overrides(optimizer)
    if keys := {key for config in overrides for key in config} - {"optim_bits", "min_8bit_size"}:
        raise UnsupportedError(
            f"GlobalOptimManager overrides {min(keys)} for a parameter; give it a group of its own"
        )
    if overrides or optimizer.args.min_8bit_size != _USUAL_MIN_8BIT_SIZE:
        world.warn(
            "min_8bit_size and overrides of optim_bits have no effect: yoke's 8-bit AdamW keeps "
            "biases and norms in 32 bits, and is stable for embeddings in 8"
        )


def _dequantized(state: dict[str, Any], number: int) -> Any:
    codes, factors = state[f"state{number}"], state[f"absmax{number}"]
    for size in _BLOCK_SIZES:
        if -(-codes.numel() // size) == factors.numel():
            return importlib.import_module("bitsandbytes.functional").dequantize_blockwise(
                codes, absmax=factors, code=state[f"qmap{number}"], blocksize=size
            )
    raise ValueError("the optimizer's 8-bit state has blocks of an unknown size; make a new one")


class BitsAndBytesAdam(Adam):
    """Its `state_dict()` has fp32 moments, which bitsandbytes takes for any parameter."""

    def __init__(self, optimizer: Any) -> None:
        _check(optimizer)
        self.name = type(optimizer).__name__
        self._engines = Adam8bit() if optimizer.args.optim_bits == 8 else Adam()

    def options(self, group: Group) -> dict[str, Any]:
        return self._engines.options(group)

    def arrays(self, group: Group, shape: list[int]) -> list[StateArray]:
        return [StateArray("state1", "exp_avg", shape), StateArray("state2", "exp_avg_sq", shape)]

    def step_count(self, updates: int) -> Any:
        return updates

    def in_fp32(self, state: dict[str, Any]) -> dict[str, Any]:
        """A second moment that was rounded to zero would blow the next step up."""
        if "absmax1" not in state:
            return state
        means, variances = _dequantized(state, 1), _dequantized(state, 2)
        return state | {"state1": means, "state2": variances.where(variances > 0, means * means)}
