"""`accelerator.scaler` under fp16."""

from collections.abc import Callable
from typing import Any

from yoke._models.model import PreTrainedModel


class LossScaler:
    """The engine scales the loss itself, and a script written for `GradScaler` works."""

    def __init__(self, models: Callable[[], list[PreTrainedModel]]) -> None:
        self._models = models

    def is_enabled(self) -> bool:
        return True

    def get_scale(self) -> float:
        trained = [model for model in self._models() if model.optimizer_options is not None]
        return float(trained[-1].ready().state().loss_scale) if trained else 1.0

    def scale(self, outputs: Any) -> Any:
        return outputs

    def unscale_(self, optimizer: object) -> None:
        """A script never sees the scale in a gradient."""

    def step(self, optimizer: Any) -> Any:
        return optimizer.step()

    def update(self) -> None:
        """The step has done so."""

    def state_dict(self) -> dict[str, Any]:
        return {"scale": self.get_scale()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """`load_state` restores the scale. Otherwise it finds its level within a few steps."""
