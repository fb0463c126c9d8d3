"""LoRA, with the names that `peft` has."""

import enum
import importlib
import os
from dataclasses import replace
from typing import Any

from yoke._errors import UnsupportedError
from yoke._models.model import PreTrainedModel

# What changes nothing here, or is worked out from the model.
_IDLE = {"task_type", "peft_type", "peft_version", "auto_mapping", "base_model_name_or_path"}
_IDLE |= {"revision", "inference_mode", "fan_in_fan_out", "runtime_config", "megatron_core"}
_IDLE |= {"qalora_group_size"}
_OPTIONS = {
    "r": "lora_r",
    "lora_alpha": "lora_alpha",
    "lora_dropout": "lora_dropout",
    "target_modules": "lora_target_modules",
    "modules_to_save": "lora_modules_to_save",
    "use_rslora": "use_rslora",
}


class TaskType(str, enum.Enum):
    CAUSAL_LM = "CAUSAL_LM"
    SEQ_2_SEQ_LM = "SEQ_2_SEQ_LM"
    SEQ_CLS = "SEQ_CLS"
    TOKEN_CLS = "TOKEN_CLS"


class LoraConfig:
    def __init__(
        self,
        r: int = 8,
        target_modules: list[str] | str | None = None,
        lora_alpha: float = 8,
        lora_dropout: float = 0.0,
        modules_to_save: list[str] | None = None,
        use_rslora: bool = False,
        task_type: str | None = None,
        **others: Any,
    ) -> None:
        self.r, self.lora_alpha, self.lora_dropout = r, lora_alpha, lora_dropout
        self.target_modules, self.modules_to_save = target_modules, modules_to_save
        self.use_rslora, self.task_type = use_rslora, task_type
        vars(self).update(others)
        options_for(self)


def options_for(config: Any) -> dict[str, Any]:
    """`config` is this module's or `peft`'s."""
    if type(config).__name__ != "LoraConfig":
        raise UnsupportedError(f"yoke has LoRA, and cannot train by a {type(config).__name__}")
    for name, value in vars(config).items():
        is_usual = value is True if name == "init_lora_weights" else not value or value == "none"
        if not is_usual and name not in _IDLE and name not in _OPTIONS:
            raise UnsupportedError(f"LoRA in yoke cannot have {name}={value!r}; remove it")
    return {"use_peft": True} | {option: getattr(config, n) for n, option in _OPTIONS.items()}


def get_peft_model(model: PreTrainedModel, peft_config: Any) -> PreTrainedModel:
    """Freezes `model`, and gives it a new adapter."""
    if not isinstance(model, PreTrainedModel):
        raise TypeError("this takes a model of yoke's; for one of `transformers`, use peft's own")
    if model.weights.adapter:
        raise ValueError("the model has an adapter already; call merge_and_unload() first")
    model.release()
    adapted = replace(model.weights, options=model.weights.options | options_for(peft_config))
    adapted.describe()
    if adapted.changed.keys() - {t.name for t in adapted.trained()}:
        raise UnsupportedError(
            "an adapter needs a base that is on disk; save this trained model, and load it again"
        )
    model.weights = adapted
    return model


class PeftModel:
    @staticmethod
    def from_pretrained(
        model: PreTrainedModel,
        model_id: "str | os.PathLike[str]",
        is_trainable: bool = False,
        token: str | bool | None = None,
    ) -> PreTrainedModel:
        """The adapter in `model_id`, on the files that `model` was loaded from."""
        base = model.synced()
        if base.changed or not base.origin:
            raise UnsupportedError("an adapter needs a base that is on disk; save it, and load it")
        access = base.hub_access() | ({} if token is None else {"token": token})
        adapted = type(model).from_pretrained(
            model_id, base_model_name_or_path=base.origin, **access
        )
        adapted.placement = dict(model.placement)
        return adapted if is_trainable else adapted.requires_grad_(False)


def adapt_with_peft(model: Any, config: Any) -> Any:
    """A model of `transformers` gets its adapter from `peft`, which can then run it."""
    peft = importlib.import_module("peft")
    options_for(config)
    if isinstance(config, LoraConfig):
        task = config.task_type and TaskType(config.task_type).value
        config = peft.LoraConfig(
            task_type=task, **{name: getattr(config, name) for name in _OPTIONS}
        )
    return peft.get_peft_model(model, config)
