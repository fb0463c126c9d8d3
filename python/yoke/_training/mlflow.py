"""Logs through MLflow's SDK where the engine's own client cannot: to a local store, or to a run
or a server that the script has chosen."""

import importlib
import importlib.util
import json
import numbers
import os
import sys
from collections.abc import Callable
from typing import Any

from yoke._native.library import ask_json, lib
from yoke._ranks import world
from yoke._training.callbacks import TrainerCallback, TrainerState
from yoke._training.tracking import public_settings

_LONGEST_VALUE = 500  # that every server takes


def _trackers(args: Any) -> list[str]:
    return list(args.native_options()["report_to"] or ())


def is_asked_for(args: Any) -> bool:
    return bool({"mlflow", "all"} & set(_trackers(args)))


def _needs_sdk(args: Any) -> bool:
    if not is_asked_for(args):
        return False
    address, sdk = os.environ.get("MLFLOW_TRACKING_URI", ""), sys.modules.get("mlflow")
    if sdk and (sdk.active_run() or (address and sdk.get_tracking_uri() != address)):
        return True
    if address.startswith(("http://", "https://")):
        return False
    return "mlflow" in _trackers(args) and importlib.util.find_spec("mlflow") is not None


def native_trackers(args: Any) -> list[str] | None:
    """`report_to`, without what this module's callback sees to."""
    names = _trackers(args)
    if _needs_sdk(args) or (is_asked_for(args) and world.place().process > 0):
        names = ["tensorboard" if name == "all" else name for name in names if name != "mlflow"]
    return names or None


class MLflowCallback(TrainerCallback):
    """A run that the script has started is used and left open. A failure stops only the logging."""

    def __init__(self, model_config: Any) -> None:
        self._model_config, self._ends_run = model_config, False
        self._sdk: Any = None

    def _attempt(self, action: Callable[[], Any]) -> bool:
        try:
            action()
        except Exception as error:  # its text may hold the server's address, with a password
            world.warn(
                f"MLflow lacks a part of this run ({type(error).__name__}); training goes on"
            )
            return False
        return True

    def _start(self, args: Any) -> None:
        self._ends_run = self._sdk.active_run() is None
        if self._ends_run:
            if name := os.environ.get("MLFLOW_EXPERIMENT_NAME"):
                self._sdk.set_experiment(name)
            self._sdk.start_run(run_name=args.run_name)
        self._sdk.set_tags(json.loads(os.environ.get("MLFLOW_TAGS") or "{}"))

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        self._sdk = importlib.import_module("mlflow") if _needs_sdk(args) else None
        if self._sdk and not self._attempt(lambda: self._start(args)):
            self._sdk = None
        if self._sdk:
            settings = public_settings(args, self._model_config).items()
            short = {name: value for name, value in settings if len(str(value)) <= _LONGEST_VALUE}
            self._attempt(lambda: self._sdk.log_params(short))

    def on_log(
        self, args: Any, state: TrainerState, control: Any, logs: dict[str, Any], **_: Any
    ) -> None:
        if self._sdk is None or self._sdk.active_run() is None:
            return
        figures = {
            ask_json(lib.yoke_report_mlflow_name, name): float(value)
            for name, value in logs.items()
            if isinstance(value, numbers.Real)
        }
        self._attempt(lambda: self._sdk.log_metrics(figures, state.global_step))

    def on_train_end(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        if self._sdk and self._ends_run:
            self._attempt(self._sdk.end_run)
