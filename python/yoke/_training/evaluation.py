"""Evaluation by batches, for where the script's code has a part in it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from yoke._arrays import concatenate, map_arrays, to_numpy, without_gradients
from yoke._errors import StoppedError
from yoke._models.model import PreTrainedModel
from yoke._native.library import NO_LABEL
from yoke._ranks import dealing, interrupts, loading, world
from yoke._training.own_loss import OwnLoss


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


def one_or_all(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)


def kept_outputs(outputs: Any, ignore_keys: list[str] | None) -> Any:
    """What Trainer makes predictions of: the outputs but the loss and `ignore_keys`."""
    if isinstance(outputs, Mapping):
        dropped = {"loss", *(["past_key_values"] if ignore_keys is None else ignore_keys)}
        return one_or_all([outputs[name] for name in outputs if name not in dropped])
    return one_or_all(list(outputs[1:])) if isinstance(outputs, tuple) else outputs


@dataclass
class Outcome:
    """Of one batch, or of all."""

    rows: int = 0
    label_weight: float = 0
    loss_sum: float = 0
    arrays: dict[str, Any] = field(default_factory=dict)
    """The members of EvalPrediction."""

    def figures(self) -> dict[str, float]:
        return {"loss": self.loss_sum / self.label_weight} if self.label_weight else {}


def _own_batches(loader: Any) -> Iterator[tuple[Any, bool]]:
    """This process's batch of each round, and whether it counts. One without any repeats another's,
    since sharded weights need every process in each forward."""
    process, processes, _ = world.place()
    has_numbers = loading.draws_rows(loader)
    source = loader.batch_sampler if has_numbers else loader
    if dealing.is_sharded(source):
        process, rounds = 0, dealing.chunks(source, 1)
    elif has_numbers:
        rounds = dealing.chunks(dealing.draw(source), processes)
    else:
        rounds = dealing.from_first_process(dealing.chunks(source, processes))
    for batches in rounds:
        counts = process < len(batches)
        batch = batches[process if counts else 0]
        if has_numbers:
            batch = loader.collate_fn(loading.fetch(loader.dataset, batch))
        yield batch, counts


@dataclass
class BatchEvaluator:
    model: PreTrainedModel
    own_loss: OwnLoss | None
    label_names: list[str]
    predict: Callable[[Mapping[str, Any], Any], Any] | None
    """Makes a batch's predictions of its inputs and outputs. With None, only the loss is kept."""
    prediction_padding: int
    keeps_inputs: bool
    after_batch: Callable[[], None]

    def run(self, loader: Any) -> Outcome:
        """Every process gets the outcome of all rows, in the loader's order."""
        own: list[Outcome | None] = []
        was_training = self.model.training
        try:
            self.model.eval()
            for inputs, counts in _own_batches(loader):
                if any(world.gather(bool(interrupts.caught))):
                    raise StoppedError("the evaluation was interrupted")
                with without_gradients():
                    outcome = self._run_batch(inputs)
                own.append(outcome if counts else None)
                self.after_batch()
        finally:
            self.model.train(was_training)
        rounds = zip(*world.gather(own), strict=True)
        return self._join([outcome for batches in rounds for outcome in batches if outcome])

    def _run_batch(self, inputs: Mapping[str, Any]) -> Outcome:
        outcome = Outcome(rows=loading.row_count(inputs))
        labels = [inputs[name] for name in self.label_names if inputs.get(name) is not None]
        if labels and self.own_loss:
            outcome.label_weight = count = self.own_loss.count_labels(inputs)
            loss, outputs = self.own_loss(dict(inputs), count, return_outputs=True)
        else:
            outputs = self.model(**inputs)
            outcome.label_weight = outputs.label_weight
            loss = outputs.loss if outcome.label_weight else 0
        if outcome.label_weight:
            outcome.loss_sum = float(loss) * outcome.label_weight
        if self.predict:
            arrays = {"predictions": self.predict(inputs, outputs)}
            if labels:
                arrays["label_ids"] = one_or_all(labels)
            if self.keeps_inputs:
                arrays["inputs"] = inputs["input_ids"]
            outcome.arrays = {name: map_arrays(to_numpy, value) for name, value in arrays.items()}
        return outcome

    def _join(self, parts: list[Outcome]) -> Outcome:
        if not parts:
            raise ValueError("the dataset is empty; give it some rows")
        whole = Outcome(
            rows=sum(part.rows for part in parts),
            label_weight=sum(part.label_weight for part in parts),
            loss_sum=sum(part.loss_sum for part in parts),
        )
        for name in parts[0].arrays:
            fill = self.prediction_padding if name == "predictions" else NO_LABEL
            join = partial(concatenate, fill=fill)
            whole.arrays[name] = map_arrays(join, *(part.arrays[name] for part in parts))
        return whole
