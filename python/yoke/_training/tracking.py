"""What the trackers share."""

import ctypes
import numbers
from collections.abc import Mapping
from typing import Any

from yoke._models.config import PretrainedConfig
from yoke._native.library import encode
from yoke._native.structs import Metric
from yoke._training.arguments import TrainingArguments

_SECRET = ("token", "secret", "password")


def public_settings(args: TrainingArguments, model_config: PretrainedConfig) -> dict[str, Any]:
    """The model's config and the arguments, without any secret that a script has put in them."""
    settings = model_config.to_dict() | args.to_dict()
    return {k: v for k, v in settings.items() if k.rpartition("_")[2] not in _SECRET}


def as_metrics(logs: Mapping[str, Any]) -> "ctypes.Array[Metric]":
    """The numbers among `logs`."""
    found = [Metric(encode(k), v) for k, v in logs.items() if isinstance(v, numbers.Real)]
    return (Metric * len(found))(*found)
