"""A loss that the script computes, in `compute_loss` or `compute_loss_func`."""

import contextlib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from yoke._arrays import is_tensor, map_arrays
from yoke._models.adoption import AdoptedModel
from yoke._models.batches import Batch
from yoke._models.model import PreTrainedModel
from yoke._ranks.loading import row_count


@dataclass
class OwnLoss:
    compute_loss: Callable[..., Any]
    script_model: Any
    """What `compute_loss` is given: `model`, or the model of `transformers` that it stands for."""
    model: PreTrainedModel
    device: Any

    def count_labels(self, inputs: Mapping[str, Any]) -> int:
        """The batch's weight in a mean: its labels, or its rows if only the script can tell."""
        model = self.model
        known = {k: inputs[k] for k in ("input_ids", "attention_mask", "labels") if k in inputs}
        if {"input_ids", "labels"} <= known.keys() and not model.objective.has_one_target:
            with contextlib.suppress(ValueError):
                return model.count_labels(Batch(known, model.config, model.weights.task))
        return row_count(inputs)

    def __call__(self, inputs: Mapping[str, Any], labels: int, return_outputs: bool = False) -> Any:
        accepted = inspect.signature(self.compute_loss).parameters.values()
        more: dict[str, Any] = {"return_outputs": True} if return_outputs else {}
        if any(p.name == "num_items_in_batch" or p.kind == p.VAR_KEYWORD for p in accepted):
            more["num_items_in_batch"] = labels
        inputs = map_arrays(lambda x: x.to(self.device) if is_tensor(x) else x, inputs)
        model = self.model
        with model.standing_in() if isinstance(model, AdoptedModel) else contextlib.nullcontext():
            return self.compute_loss(self.script_model, inputs, **more)
