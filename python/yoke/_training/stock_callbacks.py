"""The callbacks that the arguments ask for: trackers that need an SDK, and a notebook's display."""

from collections.abc import Callable

from yoke._models.config import PretrainedConfig
from yoke._ranks import world
from yoke._training import mlflow, notebook
from yoke._training.arguments import TrainingArguments
from yoke._training.callbacks import CallbackHandler, TrainerCallback
from yoke._training.wandb import WandbCallback


def draws_in_notebook(args: TrainingArguments) -> bool:
    return notebook.is_active() and not args.disable_tqdm


class StockCallbacks:
    def __init__(self, handler: CallbackHandler, describe_device: Callable[[], str]) -> None:
        self._handler, self._describe_device = handler, describe_device
        self._added: dict[str, TrainerCallback] = {}

    def _wanted(
        self, args: TrainingArguments, config: PretrainedConfig
    ) -> dict[str, Callable[[], TrainerCallback]]:
        makers: dict[str, Callable[[], TrainerCallback]] = {}
        if draws_in_notebook(args):
            makers["notebook"] = lambda: notebook.NotebookProgressCallback(self._describe_device)
        if mlflow.is_asked_for(args):
            makers["mlflow"] = lambda: mlflow.MLflowCallback(config)
        if "wandb" in args.trackers():
            makers["wandb"] = lambda: WandbCallback(config)
        return makers

    def update(self, args: TrainingArguments, config: PretrainedConfig) -> None:
        """Puts them before the script's, in process 0. One that the script removes stays away."""
        wanted = self._wanted(args, config) if world.place().process == 0 else {}
        for name in self._added.keys() - wanted.keys():
            self._handler.pop_callback(self._added.pop(name))
        for name, make in wanted.items():
            if name not in self._added:
                self._added[name] = make()
                self._handler.callbacks.insert(0, self._added[name])
