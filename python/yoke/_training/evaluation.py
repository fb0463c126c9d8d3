"""Evaluation and prediction: in the engine alone, or by batches where the script has a part."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from yoke._arrays import concatenate, map_arrays, to_list, to_numpy, without_gradients
from yoke._errors import StoppedError
from yoke._models.engine import Engine
from yoke._native.handles import Rows
from yoke._native.library import NO_LABEL, lib
from yoke._native.structs import figures
from yoke._ranks import dealing, interrupts, loading, world
from yoke._seeds import seeded
from yoke._training import data, devices
from yoke._training.feed import count_labels
from yoke._training.overrides import is_overridden

if TYPE_CHECKING:
    from yoke._training.trainer import Trainer


@dataclass
class EvalPrediction:
    predictions: Any
    label_ids: Any
    inputs: Any = None

    def __iter__(self) -> Iterator[Any]:
        parts = (self.predictions, self.label_ids, self.inputs)
        return iter(parts if self.inputs is not None else parts[:2])

    def __getitem__(self, index: int) -> Any:
        return list(self)[index]


class PredictionOutput(NamedTuple):
    predictions: Any
    label_ids: Any
    metrics: dict[str, float]


@dataclass
class Outcome:
    """Of one batch, or of all."""

    rows: int = 0
    labels: int = 0
    loss_sum: float = 0
    arrays: dict[str, Any] = field(default_factory=dict)

    @property
    def loss(self) -> float:
        return self.loss_sum / self.labels if self.labels else math.nan


def _own_batches(loader: Any) -> Iterator[tuple[Any, bool]]:
    """This process's batch of each round, and whether it counts. One without any repeats another's,
    since sharded weights need every process in each pass."""
    place = world.place()
    has_rows = loading.draws_rows(loader)
    source = loader.batch_sampler if has_rows else loader
    is_sharded = dealing.is_sharded(source)
    draws = dealing.draw(source) if has_rows and not is_sharded else source
    for batches in dealing.chunks(draws, 1 if is_sharded else place.processes):
        counts = is_sharded or place.process < len(batches)
        batch = batches[place.process if counts and not is_sharded else 0]
        yield loader.collate_fn(loading.fetch(loader.dataset, batch)) if has_rows else batch, counts


def _run_batch(trainer: "Trainer", inputs: Any, keeps: bool) -> Outcome:
    labels, ids = inputs.get("labels"), inputs.get("input_ids")
    outcome = Outcome(len(next(iter(inputs.values()))))
    has_labels = any(name in inputs for name in trainer.label_names)
    if has_labels and trainer.has_own_loss():
        outcome.labels = count_labels(trainer, inputs)
        loss, outputs = trainer.call_compute_loss(dict(inputs), outcome.labels, True)
    else:
        outputs = trainer.engine_model(**inputs)
        outcome.labels = outputs.batch.label_count()
        loss = outputs.loss if outcome.labels else 0
    outcome.loss_sum = float(loss) * outcome.labels if outcome.labels else 0
    if keeps:
        arrays = {"predictions": trainer.predictions_of(inputs, outputs), "label_ids": labels}
        arrays["inputs"] = ids if trainer.args.include_for_metrics else None
        outcome.arrays = {k: map_arrays(to_numpy, v) for k, v in arrays.items() if v is not None}
    return outcome


def _run_batches(trainer: "Trainer", loader: Any, keeps: bool) -> Outcome:
    """Every process gets the outcome of all rows, in the loader's order."""
    model, own = trainer.engine_model, []
    was_training = model.training
    try:
        model.eval()
        for inputs, counts in _own_batches(loader):
            if any(world.gather(bool(interrupts.caught))):
                raise StoppedError("the evaluation was interrupted")
            with without_gradients():
                outcome = _run_batch(trainer, inputs, keeps)
            own.append(outcome if counts else None)
            trainer.notify("on_prediction_step")
    finally:
        model.train(was_training)
    rounds = zip(*world.gather(own), strict=True)
    parts = [outcome for batches in rounds for outcome in batches if outcome]
    if not parts:
        raise ValueError("the dataset is empty; give it some rows")
    whole = Outcome(
        sum(p.rows for p in parts), sum(p.labels for p in parts), sum(p.loss_sum for p in parts)
    )
    for name in parts[0].arrays:
        fill = trainer.prediction_padding() if name == "predictions" else NO_LABEL
        join = partial(concatenate, fill=fill)
        whole.arrays[name] = map_arrays(join, *(part.arrays[name] for part in parts))
    return whole


def _score(trainer: "Trainer", engine: Engine, dataset: Any) -> tuple[dict[str, Any], int]:
    """Wholly in the engine. Returns its figures, and the count of rows."""
    if data.can_read_once(trainer, dataset):
        if id(dataset) not in trainer.scored_rows:
            trainer.scored_rows[id(dataset)] = dataset, data.read_once(trainer, dataset)
        rows = trainer.scored_rows[id(dataset)][1]
    else:
        with seeded(0):
            batches = trainer.get_eval_dataloader(dataset)
            rows = Rows(data.rows_of(trainer.engine_model, batches, needs_labels=True))
    engine.pending = None
    engine.call(lib.yoke_trainer_score, rows)
    state = engine.state()
    found = {"loss": state.eval_loss} | figures(state.metrics, state.metric_count)
    return {name.removeprefix("eval_"): value for name, value in found.items()}, len(rows)


def _engine_for(trainer: "Trainer", dataset: Any) -> contextlib.AbstractContextManager[Engine]:
    engine = trainer.engine_model.engine
    if engine and engine.is_held:
        return contextlib.nullcontext(engine)
    trainer.refresh()
    data.settle_loss(trainer.engine_model, dataset, trainer.has_own_loss())
    return devices.held(trainer.engine_model, devices.scoring_options(trainer))


def measure(trainer: "Trainer", dataset: Any, prefix: str, predicts: bool) -> PredictionOutput:
    started, arrays = time.perf_counter(), {}
    compute_metrics = None if trainer.args.prediction_loss_only else trainer.compute_metrics
    keeps = predicts or compute_metrics is not None
    loader_name = "get_test_dataloader" if predicts else "get_eval_dataloader"
    with _engine_for(trainer, dataset) as engine:
        if keeps or trainer.has_own_loss() or is_overridden(trainer, loader_name):
            with seeded(0):
                outcome = _run_batches(trainer, getattr(trainer, loader_name)(dataset), keeps)
            found = {"loss": outcome.loss} if outcome.labels else {}
            rows, arrays = outcome.rows, outcome.arrays
        else:
            found, rows = _score(trainer, engine, dataset)
    if compute_metrics and "label_ids" in arrays:
        found |= compute_metrics(EvalPrediction(**arrays))
    seconds = time.perf_counter() - started
    found |= {"samples": rows, "runtime": seconds, "samples_per_second": rows / seconds}
    metrics = {f"{prefix}_{k.removeprefix(prefix + '_')}": to_list(v) for k, v in found.items()}
    return PredictionOutput(arrays.get("predictions"), arrays.get("label_ids"), metrics)
