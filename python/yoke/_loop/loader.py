"""A loader that gives this process its part of each round of batches."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from yoke._arrays import TorchDevice, is_tensor, map_arrays
from yoke._errors import UnsupportedError
from yoke._ranks import dealing, loading, sampling, world
from yoke._ranks.dealing import Dealer, chunks, with_last


class Loop(Protocol):
    """What a loader needs of its Accelerator."""

    split_batches: bool
    exclusive_shards: bool
    device_placement: bool

    @property
    def device(self) -> TorchDevice: ...

    def note_batch(self, is_last: bool, places: list[int] | None) -> None: ...


class _Share(NamedTuple):
    """This process's part of a round."""

    rows: list[Any]
    places: list[int] | None
    stand_in: list[Any]
    """A row that shows what an empty batch looks like."""


class PreparedLoader:
    """No row is repeated to fill the last round. A process with none gets an empty batch."""

    def __init__(self, loader: Any, accelerator: Loop) -> None:
        self.base_dataloader, self._accelerator = loader, accelerator
        self.iteration = self.skipped = 0
        self._has_rows = loading.draws_rows(loader)
        self._source = loader.batch_sampler if self._has_rows else loader
        if accelerator.exclusive_shards and not self._has_rows:
            raise UnsupportedError("exclusive_shards needs a DataLoader whose rows have numbers")
        processes = world.place().processes
        self._dealer = Dealer(processes)
        if accelerator.exclusive_shards:
            self._dealer = sampling.exclusive_dealer(loader.dataset, self._source, processes)
        self._takers = 1 if dealing.is_sharded(self._source) else self._dealer.takers
        self._round = 1 if accelerator.split_batches and self._has_rows else self._takers

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("base_dataloader"), name)

    def __len__(self) -> int:
        return -(-len(self._source) // self._round) - self.skipped

    @property
    def total_batch_size(self) -> int:
        return int(self._source.batch_size * self._round)

    def set_epoch(self, epoch: int) -> None:
        self.iteration = epoch

    def _deal(self, batches: list[list[Any]]) -> _Share:
        process, rows = world.place().process, [row for batch in batches for row in batch]
        places = self._dealer.places(rows)[process] if self._dealer.is_exclusive else None
        return _Share(self._dealer.deal(batches)[process], places, rows[:1])

    def _own_batches(self) -> Iterator[tuple[Any, list[int] | None]]:
        """Each batch, and under `exclusive_shards` its rows' places in the round."""
        loader, process = self.base_dataloader, world.place().process
        if self._takers == 1:
            for batch in itertools.islice(loader, self.skipped, None):
                yield batch, None
        elif not self._has_rows:
            rounds = itertools.islice(chunks(loader, self._round), self.skipped, None)
            for batches in dealing.from_first_process(rounds):
                has_batch = process < len(batches)
                yield batches[process] if has_batch else loading.emptied(batches[0]), None
        else:
            draws = dealing.draw(self._source)
            rounds = itertools.islice(chunks(draws, self._round), self.skipped, None)
            shares, ahead = itertools.tee(map(self._deal, rounds))
            loaded = loading.load(loader, (share.rows or share.stand_in for share in ahead))
            for batch, share in zip(loaded, shares, strict=True):
                yield batch if share.rows else loading.emptied(batch), share.places

    def __iter__(self) -> Iterator[Any]:
        accelerator, device = self._accelerator, self._accelerator.device
        dealing.set_epoch(self._source, self.iteration)
        if hasattr(self.base_dataloader.dataset, "set_epoch"):
            self.base_dataloader.dataset.set_epoch(self.iteration)
        try:
            for (batch, places), is_last in with_last(self._own_batches()):
                accelerator.note_batch(is_last, places)
                if accelerator.device_placement and device.type != "cpu":
                    batch = map_arrays(lambda x: x.to(device) if is_tensor(x) else x, batch)
                yield batch
            self.iteration += 1
        finally:
            accelerator.note_batch(False, None)
