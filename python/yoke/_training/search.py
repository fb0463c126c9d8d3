"""Trainer's search for hyperparameters, with Optuna."""

import contextlib
import importlib
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from yoke._errors import UnsupportedError
from yoke._ranks import world
from yoke._seeds import set_seed
from yoke._training.optimizers import WithOptimizer
from yoke._training.overrides import is_overridden

_NO_SCORES = ("_runtime", "_per_second", "_samples")
_OPTIMIZE_SETTINGS = ("timeout", "gc_after_trial", "catch")


class BestRun(NamedTuple):
    run_id: str
    objective: float | list[float]
    hyperparameters: dict[str, Any]
    run_summary: Any = None


def _usual_space(trial: Any) -> dict[str, Any]:
    """The space that `transformers` searches unless it is given one."""
    return {
        "learning_rate": trial.suggest_float("learning_rate", 1e-6, 1e-4, log=True),
        "num_train_epochs": trial.suggest_int("num_train_epochs", 1, 5),
        "seed": trial.suggest_int("seed", 1, 40),
        "per_device_train_batch_size": trial.suggest_categorical(
            "per_device_train_batch_size", [4, 8, 16, 32, 64]
        ),
    }


def _optuna(backend: Any, settings: Mapping[str, Any]) -> Any:
    if (name := getattr(backend, "value", backend)) not in (None, "optuna"):
        raise UnsupportedError(f"yoke cannot search with {name}; use backend='optuna'")
    if settings.get("n_jobs", 1) != 1:
        raise UnsupportedError("a trainer runs one trial at a time; remove n_jobs")
    try:
        return importlib.import_module("optuna")
    except ImportError:
        raise UnsupportedError("yoke searches with Optuna; run `pip install optuna`") from None


class _SharedTrial:
    """A trial of several processes. Process 0 has the real one, and tells the others its draws."""

    def __init__(self, trial: Any, number: int) -> None:
        self._trial, self.number = trial, number
        self.params: dict[str, Any] = {}

    def __getattr__(self, method: str) -> Any:
        def suggest(name: str, *arguments: Any, **keywords: Any) -> Any:
            if name not in self.params:
                drawn = self._trial and getattr(self._trial, method)(name, *arguments, **keywords)
                self.params[name] = world.broadcast(drawn)
            return self.params[name]

        if method.startswith("suggest_"):
            return suggest
        if self._trial is None and method in ("report", "set_user_attr"):
            return lambda *arguments, **keywords: None
        return getattr(self._trial, method)


class WithSearch(WithOptimizer):
    model_init: Callable[..., Any] | None
    hp_search_backend: str | None = None
    hp_space: Callable[[Any], Mapping[str, Any]]
    compute_objective: Callable[[dict[str, Any]], Any]
    objective: Any = None
    _is_pruned = False
    train: Callable[..., Any]
    evaluate: Callable[..., dict[str, float]]

    # One trial.

    def call_model_init(self, trial: Any = None) -> Any:
        if self.model_init is None:
            raise ValueError("the trainer has no model_init; give it one in place of the model")
        parameters = inspect.signature(self.model_init).parameters
        bound = getattr(self.model_init, "keywords", {})  # by functools.partial
        model = self.model_init(trial) if parameters.keys() - bound.keys() else self.model_init()
        if model is None:
            raise ValueError("model_init returned None; have it return the model")
        return model

    def _hp_search_setup(self, trial: Any) -> None:
        """Puts the trial's values in the arguments."""
        if self.hp_search_backend is None or trial is None:
            return
        for name, value in self.hp_space(trial).items():
            if not hasattr(self.args, name):
                world.warn(f"hp_space gives {name}, which the arguments lack")
                continue
            is_whole = isinstance(value, float) and value.is_integer()
            was_int = type(getattr(self.args, name)) is int
            setattr(self.args, name, int(value) if is_whole and was_int else value)

    def _start_trial(self, trial: Any) -> None:
        """With `model_init`, each call of train() has a new model, which follows from the seed."""
        self._trial, self._is_pruned, seed = trial, False, self.args.seed
        if self.model_init:
            self._init_model(trial)
        self._hp_search_setup(trial)
        if self.model_init and self.args.seed != seed:
            self._init_model(trial)

    def _init_model(self, trial: Any) -> None:
        set_seed(self.args.seed)
        self.optimizer = self.lr_scheduler = None
        self.model = self.call_model_init(trial)

    def _get_output_dir(self, trial: Any) -> str:
        if self.hp_search_backend is None or trial is None:
            return self.args.output_dir
        name = self.hp_name(trial) if self.hp_name else f"run-{trial.number}"
        return os.path.join(self.args.output_dir, name)

    def _report_to_hp_search(self, trial: Any, step: int, metrics: Mapping[str, Any]) -> None:
        """A pruned trial stops as a callback would stop it, so that all processes end together."""
        if self.hp_search_backend is None or trial is None:
            return
        self.objective, is_pruned = self.compute_objective(dict(metrics)), False
        if self.is_world_process_zero() and len(trial.study.directions) == 1:
            trial.report(self.objective, step)
            is_pruned = trial.should_prune()
        if world.broadcast(is_pruned):
            self._is_pruned = self.control.should_training_stop = True
            self.control.should_save = False

    def _usual_objective(self, metrics: Mapping[str, Any]) -> Any:
        """The sum of what `compute_metrics` gives, or without that the loss."""
        others = metrics.keys() - {"eval_loss", "epoch", "num_input_tokens_seen"}
        scores = [metrics[name] for name in sorted(others) if not name.endswith(_NO_SCORES)]
        has_own = self.compute_metrics or is_overridden(self, "evaluate")
        if "eval_loss" not in metrics and not has_own:  # there are several datasets
            return sum(value for name, value in metrics.items() if name.endswith("_loss"))
        return sum(scores) if scores and has_own else metrics["eval_loss"]

    def _run_trial(self, optuna: Any, trial: Any) -> Any:
        self.objective = None
        self.train(trial=trial)
        if self._is_pruned:
            raise optuna.TrialPruned
        if self.objective is None:
            self.objective = self.compute_objective(self.evaluate())
        return self.objective

    # The study.

    def _lead_study(
        self, optuna: Any, n_trials: int, direction: str | list[str], settings: dict[str, Any]
    ) -> BestRun | list[BestRun]:
        def run(trial: Any) -> Any:
            if world.place().processes > 1:
                trial = _SharedTrial(trial, world.broadcast(trial.number))
            return self._run_trial(optuna, trial)

        how = {name: settings.pop(name) for name in _OPTIMIZE_SETTINGS if name in settings}
        settings.pop("n_jobs", None)
        settings["directions" if isinstance(direction, list) else "direction"] = direction
        study = optuna.create_study(**settings)
        study.optimize(run, n_trials=n_trials, **how)
        world.broadcast(None)
        if len(study.directions) > 1:
            return [BestRun(str(t.number), t.values, t.params) for t in study.best_trials]
        return BestRun(str(study.best_trial.number), study.best_value, study.best_params)

    def _follow_study(self, optuna: Any, settings: Mapping[str, Any]) -> None:
        caught = settings.get("catch", ())
        caught = (caught,) if isinstance(caught, type) else tuple(caught)
        while (number := world.broadcast(None)) is not None:
            with contextlib.suppress(optuna.TrialPruned, *caught):
                self._run_trial(optuna, _SharedTrial(None, number))

    def _search_with_optuna(
        self,
        hp_space: Callable[[Any], Mapping[str, Any]] | None,
        compute_objective: Callable[[dict[str, Any]], Any] | None,
        n_trials: int,
        direction: str | list[str],
        backend: Any,
        settings: dict[str, Any],
    ) -> BestRun | list[BestRun] | None:
        optuna = _optuna(backend, settings)
        if self.model_init is None:
            raise ValueError("each trial needs a new model; give Trainer model_init, and no model")
        if getattr(compute_objective, "__module__", None) == "transformers.trainer_utils":
            compute_objective = None  # its default would add yoke's further figures in
        self.hp_space = hp_space or _usual_space
        self.compute_objective = compute_objective or self._usual_objective
        self.hp_search_backend = "optuna"
        try:
            if self.is_world_process_zero():
                return self._lead_study(optuna, n_trials, direction, settings)
            self._follow_study(optuna, settings)
            return None
        finally:
            self.hp_search_backend = None
