"""Logs to Weights & Biases, through its own SDK."""

import importlib
import os
from typing import Any

from yoke._models.config import PretrainedConfig
from yoke._training.arguments import TrainingArguments
from yoke._training.callbacks import TrainerCallback, TrainerControl, TrainerState
from yoke._training.tracking import public_settings

_STEP = "train/global_step"


def _key(name: str) -> str:
    section, _, rest = name.partition("_")
    return f"{section}/{rest}" if section in ("eval", "test") else f"train/{name}"


class WandbCallback(TrainerCallback):
    def __init__(self, model_config: PretrainedConfig) -> None:
        self._model_config, self._run = model_config, None
        try:
            self._wandb = importlib.import_module("wandb")
        except ImportError:
            raise ImportError("report_to='wandb' needs its SDK; run `pip install wandb`") from None

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        """Each trial of a search has a run of its own."""
        if state.is_hyper_param_search and self._run is not None:
            self._wandb.finish()
        self._open_run(args, state)

    def _open_run(self, args: TrainingArguments, state: TrainerState) -> None:
        """A run that the script has started is used, and any run is left open."""
        project = os.environ.get("WANDB_PROJECT", "huggingface")
        name = state.trial_name or args.run_name
        run = self._wandb.run or self._wandb.init(project=project, name=name)
        if run is not self._run:
            self._run = run
            run.config.update(public_settings(args, self._model_config), allow_val_change=True)
            run.define_metric(_STEP)
            run.define_metric("*", step_metric=_STEP, step_sync=True)

    def on_log(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        logs: dict[str, Any],
        **_: Any,
    ) -> None:
        self._open_run(args, state)
        totals = {name: logs[name] for name in logs if name.startswith(("train_", "total_"))}
        self._wandb.run.summary.update(totals)
        series = {_key(name): value for name, value in logs.items() if name not in totals}
        self._wandb.run.log(series | {_STEP: state.global_step})
