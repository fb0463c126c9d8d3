"""A call of a model, and the backward pass that may follow it."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from ctypes import byref
from typing import Any

import numpy as np

from yoke._arrays import Array, is_tensor, like, loaded_torch, to_numpy
from yoke._errors import UnsupportedError
from yoke._models.batches import Batch, missing_labels
from yoke._models.engine import Engine
from yoke._native.handles import Rows, address
from yoke._native.library import lib
from yoke._native.structs import Backward, Forward
from yoke._ranks import world
from yoke._ranks.team import Rank

# Keeps apart the dropout masks of processes, which do not know each other's batch sizes.
_PLACES_PER_PROCESS = 1 << 16


class _Pass:
    """For the loss at the labels, or for the logits at `all_tokens`."""

    def __init__(self, call: "ModelOutput", all_tokens: bool) -> None:
        self.engine, self.batch, self.all_tokens = call.engine, call.batch, all_tokens
        self.dropout, self.first_place, self.updates = call.dropout, call.first_place, call.updates
        self.runs = self.engine.split(self.batch.rows)
        self.parts = [Rows(self.batch.rows[run]) for run in self.runs]
        counts = self.batch.logit_counts()
        self.starts = [int(counts[: run.start].sum()) for run in self.runs]
        self.loss, self.targets = 0.0, 0

    def forward(self, for_backward: bool, logits: Array | None = None) -> None:
        if self.engine.updates != self.updates:
            raise RuntimeError(
                "the weights have changed since this call of the model; read its loss and logits, "
                "and go backward, before optimizer.step()"
            )

        def run(rank: Rank, replica: int) -> Forward:
            place = self.first_place + self.runs[replica].start
            room = None if logits is None else address(logits[self.starts[replica] :])
            request = Forward(self.dropout, for_backward, place, self.all_tokens, room)
            lib.yoke_trainer_run_forward(rank.trainer, self.parts[replica], byref(request))
            return request

        self.engine.pending = None
        results = self.engine.on_replicas(run)
        self.loss, self.targets = sum(r.loss for r in results), sum(r.targets for r in results)
        self.engine.pending = self if for_backward else None

    def _total(self, own: int) -> int:
        is_shared = self.engine.averages and self.engine.processes > 1
        return max(sum(world.gather(own)) if is_shared else own, 1)

    def _backward(self, weight: float, loss: float, grads: Array | None) -> None:
        def run(rank: Rank, replica: int) -> None:
            own = None if grads is None else address(grads[self.starts[replica] :])
            request = Backward(weight, own, 0 if replica else loss)
            lib.yoke_trainer_run_backward(rank.trainer, byref(request))

        if self.engine.pending is not self:
            self.forward(for_backward=True)
        self.engine.pending, self.engine.has_gradient = None, True
        self.engine.on_replicas(run)

    def backward_from_loss(self, grad: Any) -> None:
        weight = float(grad) / self._total(self.targets)
        self._backward(weight, weight * self.loss if self.engine.averages else 0, None)

    def backward_from_logits(self, grads: Array) -> None:
        rows = len(self.batch.rows)
        self._backward(rows / self._total(rows), 0, self.batch.strip_logits(grads))


@functools.cache
def _bridge() -> Any:
    torch = loaded_torch()

    class Bridge(torch.autograd.Function):  # type: ignore[name-defined,misc]
        @staticmethod
        def forward(context: Any, _: Any, values: Array, backward: Callable[[Array], None]) -> Any:
            context.send = backward
            return torch.from_numpy(values)

        @staticmethod
        def backward(context: Any, grads: Any) -> tuple[None, None, None]:
            context.send(to_numpy(grads))
            return None, None, None

    return lambda *arguments: Bridge.apply(torch.zeros((), requires_grad=True), *arguments)


class Loss(float):
    """A loss in a script without PyTorch. It may be scaled before it goes backward."""

    _send: Callable[[float], None]
    _scale: float

    def __new__(cls, value: float, send: Callable[[float], None], scale: float = 1) -> "Loss":
        loss = super().__new__(cls, value)
        loss._send, loss._scale = send, scale
        return loss

    def __reduce__(self) -> tuple[type[float], tuple[float]]:
        return float, (float(self),)

    def __mul__(self, factor: float) -> "Loss":
        return Loss(float(self) * factor, self._send, self._scale * factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Loss":
        return self * (1 / divisor)

    def item(self) -> float:
        return float(self)

    def detach(self) -> "Loss":
        return self

    def backward(self) -> None:
        self._send(self._scale)


class ModelOutput(Mapping[str, Any]):
    """`loss` and `logits`, each computed when it is first read: most steps need only one."""

    def __init__(self, engine: Engine, batch: Batch, dropout: bool, width: int) -> None:
        self.engine, self.batch, self.dropout, self.width = engine, batch, dropout, width
        self.updates, self.first_place = engine.updates, engine.next_place
        self.first_place += _PLACES_PER_PROCESS * engine.first_replica
        engine.next_place += len(batch.rows) if dropout else 0
        torch = loaded_torch()
        self._records = torch.is_grad_enabled() if torch else dropout
        self._results: dict[str, Any] = {}
        if batch.task == "classification":
            self.logits  # noqa: B018 (they cost nothing, and are often read after the step)

    def _for_script(self, values: Array, backward: Callable[[Any], None]) -> Any:
        if not is_tensor(self.batch.example):
            return values if values.ndim else Loss(float(values), backward)
        if not self._records:
            return like(values, self.batch.example)
        with loaded_torch().enable_grad():
            return _bridge()(values, backward).to(self.batch.example.device)

    def _run(self, wants_loss: bool, wants_logits: bool) -> None:
        work = _Pass(self, all_tokens=not wants_loss)
        rows = int(self.batch.logit_counts().sum())
        logits = np.empty((rows, self.width), np.float32) if wants_logits else None
        work.forward(self._records and self.engine.learns, logits)
        if wants_loss:
            mean = work.loss / work.targets if work.targets else math.nan if self.batch.rows else 0
            self._results["loss"] = self._for_script(
                np.array(mean, np.float32), work.backward_from_loss
            )
        if logits is not None:
            self._results["logits"] = self._for_script(
                self.batch.pad_logits(logits), work.backward_from_logits
            )

    @property
    def loss(self) -> Any:
        if not self.batch.has_labels:
            if self._records and self.engine.learns:
                raise missing_labels(self.batch.task)
            return None
        if "loss" not in self._results:
            self._run(wants_loss=True, wants_logits=False)
        return self._results["loss"]

    @property
    def logits(self) -> Any:
        batch = self.batch
        if batch.task == "seq2seq" and any(row.labels is None for row in batch.rows):
            raise ValueError("the decoder has no tokens; give labels, or call generate()")
        if "logits" not in self._results:
            is_one_pass = batch.task == "classification" and batch.has_labels
            self._run(is_one_pass and batch.label_count() == len(batch.rows), wants_logits=True)
        return self._results["logits"]

    @property
    def last_hidden_state(self) -> Any:
        raise UnsupportedError(
            "yoke gives losses and logits; get hidden states from `transformers`"
        )

    def __iter__(self) -> Iterator[str]:
        return iter(("loss", "logits") if self.batch.has_labels else ("logits",))

    def __len__(self) -> int:
        return 1 + self.batch.has_labels

    def __getitem__(self, key: str | int | slice) -> Any:
        names = list(self)
        if isinstance(key, slice):
            return tuple(getattr(self, name) for name in names[key])
        if isinstance(key, str) and key not in names:
            raise KeyError(str(missing_labels(self.batch.task)) if key == "loss" else key)
        return getattr(self, key if isinstance(key, str) else names[key])

    def __contains__(self, key: object) -> bool:
        return key in list(self)


def add_to_step_loss(engine: Engine, loss: float) -> None:
    """By a backward on no rows, which also makes a process without any take part in the step."""
    nothing = Rows()

    def run(rank: Rank, replica: int) -> None:
        lib.yoke_trainer_run_forward(rank.trainer, nothing, byref(Forward(for_backward=True)))
        lib.yoke_trainer_run_backward(rank.trainer, byref(Backward(loss=0 if replica else loss)))

    engine.pending = None
    engine.on_replicas(run)
