"""The list of a trainer's callbacks, and how an event reaches them."""

import dis
from collections.abc import Callable
from typing import Any

from yoke._errors import UnsupportedError
from yoke._training.callbacks import EarlyStoppingCallback, TrainerState

# The engine does the work of these classes of `transformers`. A subclass runs itself.
_DONE_BY_ENGINE = ("EarlyStoppingCallback", "DefaultFlowCallback")

_EVENTS_AFTER_A_STEP: tuple[str, ...]
_EVENTS_AFTER_A_STEP = ("on_epoch_begin", "on_epoch_end", "on_step_begin", "on_step_end")
_EVENTS_AFTER_A_STEP += ("on_evaluate", "on_log")
_SETS_REQUIRES_GRAD = ("STORE_ATTR", "requires_grad")


def _is_from(package: str, kind: type) -> bool:
    return kind.__module__.partition(".")[0] == package


def _is_stock(callback: object, *names: str) -> bool:
    return type(callback).__name__ in names and _is_from("transformers", type(callback))


def stops_early(callback: object) -> bool:
    """Whether the engine stops early in its place."""
    is_own = isinstance(callback, EarlyStoppingCallback)
    return is_own or _is_stock(callback, "EarlyStoppingCallback")


def _hook(callback: object, event: str) -> Callable[..., Any] | None:
    """None unless the callback does something there."""
    hook = getattr(callback, event, None)
    is_inherited = getattr(hook, "__qualname__", "") in ("_pass", f"TrainerCallback.{event}")
    return None if is_inherited or _is_stock(callback, *_DONE_BY_ENGINE) else hook


def _names_model(hook: Callable[..., Any]) -> bool:
    code = getattr(hook, "__code__", None)
    return code is None or "model" in (
        *code.co_varnames,
        *code.co_names,
        *code.co_freevars,
        *code.co_consts,
    )


def _freezes(hook: Callable[..., Any]) -> bool:
    """Whether its code, or that of a method that it calls, sets a tensor's `requires_grad`."""
    owner = type(getattr(hook, "__self__", None))
    names = getattr(getattr(hook, "__code__", None), "co_names", ())
    functions = [hook, *(getattr(owner, name, None) for name in names)]
    return any(
        step.argval == "requires_grad_" or (step.opname, step.argval) == _SETS_REQUIRES_GRAD
        for function in functions
        if (code := getattr(function, "__code__", None))
        for step in dis.get_instructions(code)
    )


def _matches(callback: object, wanted: object) -> bool:
    """A class of `transformers` also finds yoke's callback of the same name."""
    if not isinstance(wanted, type):
        return callback is wanted
    is_twin = _is_from("yoke", type(callback)) and type(callback).__name__ == wanted.__name__
    return isinstance(callback, wanted) or (is_twin and _is_from("transformers", wanted))


def _sender(event: str, *cleared: str, takes: str | None = None) -> Callable[..., Any]:
    """The method by which a script sends an event. It lowers the flags that the event answers."""

    def send(self: "CallbackHandler", args: Any, state: Any, control: Any, **kwargs: Any) -> Any:
        for flag in cleared:
            setattr(control, flag, False)
        return self.call_event(event, args, state, control, **kwargs)

    def send_with_figures(
        self: "CallbackHandler", args: Any, state: Any, control: Any, *figures: Any, **kwargs: Any
    ) -> Any:
        given = dict(zip([str(takes)], figures, strict=False))
        return send(self, args, state, control, **given, **kwargs)

    return send_with_figures if takes else send


class CallbackHandler:
    """Its attributes are what every hook gets as keywords."""

    on_init_end = _sender("on_init_end")
    on_train_begin = _sender("on_train_begin", "should_training_stop")
    on_train_end = _sender("on_train_end")
    on_epoch_begin = _sender("on_epoch_begin", "should_epoch_stop")
    on_epoch_end = _sender("on_epoch_end")
    on_step_begin = _sender("on_step_begin", "should_log", "should_evaluate", "should_save")
    on_substep_end = _sender("on_substep_end")
    on_pre_optimizer_step = _sender("on_pre_optimizer_step")
    on_optimizer_step = _sender("on_optimizer_step")
    on_step_end = _sender("on_step_end")
    on_evaluate = _sender("on_evaluate", "should_evaluate", takes="metrics")
    on_predict = _sender("on_predict", takes="metrics")
    on_prediction_step = _sender("on_prediction_step")
    on_save = _sender("on_save", "should_save")
    on_log = _sender("on_log", "should_log", takes="logs")
    on_push_begin = _sender("on_push_begin")

    def __init__(
        self,
        callbacks: list[Any],
        model: Any,
        processing_class: Any,
        optimizer: Any,
        lr_scheduler: Any,
    ) -> None:
        self.model, self.processing_class = model, processing_class
        self.optimizer, self.lr_scheduler = optimizer, lr_scheduler
        self.train_dataloader: Any = None
        self.eval_dataloader: Any = None
        self.callbacks: list[Any] = []
        for callback in callbacks:
            self.add_callback(callback)

    @property
    def callback_list(self) -> str:
        return "\n".join(type(callback).__name__ for callback in self.callbacks)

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
            if _matches(own, callback):
                return self.callbacks.pop(index)
        return None

    def remove_callback(self, callback: Any) -> None:
        self.pop_callback(callback)

    def hooks(self, event: str) -> list[Callable[..., Any]]:
        return [hook for callback in self.callbacks if (hook := _hook(callback, event))]

    def may_use_model(self, event: str) -> bool:
        return any(map(_names_model, self.hooks(event)))

    def refuse_freezing(self) -> None:
        """Once a step is made, such a run could no longer be handed over."""
        for event in _EVENTS_AFTER_A_STEP:
            for hook in filter(_freezes, self.hooks(event)):
                raise UnsupportedError(
                    f"{hook.__qualname__} freezes or unfreezes parameters, which yoke cannot "
                    "follow during a run; do so between two calls of train()"
                )

    def early_stopping_options(self) -> dict[str, Any]:
        names = ("early_stopping_patience", "early_stopping_threshold")
        return {n: getattr(c, n) for c in self.callbacks if stops_early(c) for n in names}

    def call_event(
        self, event: str, args: Any, state: TrainerState, control: Any, **kwargs: Any
    ) -> Any:
        """Returns the control that the last hook gave, or else the one that it was given."""
        given = {
            "model": self.model,
            "processing_class": self.processing_class,
            "tokenizer": self.processing_class,
            "optimizer": self.optimizer,
            "lr_scheduler": self.lr_scheduler,
            "train_dataloader": self.train_dataloader,
            "eval_dataloader": self.eval_dataloader,
        }
        for hook in self.hooks(event):
            control = hook(args, state, control, **given | kwargs) or control
        return control
