"""An optimizer's state, kept on the host between one engine and the next."""

from yoke._models.engine import Engine
from yoke._native.handles import Handle
from yoke._native.library import lib
from yoke._ranks import world
from yoke._ranks.team import Rank


class Stash:
    def __init__(self) -> None:
        self._by_rank: list[Handle] = []
        self._loss: str | None = None
        """Why the state could not be kept. That matters only to a script that trains on."""

    def keep(self, engine: Engine) -> None:
        """It waits for no other process."""

        def keep(rank: Rank) -> None:
            try:
                lib.yoke_trainer_stash(rank.trainer, self._by_rank[rank.index])
            except MemoryError as error:
                self._loss = str(error)

        if engine.team.failure:
            self._loss = "the ranks failed"
        if not self._loss and engine.trainer_options is not None:
            self._by_rank = self._by_rank or [
                Handle(lib.yoke_stash_free, lib.yoke_stash_new) for _ in engine.team.ranks
            ]
            engine.team.run(keep)
        if self._loss:
            self._by_rank = []

    def restore(self, engine: Engine, continues: bool) -> None:
        """Into a new trainer. yoke_trainer_unstash() says what `continues` means."""
        if self._by_rank and len(self._by_rank) != len(engine.team.ranks):
            self._loss = "the number of devices has changed"
        if engine.processes > 1:
            self._loss = next(filter(None, world.gather(self._loss)), None)
        if self._by_rank and not self._loss:
            engine.team.run(
                lambda rank: lib.yoke_trainer_unstash(
                    rank.trainer, self._by_rank[rank.index], continues
                )
            )

    def check(self, remedy: str) -> None:
        if self._loss:
            raise RuntimeError(f"the optimizer's state was not kept, since {self._loss}; {remedy}")
