"""Local SGD: each process steps by itself, and now and then all take the mean of their weights."""

import importlib
import weakref
from typing import Any

import numpy as np

from yoke._errors import UnsupportedError
from yoke._loop.optimizer import Optimizer
from yoke._loop.preparing import Preparing
from yoke._models import wrappers
from yoke._models.model import PreTrainedModel
from yoke._ranks import world

_own_states: weakref.WeakKeyDictionary[Optimizer, tuple[Any, Any]] = weakref.WeakKeyDictionary()
"""This process's optimizer state as a `with` ended, and the engine that took over. The next `with`
goes on from it, unless that engine has stepped."""


class LocalSGD:
    """As Accelerate's. The mean is taken on the host, and the model is then loaded anew."""

    def __new__(cls, accelerator: Any, *arguments: Any, **named: Any) -> Any:
        """Accelerate's own class serves a loop that runs in PyTorch."""
        if isinstance(accelerator, Preparing):
            return super().__new__(cls)
        real = importlib.import_module("accelerate.local_sgd")
        return real.LocalSGD(accelerator, *arguments, **named)

    def __init__(
        self, accelerator: Any, model: Any, local_sgd_steps: int, enabled: bool = True
    ) -> None:
        self.accelerator, self.model, self.local_sgd_steps = accelerator, model, local_sgd_steps
        self.enabled, self.num_steps = enabled and accelerator.use_distributed, 0

    def _engine_model(self) -> PreTrainedModel:
        model = self.model
        found = model if isinstance(model, PreTrainedModel) else wrappers.trainer_of(model)
        if found is None:
            raise ValueError("LocalSGD needs the model that accelerator.prepare() returned")
        return found

    def __enter__(self) -> "LocalSGD":
        if not self.enabled:
            return self
        if self.local_sgd_steps % self.accelerator.gradient_accumulation_steps:
            raise UnsupportedError(
                "yoke cannot average the weights within a step; make local_sgd_steps a multiple of "
                "gradient_accumulation_steps"
            )
        model = self._engine_model()
        engine = model.ready()
        if engine.options.get("zero_stage") or len(engine.team.ranks) > 1:
            raise UnsupportedError("LocalSGD needs a whole model on one device in each process")
        for optimizer in self._optimizers_of(model):
            state, left_at = _own_states.pop(optimizer, (None, None))
            is_current = left_at is not None and left_at() is engine and not engine.updates
            self._move(model, optimizer, state if is_current else optimizer.state, is_joint=False)
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        """The joint model takes process 0's optimizer state, so that its replicas stay alike."""
        if not self.enabled or error is not None:
            return
        self._average()
        model = self._engine_model()
        for optimizer in self._optimizers_of(model):
            own = optimizer.state
            shared = world.broadcast(list(own.values()))
            self._move(model, optimizer, dict(zip(own, shared, strict=True)), is_joint=True)
            _own_states[optimizer] = own, weakref.ref(model.ready())

    def _optimizers_of(self, model: PreTrainedModel) -> list[Optimizer]:
        """The one whose state the model has, if there is one."""
        return [found for found in self.accelerator._optimizers if found.model is model][-1:]

    @staticmethod
    def _move(model: PreTrainedModel, optimizer: Optimizer, state: Any, is_joint: bool) -> None:
        """The new engine counts its steps from 0, so its dropout needs a seed of its own."""
        engine = model.ready()
        earlier = (engine.trainer_options or {})["seed"], engine.state().step
        keys = (*world.broadcast(earlier), 0 if is_joint else 1 + world.place().process)
        seed = int(np.random.SeedSequence(keys).generate_state(1)[0])
        model.place(engine.options, is_joint)
        model.forget_optimizer_state()
        model.optimizer_options = (model.optimizer_options or {}) | {"seed": seed}
        optimizer.state = state

    def step(self) -> None:
        self.num_steps += 1
        if self.enabled and self.num_steps % self.local_sgd_steps == 0:
            self._average()

    def _average(self) -> None:
        model = self._engine_model()
        engine, weights = model.ready(), model.synced()
        for tensor in weights.trained():
            weights.keep(tensor.name, np.mean(world.gather(engine.read(tensor)), axis=0))
        weights.edits += 1
