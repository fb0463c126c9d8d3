"""The callbacks that a trainer has unasked: its flow, its progress, and `report_to`'s trackers."""

import importlib
from collections.abc import Callable
from typing import Any

from yoke._errors import UnsupportedError
from yoke._models.config import PretrainedConfig
from yoke._ranks import world
from yoke._training import mlflow, notebook
from yoke._training.arguments import TrainingArguments
from yoke._training.callback_handler import CallbackHandler
from yoke._training.callbacks import TrainerCallback
from yoke._training.wandb import WandbCallback

_OWN_TRACKERS = ("tensorboard", "mlflow", "wandb", "all")


# The engine does the work of these four. They are in the list so that a script can remove them.


class DefaultFlowCallback(TrainerCallback):
    pass


class ProgressCallback(TrainerCallback):
    pass


class PrinterCallback(TrainerCallback):
    pass


class TensorBoardCallback(TrainerCallback):
    pass


def _integration(name: str) -> Callable[[], Any]:
    """The callback that `transformers` has for a tracker."""
    try:
        module = importlib.import_module("transformers.integrations.integration_utils")
    except ImportError:
        raise UnsupportedError(
            f"report_to={name!r} needs the callback of `transformers`; install that"
        ) from None
    (kind,) = module.get_reporting_integration_callbacks([name])
    return kind  # type: ignore[no-any-return]


class StockCallbacks:
    def __init__(self, handler: CallbackHandler, describe_device: Callable[[], str]) -> None:
        self._handler, self._describe_device = handler, describe_device
        self.added: dict[str, Any] = {}

    def _wanted(
        self, args: TrainingArguments, config: PretrainedConfig
    ) -> dict[str, Callable[[], Any]]:
        makers: dict[str, Callable[[], Any]] = {"flow": DefaultFlowCallback}
        trackers, is_first = args.trackers(), world.place().process == 0
        if {"tensorboard", "all"} & set(trackers):
            makers["tensorboard"] = TensorBoardCallback
        if mlflow.is_asked_for(args) and is_first:
            makers["mlflow"] = lambda: mlflow.MLflowCallback(config)
        if "wandb" in trackers and is_first:
            makers["wandb"] = lambda: WandbCallback(config)
        makers |= {name: _integration(name) for name in trackers if name not in _OWN_TRACKERS}
        if args.disable_tqdm:
            makers["printer"] = PrinterCallback
        elif notebook.is_active() and is_first:
            makers["notebook"] = lambda: notebook.NotebookProgressCallback(self._describe_device)
        elif not notebook.is_active():
            makers["progress"] = ProgressCallback
        return makers

    def update(self, args: TrainingArguments, config: PretrainedConfig) -> None:
        """One that the script removes stays away. As in `transformers`, the progress comes after
        the script's own callbacks, and the others before them."""
        wanted = self._wanted(args, config)
        for name in self.added.keys() - wanted.keys():
            self._handler.pop_callback(self.added.pop(name))
        for place, (name, make) in enumerate(wanted.items()):
            if name not in self.added:
                self.added[name] = make()
                is_last = name in ("printer", "notebook", "progress")
                callbacks = self._handler.callbacks
                callbacks.insert(len(callbacks) if is_last else place, self.added[name])

    def _was_removed(self, name: str) -> bool:
        return name in self.added and all(
            callback is not self.added[name] for callback in self._handler.callbacks
        )

    def draws_bar(self) -> bool:
        """Whether the engine shows its progress bar and its log."""
        shown = self.added.keys() & {"printer", "progress"}
        return any(not self._was_removed(name) for name in shown)

    def native_trackers(self, args: TrainingArguments) -> list[str] | None:
        """Those that the engine logs to."""
        names = mlflow.native_trackers(args) or []
        if self._was_removed("tensorboard") or self._was_removed("mlflow"):
            names = ["tensorboard" if name == "all" else name for name in names]
        return [n for n in names if n in _OWN_TRACKERS and not self._was_removed(n)] or None

    def check_flow(self) -> None:
        kinds = [type(callback).__name__ for callback in self._handler.callbacks]
        if "DefaultFlowCallback" not in kinds:
            raise UnsupportedError(
                "DefaultFlowCallback was removed, whose work the engine always does; keep it, set "
                "logging_strategy, eval_strategy and save_strategy to 'no', and add your own"
            )
