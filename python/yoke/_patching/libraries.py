"""All that `yoke.patch()` does to a library's module, once that has been imported."""

import functools
import importlib
from types import ModuleType
from typing import Any

from yoke._patching import names, other_trainers

_patched: set[ModuleType] = set()


def _patch_accelerate(module: Any) -> None:
    importlib.import_module("yoke._ranks.world").meet_accelerate()
    if not hasattr(module.DistributedType, "TPU"):  # its old name, which scripts still test for
        module.DistributedType.TPU = module.DistributedType.XLA


def _widen_from_pretrained(model_class: Any) -> None:
    """It takes two habits of QLoRA's scripts, with which it would otherwise fail."""
    load = model_class.from_pretrained.__func__

    @functools.wraps(load)
    def from_pretrained(kind: type, *arguments: Any, **named: Any) -> Any:
        from yoke._models import libraries  # which loads the native library

        if any(name.startswith("load_in_") for name in named):
            named = libraries.with_quantization_config(named)
        if "device_map" in named:
            named["device_map"] = libraries.present_device_map(named["device_map"])
        return load(kind, *arguments, **named)

    model_class.from_pretrained = classmethod(from_pretrained)


@functools.cache
def _patch_later_instances(lazy_class: Any) -> None:
    """`transformers` runs its `__init__.py` again by itself, and so replaces its own module."""
    initialize = lazy_class.__init__

    @functools.wraps(initialize)
    def initialize_and_patch(module: ModuleType, *arguments: Any, **named: Any) -> None:
        initialize(module, *arguments, **named)
        if module.__name__ in names.SWAPPED:
            patch_module(module)

    lazy_class.__init__ = initialize_and_patch


def patch_module(module: ModuleType) -> None:
    if module in _patched:
        return
    _patched.add(module)
    kind: Any = type(module)
    if kind is not ModuleType:
        _patch_later_instances(kind)
    names.swap_in(module)
    if module.__name__ == "accelerate":
        _patch_accelerate(module)
    elif module.__name__ == "transformers.modeling_utils":
        _widen_from_pretrained(module.PreTrainedModel)
    elif module.__name__ == "transformers.trainer":
        other_trainers.watch(module.Trainer)
