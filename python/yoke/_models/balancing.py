"""When the experts' load-balancing loss is asked for. The library computes it."""

from typing import Any

_USUAL_WEIGHTS = {"qwen3_moe": 0.001}
"""For each model type that has the loss, its config class's `router_aux_loss_coef`."""


def has_balancing_loss(config: Any, task: str) -> bool:
    return task == "clm" and config.model_type in _USUAL_WEIGHTS


def configs_weight(config: Any, task: str) -> float:
    """Whether or not the config turns the loss on. 0 for a model that has none."""
    if not has_balancing_loss(config, task):
        return 0.0
    return float(getattr(config, "router_aux_loss_coef", _USUAL_WEIGHTS[config.model_type]))


def is_in_models_loss(config: Any, task: str) -> bool:
    return configs_weight(config, task) > 0 and bool(getattr(config, "output_router_logits", False))
