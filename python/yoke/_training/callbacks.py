"""Callbacks, with the state and the flags that they get. Those of `transformers` work too."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from yoke._errors import UnsupportedError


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
        state = cls()
        state.update(json.loads(Path(json_path).read_text()))
        return state

    def update(self, values: dict[str, Any]) -> None:
        """From the contents of a trainer_state.json."""
        vars(self).update({f.name: values[f.name] for f in fields(self) if f.name in values})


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


def _stops_early(callback: object) -> bool:
    """Whether the engine stops early in its place. A subclass of `transformers`' runs itself."""
    kind = type(callback)
    is_stock = kind.__name__ == "EarlyStoppingCallback" and kind.__module__.startswith(
        "transformers"
    )
    return is_stock or isinstance(callback, EarlyStoppingCallback)


def _hook(callback: object, event: str) -> Callable[..., Any] | None:
    """None unless the callback does something there."""
    hook = getattr(callback, event, None)
    is_inherited = getattr(hook, "__qualname__", "") in ("_pass", f"TrainerCallback.{event}")
    is_engines = _stops_early(callback) and not isinstance(callback, EarlyStoppingCallback)
    return None if is_inherited or is_engines else hook


def _names_model(hook: Callable[..., Any]) -> bool:
    code = getattr(hook, "__code__", None)
    return code is None or "model" in (
        *code.co_varnames,
        *code.co_names,
        *code.co_freevars,
        *code.co_consts,
    )


class CallbackHandler:
    """Owns the callbacks, and the state and flags that they share."""

    def __init__(self, callbacks: list[Any], state: TrainerState) -> None:
        self.state, self.control = state, TrainerControl()
        self.callbacks: list[Any] = []
        for callback in callbacks:
            self.add_callback(callback)

    def add_callback(self, callback: Any) -> None:
        callback = callback() if isinstance(callback, type) else callback
        if isinstance(callback, EarlyStoppingCallback) and hasattr(callback, "check_metric_value"):
            raise UnsupportedError(
                f"{type(callback).__name__} overrides check_metric_value, which yoke's "
                "EarlyStoppingCallback would never call; derive it from that of `transformers`"
            )
        self.callbacks.append(callback)

    def pop_callback(self, callback: Any) -> Any:
        for index, own in enumerate(self.callbacks):
            if own is callback or (isinstance(callback, type) and isinstance(own, callback)):
                return self.callbacks.pop(index)
        return None

    def hooks(self, event: str) -> list[Callable[..., Any]]:
        return [hook for callback in self.callbacks if (hook := _hook(callback, event))]

    def may_use_model(self, event: str) -> bool:
        return any(map(_names_model, self.hooks(event)))

    def early_stopping_options(self) -> dict[str, Any]:
        names = ("early_stopping_patience", "early_stopping_threshold")
        return {n: getattr(c, n) for c in self.callbacks if _stops_early(c) for n in names}

    def refuse_stateful(self) -> None:
        """For `restore_callback_states_from_checkpoint`: a checkpoint has no callback's state."""
        for callback in self.callbacks:
            if callable(getattr(callback, "state", None)) and not _stops_early(callback):
                raise UnsupportedError(
                    f"yoke cannot restore the state of {type(callback).__name__}; save it in its "
                    "on_save, and remove restore_callback_states_from_checkpoint"
                )

    def call_event(self, event: str, args: Any, **given: Any) -> None:
        """`given` are the hooks' keyword arguments."""
        given |= dict.fromkeys(("optimizer", "lr_scheduler", "train_dataloader", "eval_dataloader"))
        for hook in self.hooks(event):
            self.control = hook(args, self.state, self.control, **given) or self.control
