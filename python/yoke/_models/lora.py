"""LoRA, with the names that `peft` has."""

import enum
import importlib
import os
from dataclasses import replace
from typing import Any

from yoke._arrays import TorchModule
from yoke._errors import UnsupportedError
from yoke._models.config import PretrainedConfig
from yoke._models.model import PreTrainedModel
from yoke._models.weights import Weights
from yoke._native.registry import OBJECTIVES

# Fields of peft's config that change nothing here, or are worked out from the model.
_WITHOUT_EFFECT = {
    "task_type",
    "peft_type",
    "peft_version",
    "auto_mapping",
    "base_model_name_or_path",
}
_WITHOUT_EFFECT |= {
    "revision",
    "inference_mode",
    "fan_in_fan_out",
    "runtime_config",
    "megatron_core",
}
_WITHOUT_EFFECT |= {"qalora_group_size"}
_OPTIONS = {
    "r": "lora_r",
    "lora_alpha": "lora_alpha",
    "lora_dropout": "lora_dropout",
    "target_modules": "lora_target_modules",
    "modules_to_save": "lora_modules_to_save",
    "use_rslora": "use_rslora",
    "layers_to_transform": "lora_layers_to_transform",
}
_LABEL_KEYS = ("id2label", "label2id")
_NOT_OWN = "this takes a model of yoke's; for one of `transformers`, use peft's own"
_TASK_TYPES = [own.peft_task_type for own in OBJECTIVES.values() if own.peft_task_type]
TaskType: Any = enum.Enum(  # type: ignore[misc]
    "TaskType", {name: name for name in _TASK_TYPES}, type=str, module=__name__
)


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
        layers_to_transform: list[int] | int | None = None,
        **others: Any,
    ) -> None:
        self.r, self.lora_alpha, self.lora_dropout = r, lora_alpha, lora_dropout
        self.target_modules, self.modules_to_save = target_modules, modules_to_save
        self.use_rslora, self.task_type = use_rslora, task_type
        self.layers_to_transform = layers_to_transform
        vars(self).update(others)
        options_for(self)


def options_for(config: Any) -> dict[str, Any]:
    """`config` is this module's or `peft`'s."""
    if type(config).__name__ != "LoraConfig":
        raise UnsupportedError(f"yoke has LoRA, and cannot train by a {type(config).__name__}")
    for name, value in vars(config).items():
        is_off = value in (None, "none") or value is False or (not value and value != 0)
        is_usual = value is True if name == "init_lora_weights" else is_off
        if not is_usual and name not in _WITHOUT_EFFECT and name not in _OPTIONS:
            raise UnsupportedError(f"LoRA in yoke cannot have {name}={value!r}; remove it")
    options = {option: getattr(config, name, None) for name, option in _OPTIONS.items()}
    if isinstance(config.target_modules, str):  # a regular expression, which may have commas
        options["lora_target_modules"] = [config.target_modules]
    return {"use_peft": True} | options


def get_peft_model(model: PreTrainedModel, peft_config: object) -> PreTrainedModel:
    """Freezes `model`, and gives it a new adapter."""
    if not isinstance(model, PreTrainedModel):
        raise TypeError(_NOT_OWN)
    if model.weights.adapter:
        raise ValueError("the model has an adapter already; call merge_and_unload() first")
    model.release()
    adapted = model.weights.with_adapter(options_for(peft_config))
    adapted.describe()
    if adapted.changed.keys() - {t.name for t in adapted.trained()}:
        raise UnsupportedError(
            "an adapter needs a base that is on disk; save this trained model, and load it again"
        )
    model.weights = adapted
    return model


def _config_changes(base: Weights) -> dict[str, Any]:
    """What the script has set in a model's config, over what its files say."""
    stored = PretrainedConfig.from_pretrained(
        str(base.origin), revision=base.options.get("model_revision"), **base.hub_access()
    ).to_dict()
    return {key: value for key, value in base.config.to_dict().items() if value != stored.get(key)}


def _keep_config(adapted: PreTrainedModel, base: Weights) -> None:
    changes = _config_changes(base)
    labels, own = changes.get("id2label"), adapted.config
    if labels and base.task == adapted.weights.task and len(labels) != own.num_labels:
        raise ValueError(
            f"the adapter has {own.num_labels} labels, and its base was given {len(labels)}; "
            f"load the base with num_labels={own.num_labels}"
        )
    if labels == PretrainedConfig(num_labels=own.num_labels).id2label:
        # `num_labels` made those names up, so any that the adapter was saved with stay.
        changes = {key: value for key, value in changes.items() if key not in _LABEL_KEYS}
    if changes.get("vocab_size", own.vocab_size) < own.vocab_size:
        del changes["vocab_size"]
    own.update(changes)
    adapted.weights.base, adapted.weights.as_built = base, base.as_built
    adapted.weights.generation_config = _generation_config(adapted.weights, base)
    adapted.weights.describe()


def _generation_config(adapted: Weights, base: Weights) -> dict[str, Any]:
    """The one that the adapter was saved with, under what the script has set in the base's."""
    stored = replace(base, generation_config=None)
    stored.describe()
    usual, given = stored.generation_config or {}, base.generation_config or {}
    changes = {key: value for key, value in given.items() if value != usual.get(key)}
    return (adapted.generation_config or {}) | changes


class PeftModel:
    @staticmethod
    def from_pretrained(
        model: PreTrainedModel,
        model_id: "str | os.PathLike[str]",
        is_trainable: bool = False,
        token: str | bool | None = None,
    ) -> PreTrainedModel:
        """The adapter in `model_id`, on the files and the config that `model` has."""
        if not isinstance(model, PreTrainedModel):
            raise TypeError(_NOT_OWN)
        base = model.synced()
        if base.changed or not base.origin:
            raise UnsupportedError("an adapter needs a base that is on disk; save it, and load it")
        access: dict[str, Any] = base.hub_access() | ({} if token is None else {"token": token})
        adapted = type(model).from_pretrained(
            model_id, base_model_name_or_path=base.origin, **access
        )
        _keep_config(adapted, base)
        adapted.placement = dict(model.placement)
        return adapted if is_trainable else adapted.requires_grad_(False)


def adapt_with_peft(model: TorchModule, config: object) -> TorchModule:
    """A model of `transformers` gets its adapter from `peft`, which can then run it."""
    peft = importlib.import_module("peft")
    options_for(config)
    if isinstance(config, LoraConfig):
        task = config.task_type and TaskType(config.task_type).value
        config = peft.LoraConfig(
            task_type=task, **{name: getattr(config, name) for name in _OPTIONS}
        )
    return peft.get_peft_model(model, config)
