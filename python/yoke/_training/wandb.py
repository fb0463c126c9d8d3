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
        """A run that the script has started is used, and any run is left open."""
        project = os.environ.get("WANDB_PROJECT", "huggingface")
        run = self._wandb.run or self._wandb.init(project=project, name=args.run_name)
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
        self.on_train_begin(args, state, control)
        totals = {name: logs[name] for name in logs if name.startswith(("train_", "total_"))}
        self._wandb.run.summary.update(totals)
        series = {_key(name): value for name, value in logs.items() if name not in totals}
        self._wandb.run.log(series | {_STEP: state.global_step})
