"""Tells Accelerate's shared state about yoke's processes.

`accelerate.logging`, its trackers and `accelerate.utils` read that state, and so work beside yoke.
"""

import enum
import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from yoke._arrays import TorchDevice

_MARK = "_is_yokes"

before_real_accelerator: list[Callable[[], None]] = []


class DistributedType(str, enum.Enum):
    """For a script without Accelerate. Each is equal to Accelerate's member of that name."""

    NO = "NO"
    MULTI_CPU = "MULTI_CPU"
    MULTI_GPU = "MULTI_GPU"


def is_installed() -> bool:
    return all(
        sys.modules[name] is not None if name in sys.modules else importlib.util.find_spec(name)
        for name in ("accelerate", "torch")
    )


def load() -> None:
    if is_installed():
        importlib.import_module("accelerate.state")


def _loaded() -> ModuleType | None:
    module = sys.modules.get("accelerate.state")
    return module if hasattr(module, "GradientState") else None  # which it defines last


def is_yokes() -> bool:
    """Whether it was yoke that filled `PartialState`."""
    module = _loaded()
    return bool(module and module.PartialState._shared_state.get(_MARK))


def distributed_type(processes: int, device: TorchDevice) -> Any:
    name = "NO" if processes == 1 else "MULTI_CPU" if device.type == "cpu" else "MULTI_GPU"
    module = _loaded()
    return (module.DistributedType if module else DistributedType)[name]


def share_processes(find_facts: Callable[[], dict[str, Any]]) -> None:
    """Fills `PartialState`. One that the script made earlier changes with it."""
    module = _loaded()
    if module is None:
        return
    facts, shared = find_facts(), module.PartialState._shared_state
    if shared.get("num_processes") == facts["num_processes"] and not shared.get(_MARK):
        return
    _give_way_to_real_accelerators(module)
    shared.update({"debug": False, "fork_launched": False, _MARK: True} | facts)
    if module.AcceleratorState._shared_state:
        module.AcceleratorState._shared_state.update(facts)


def share_settings(mixed_precision: str, deepspeed_plugin: Any) -> None:
    """Fills `AcceleratorState`, unless a real Accelerator has."""
    module = _loaded()
    if module is None:
        return
    shared = module.AcceleratorState._shared_state
    if "_mixed_precision" in shared and not shared.get("_has_yokes_settings"):
        return
    _give_way_to_real_accelerators(module)
    shared.update(
        module.PartialState._shared_state,
        _has_yokes_settings=True,
        _yokes_deepspeed_plugin=deepspeed_plugin,
        _mixed_precision=mixed_precision,
        dynamo_plugin=sys.modules["accelerate.utils"].TorchDynamoPlugin(backend="no"),
        **dict.fromkeys(("deepspeed_plugins", "torch_tp_plugin", "parallelism_config")),
        device_mesh=None,
    )


def when_alone(join: Callable[[], None]) -> None:
    """Calls `join` after a `PartialState()` that finds no other process. Without a GPU, it finds
    them only if it is told `cpu=True`."""
    if module := _loaded():
        _call_when_alone(module, join)


@functools.cache
def _call_when_alone(module: ModuleType, join: Callable[[], None]) -> None:
    start = module.PartialState.__init__

    @functools.wraps(start)
    def start_and_join(self: Any, *arguments: Any, **named: Any) -> None:
        start(self, *arguments, **named)
        if self.num_processes == 1:
            join()

    module.PartialState.__init__ = start_and_join


@functools.cache
def _give_way_to_real_accelerators(module: ModuleType) -> None:
    """A real Accelerator would take yoke's settings for its own, or refuse to have others."""
    start = module.AcceleratorState.__init__

    @functools.wraps(start)
    def start_afresh(self: Any, *arguments: Any, **named: Any) -> None:
        if named.get("_from_accelerator"):
            for function in before_real_accelerator:
                function()
            if self._shared_state.get("_has_yokes_settings"):
                self._shared_state.clear()
            processes = module.PartialState._shared_state
            if processes.get(_MARK) and processes["num_processes"] == 1:
                processes.clear()
        start(self, *arguments, **named)

    module.AcceleratorState.__init__ = start_afresh
    # Scripts fill in a config through this property, which looks only under DeepSpeed itself.
    if real := getattr(module.AcceleratorState, "deepspeed_plugin", None):
        module.AcceleratorState.deepspeed_plugin = property(
            lambda self: vars(self).get("_yokes_deepspeed_plugin") or real.fget(self)
        )
