"""Trackers with the interface of Accelerate's, for where that or a tracker's package is missing."""

import importlib
import importlib.util
from typing import Any

NAMES = {"mlflow", "tensorboard", "wandb"}


class Tracker:
    """It keeps nothing."""

    name = ""
    requires_logging_directory = False
    main_process_only = True
    tracker: Any = None

    def start(self) -> None:
        pass

    def store_init_configuration(self, values: dict[str, Any]) -> None:
        pass

    def log(self, values: dict[str, Any], step: int | None = None, **settings: Any) -> None:
        pass

    def finish(self) -> None:
        pass


class WandbTracker(Tracker):
    name = "wandb"

    def __init__(self, project_name: str, **settings: Any) -> None:
        self._settings = {"project": project_name} | settings

    def start(self) -> None:
        self.tracker = self.run = importlib.import_module("wandb").init(**self._settings)

    def store_init_configuration(self, values: dict[str, Any]) -> None:
        self.run.config.update(values, allow_val_change=True)

    def log(self, values: dict[str, Any], step: int | None = None, **settings: Any) -> None:
        self.run.log(values, step=step, **settings)

    def finish(self) -> None:
        self.run.finish()


def usable() -> dict[str, type[Tracker]]:
    found: dict[str, type[Tracker]] = {}
    if importlib.util.find_spec("wandb"):
        found["wandb"] = WandbTracker
    return found
