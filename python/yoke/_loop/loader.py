"""A loader that gives this process its part of each round of batches."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from yoke._arrays import is_tensor, map_arrays
from yoke._errors import UnsupportedError
from yoke._ranks import dealing, loading, sampling, world
from yoke._ranks.dealing import Dealer, chunks, with_last

if TYPE_CHECKING:
    from yoke._loop.accelerator import Accelerator


class PreparedLoader:
    """No row is repeated to fill the last round. A process with none gets an empty batch."""

    def __init__(self, loader: Any, accelerator: "Accelerator") -> None:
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

    def _own_batches(self) -> Iterator[Any]:
        loader, process = self.base_dataloader, world.place().process
        if self._takers == 1:
            yield from itertools.islice(loader, self.skipped, None)
            return
        if self._has_rows:
            rounds = chunks(dealing.draw(self._source), self._round)
        else:
            rounds = dealing.from_first_process(chunks(loader, self._round))
        rounds = itertools.islice(rounds, self.skipped, None)
        if not self._has_rows:
            for batches in rounds:
                yield batches[process] if process < len(batches) else loading.emptied(batches[0])
            return
        own, ahead = itertools.tee((self._dealer.deal(b)[process], b[0][:1]) for b in rounds)
        loaded = loading.load(loader, (rows or stand_in for rows, stand_in in ahead))
        for batch, (rows, _) in zip(loaded, own, strict=True):
            yield batch if rows else loading.emptied(batch)

    def __iter__(self) -> Iterator[Any]:
        accelerator, device = self._accelerator, self._accelerator.device
        dealing.set_epoch(self._source, self.iteration)
        if hasattr(self.base_dataloader.dataset, "set_epoch"):
            self.base_dataloader.dataset.set_epoch(self.iteration)
        try:
            for batch, is_last in with_last(self._own_batches()):
                accelerator.is_last_batch = is_last
                if accelerator.device_placement and device.type != "cpu":
                    batch = map_arrays(lambda x: x.to(device) if is_tensor(x) else x, batch)
                yield batch
            self.iteration += 1
        finally:
            accelerator.is_last_batch = False
