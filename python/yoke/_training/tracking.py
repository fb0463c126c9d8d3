"""What the trackers share."""

import ctypes
import numbers
from collections.abc import Mapping
from typing import Any

from yoke._arguments import secrets
from yoke._models.config import PretrainedConfig
from yoke._native.handles import Options
from yoke._native.library import encode, lib
from yoke._native.structs import Metric
from yoke._training.arguments import TrainingArguments

_RUN_ID_SIZE = 48


def public_settings(args: TrainingArguments, model_config: PretrainedConfig) -> dict[str, Any]:
    """The model's config and the arguments, without any secret that a script has put in them."""
    settings = model_config.to_dict() | args.to_dict()
    return {k: v for k, v in settings.items() if not secrets.may_be_secret(k)}


def as_metrics(logs: Mapping[str, Any]) -> "ctypes.Array[Metric]":
    """The numbers among `logs`."""
    found = [Metric(encode(k), v) for k, v in logs.items() if isinstance(v, numbers.Real)]
    return (Metric * len(found))(*found)


class TrackedRun:
    """A run in the library's trackers, for what is logged while no engine is training."""

    def __init__(self, run_id: bytes = b"") -> None:
        """Without an id, the first entry gets a new one."""
        self._id = ctypes.create_string_buffer(run_id, _RUN_ID_SIZE)

    def log(self, options: Mapping[str, Any], step: int, logs: Mapping[str, Any]) -> None:
        if options["report_to"] and (metrics := as_metrics(logs)):
            lib.yoke_trackers_log(Options(options), self._id, step, metrics, len(metrics))
