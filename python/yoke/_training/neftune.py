"""Tells the engine a batch's padded length, by which `transformers` scales NEFTune's noise."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from yoke._models.engine import Engine
from yoke._native.library import lib
from yoke._ranks import loading, world
from yoke._training.data import RowReader


def _widths(engine: Engine, batch: Mapping[str, Any]) -> tuple[int, int]:
    """Of the inputs, and of the decoder's."""

    def width(name: str) -> int:
        return int(np.shape(batch[name])[-1]) if batch.get(name) is not None else 0

    return width("input_ids"), width("labels") if engine.weights.objective.has_decoder else 0


def follow_step(engine: Engine, batches: Iterable[Mapping[str, Any]]) -> None:
    """The widest of all processes' batches, so that the noise does not depend on the cut."""
    own = [_widths(engine, batch) for batch in batches]
    widths = [(0, 0), *(found for part in world.gather(own) for found in part)]
    engine.call(lib.yoke_trainer_set_padded_length, *map(max, zip(*widths, strict=True)))


def follow_dataset(engine: Engine, reader: RowReader, dataset: Any) -> None:
    """Unless all rows are padded to one length, the engine goes by each step's longest."""
    collate, found = reader.filtered(), set()
    for examples in loading.examples_of(dataset):
        for example in examples:
            found.add(_widths(engine, collate([example])))
            if len(found) > 1:
                return
    engine.call(lib.yoke_trainer_set_padded_length, *found.pop())
