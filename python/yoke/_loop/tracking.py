"""An Accelerator's trackers: Accelerate's own classes where they can serve, or else yoke's."""

import importlib
from typing import Any

from yoke._arguments import secrets
from yoke._errors import UnsupportedError
from yoke._loop import own_trackers
from yoke._loop.processes import Processes
from yoke._ranks import accelerate_state, world


def _accelerates_trackers() -> dict[str, Any]:
    """By name. None for one whose package is not installed."""
    if not accelerate_state.is_installed():
        return {}
    module = importlib.import_module("accelerate.tracking")
    usable = set(map(str, module.get_available_trackers()))
    classes = module.LOGGER_TYPE_TO_CLASS.items()
    return {name: kind if name in usable else None for name, kind in classes}


def _usable_trackers() -> dict[str, Any]:
    real = _accelerates_trackers()
    return own_trackers.usable() | {name: kind for name, kind in real.items() if kind}


def _is_name(tracker: object) -> bool:
    return not hasattr(tracker, "log")


def choose_trackers(log_with: Any, logging_dir: object) -> list[Any]:
    """The names among `log_with` that can be served, and the trackers that the script has made."""
    given = log_with if isinstance(log_with, list | tuple) else [log_with]
    made = [tracker for tracker in given if not _is_name(tracker)]
    names = [str(tracker) for tracker in given if tracker is not None and _is_name(tracker)]
    if not names:
        return made
    usable, known = _usable_trackers(), _accelerates_trackers().keys() | own_trackers.NAMES
    if "all" in names:
        names = [
            n for n, kind in usable.items() if logging_dir or not kind.requires_logging_directory
        ]
    for name in names:
        if name not in known and not accelerate_state.is_installed():
            raise UnsupportedError(f"log_with={name!r} needs Accelerate; `pip install accelerate`")
        if name not in known:
            raise ValueError(f"log_with is {name!r}; use all, or any of {', '.join(sorted(known))}")
        if name not in usable:
            world.warn(f"log_with has {name}, whose package is not installed; it gets nothing")
        elif usable[name].requires_logging_directory and logging_dir is None:
            raise ValueError(f"log_with={name!r} needs a folder; give project_dir")
    return [name for name in dict.fromkeys(names) if name in usable] + made


class Tracking(Processes):
    project_configuration: Any
    log_with: list[Any]
    trackers: list[Any]

    @property
    def logging_dir(self) -> Any:
        return self.project_configuration.logging_dir

    def _make_tracker(self, name: str, project_name: str, settings: dict[str, Any]) -> Any:
        kind = _usable_trackers()[name]
        folder = [self.logging_dir] if kind.requires_logging_directory else []
        return kind(project_name, *folder, **settings)

    def init_trackers(
        self,
        project_name: str,
        config: dict[str, Any] | None = None,
        init_kwargs: dict[str, Any] | None = None,
    ) -> None:
        """Only process 0 has trackers. `init_kwargs` are by the trackers' names."""
        if not self.is_main_process:
            return
        for tracker in self.log_with:
            if _is_name(tracker):
                settings = (init_kwargs or {}).get(str(tracker), {})
                tracker = self._make_tracker(str(tracker), project_name, settings)
            self.trackers.append(tracker)
            if hasattr(tracker, "start"):  # Accelerate's earlier releases start as they are made
                tracker.start()
            if config is not None:
                tracker.store_init_configuration(secrets.masked(config))

    def get_tracker(self, name: str, unwrap: bool = False) -> Any:
        """In a process with no trackers, one that does nothing."""
        if not self.trackers:
            return own_trackers.Tracker()
        for tracker in self.trackers:
            if tracker.name == name:
                return tracker.tracker if unwrap else tracker
        names = ", ".join(tracker.name for tracker in self.trackers)
        raise ValueError(f"there is no tracker {name!r}; this run has {names}")

    def log(
        self,
        values: dict[str, Any],
        step: int | None = None,
        log_kwargs: dict[str, Any] | None = None,
    ) -> None:
        for tracker in self.trackers if self.is_main_process else ():
            tracker.log(values, step=step, **(log_kwargs or {}).get(tracker.name, {}))

    def end_training(self) -> None:
        """Finishes the trackers. It waits for no other process, since scripts call it in one."""
        for tracker in self.trackers:
            tracker.finish()
