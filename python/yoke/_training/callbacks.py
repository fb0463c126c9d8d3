"""Callbacks, with the state and the flags that they get. Those of `transformers` work too."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from yoke._arrays import to_list


@dataclass
class TrainerState:
    epoch: float = 0
    global_step: int = 0
    max_steps: int = 0
    logging_steps: int = 500
    eval_steps: int = 500
    save_steps: int = 500
    train_batch_size: int | None = None
    num_train_epochs: int = 0
    num_input_tokens_seen: int = 0
    total_flos: float = 0
    log_history: list[dict[str, Any]] = field(default_factory=list)
    best_metric: float | None = None
    best_global_step: int | None = None
    best_model_checkpoint: str | None = None
    is_local_process_zero: bool = True
    is_world_process_zero: bool = True
    is_hyper_param_search: bool = False
    trial_name: str | None = None
    trial_params: dict[str, Any] | None = None
    stateful_callbacks: dict[str, Any] = field(default_factory=dict)

    def save_to_json(self, json_path: str | Path) -> None:
        text = json.dumps(asdict(self), indent=2, default=_as_json)
        Path(json_path).write_text(text + "\n")

    @classmethod
    def load_from_json(cls, json_path: str | Path) -> "TrainerState":
        state = cls()
        state.update(json.loads(Path(json_path).read_text()))
        return state

    def update(self, values: dict[str, Any]) -> None:
        """From the contents of a trainer_state.json."""
        vars(self).update({f.name: values[f.name] for f in fields(self) if f.name in values})

    def compute_steps(self, args: Any, max_steps: int) -> None:
        """For a loop of the script's. An interval below 1 is a share of `max_steps`."""
        for name in ("logging_steps", "eval_steps", "save_steps"):
            if (steps := getattr(args, name)) is not None:
                setattr(self, name, math.ceil(steps * max_steps) if steps < 1 else steps)

    def init_training_references(
        self, trainer: Any, max_steps: int, num_train_epochs: int, trial: Any
    ) -> None:
        self.max_steps, self.num_train_epochs = max_steps, num_train_epochs
        self.is_local_process_zero = trainer.is_local_process_zero()
        self.is_world_process_zero = trainer.is_world_process_zero()
        if trial is not None:
            self.trial_name = trainer.hp_name(trial) if trainer.hp_name else None
            self.trial_params = dict(getattr(trial, "params", trial))


def _as_json(value: object) -> object:
    return to_list(value) if hasattr(value, "tolist") else str(value)


@dataclass
class TrainerControl:
    should_training_stop: bool = False
    should_epoch_stop: bool = False
    should_save: bool = False
    should_evaluate: bool = False
    should_log: bool = False

    def state(self) -> dict[str, Any]:
        return {"args": asdict(self), "attributes": {}}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "TrainerControl":
        return cls(**state["args"] | state["attributes"])


def _pass(self: Any, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> Any:
    return None


class TrainerCallback:
    """Override any of these. The engine waits for Python only at the events that some have."""

    on_init_end: Callable[..., Any] = _pass
    on_train_begin: Callable[..., Any] = _pass
    on_train_end: Callable[..., Any] = _pass
    on_epoch_begin: Callable[..., Any] = _pass
    on_epoch_end: Callable[..., Any] = _pass
    on_step_begin: Callable[..., Any] = _pass
    on_substep_end: Callable[..., Any] = _pass
    on_pre_optimizer_step: Callable[..., Any] = _pass
    on_optimizer_step: Callable[..., Any] = _pass
    on_step_end: Callable[..., Any] = _pass
    on_evaluate: Callable[..., Any] = _pass
    on_predict: Callable[..., Any] = _pass
    on_prediction_step: Callable[..., Any] = _pass
    on_save: Callable[..., Any] = _pass
    on_log: Callable[..., Any] = _pass
    on_push_begin: Callable[..., Any] = _pass


@dataclass
class EarlyStoppingCallback(TrainerCallback):
    """The engine does the counting, so a resumed run goes on with its count."""

    early_stopping_patience: int = 1
    early_stopping_threshold: float | None = 0.0
