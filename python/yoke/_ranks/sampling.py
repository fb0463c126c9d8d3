"""The library's samplers, batch sizes and owners of rows, for a dataset that stays in Python."""

import ctypes
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from yoke._arrays import to_numpy
from yoke._native.handles import Handle, Options, Row, Rows
from yoke._native.library import lib
from yoke._native.structs import EpochSize
from yoke._ranks import dealing, loading, world


def measure_epoch(options: Mapping[str, Any], batch_ranks: int, rows: int) -> EpochSize:
    size = EpochSize()
    lib.yoke_measure_epoch(Options(options), batch_ranks, rows, ctypes.byref(size))
    return size


def weights_in(dataset: Any, column: str) -> list[float]:
    weights: list[float] = []
    for examples in loading.examples_of(dataset):
        for example in examples:
            if column not in example:
                raise ValueError(
                    f"weight_column is {column!r}, and row {len(weights)} has {list(example)}"
                )
            weights.append(float(example[column]))
    return weights


def has_other_lengths(dataset: Any, column: str) -> bool:
    """Whether the column says something else than how many tokens each row has."""
    examples = (example for part in loading.examples_of(dataset) for example in part)
    return any(example[column] != len(_outline(example, False).ids) for example in examples)


def set_weights(rows: Rows, weights: Iterable[float]) -> None:
    for index, weight in enumerate(weights):
        lib.yoke_dataset_set_weight(rows, index, weight)


def _outline(example: Any, has_decoder: bool) -> Row:
    """A row as long as the example, with no real ids. One that is not tokenized yet is empty."""
    if not isinstance(example, Mapping) or "input_ids" not in example:
        return Row(np.zeros(0, np.int32))
    mask = example.get("attention_mask")
    length = to_numpy(example["input_ids"]).size if mask is None else to_numpy(mask).sum()
    targets = example.get("labels") if has_decoder else None
    labels = None if targets is None else to_numpy(targets).astype(np.int32).ravel()
    return Row(np.zeros(int(length), np.int32), labels=labels)


def _survey(dataset: Any, weights: list[float] | None, has_decoder: bool = False) -> Rows:
    """The dataset's lengths and weights, which are all that samplers and owners follow from."""
    parts = loading.examples_of(dataset)
    rows = Rows(_outline(example, has_decoder) for part in parts for example in part)
    set_weights(rows, weights or ())
    return rows


@dataclass
class EngineSampler:
    """The order that the engine's own loop would draw."""

    dataset: Any
    options: dict[str, Any]
    rows_per_step: int
    length_column: str | None = None
    epoch: int = 0

    @cached_property
    def weights(self) -> list[float] | None:
        column = self.options.get("weight_column")
        return weights_in(self.dataset, column) if column else None

    @cached_property
    def _rows(self) -> Rows | None:
        if self.length_column:  # only their order counts, so the shortest rows with it will do
            _, lengths = np.unique(list(self.dataset[self.length_column]), return_inverse=True)
            return Rows(Row(np.zeros(length + 1, np.int32)) for length in lengths)
        strategy = self.options.get("train_sampling_strategy", "random")
        is_blind = strategy in ("random", "sequential") and not self.options.get("group_by_length")
        return None if is_blind and not self.weights else _survey(self.dataset, self.weights)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[int]:
        draws = (ctypes.c_size_t * len(self))()
        lib.yoke_draw_epoch(
            Options(self.options), self._rows, len(self), self.epoch, self.rows_per_step, draws
        )
        return iter(draws)


def _assign_owners(
    dataset: Any, sampler: Any, takers: int, config: Handle | None, has_decoder: bool
) -> list[int]:
    weights = dealing.weights_of(sampler)
    try:
        rows = _survey(dataset, weights, has_decoder)
    except (KeyError, TypeError):  # its keys are not row numbers
        return []
    options = Options({"train_sampling_strategy": "weighted"} if weights else {})
    owners = (ctypes.c_int32 * len(rows))()
    lib.yoke_assign_owners(options, rows, config, takers, owners)
    return list(owners)


def exclusive_dealer(
    dataset: Any, sampler: Any, takers: int, config: Handle | None = None, has_decoder: bool = False
) -> dealing.Dealer:
    """For `exclusive_shards`. Process 0 reads the dataset once, for the lengths of its rows."""
    if takers == 1:
        return dealing.Dealer(takers)
    if dealing.is_sharded(sampler):
        raise ValueError(
            "exclusive_shards cannot apply to a DistributedSampler, which deals its own rows; "
            "remove one of the two"
        )
    is_first = world.place().process == 0
    owners = _assign_owners(dataset, sampler, takers, config, has_decoder) if is_first else []
    return dealing.Dealer(takers, world.broadcast(owners))
