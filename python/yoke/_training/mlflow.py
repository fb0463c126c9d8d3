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

from yoke._models.config import PretrainedConfig
from yoke._native.library import ask_json, lib
from yoke._ranks import world
from yoke._training.arguments import TrainingArguments
from yoke._training.callbacks import TrainerCallback, TrainerControl, TrainerState
from yoke._training.tracking import public_settings

_LONGEST_VALUE = 500  # that every server takes


def is_asked_for(args: TrainingArguments) -> bool:
    return bool({"mlflow", "all"} & set(args.trackers()))


def _needs_sdk(args: TrainingArguments) -> bool:
    if not is_asked_for(args):
        return False
    address, sdk = os.environ.get("MLFLOW_TRACKING_URI", ""), sys.modules.get("mlflow")
    if sdk and (sdk.active_run() or (address and sdk.get_tracking_uri() != address)):
        return True
    if address.startswith(("http://", "https://")):
        return False
    return "mlflow" in args.trackers() and importlib.util.find_spec("mlflow") is not None


def native_trackers(args: TrainingArguments) -> list[str] | None:
    """`report_to`, without the trackers that Python's callbacks serve."""
    names = [name for name in args.trackers() if name != "wandb"]
    if _needs_sdk(args) or (is_asked_for(args) and world.place().process > 0):
        names = ["tensorboard" if name == "all" else name for name in names if name != "mlflow"]
    return names or None


class MLflowCallback(TrainerCallback):
    """A run that the script has started is used and left open. A failure stops only the logging."""

    def __init__(self, model_config: PretrainedConfig) -> None:
        self._model_config = model_config
        self._has_begun = self._ends_run = False
        self._run_id: str | None = None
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

    def _start_run(self, args: TrainingArguments) -> None:
        if self._sdk.active_run() is None:
            if name := os.environ.get("MLFLOW_EXPERIMENT_NAME"):
                self._sdk.set_experiment(name)
            self._sdk.start_run(run_name=args.run_name)
            self._ends_run = True
        self._run_id = self._sdk.active_run().info.run_id
        self._sdk.set_tags(json.loads(os.environ.get("MLFLOW_TAGS") or "{}"))

    def _begin(self, args: TrainingArguments) -> None:
        self._has_begun, self._run_id = True, None
        self._sdk = importlib.import_module("mlflow") if _needs_sdk(args) else None
        if self._sdk and self._attempt(lambda: self._start_run(args)):
            settings = public_settings(args, self._model_config).items()
            short = {name: value for name, value in settings if len(str(value)) <= _LONGEST_VALUE}
            self._attempt(lambda: self._sdk.log_params(short))

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._begin(args)

    def on_log(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        logs: dict[str, Any],
        **_: Any,
    ) -> None:
        """After training, figures go to the run that has ended."""
        if not self._has_begun:
            self._begin(args)
        if self._run_id is None:
            return
        figures = {
            ask_json(lib.yoke_report_mlflow_name, name): float(value)
            for name, value in logs.items()
            if isinstance(value, numbers.Real)
        }
        self._attempt(
            lambda: self._sdk.log_metrics(figures, state.global_step, run_id=self._run_id)
        )

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if self._ends_run:
            self._ends_run = False
            self._attempt(self._sdk.end_run)
