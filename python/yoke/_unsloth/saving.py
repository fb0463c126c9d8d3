"""`model.save_pretrained_merged`."""

import copy
import os
from typing import Any

from yoke import _refusals
from yoke._arrays import TorchModule, loaded_torch
from yoke._errors import UnsupportedError
from yoke._models import quantized_layers
from yoke._models.adoption import adopt
from yoke._models.model import PreTrainedModel
from yoke._native.saving import staged
from yoke._ranks import world
from yoke._text.vocabulary import save_tokenizer
from yoke._unsloth.keywords import without_unsloths


def _can_merge_in_pytorch(model: TorchModule) -> bool:
    """Plain LoRA, and no Conv1D, which `transformers` would dequantize into another layer."""
    linear = loaded_torch().nn.Linear
    return not _refusals.is_native_only() and not any(
        getattr(layer, "lora_variant", None) or getattr(layer, "source_cls", linear) is not linear
        for layer in model.modules()
    )


def _merged_in_pytorch(model: TorchModule, dtype: Any) -> TorchModule:
    """A copy, of a model that the engine cannot take. `peft` would quantize the sums again."""
    merged, adapted = copy.deepcopy(model), {}
    quantized_layers.move(merged, "cpu")
    for name, layer in list(merged.named_modules()):
        if hasattr(layer, "lora_A") and not layer.merged:
            adapted[name] = layer
        if name.endswith(".base_layer"):
            continue  # the inner of two adapters on the same experts goes with the outer
        if hasattr(layer, "lora_A"):
            merged.set_submodule(name, layer.get_base_layer())
        elif hasattr(layer, "modules_to_save"):
            merged.set_submodule(name, layer.modules_to_save[layer.active_adapters[0]])
            merged.config.tie_word_embeddings = False
    if getattr(merged, "is_quantized", False):
        merged.dequantize(dtype)
    for name, layer in adapted.items():
        for adapter in layer.r.keys() & layer.active_adapters:
            own_name = getattr(layer, "parameter_name", "weight")
            weight = getattr(merged.get_submodule(name.removesuffix(".base_layer")), own_name)
            weight.data += layer.get_delta_weight(adapter).detach()
    return merged.to(dtype)


def save_merged(
    model: Any,
    save_directory: "str | os.PathLike[str]",
    tokenizer: Any = None,
    save_method: str = "merged_16bit",
    is_main_process: bool = True,
    max_shard_size: int | str = "5GB",
    safe_serialization: bool = True,
    token: object = None,
    **others: Any,
) -> None:
    """Writes the model with its adapter added in, a tensor at a time; or the adapter alone."""
    if unknown := without_unsloths(others):
        raise TypeError(f"save_pretrained_merged has no keyword {min(unknown)!r}")
    if save_method not in ("merged_16bit", "lora"):
        raise UnsupportedError(
            f"save_method is {save_method!r}; use 'merged_16bit', and load that with load_in_4bit"
        )
    weights, merges = None, save_method != "lora"
    try:
        weights = (model if isinstance(model, PreTrainedModel) else adopt(model)).synced()
    except UnsupportedError as refusal:
        if not (merges and _can_merge_in_pytorch(model)):
            cause = str(refusal).partition(";")[0]
            raise UnsupportedError(f"{cause}; save the adapter with save_pretrained()") from None
    if not is_main_process or world.place().process:
        return

    dtype = "float16" if str(model.dtype).removeprefix("torch.") == "float16" else "bfloat16"
    options = {"max_shard_size": max_shard_size, "save_safetensors": safe_serialization}
    if weights:
        weights.prepare_to_save(save_directory, dtype if merges else None)
    with staged(save_directory) as staging:
        if weights:
            options |= {"save_dtype": dtype} if merges else {}
            weights.write(os.fspath(staging), options, merges and weights.adapter is not None)
        else:
            merged = _merged_in_pytorch(model, getattr(loaded_torch(), dtype))
            merged.save_pretrained(staging, max_shard_size=max_shard_size)
        if tokenizer is not None:
            save_tokenizer(tokenizer, staging)
    if weights:
        weights.note_saved(save_directory)
