"""FastLanguageModel: a causal model with LoRA, by Unsloth's names and defaults."""

import functools
import importlib
import os
import re
from collections.abc import Iterable
from typing import Any

from yoke._arrays import need_torch
from yoke._errors import UnsupportedError
from yoke._models import libraries, lora
from yoke._models.classes import AUTO_CLASSES
from yoke._models.config import PretrainedConfig, parse_native, text_config_of
from yoke._models.model import PreTrainedModel
from yoke._models.quantization_config import BitsAndBytesConfig
from yoke._native.library import lib
from yoke._ranks import world
from yoke._refusals import RefusedMethod
from yoke._seeds import current_seed, set_seed
from yoke._text.tokenizer import PreTrainedTokenizerFast
from yoke._unsloth.keywords import without_unsloths
from yoke._unsloth.saving import save_merged

_USUAL_LENGTH = 2048
_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
_TRAINED_WHOLE = ("embed_tokens", "lm_head")
_SPARE_TOKEN = re.compile("pad|reserved|placeholder|unused", re.IGNORECASE)

_TO_GGUF = "call save_pretrained_merged(), and give that folder to llama.cpp's converter"
_REFUSED_METHODS = {
    "save_pretrained_gguf": _TO_GGUF,
    "push_to_hub_gguf": _TO_GGUF,
    "push_to_hub_merged": "call save_pretrained_merged(), and run `hf upload` on the folder",
}


def is_bfloat16_supported() -> bool:
    """False only on a GPU before sm_80."""
    if not world.gpu_count():
        return True
    cuda = need_torch("is_bfloat16_supported").cuda
    return bool(cuda.is_available() and cuda.get_device_capability()[0] >= 8)


def _positions_of(config: Any) -> int:
    """yoke's own config has only the keys that its file has, and the library knows the default."""
    if not isinstance(config, PretrainedConfig):
        return int(text_config_of(config).max_position_embeddings)
    given = getattr(config.get_text_config(), "max_position_embeddings", None)
    return int(given or lib.yoke_config_max_length(parse_native(config.to_dict(), None)))


def _stretched(config: Any, length: int, scaling: dict[str, Any] | None) -> dict[str, Any]:
    """The changes that let a config take rows of that length: `scaling`, or else a linear one."""
    if (text := text_config_of(config)) is not config:
        changes = _stretched(text, length, scaling)
        return {"text_config": text.to_dict() | changes} if changes else {}
    values, limit = config.to_dict(), _positions_of(config)
    key = "rope_parameters" if "rope_parameters" in values else "rope_scaling"
    has_rope = key in values or "rope_theta" in values
    if not scaling and (length <= limit or not has_rope):
        return {}
    own = values.get(key) or {}
    if not scaling and own.get("rope_type", own.get("type", "default")) != "default":
        raise UnsupportedError(
            f"max_seq_length is {length}, and the model's RoPE is scaled for {limit} tokens "
            "already; lower it, or give rope_scaling"
        )
    if not scaling:
        world.warn(f"the model has {limit} positions, so its RoPE is stretched for {length}")
    scaling = scaling or {"rope_type": "linear", "factor": length / limit}
    base = {"rope_theta": own["rope_theta"]} if "rope_theta" in own else {}
    return {key: base | scaling, "max_position_embeddings": max(length, limit)}


def _read_config(name: str, access: dict[str, Any], is_real: bool) -> tuple[Any, bool]:
    """An adapter's is its base's. Also returns whether `peft` has an adapter to load."""
    if not is_real:
        return PretrainedConfig.from_pretrained(name, **access), False
    transformers, peft = map(importlib.import_module, ("transformers", "peft"))
    files = {key: value for key, value in access.items() if key != "trust_remote_code"}
    if not transformers.utils.find_adapter_config_file(name, **files):
        return transformers.AutoConfig.from_pretrained(name, **access), False
    base = peft.PeftConfig.from_pretrained(name, **files).base_model_name_or_path
    return transformers.AutoConfig.from_pretrained(base, **access | {"revision": None}), True


def _load_real(
    name: str, config: Any, arguments: dict[str, Any], is_adapter: bool
) -> tuple[Any, Any]:
    transformers = importlib.import_module("transformers")
    if arguments.get("device_map") is None:
        arguments["device_map"] = {"": world.device(use_cpu=False, is_final=False)}
    load = libraries.auto_class_for(config).from_pretrained
    if is_adapter:
        with_base = importlib.import_module("peft").AutoPeftModelForCausalLM
        load = functools.partial(with_base.from_pretrained, is_trainable=True)
    return load(name, **libraries.with_quantization_config(arguments)), transformers.AutoTokenizer


def _give_padding(tokenizer: Any) -> None:
    """One that is not EOS, where there is any, since a collator may take padding's labels away."""
    if tokenizer.pad_token in (None, tokenizer.eos_token):
        added = tokenizer.get_added_vocab()
        spare = sorted(filter(_SPARE_TOKEN.search, added), key=added.__getitem__)
        others = [t for t in (*spare, tokenizer.unk_token) if t not in (None, tokenizer.eos_token)]
        tokenizer.pad_token = others[0] if others else tokenizer.eos_token


def _add_members(model: Any, tokenizer: Any, length: int) -> None:
    """A wrapper of `peft`'s passes them on, whenever it is put around the model."""
    members = {name: RefusedMethod(remedy, name) for name, remedy in _REFUSED_METHODS.items()}
    vars(model).update(members, max_seq_length=length, _fast_tokenizer=tokenizer)
    model.save_pretrained_merged = functools.partial(save_merged, model)


def _set_mode(model: Any, trains: bool) -> Any:
    if (tokenizer := getattr(model, "_fast_tokenizer", None)) is not None:
        tokenizer.padding_side = "right" if trains else "left"
    return model.train(trains)


def _set_checkpointing(model: Any, wish: bool | str) -> None:
    """The default, "unsloth", leaves it to the memory plan, which recomputes what does not fit."""
    if wish is True:
        model.gradient_checkpointing_enable()
    elif model.is_gradient_checkpointing:
        model.gradient_checkpointing_disable()


def _adapted(model: Any, settings: dict[str, Any]) -> Any:
    """A model that was loaded with an adapter keeps it, if it is the one that is asked for."""
    if configs := getattr(model, "peft_config", None):
        present = next(iter(configs.values()))
        for name in ("r", "lora_alpha", "lora_dropout", "bias"):
            if getattr(present, name) != settings[name]:
                raise ValueError(
                    f"the model has an adapter already, whose {name} is {getattr(present, name)}; "
                    "give the same, or leave get_peft_model() out"
                )
        return model
    if isinstance(model, PreTrainedModel):
        model.weights.options["seed"] = current_seed()
        return lora.get_peft_model(model, lora.LoraConfig(**settings))
    peft = importlib.import_module("peft")
    return peft.get_peft_model(model, peft.LoraConfig(**settings))


class FastLanguageModel:
    @staticmethod
    def from_pretrained(
        model_name: "str | os.PathLike[str]" = "unsloth/Llama-3.2-1B-Instruct",
        max_seq_length: int | None = None,
        dtype: object = None,
        load_in_4bit: bool = True,
        load_in_8bit: bool = False,
        load_in_16bit: bool = False,
        full_finetuning: bool = False,
        token: str | bool | None = None,
        *,
        rope_scaling: dict[str, Any] | None = None,
        use_gradient_checkpointing: bool | str = "unsloth",
        random_state: int = 3407,
        **arguments: Any,
    ) -> tuple[Any, Any]:
        """A model or an adapter, and its tokenizer. Other arguments are `from_pretrained`'s."""
        name, arguments = os.fspath(model_name), without_unsloths(arguments) | {"token": token}
        if arguments.get("device_map") == "sequential":  # Unsloth's default: one device if it fits
            del arguments["device_map"]
        is_quantized = (load_in_4bit or load_in_8bit) and not (load_in_16bit or full_finetuning)
        is_real = libraries.are_used("transformers", "peft", *["bitsandbytes"] * is_quantized)
        access = libraries.access_of(arguments)
        config, is_adapter = _read_config(name, access, is_real)

        dtype = dtype or arguments.pop("torch_dtype", None)
        if dtype is None and is_real and world.gpu_count():
            dtype = "bfloat16" if is_bfloat16_supported() else "float16"
        if getattr(config, "quantization_config", None):
            if not is_quantized:
                world.warn(f"{name} is stored quantized, and stays so; name the model in 16 bits")
        elif is_quantized and arguments.get("quantization_config") is None:
            arguments["quantization_config"] = BitsAndBytesConfig(
                load_in_8bit=load_in_8bit,
                load_in_4bit=not load_in_8bit,
                bnb_4bit_compute_dtype=None if dtype == "auto" else dtype,
                bnb_4bit_quant_type="nf4",
                bnb_4bit_use_double_quant=True,
            )
        elif not is_quantized:  # whatever an adapter was trained on
            arguments |= {"load_in_4bit": False, "load_in_8bit": False}
        arguments |= {"dtype": dtype or "auto"}
        arguments |= _stretched(config, max_seq_length or 0, rope_scaling)

        if is_real:
            model, tokenizers = _load_real(name, config, arguments, is_adapter)
        else:
            model = AUTO_CLASSES["clm"].from_pretrained(name, **arguments)
            tokenizers = PreTrainedTokenizerFast
        tokenizer = tokenizers.from_pretrained(name, **access)
        _give_padding(tokenizer)
        limit = tokenizer.model_max_length = _positions_of(model.config)
        inner = model.get_base_model() if is_adapter else model
        _add_members(inner, tokenizer, min(max_seq_length or _USUAL_LENGTH, limit))
        inner._is_trained_whole = full_finetuning
        _set_checkpointing(model, use_gradient_checkpointing)
        return _set_mode(model, trains=False), tokenizer

    @staticmethod
    def get_peft_model(
        model: Any,
        r: int = 16,
        target_modules: Iterable[str] | str | None = _PROJECTIONS,
        lora_alpha: float = 16,
        lora_dropout: float = 0.0,
        bias: str = "none",
        layers_to_transform: list[int] | int | None = None,
        layers_pattern: list[str] | str | None = None,
        *,
        use_gradient_checkpointing: bool | str = "unsloth",
        random_state: int = 3407,
        max_seq_length: int | None = None,
        modules_to_save: Iterable[str] | None = None,
        loftq_config: object = None,
        **settings: Any,
    ) -> Any:
        """`settings` are further fields of `LoraConfig`. As in Unsloth, `max_seq_length` is unused,
        and an embedding or output layer among the targets is trained whole."""
        if getattr(model, "_is_trained_whole", False):
            return _set_mode(model, trains=True)
        set_seed(random_state)
        whole = list(modules_to_save or ())
        if not isinstance(target_modules, str | None):
            names = list(target_modules)
            whole += [name for name in names if name in _TRAINED_WHOLE and name not in whole]
            target_modules = [name for name in names if name not in _TRAINED_WHOLE]
        settings = without_unsloths(settings) | {"task_type": "CAUSAL_LM"}
        settings |= {"r": r, "lora_alpha": lora_alpha, "lora_dropout": lora_dropout, "bias": bias}
        settings |= {"target_modules": target_modules, "modules_to_save": whole or None}
        settings |= {"layers_to_transform": layers_to_transform, "layers_pattern": layers_pattern}
        _set_checkpointing(model, use_gradient_checkpointing)
        return _set_mode(_adapted(model, settings | {"loftq_config": loftq_config or {}}), True)

    @staticmethod
    def for_inference(model: Any) -> Any:
        return _set_mode(model, trains=False)

    @staticmethod
    def for_training(model: Any, use_gradient_checkpointing: bool | str | None = None) -> Any:
        if use_gradient_checkpointing is not None:
            _set_checkpointing(model, use_gradient_checkpointing)
        return _set_mode(model, trains=True)
