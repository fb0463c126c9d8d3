"""For where yoke loads a model in a script's place: whether that is one of `transformers`.

A script that runs unchanged goes on to use the model as PyTorch's, so it gets that kind.
"""

import importlib.util
from typing import Any

from yoke import _refusals
from yoke._models import quantization_config
from yoke._ranks import world

ACCESS = ("revision", "token", "cache_dir", "trust_remote_code")
"""The arguments of `from_pretrained` that also hold for a model's config and tokenizer."""


def access_of(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: arguments[name] for name in ACCESS if arguments.get(name) is not None}


def are_used(*packages: str) -> bool:
    """Whether the script runs unchanged, and has these packages."""
    lacking = [name for name in packages if not importlib.util.find_spec(name)]
    if _refusals.is_patched and lacking:
        world.warn(
            f"{lacking[0]} is not installed, so the model is yoke's own and no PyTorch module; "
            "install it if the script needs one"
        )
    return _refusals.is_patched and not lacking


def with_quantization_config(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments for `from_pretrained` of `transformers` 5, which has dropped `load_in_4bit`
    and the like."""
    others, given = dict(arguments), arguments.get("quantization_config")
    if not any(arguments.get(name) for name in quantization_config.SWITCHES):
        others.pop("quantization_config", None)  # which may be of any method
    config = quantization_config.take_config(others) or given
    return others if config is None else others | {"quantization_config": config}
