"""One forward in the engine, and the backward that may follow it."""

import copy
import ctypes
from ctypes import byref

import numpy as np

from yoke._arrays import Array
from yoke._models.engine import Engine
from yoke._native.handles import Rows, address
from yoke._native.library import lib
from yoke._native.structs import BackwardSettings, ForwardSettings, Output, Reduction
from yoke._ranks.team import Rank


class Call:
    """What the forwards for one call of a model share, so that they have the same dropout."""

    def __init__(self, engine: Engine, rows: Rows, places: Array | None) -> None:
        """`places` key the dropout, and there is none without them."""
        self.engine, self.rows, self.places = engine, rows, places
        self._updates, self._sole_replica = engine.updates, engine.sole_replica

    def with_rows(self, rows: Rows) -> "Call":
        """For the same texts with more of their padding."""
        other = copy.copy(self)
        other.rows = rows
        return other

    def check_weights(self) -> None:
        if self.engine.updates != self._updates:
            raise RuntimeError(
                "the weights have changed since this call of the model; read its loss and logits, "
                "and go backward, before optimizer.step()"
            )

    def settings(self, output: Output, all_tokens: bool) -> ForwardSettings:
        return ForwardSettings(
            output=output,
            all_tokens=all_tokens,
            without_dropout=self.places is None,
            splits_rows=self._sole_replica is None,
            is_local=True,
            places=address(self.places),
        )

    def row_count(self, rank: Rank) -> int:
        has_rows = self._sole_replica in (None, self.engine.replica_of(rank))
        return len(self.rows) if has_rows else 0


class Forward:
    """For the loss at the labels, or for outputs at `all_tokens`."""

    def __init__(self, call: Call, output: Output, all_tokens: bool) -> None:
        self._call, self._engine = call, call.engine
        self._output, self._all_tokens = output, all_tokens
        self.loss = self.label_weight = 0.0

    def run(self, expects_backward: bool) -> Array:
        """Sets the mean loss and its denominator, and returns the outputs, end to end."""
        engine, settings = self._engine, self._call.settings(self._output, self._all_tokens)
        self._call.check_weights()
        if engine.processes == 1:  # or the others, which may not make this forward, would wait
            engine.gradient.run_deferred(is_last=False)
        shape = engine.count_outputs(self._call.rows, settings) if self._output else (0, 0)
        values = np.empty(shape, np.float32)

        def run(rank: Rank) -> tuple[float, float]:
            loss, label_weight = ctypes.c_double(), ctypes.c_double()
            own = ForwardSettings.from_buffer_copy(settings)
            own.values = address(values) if self._output else None
            own.without_backward = not expects_backward
            own.label_weight = ctypes.addressof(label_weight)
            self._start(rank, own, byref(loss))
            return loss.value, label_weight.value

        engine.gradient.pending = None
        self.loss, self.label_weight = engine.team.run(run)[0]
        engine.gradient.pending = self if expects_backward else None
        return values

    def _start(self, rank: Rank, settings: ForwardSettings, loss: object) -> None:
        lib.yoke_trainer_configure_forward(rank.trainer, byref(settings))
        lib.yoke_trainer_forward(
            rank.trainer, self._call.rows, None, self._call.row_count(rank), loss
        )

    def backward_from_mean(self, grad: float) -> None:
        """Over processes, the mean is that of all their labels."""
        if self._engine.averages:
            self._backward(Reduction.BATCH_MEAN, grad)
        else:
            self._backward(Reduction.SUM, grad / (self.label_weight or 1))

    def backward_from_sum(self, grad: float) -> None:
        """Over processes, the gradients are averaged, as DistributedDataParallel has it."""
        self._backward(
            Reduction.SUM, grad / (self._engine.processes if self._engine.averages else 1)
        )

    def backward_from_outputs(self, grads: Array) -> None:
        self._backward(Reduction.BATCH_MEAN if self._engine.averages else Reduction.SUM, 1, grads)

    def _backward(self, reduction: Reduction, weight: float, grads: Array | None = None) -> None:
        engine = self._engine

        def backward(is_last: bool) -> None:
            is_pending, engine.gradient.pending = engine.gradient.pending is self, None
            settings = BackwardSettings(
                is_last=is_last, reduction=reduction, weight=weight, grads=address(grads)
            )

            def run(rank: Rank) -> None:
                if not is_pending:  # this only hands the rows over again
                    self._start(rank, self._call.settings(self._output, self._all_tokens), None)
                lib.yoke_trainer_configure_backward(rank.trainer, byref(settings))
                lib.yoke_trainer_backward(rank.trainer)

            engine.team.run(run)

        self._call.check_weights()
        engine.add_backward(backward)
