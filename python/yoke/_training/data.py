"""Turns a script's dataset into the engine's rows, once, where that changes nothing."""

import ctypes
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from yoke._arrays import to_list
from yoke._models.batches import INPUTS, missing_labels
from yoke._models.model import PreTrainedModel
from yoke._native.handles import Options, Row, Rows
from yoke._native.library import lib
from yoke._ranks.loading import fetch, is_indexable, length_of
from yoke._text.collators import DataCollatorForAnyTask
from yoke._text.vocabulary import native_tokenizer
from yoke._training.overrides import is_overridden

if TYPE_CHECKING:
    from yoke._training.trainer import Trainer

ROWS_AT_ONCE = 256

# Each treats a row alike in every epoch and in any company, but for padding and masks.
_PLAIN_COLLATORS = {"default_data_collator", "DefaultDataCollator", "DataCollatorWithPadding"}
_PLAIN_COLLATORS |= {f"DataCollatorFor{name}" for name in ("AnyTask", "Seq2Seq")}
_PLAIN_COLLATORS |= {"DataCollatorForTokenClassification", "DataCollatorForLanguageModeling"}


@dataclass
class ColumnFilter:
    """Does what `remove_unused_columns` asks, and then collates."""

    collate: Any
    kept: set[str]

    def __call__(self, examples: list[Any]) -> Any:
        if examples and isinstance(examples[0], Mapping) and self.kept & examples[0].keys():
            examples = [{k: v for k, v in row.items() if k in self.kept} for row in examples]
        return self.collate(examples)


def collating(trainer: "Trainer", collator: Any) -> Any:
    if not trainer.args.remove_unused_columns:
        return collator
    names = INPUTS | {"label", "label_ids", *trainer.label_names}
    family = trainer.engine_model.config.model_type
    takes_types = "bert" in family or family == "gpt2"
    return ColumnFilter(collator, names if takes_types else names - {"token_type_ids"})


def is_fixed(dataset: Any) -> bool:
    """Whether a row is the same whenever it is read."""
    if type(dataset).__module__.startswith("datasets.") and hasattr(dataset, "format"):
        return bool(dataset.format["type"] != "custom")
    return isinstance(dataset, list | tuple) or getattr(dataset, "is_fixed", False)


def draws_masks(collator: Any) -> bool:
    return is_plain(collator) and bool(getattr(collator, "mlm", False))


def is_plain(collator: Any) -> bool:
    name = getattr(collator, "__name__", type(collator).__name__)
    package = getattr(collator, "__module__", "").partition(".")[0]
    usual = {"whole_word_mask": False, "mask_replace_prob": 0.8, "random_replace_prob": 0.1}
    is_usual = all(getattr(collator, k, v) == v for k, v in (usual | {"seed": None}).items())
    return package in ("yoke", "transformers") and name in _PLAIN_COLLATORS and is_usual


def examples_of(dataset: Any) -> Iterator[list[Any]]:
    for start in range(0, len(dataset), ROWS_AT_ONCE):
        yield fetch(dataset, list(range(start, min(start + ROWS_AT_ONCE, len(dataset)))))


def rows_of(model: PreTrainedModel, batches: Iterable[Any], needs_labels: bool) -> Iterator[Row]:
    for inputs in batches:
        if not isinstance(inputs, Mapping):
            raise TypeError(f"a batch must be a dict of tensors, not a {type(inputs).__name__}")
        batch = model.strip(inputs)
        if needs_labels and not batch.has_labels:
            raise missing_labels(batch.task)
        yield from batch.rows if needs_labels else (row._replace(labels=None) for row in batch.rows)


def set_weights(rows: Rows, dataset: Any, column: str | None) -> None:
    examples = (example for part in examples_of(dataset) for example in part) if column else ()
    for index, example in enumerate(examples):
        if column not in example:
            raise ValueError(f"weight_column is {column!r}, and row {index} has {list(example)}")
        lib.yoke_dataset_set_weight(rows, index, float(example[column]))


def can_read_once(trainer: "Trainer", dataset: Any) -> bool:
    return is_fixed(dataset) and is_plain(trainer.data_collator)


def read_once(trainer: "Trainer", dataset: Any) -> Rows:
    """The engine then draws any masks itself."""
    model, collator = trainer.engine_model, trainer.data_collator
    masks, task = draws_masks(collator), model.weights.task
    if masks and task != "mlm":
        raise ValueError(f"the model is for {task}; give the collator mlm=False")
    collate = collating(trainer, DataCollatorForAnyTask(task, 0) if masks else collator)
    rows = Rows(rows_of(model, map(collate, examples_of(dataset)), not masks))
    if masks:
        lib.yoke_dataset_set_masking(rows, native_tokenizer(collator.tokenizer))
    return rows


def training_rows(trainer: "Trainer") -> Rows | None:
    """None if they have to come a step at a time."""
    orders = ("get_train_dataloader", "_get_train_sampler")
    is_own = trainer.has_own_loss() or any(is_overridden(trainer, name) for name in orders)
    if is_own or not can_read_once(trainer, trainer.train_dataset):
        return None
    rows = read_once(trainer, trainer.train_dataset)
    set_weights(rows, trainer.train_dataset, trainer.args.weight_column)
    return rows


@dataclass
class EngineSampler:
    """The order that the engine's own loop would draw."""

    dataset: Any
    options: dict[str, Any]
    rows_per_step: int
    epoch: int = 0
    _survey: Rows | None = field(default=None, repr=False)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[int]:
        options, draws = self.options, (ctypes.c_size_t * len(self))()
        strategy = options.get("train_sampling_strategy", "random")
        reads_rows = options.get("weight_column") or options.get("group_by_length")
        if self._survey is None and (reads_rows or strategy not in ("random", "sequential")):
            examples = (example for part in examples_of(self.dataset) for example in part)
            self._survey = Rows(Row(np.zeros(_length(example), np.int32)) for example in examples)
            set_weights(self._survey, self.dataset, options.get("weight_column"))
        lib.yoke_draw_epoch(
            Options(options), self._survey, len(self), self.epoch, self.rows_per_step, draws
        )
        return iter(draws)


def _length(example: Any) -> int:
    if not isinstance(example, Mapping) or "input_ids" not in example:
        return 0
    mask = example.get("attention_mask")
    return len(example["input_ids"]) if mask is None else int(sum(mask))


def settle_loss(model: PreTrainedModel, dataset: Any, has_own_loss: bool) -> None:
    """A classifier's first labels choose its loss, which must be known before it is on a device."""
    can_peek = dataset is not None and not hasattr(dataset, "__next__") and length_of(dataset) != 0
    if model.weights.task == "classification" and can_peek and not has_own_loss:
        example: Any = dataset[0] if is_indexable(dataset) else next(iter(dataset), None)
        for name in ("labels", "label", "label_ids") if isinstance(example, Mapping) else ():
            if name in example and not isinstance(example[name], str):
                model.strip({"input_ids": [[0]], "labels": [to_list(example[name])]})
