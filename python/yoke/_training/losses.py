"""Trainer's loss, for where a script's own code has a part in it."""

import importlib
from collections.abc import Callable
from typing import Any

from yoke._refusals import RefusedMethod
from yoke._training.base import derived
from yoke._training.loaders import WithLoaders
from yoke._training.overrides import is_overridden
from yoke._training.own_loss import OwnLoss


class WithLoss(WithLoaders):
    compute_loss_func: Callable[..., Any] | None
    can_return_loss = False
    """Each of yoke's heads needs labels for its loss."""
    current_gradient_accumulation_steps = 1
    """For a `compute_loss` that divides by it. yoke weighs a step's batches itself."""

    training_step = RefusedMethod("call train(), or write a loop with Accelerator")

    @derived
    def model_accepts_loss_kwargs(self) -> bool:
        """Whether the model divides its summed loss by `num_items_in_batch`."""
        return self.engine_model.weights.task == "clm"

    @derived
    def label_smoother(self) -> Any:
        """For a script's own loss. The engine smooths the labels of its own by itself."""
        if not (factor := self.args.label_smoothing_factor):
            return None
        return importlib.import_module("transformers.trainer_pt_utils").LabelSmoother(factor)

    def compute_loss(
        self,
        model: Any,
        inputs: dict[str, Any],
        return_outputs: bool = False,
        num_items_in_batch: Any = None,
    ) -> Any:
        """The mean over the batch, whose labels `num_items_in_batch` counts."""
        if self.compute_loss_func is None:
            outputs = model(**inputs)
            loss = outputs[0] if isinstance(outputs, tuple) else outputs.loss
        else:
            feeds_decoder = self.engine_model.objective.has_decoder
            outputs = model(**{k: v for k, v in inputs.items() if k != "labels" or feeds_decoder})
            loss = self.compute_loss_func(
                outputs, inputs.get("labels"), num_items_in_batch=num_items_in_batch
            )
        return (loss, outputs) if return_outputs else loss

    def _own_loss(self) -> OwnLoss | None:
        if self.compute_loss_func is None and not is_overridden(self, "compute_loss"):
            return None
        return OwnLoss(self.compute_loss, self.model, self.engine_model, self.args.device)
