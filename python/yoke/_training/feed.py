"""Gives the engine's loop its rows a step at a time, for what cannot be read beforehand."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from yoke._arrays import need_torch
from yoke._errors import UnsupportedError
from yoke._models.batches import Batch
from yoke._models.engine import Engine
from yoke._models.forward import add_to_step_loss
from yoke._native.handles import Row, Rows
from yoke._native.library import lib
from yoke._ranks import dealing, loading, world
from yoke._ranks.dealing import Dealer, chunks, split_evenly, with_last
from yoke._ranks.team import Rank
from yoke._training.data import rows_of

if TYPE_CHECKING:
    from yoke._training.trainer import Trainer

Step = list[list[Any]]
"""For each of this process's replicas, its batches."""


class Feed:
    def __init__(self, trainer: "Trainer", engine: Engine, loader: Any) -> None:
        self.trainer, self.engine, self.args = trainer, engine, trainer.args
        self.loader = loader = getattr(loader, "base_dataloader", loader)
        self.has_rows = type(loader) is loading.Loader or loading.draws_rows(loader)
        self.has_numbers = loading.draws_rows(loader)
        self.source = loader.batch_sampler if self.has_rows else loader
        self.is_sharded = dealing.is_sharded(self.source)
        if self.args.exclusive_shards and not self.has_numbers:
            raise UnsupportedError("exclusive_shards needs a dataset whose rows have numbers")
        takers = engine.replicas if self.is_sharded else engine.all_replicas
        self.dealer = Dealer(takers, self.args.exclusive_shards, self.source)

        # A split that was not asked for leaves the global batch as it is.
        ranks = engine.replicas if engine.options.get("device_map") else len(engine.team.ranks)
        self.batches_per_step = self.args.gradient_accumulation_steps * ranks
        self.batches_per_step *= 1 if self.is_sharded else engine.processes
        self.goes_by_rows = type(self.source) is loading.Batches and not self.is_sharded
        if self.args.global_batch_size and not self.goes_by_rows:
            raise UnsupportedError("global_batch_size cannot resize a script's own batches")
        self.batch_ranks = ranks * engine.processes
        self.rows, self.steps_per_epoch = self._measure()
        self._epoch = -1
        self._steps: Iterator[tuple[Step, bool]] = iter(())

    def _measure(self) -> tuple[int, int]:
        """As in yoke_feed."""
        count = loading.length_of(self.source.sampler if self.goes_by_rows else self.source)
        if count is None and self.args.max_steps <= 0:
            raise ValueError("the training data has no length; give max_steps")
        if len(set(world.gather(count))) > 1:
            raise ValueError(
                "the processes' training data differs in length; give all the same dataset, which "
                "yoke deals out, or use a DistributedSampler"
            )
        if self.goes_by_rows and count is not None:
            return count, 0
        steps = self.args.max_steps if count is None else -(-count // self.batches_per_step)
        size = getattr(self.source, "batch_size", None) or self.args.per_device_train_batch_size
        per_step = size * self.args.gradient_accumulation_steps * self.batch_ranks
        return steps * (self.args.global_batch_size or per_step), steps

    def _draws(self, source: Iterable[Any], epoch: int) -> Iterator[Any]:
        dealing.set_epoch(source, epoch)
        if self.has_numbers and not self.is_sharded:
            seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
            return dealing.draw(source, (seed, epoch))
        return iter(source)

    def _whole_steps(self, epoch: int) -> Iterator[list[Any]]:
        """Each step's batches, of all processes."""
        if not self.goes_by_rows:
            yield from chunks(self._draws(self.source, epoch), self.batches_per_step)
            return
        size, args = self.source.batch_size, self.args
        for rows in chunks(
            self._draws(self.source.sampler, epoch), self.engine.state().rows_per_step
        ):
            if args.dataloader_drop_last:
                whole = args.global_batch_size or size * self.batch_ranks
                rows = rows[: len(rows) - len(rows) % whole]
            if rows:
                yield list(chunks(rows, size))

    def _own_part(self, batches: list[Any]) -> Step:
        takers = self.dealer.takers
        if not self.has_rows or (len(batches) % takers == 0 and not self.dealer.is_exclusive):
            dealt = split_evenly(batches, takers)
        else:
            size = max(map(len, batches))
            rows = [row for batch in batches for row in batch]
            parts = self.dealer.deal([rows]) if takers > 1 else [rows]
            dealt = [list(chunks(part, size)) for part in parts]
        first = 0 if self.is_sharded else self.engine.first_replica
        return dealt[first : first + self.engine.replicas]

    def _steps_from(self, epoch: int, first: int) -> Iterator[Step]:
        steps: Iterator[Step] = map(
            self._own_part, itertools.islice(self._whole_steps(epoch), first, None)
        )
        if not self.has_rows:
            yield from steps
            return
        steps, ahead = itertools.tee(steps)
        batches = loading.load(self.loader, (b for step in ahead for part in step for b in part))
        for step in steps:
            yield [[next(batches) for _ in part] for part in step]

    def run_step(self, epoch: int, number: int) -> bool:
        """Returns whether each rank has yet to call `yoke_trainer_backward`."""
        if epoch != self._epoch:
            self._epoch, self._steps = epoch, with_last(self._steps_from(epoch, number))
        step, is_last = next(self._steps, (None, True))
        if step is None and number:  # it resumes after the last rows of an iterable
            step, is_last = next(with_last(self._steps_from(epoch + 1, 0)), (None, True))
        if step is None:
            raise ValueError("the training data is empty; an iterator can be read only once")
        has_own_loss = self.trainer.has_own_loss()
        if has_own_loss:
            self._run_own_loss(step)
        else:
            self._give_rows(step)
        for rank in self.engine.team.ranks:
            lib.yoke_trainer_get_control(rank.trainer).contents.should_epoch_stop |= is_last
        return not has_own_loss

    def _give_rows(self, step: Step) -> None:
        model = self.trainer.engine_model
        parts: list[list[Row]] = [list(rows_of(model, batches, True)) for batches in step]
        model.ready()
        if not self.dealer.is_exclusive:
            rows = [row for part in parts for row in part]
            parts = [rows[run] for run in self.engine.split(rows)]
        native = [Rows(part) for part in parts]

        def run(rank: Rank, replica: int) -> None:
            lib.yoke_trainer_forward(rank.trainer, native[replica], None, len(parts[replica]), None)

        self.engine.on_replicas(run)

    def _run_own_loss(self, step: Step) -> None:
        """Batches count by their labels, so a plain mean gives what the engine's own loss does."""
        trainer, engine, torch = self.trainer, self.engine, need_torch("compute_loss")
        work = [(replica, batch) for replica, part in enumerate(step) for batch in part]
        counts = [count_labels(trainer, batch) for _, batch in work]
        total, mean = sum(world.gather(sum(counts))), 0.0
        trainer.engine_model.train()
        for (replica, batch), count in zip(work, counts, strict=True):
            engine.sole_replica = replica if self.dealer.is_exclusive else None
            if count:
                with torch.enable_grad():
                    loss = trainer.call_compute_loss(batch, count, False) * (count / total)
                    loss.backward()
                mean += loss.item()
        engine.sole_replica = None
        add_to_step_loss(engine, mean)


def count_labels(trainer: "Trainer", inputs: Any) -> int:
    """The rows, if the batch is of a kind that only the script understands."""
    model = trainer.engine_model
    known = {key: inputs[key] for key in ("input_ids", "attention_mask", "labels") if key in inputs}
    if len(known) >= 2 and "labels" in known and model.weights.task != "classification":
        try:
            return Batch(known, model.config, model.weights.task).label_count()
        except ValueError:
            pass
    return len(next(iter(inputs.values())))
