"""Draws a sampler on process 0, and deals its rows out so that each reaches one taker."""

import contextlib
import hashlib
import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from yoke._arrays import to_list
from yoke._ranks import world
from yoke._seeds import seeded

T = TypeVar("T")

_DRAWN_AT_ONCE = 4096


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    return iter(lambda: list(itertools.islice(iterator, size)), [])


def with_last(items: Iterable[T]) -> Iterator[tuple[T, bool]]:
    iterator = iter(items)
    for item in itertools.islice(iterator, 1):
        for following in iterator:
            yield item, False
            item = following
        yield item, True


def split_evenly(items: Sequence[T], parts: int) -> list[list[T]]:
    ends = [-(-len(items) * i // parts) for i in range(parts + 1)]
    return [list(items[start:end]) for start, end in itertools.pairwise(ends)]


def _layers(sampler: Any) -> Iterator[Any]:
    """It, and the samplers that it wraps."""
    while sampler is not None:
        yield sampler
        sampler = getattr(sampler, "sampler", None)


def is_sharded(sampler: Any) -> bool:
    """Whether it gives each process rows of its own, as `DistributedSampler` does."""
    return any(hasattr(s, "num_replicas") and hasattr(s, "rank") for s in _layers(sampler))


def set_epoch(sampler: Any, epoch: int) -> None:
    for layer in _layers(sampler):
        if hasattr(layer, "set_epoch"):
            layer.set_epoch(epoch)
            return


def draw(sampler: Iterable[Any], keys: tuple[int, ...] = ()) -> Iterator[Any]:
    """What the sampler yields on process 0. With `keys`, its randomness follows from them."""
    drawn = None
    for part in itertools.count():
        draws = []
        if world.place().process == 0:
            with seeded(*keys, part) if keys else contextlib.nullcontext():
                drawn = iter(sampler) if drawn is None else drawn
                draws = [to_list(item) for item in itertools.islice(drawn, _DRAWN_AT_ONCE)]
        draws = world.broadcast(draws)
        yield from draws
        if len(draws) < _DRAWN_AT_ONCE:
            return


class Dealer:
    def __init__(self, takers: int, is_exclusive: bool, sampler: Any) -> None:
        self.takers, self.is_exclusive = takers, is_exclusive and takers > 1
        self._owners: list[int] = []
        if self.is_exclusive and is_sharded(sampler):
            raise ValueError(
                "exclusive_shards cannot apply to a DistributedSampler, which deals its own rows; "
                "remove one of the two"
            )
        if self.is_exclusive:
            weighted = [s.weights for s in _layers(sampler) if hasattr(s, "weights")]
            self._assign(world.broadcast(to_list(weighted[0]) if weighted else []))

    def _assign(self, weights: list[float]) -> None:
        """Each taker gets the same total weight, so that it gets as many of the draws."""
        self._owners = [0] * len(weights)
        loads = [(0.0, taker) for taker in range(self.takers)]
        for row in sorted(range(len(weights)), key=lambda row: -weights[row]):
            load, self._owners[row] = loads[0]
            heapq.heapreplace(loads, (load + weights[row], self._owners[row]))

    def _owner_of(self, row: Any) -> int:
        if self._owners:
            return self._owners[int(row)]
        return int.from_bytes(hashlib.blake2s(repr(row).encode()).digest(), "little") % self.takers

    def deal(self, batches: list[list[Any]]) -> list[list[Any]]:
        """One batch for each taker, which may be empty. Whole batches stay as they are."""
        if len(batches) == self.takers and not self.is_exclusive:
            return batches
        rows = [row for batch in batches for row in batch]
        if not self.is_exclusive:
            return split_evenly(rows, self.takers)
        dealt: list[list[Any]] = [[] for _ in range(self.takers)]
        for row in rows:
            dealt[self._owner_of(row)].append(row)
        return dealt
