"""Carries out evaluate() and predict(): finds an engine, scores the rows, and names the results."""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from ctypes import addressof, byref, c_void_p
from typing import Any, NamedTuple

from yoke._arrays import to_list
from yoke._models.engine import Engine
from yoke._native.handles import Rows
from yoke._native.library import lib, take_bytes
from yoke._native.structs import EvaluationSettings, figures
from yoke._ranks import dealing, loading
from yoke._ranks.team import Rank
from yoke._seeds import seeded
from yoke._training import data, devices
from yoke._training.evaluation import BatchEvaluator, EvalPrediction, PredictionOutput

_OPTIONS = {"use_cpu", "fp32", "bf16", "fp16", "micro_batch_tokens", "max_memory"}
_OPTIONS |= {"num_processes", "zero_stage", "device_map", "ddp_backend", "ddp_timeout"}
_OPTIONS |= {"mlm_probability", "label_smoothing_factor", "prediction_loss_only"}
_OPTIONS |= {"per_device_eval_batch_size", "class_weights", "positive_label"}


class Job(NamedTuple):
    """One call, on one dataset."""

    dataset: Any
    reader: data.RowReader
    make_loader: Callable[[Any], Any]
    evaluator: BatchEvaluator | None
    """None if the script's code has no part in the batches, so that the engine can do it all."""
    compute_metrics: Callable[[EvalPrediction], Mapping[str, Any]] | None
    options: dict[str, Any]
    """The trainer's."""
    train_dataset: Any


def _engine_for(job: Job) -> AbstractContextManager[Engine]:
    """That of the run in progress, or one for this job."""
    model, reader = job.reader.model, job.reader
    if model.engine and model.engine.is_held:
        return nullcontext(model.engine)
    options = {k: v for k, v in job.options.items() if k in _OPTIONS} | {"do_train": False}
    # Balanced class weights are those of the training data, as they are during a run.
    if options.get("class_weights") == "balanced" and reader.can_read_once(job.train_dataset):
        rows = reader.read_once(job.train_dataset)
        options["class_weights"] = data.balanced_class_weights(rows, model.config.num_labels)
    return devices.held(model.active, options)


def _score_in_engine(engine: Engine, rows: Rows) -> tuple[dict[str, float], dict[str, Any]]:
    """The command's results: its figures, and those that are not numbers."""

    def evaluate(rank: Rank) -> dict[str, Any]:
        text = c_void_p()
        settings = EvaluationSettings(is_unlogged=True, details=addressof(text))
        lib.yoke_trainer_configure_evaluation(rank.trainer, byref(settings))
        lib.yoke_trainer_evaluate(rank.trainer, rows, None)
        return dict(json.loads(take_bytes(text)))

    engine.gradient.pending = None
    details, state = engine.team.run(evaluate)[0], engine.state()
    return {"eval_loss": state.eval_loss} | figures(state.metrics, state.metric_count), details


def _renamed(results: Mapping[str, Any], old: str, new: str) -> dict[str, Any]:
    return {f"{new}_{name.removeprefix(old + '_')}": value for name, value in results.items()}


class Scorer:
    def __init__(self) -> None:
        self._rows: dict[int, tuple[Any, Rows]] = {}
        """By the id of their dataset, which is kept so that no other gets that id."""
        self._details: dict[str, tuple[float, dict[str, Any]]] = {}
        """By prefix, the last evaluation's loss and its results that are not numbers."""

    def forget_rows(self, dataset: Any = None) -> None:
        """Of one dataset, or of all."""
        self._rows = {
            key: kept
            for key, kept in self._rows.items()
            if dataset is not None and key != id(dataset)
        }

    def score(self, job: Job, prefix: str) -> PredictionOutput:
        started, arrays = time.perf_counter(), {}
        with _engine_for(job) as engine:
            if job.evaluator:
                with seeded(0):
                    outcome = job.evaluator.run(job.make_loader(job.dataset))
                found, count, arrays = outcome.figures(), outcome.rows, outcome.arrays
            else:
                rows = self._read(job)
                found, details = _score_in_engine(engine, rows)
                found, count = _renamed(found, "eval", prefix), len(rows)
                self._details[prefix] = found[f"{prefix}_loss"], _renamed(details, "eval", prefix)
        if job.compute_metrics and "label_ids" in arrays:
            found |= job.compute_metrics(EvalPrediction(**arrays))
        seconds = time.perf_counter() - started
        found |= {"samples": count, "runtime": seconds, "samples_per_second": count / seconds}
        metrics = {k: to_list(v) for k, v in _renamed(found, prefix, prefix).items()}
        return PredictionOutput(arrays.get("predictions"), arrays.get("label_ids"), metrics)

    def with_details(self, metrics: Mapping[str, Any]) -> dict[str, Any]:
        """For a results file. evaluate() returns only numbers, since scripts format them."""
        whole: dict[str, Any] = {}
        for prefix, (loss, details) in self._details.items():
            if metrics.get(f"{prefix}_loss") == loss:
                whole |= details
        return whole | dict(metrics)

    def _read(self, job: Job) -> Rows:
        dataset, reader = job.dataset, job.reader
        if not reader.can_read_once(dataset):
            with seeded(0):
                batches = job.make_loader(dataset)
                if not loading.is_indexable(dataset):
                    batches = dealing.from_first_process(batches)
                return Rows(data.rows_of(reader.model, batches, needs_labels=True))
        if id(dataset) not in self._rows:
            self._rows[id(dataset)] = dataset, reader.read_once(dataset)
        return self._rows[id(dataset)][1]
