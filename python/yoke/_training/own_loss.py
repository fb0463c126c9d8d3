"""A loss that the script computes, in `compute_loss` or `compute_loss_func`."""

import contextlib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from yoke._arrays import is_tensor, loaded_torch, map_arrays
from yoke._models.adoption import AdoptedModel
from yoke._models.model import PreTrainedModel


def standing_in(model: PreTrainedModel) -> contextlib.AbstractContextManager[None]:
    """Within, a call of the script's model runs in the engine."""
    return model.standing_in() if isinstance(model, AdoptedModel) else contextlib.nullcontext()


@dataclass
class OwnLoss:
    compute_loss: Callable[..., Any]
    script_model: Any
    """What `compute_loss` is given: `model`, or the model of `transformers` that it stands for."""
    model: PreTrainedModel
    device: Any

    def __call__(self, inputs: Mapping[str, Any], labels: int, return_outputs: bool = False) -> Any:
        accepted = inspect.signature(self.compute_loss).parameters.values()
        more: dict[str, Any] = {"return_outputs": True} if return_outputs else {}
        if any(p.name == "num_items_in_batch" or p.kind == p.VAR_KEYWORD for p in accepted):
            torch = loaded_torch()
            more["num_items_in_batch"] = torch.tensor(labels) if torch else labels
        inputs = map_arrays(lambda x: x.to(self.device) if is_tensor(x) else x, inputs)
        with standing_in(self.model):
            return self.compute_loss(self.script_model, inputs, **more)
