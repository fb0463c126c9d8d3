"""Callbacks, with the state and the flags that they get. Those of `transformers` work too."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any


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

    def save_to_json(self, json_path: str | Path) -> None:
        Path(json_path).write_text(json.dumps(asdict(self), indent=2, default=str) + "\n")

    @classmethod
    def load_from_json(cls, json_path: str | Path) -> "TrainerState":
        values = json.loads(Path(json_path).read_text())
        return cls(**{f.name: values[f.name] for f in fields(cls) if f.name in values})


@dataclass
class TrainerControl:
    should_training_stop: bool = False
    should_epoch_stop: bool = False
    should_save: bool = False
    should_evaluate: bool = False
    should_log: bool = False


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


@dataclass
class EarlyStoppingCallback(TrainerCallback):
    """The engine does the counting, so a resumed run goes on with its count."""

    early_stopping_patience: int = 1
    early_stopping_threshold: float | None = 0.0


def _stops_early(callback: Any) -> bool:
    kind = type(callback)
    is_stock = kind.__name__ == "EarlyStoppingCallback" and kind.__module__.startswith(
        "transformers"
    )
    return is_stock or isinstance(callback, EarlyStoppingCallback)


def _hook(callback: Any, event: str) -> Any:
    """None unless the callback does something there."""
    hook = getattr(callback, event, None)
    is_inherited = getattr(hook, "__qualname__", "") in ("_pass", f"TrainerCallback.{event}")
    is_engines = _stops_early(callback) and not isinstance(callback, EarlyStoppingCallback)
    return None if is_inherited or is_engines else hook


def _names_model(hook: Any) -> bool:
    code = getattr(hook, "__code__", None)
    return code is None or "model" in (
        *code.co_varnames,
        *code.co_names,
        *code.co_freevars,
        *code.co_consts,
    )


class CallbackHandler:
    def __init__(self, callbacks: list[Any]) -> None:
        self.callbacks: list[Any] = []
        for callback in callbacks:
            self.add_callback(callback)

    def add_callback(self, callback: Any) -> None:
        self.callbacks.append(callback() if isinstance(callback, type) else callback)

    def pop_callback(self, callback: Any) -> Any:
        for index, own in enumerate(self.callbacks):
            if own is callback or (isinstance(callback, type) and isinstance(own, callback)):
                return self.callbacks.pop(index)
        return None

    def hooks(self, event: str) -> list[Any]:
        return [hook for callback in self.callbacks if (hook := _hook(callback, event))]

    def early_stopping_options(self) -> dict[str, Any]:
        names = ("early_stopping_patience", "early_stopping_threshold")
        return {n: getattr(c, n) for c in self.callbacks if _stops_early(c) for n in names}

    def call_event(self, event: str, trainer: Any, **more: Any) -> None:
        hooks, model = self.hooks(event), trainer.engine_model
        if not hooks:
            return
        with model.lent_to_callbacks(are_weights_read=any(map(_names_model, hooks))):
            for hook in hooks:
                result = hook(
                    trainer.args,
                    trainer.state,
                    trainer.control,
                    model=trainer.model,
                    processing_class=trainer.processing_class,
                    tokenizer=trainer.processing_class,
                    optimizer=None,
                    lr_scheduler=None,
                    train_dataloader=None,
                    eval_dataloader=None,
                    **more,
                )
                trainer.control = result or trainer.control
