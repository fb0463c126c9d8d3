"""Checks that a `transformers` model computes what its config says, since yoke runs the config."""

import copy
import functools
import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

from yoke._arrays import TorchModule, TorchTensor, loaded_torch, untracked
from yoke._errors import UnsupportedError
from yoke._ranks import world

REMEDY = "yoke would not run that. Put a custom loss in Trainer.compute_loss, or use `transformers`"
_TRUSTED = ("transformers", "torch", "peft", "accelerate")
_MODULE_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")


def _package_of(function: Callable[..., object]) -> str:
    return (getattr(inspect.unwrap(function), "__module__", None) or "").partition(".")[0]


def is_watcher(hook: Callable[..., object]) -> bool:
    """Whether it is a hook of `wandb.watch`, which changes no result."""
    if _package_of(hook) != "wandb":
        return False
    _warn_of_watcher()
    return True


@functools.cache  # so that it warns once
def _warn_of_watcher() -> None:
    world.warn("wandb.watch sees nothing of yoke's training steps; log grad_norm instead")


def _is_trusted(function: Callable[..., object]) -> bool:
    return _package_of(function) in _TRUSTED or is_watcher(function)


def stock_class(model: TorchModule) -> type:
    for kind in type(model).__mro__:
        if kind.__module__.startswith("transformers.models."):
            return kind
    raise UnsupportedError(f"{type(model).__name__} is not a model of `transformers`; {REMEDY}")


def plain_name(name: str) -> str:
    """Without the levels that `peft` puts in."""
    return re.sub(r"\.(base_layer|modules_to_save\.[^.]+)(?=\.|$)|(?<=lora_[AB])\.[^.]+", "", name)


def _hooks_of(owner: object, prefix: str) -> Iterator[Callable[..., object]]:
    for kind in _MODULE_HOOKS:
        yield from getattr(owner, prefix + kind).values()


def check_hooks(model: TorchModule) -> None:
    """It is quick, so that it can run at every step."""
    if not all(map(_is_trusted, _hooks_of(loaded_torch().nn.modules.module, "_global_"))):
        raise UnsupportedError(f"a hook is registered for all modules; {REMEDY}")
    for name, module in model.named_modules():
        where = f"the model's {name}" if name else "the model"
        forward = vars(module).get("_old_forward") or module.forward
        if not _is_trusted(forward) or not all(map(_is_trusted, _hooks_of(module, "_"))):
            raise UnsupportedError(f"{where} has a custom forward pass or hook; {REMEDY}")
        for own_name, parameter in module._parameters.items():
            if parameter is not None and _gradient_hooks(parameter):
                raise UnsupportedError(f"{where}.{own_name} has a hook for its gradient; {REMEDY}")


def _gradient_hooks(parameter: TorchTensor) -> int:
    kinds = (parameter._backward_hooks, parameter._post_accumulate_grad_hooks)
    return sum(not is_watcher(hook) for hooks in kinds for hook in (hooks or {}).values())


def count_hooks(model: TorchModule) -> int:
    count = 0
    with untracked():
        for module in model.modules():
            count += len(list(_hooks_of(module, "_")))
            count += sum(_gradient_hooks(p) for p in module._parameters.values() if p is not None)
    return count


def _is_alike(module: TorchModule, wanted: TorchModule | None) -> bool:
    return (
        wanted is not None
        and type(module) is type(wanted)
        and module.extra_repr() == wanted.extra_repr()
    )


def check_modules(model: TorchModule, config_changes: dict[str, Any]) -> None:
    """Compares it with what its class makes of its config, after those changes."""
    config = copy.deepcopy(model.config)
    config.update(config_changes)
    with loaded_torch().device("meta"):
        stock = dict(stock_class(model)(config).named_modules())
    for name, module in model.named_modules():
        is_added = type(module).__module__.startswith("peft") or re.search(r"lora_|_to_save", name)
        wanted = stock.get(plain_name(name).replace(".original_module", ""))
        if name and not is_added and not _is_alike(module, wanted):
            raise UnsupportedError(f"the model's {name} is not what its config calls for; {REMEDY}")
        if getattr(module, "merged_adapters", None):
            raise UnsupportedError(
                "the adapter has been merged; call unmerge_adapter() or merge_and_unload()"
            )
    missing = stock.keys() - {plain_name(name) for name, _ in model.named_modules()}
    if missing:
        raise UnsupportedError(f"the model lacks {min(missing)}; change its config to match")
    if getattr(model, "_loss_function", None) and not _is_trusted(model._loss_function):
        raise UnsupportedError(f"the model has a custom loss_function; {REMEDY}")
