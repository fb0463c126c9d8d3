"""Adapters for yoke's own models, with the names that `peft` has."""

import importlib
import os
from dataclasses import replace
from typing import Any

from yoke._arrays import TorchModule
from yoke._errors import UnsupportedError
from yoke._models.config import PretrainedConfig, text_part
from yoke._models.lora_config import LoraConfig as LoraConfig
from yoke._models.lora_config import TaskType as TaskType
from yoke._models.lora_config import options_for
from yoke._models.model import PreTrainedModel
from yoke._models.weights import Weights

_LABEL_KEYS = ("id2label", "label2id")
_WITHOUT_EFFECT = {"autocast_adapter_dtype", "low_cpu_mem_usage", "ephemeral_gpu_offload"}
_WITHOUT_EFFECT |= {"torch_dtype", "dtype", "device_map", "torch_device", "offload_folder"}
_NOT_OWN = "this takes a model of yoke's; for one of `transformers`, use peft's own"


def _check_arguments(adapter_name: str, others: dict[str, object]) -> None:
    """The adapter is always in fp32, and goes where its base is."""
    if adapter_name != "default":
        raise UnsupportedError("yoke's models have one adapter, the default; remove adapter_name")
    for name, value in others.items():
        if value and name not in _WITHOUT_EFFECT:
            raise UnsupportedError(f"an adapter in yoke cannot have {name}={value!r}; remove it")


def get_peft_model(
    model: PreTrainedModel, peft_config: Any, adapter_name: str = "default", **others: object
) -> PreTrainedModel:
    """Freezes `model`, and gives it a new adapter."""
    if not isinstance(model, PreTrainedModel):
        raise TypeError(_NOT_OWN)
    if model.weights.adapter:
        raise ValueError("the model has an adapter already; call merge_and_unload() first")
    _check_arguments(adapter_name, others)
    model.release()
    adapted = model.weights.with_adapter(options_for(peft_config))
    adapted.describe()
    if adapted.changed.keys() - {t.name for t in adapted.trained()}:
        raise UnsupportedError(
            "an adapter needs a base that is on disk; save this trained model, and load it again"
        )
    model.weights = adapted
    return model.requires_grad_(False) if peft_config.inference_mode else model


def prepare_model_for_kbit_training(
    model: "PreTrainedModel | TorchModule",
    use_gradient_checkpointing: bool = True,
    gradient_checkpointing_kwargs: dict[str, Any] | None = None,
    auto_clear_cache: bool = True,
    activation_checkpointing_kwargs: dict[str, Any] | None = None,
) -> Any:
    """Freezes a model of either kind, and has a quantized one recompute its activations.

    `peft` also turns what is in 16 bits into fp32, which the engine does not need.
    """
    model.requires_grad_(False)
    is_quantized = any(getattr(model, f"is_loaded_in_{bits}bit", False) for bits in (4, 8))
    if is_quantized and use_gradient_checkpointing:
        settings = activation_checkpointing_kwargs or gradient_checkpointing_kwargs
        model.gradient_checkpointing_enable(gradient_checkpointing_kwargs=settings)
    return model


def _config_changes(base: Weights) -> dict[str, Any]:
    """What the script has set in a model's config, over what its files say."""
    stored = PretrainedConfig.from_pretrained(
        str(base.origin), revision=base.options.get("model_revision"), **base.hub_access()
    ).to_dict()
    values = base.config.to_dict()
    changes = {key: value for key, value in values.items() if value != stored.get(key)}
    if "text_config" in changes:
        text, stored = text_part(values), text_part(stored)
        changes["text_config"] = {key: text[key] for key in text if text[key] != stored.get(key)}
    return changes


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
    text, size = text_part(changes), own.get_text_config().vocab_size
    if text.get("vocab_size", size) < size:
        del text["vocab_size"]
    own.get_text_config().update(changes.pop("text_config", {}))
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
        adapter_name: str = "default",
        **others: object,
    ) -> PreTrainedModel:
        """The adapter in `model_id`, on the files, config and quantization that `model` has."""
        if not isinstance(model, PreTrainedModel):
            raise TypeError(_NOT_OWN)
        _check_arguments(adapter_name, others)
        base = model.synced()
        if base.changed or not base.origin:
            raise UnsupportedError("an adapter needs a base that is on disk; save it, and load it")
        access: dict[str, Any] = base.hub_access() | ({} if token is None else {"token": token})
        adapted = type(model).from_pretrained(
            model_id, base_model_name_or_path=base.origin, **access
        )
        adapted.weights.options |= base.quantization_options()
        _keep_config(adapted, base)
        adapted.placement = dict(model.placement)
        return adapted if is_trainable else adapted.requires_grad_(False)


def adapt_with_peft(model: TorchModule, config: object) -> TorchModule:
    """A model of `transformers` gets its adapter from `peft`, which can then run it."""
    peft = importlib.import_module("peft")
    options_for(config, is_for_peft=True)
    if isinstance(config, LoraConfig):
        config = peft.LoraConfig(**config.changes())
    return peft.get_peft_model(model, config)
