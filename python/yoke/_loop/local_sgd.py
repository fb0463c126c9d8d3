"""Local SGD: each process steps by itself, and now and then all take the mean of their weights."""

from typing import Any

import numpy as np

from yoke._errors import UnsupportedError
from yoke._models import wrappers
from yoke._models.model import PreTrainedModel
from yoke._ranks import world


class LocalSGD:
    """As Accelerate's. The mean is taken on the host, and the model is then loaded anew."""

    def __init__(
        self, accelerator: Any, model: Any, local_sgd_steps: int, enabled: bool = True
    ) -> None:
        self.accelerator, self.model, self.local_sgd_steps = accelerator, model, local_sgd_steps
        self.enabled, self.num_steps = enabled and accelerator.use_distributed, 0
        self._options: dict[str, Any] = {}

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
        self._options = engine.options
        model.place(self._options, is_joint=False)
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self.enabled and error is None:
            self._average()
            self._engine_model().place(self._options, is_joint=True)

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
