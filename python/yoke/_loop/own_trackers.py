"""Trackers with the interface of Accelerate's, for where that or a tracker's package is missing."""

import atexit
import importlib
import importlib.util
import json
import numbers
import os
from collections.abc import Iterator, Mapping
from ctypes import byref, c_void_p
from pathlib import Path
from typing import Any

from yoke._arrays import to_list
from yoke._loop.settings import Folder
from yoke._native.handles import Options
from yoke._native.library import encode, lib
from yoke._native.structs import Metric
from yoke._ranks import world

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


def _figures_in(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _figures_in(value, f"{prefix}{name}/")
        elif isinstance(number := to_list(value), numbers.Real):
            yield f"{prefix}{name}", float(number)


class _NativeTracker(Tracker):
    """One of the library's writers, which take numbers alone."""

    def __init__(self, project_name: str, options: dict[str, Any]) -> None:
        self._project, self._options = project_name, Options(options | {"report_to": self.name})
        self._config, self._run = "{}", c_void_p()
        self._names: dict[str, bytes] = {}
        """The library reads them until the run ends."""
        self.tracker = self

    def store_init_configuration(self, values: dict[str, Any]) -> None:
        plain = {
            name: value if isinstance(value, bool | int | str) else str(value)
            for name, value in values.items()
        }
        self._config = json.dumps(plain, indent=2)

    def log(self, values: dict[str, Any], step: int | None = None, **settings: Any) -> None:
        if not self._run:
            lib.yoke_tracker_new(byref(self._run), self._options, self._project, self._config)
            atexit.register(self.finish)
        figures = [
            Metric(self._names.setdefault(name, encode(name)), value)
            for name, value in _figures_in(values)
        ]
        lib.yoke_tracker_log(self._run, step or 0, (Metric * len(figures))(*figures), len(figures))

    def finish(self) -> None:
        atexit.unregister(self.finish)
        run, self._run = self._run, c_void_p()
        lib.yoke_tracker_free(run)


def _warn_of_unused(name: str, settings: Mapping[str, Any]) -> None:
    if settings:
        world.warn(f"yoke's own writer for {name} does not use {', '.join(settings)}")


class TensorBoardTracker(_NativeTracker):
    name = "tensorboard"
    requires_logging_directory = True

    def __init__(self, project_name: str, logging_dir: Folder, **settings: Any) -> None:
        _warn_of_unused(self.name, settings)
        self.logging_dir = os.path.join(logging_dir, project_name)
        super().__init__(project_name, {"logging_dir": self.logging_dir})

    def store_init_configuration(self, values: dict[str, Any]) -> None:
        super().store_init_configuration(values)
        os.makedirs(self.logging_dir, exist_ok=True)
        Path(self.logging_dir, "hparams.json").write_text(self._config)


class MLflowTracker(_NativeTracker):
    name = "mlflow"

    def __init__(self, project_name: str, run_name: str | None = None, **settings: Any) -> None:
        _warn_of_unused(self.name, settings)
        super().__init__(project_name, {"run_name": run_name})


def usable() -> dict[str, type[Tracker]]:
    found: dict[str, type[Tracker]] = {"tensorboard": TensorBoardTracker}
    if os.environ.get("MLFLOW_TRACKING_URI", "").startswith(("http://", "https://")):
        found["mlflow"] = MLflowTracker
    if importlib.util.find_spec("wandb"):
        found["wandb"] = WandbTracker
    return found
