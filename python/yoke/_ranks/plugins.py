"""Accelerate's DeepSpeed and FSDP plugins, from a script or `accelerate launch`, as options."""

import os
from typing import Any

from yoke._errors import UnsupportedError
from yoke._native import catalog
from yoke._ranks import environment, needless

_LACKED = ("ACCELERATE_USE_MEGATRON_LM", "ACCELERATE_USE_PARALLELISM_CONFIG")

# What an Accelerator can take from a config. Its loaders have batch sizes of their own.
_FOR_ACCELERATOR = ["zero_stage", "gradient_accumulation_steps", "max_grad_norm", "bf16", "fp16"]
_FOR_ACCELERATOR += ["gradient_checkpointing"]


def _variable(name: str, otherwise: str) -> str:
    value = os.environ.get(name, "")
    return otherwise if value.lower() in ("", "none") else value


def _launchers_deepspeed() -> str | dict[str, Any]:
    prefix = "ACCELERATE_DEEPSPEED_"
    return _variable(prefix + "CONFIG_FILE", "") or {
        "gradient_accumulation_steps": _variable("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "auto"),
        "gradient_clipping": _variable("ACCELERATE_GRADIENT_CLIPPING", "auto"),
        "zero_optimization": {
            "stage": _variable(prefix + "ZERO_STAGE", "2"),
            "offload_optimizer": _variable(prefix + "OFFLOAD_OPTIMIZER_DEVICE", "none"),
            "offload_param": _variable(prefix + "OFFLOAD_PARAM_DEVICE", "none"),
        },
    }


def _launchers_fsdp() -> dict[str, Any]:
    strategy = _variable("FSDP_RESHARD_AFTER_FORWARD", "true")
    # The launcher sets both variables. FSDP 1 has a strategy's name in either, and FSDP 2 a bool.
    if _variable("FSDP_VERSION", "1") == "1" and "shard" not in strategy.lower():
        strategy = _variable("FSDP_SHARDING_STRATEGY", strategy)
    return {
        "reshard_after_forward": strategy,
        "activation_checkpointing": _variable("FSDP_ACTIVATION_CHECKPOINTING", "false"),
        "offload_params": _variable("FSDP_OFFLOAD_PARAMS", "false"),
    }


def load_weights_in_every_process() -> None:
    """Under this variable `transformers` gives empty weights to all processes but the first."""
    if environment.flag("FSDP_CPU_RAM_EFFICIENT_LOADING"):
        os.environ["FSDP_CPU_RAM_EFFICIENT_LOADING"] = "false"
        needless.add("cpu_ram_efficient_loading")


def launchers_configs() -> dict[str, Any]:
    """The values of `deepspeed`, or of `fsdp` and `fsdp_config`, that the environment asks for."""
    for name in _LACKED:
        if environment.flag(name):
            raise UnsupportedError(
                f"yoke does not have what {name} asks for; unset it, and set device_map or "
                "zero_stage"
            )
    if environment.flag("ACCELERATE_USE_DEEPSPEED"):
        return {"deepspeed": _launchers_deepspeed()}
    if environment.flag("ACCELERATE_USE_FSDP"):
        return {"fsdp": True, "fsdp_config": _launchers_fsdp()}
    return {}


def _deepspeed_config(plugin: Any) -> dict[str, Any]:
    """Of several plugins, the first is the one that trains."""
    first = next(iter(plugin.values())) if isinstance(plugin, dict) else plugin
    return {k: v for k, v in first.deepspeed_config.items() if k != "steps_per_print"}


def _fsdp_config(plugin: Any) -> dict[str, Any]:
    strategy = plugin.reshard_after_forward
    if getattr(plugin, "fsdp_version", 1) == 1:
        strategy = plugin.sharding_strategy or strategy
    offload = plugin.cpu_offload
    return {
        "reshard_after_forward": getattr(strategy, "name", strategy),
        "activation_checkpointing": bool(plugin.activation_checkpointing),
        "cpu_offload": bool(getattr(offload, "offload_params", offload)),
    }


def options_of(
    deepspeed_plugin: Any = None, fsdp_plugin: Any = None, gradient_accumulation_steps: int = 1
) -> dict[str, Any]:
    """What the plugins ask of an Accelerator, or without one what the environment does.

    As in Accelerate, a config's `gradient_accumulation_steps` overrules the one that is given.
    """
    if deepspeed_plugin is not None:
        configs: dict[str, Any] = {"deepspeed": _deepspeed_config(deepspeed_plugin)}
    elif fsdp_plugin is not None:
        configs = {"fsdp": True, "fsdp_config": _fsdp_config(fsdp_plugin)}
    elif not (configs := launchers_configs()):
        return {}
    options, unused = catalog.resolve(configs, ranks=0)
    for key, option in {"optimizer": "optim", "scheduler": "lr_scheduler_type"}.items():
        if option in options:
            raise UnsupportedError(
                f"Accelerator in yoke takes no {key} from a DeepSpeed config; remove that section, "
                f"and give prepare() the {key}"
            )
    load_weights_in_every_process()
    needless.add(*unused)
    options.setdefault("gradient_accumulation_steps", gradient_accumulation_steps)
    return {name: options[name] for name in _FOR_ACCELERATOR if name in options}
