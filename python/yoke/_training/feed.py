"""Gives the engine's loop its rows a step at a time, for what cannot be read beforehand."""

from collections.abc import Iterator

from yoke._arrays import need_torch
from yoke._models.engine import Engine
from yoke._models.model import PreTrainedModel
from yoke._native.handles import Row, Rows
from yoke._native.library import lib
from yoke._ranks import world
from yoke._ranks.dealing import with_last
from yoke._ranks.team import Rank
from yoke._training.data import rows_of
from yoke._training.own_loss import OwnLoss
from yoke._training.steps import Step, StepReader


class Feed:
    def __init__(
        self, reader: StepReader, model: PreTrainedModel, engine: Engine, own_loss: OwnLoss | None
    ) -> None:
        self._reader, self._model, self._engine, self._own_loss = reader, model, engine, own_loss
        self.rows, self.steps_per_epoch = reader.measure()
        self._epoch = -1
        self._steps: Iterator[tuple[Step, bool]] = iter(())

    def _next_step(self, epoch: int, number: int) -> tuple[Step, bool]:
        if epoch != self._epoch:
            self._epoch, self._steps = epoch, with_last(self._reader.steps(epoch, number))
        found = next(self._steps, None)
        if found is None and number:  # the run resumes after the last rows of an iterable
            found = next(with_last(self._reader.steps(epoch + 1, 0)), None)
        if found is None:
            raise ValueError("the training data is empty; an iterator can be read only once")
        return found

    def run_step(self, epoch: int, number: int) -> bool:
        """Returns whether each rank has yet to call `yoke_trainer_backward`."""
        step, ends_epoch = self._next_step(epoch, number)
        if self._own_loss:
            self._run_own_loss(step, self._own_loss)
        else:
            self._give_rows(step)
        for rank in self._engine.team.ranks:
            lib.yoke_trainer_get_control(rank.trainer).contents.should_epoch_stop |= ends_epoch
        return not self._own_loss

    def _give_rows(self, step: Step) -> None:
        model = self._model
        parts: list[list[Row]] = [[] for _ in range(self._engine.replicas)]
        for share in step.shares:
            parts[share.replica] += rows_of(model, [share.batch], True)
        model.ready()
        if not self._reader.is_exclusive:
            rows = [row for part in parts for row in part]
            parts = [rows[run] for run in self._engine.split(rows)]
        native = [Rows(part) for part in parts]

        def run(rank: Rank, replica: int) -> None:
            lib.yoke_trainer_forward(rank.trainer, native[replica], None, len(parts[replica]), None)

        self._engine.on_replicas(run)

    def _run_own_loss(self, step: Step, own_loss: OwnLoss) -> None:
        """Batches count by their labels, so a plain mean gives what the engine's own loss does."""
        engine, torch = self._engine, need_torch("compute_loss")
        counts = [own_loss.count_labels(share.batch) for share in step.shares]
        total, mean = sum(world.gather(sum(counts))), 0.0
        self._model.train()
        for share, count in zip(step.shares, counts, strict=True):
            engine.sole_replica = share.replica if self._reader.is_exclusive else None
            if count:
                with torch.enable_grad():
                    loss = own_loss(share.batch, count) * (count / total)
                    loss.backward()
                mean += loss.item()
        engine.sole_replica = None
        engine.set_loss(mean)
