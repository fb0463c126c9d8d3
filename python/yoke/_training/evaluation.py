"""Evaluation and prediction that need the script's own code, or the logits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from yoke._arrays import concatenate, map_arrays, to_numpy, without_gradients
from yoke._errors import StoppedError
from yoke._native.library import NO_LABEL
from yoke._ranks import dealing, interrupts, loading, world
from yoke._training.feed import count_labels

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


def run_batches(trainer: "Trainer", loader: Any, keeps: bool) -> Outcome:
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
