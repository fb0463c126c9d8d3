"""The optimizer and the schedule of a DeepSpeed config, for Accelerate's dummies of the two."""

import importlib
import math
from types import SimpleNamespace
from typing import Any

from yoke._arrays import need_torch
from yoke._loop.optimizer import AdamW
from yoke._loop.schedules import StepScheduler
from yoke._models.parameters import Parameter
from yoke._native import catalog
from yoke._ranks import accelerate_state, environment

_SECTIONS = ("optimizer", "scheduler")


def choose_plugin(given: Any) -> Any:
    """Of several, the first is the one that trains. `accelerate launch` can ask for one too."""
    if isinstance(given, dict):
        return next(iter(given.values()))
    is_asked_for = given is None and environment.flag("ACCELERATE_USE_DEEPSPEED")
    if is_asked_for and accelerate_state.is_installed():
        return importlib.import_module("accelerate.utils").DeepSpeedPlugin()
    return given


def without_sections(plugin: Any) -> Any:
    """What is left for the Accelerator itself. The two sections wait for `prepare`."""
    if plugin is None:
        return None
    config = plugin.deepspeed_config
    return SimpleNamespace(deepspeed_config={k: config[k] for k in config if k not in _SECTIONS})


def is_dummy(thing: object, name: str) -> bool:
    return type(thing).__name__ == name and type(thing).__module__.startswith("accelerate.")


def _options_of(plugin: Any, section: str, automatic: dict[str, Any]) -> dict[str, Any]:
    """`automatic` has the values for those that are "auto"."""
    found = plugin.deepspeed_config.get(section) if plugin else None
    if found is None:
        raise ValueError(f"a dummy {section} needs a DeepSpeed config with that section")
    given = found.get("params", {}).items()
    params = {key: automatic.get(key, value) if value == "auto" else value for key, value in given}
    config = {section: found | {"params": params}}
    return catalog.resolve({"deepspeed": config, "do_train": True}, ranks=0)[0]


def make_optimizer(plugin: Any, dummy: Any) -> Any:
    automatic = {"lr": dummy.lr, "weight_decay": dummy.weight_decay}
    options, groups = _options_of(plugin, "optimizer", automatic), list(dummy.params)
    if groups and isinstance(groups[0], dict):
        groups = [group | {"params": list(group["params"])} for group in groups]
    firsts = [p for g in groups for p in (g["params"][:1] if isinstance(g, dict) else [g])]
    is_own = any(isinstance(parameter, Parameter) for parameter in firsts)
    return (AdamW if is_own else need_torch("DummyOptim").optim.AdamW)(
        groups,
        lr=options.get("learning_rate", 1e-3),
        betas=(options.get("adam_beta1", 0.9), options.get("adam_beta2", 0.999)),
        eps=options.get("adam_epsilon", 1e-8),
        weight_decay=options.get("weight_decay", 0),
    )


def make_scheduler(plugin: Any, dummy: Any, optimizer: Any, processes: int) -> Any:
    """It moves once a step, and the script has counted the batches of that many `processes`."""
    if dummy.lr_scheduler_callable is not None:
        return dummy.lr_scheduler_callable(optimizer)
    automatic = {"warmup_min_lr": 0, "warmup_max_lr": optimizer.defaults["lr"]}
    automatic["warmup_num_steps"] = dummy.warmup_num_steps
    if dummy.total_num_steps is not None:
        automatic["total_num_steps"] = math.ceil(dummy.total_num_steps / processes)
    options = {"warmup_steps": 1000} | _options_of(plugin, "scheduler", automatic)
    if options["lr_scheduler_type"] != "WarmupCosineLR":  # which alone scales the groups' own rates
        optimizer.defaults["lr"] = options.get("learning_rate", optimizer.defaults["lr"])
        for group in optimizer.param_groups:
            group["lr"] = optimizer.defaults["lr"]
    names = ("lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps")
    steps = automatic.get("total_num_steps", 2**62)
    return StepScheduler(optimizer, {name: options.get(name) for name in names}, steps)
