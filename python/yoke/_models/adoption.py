"""Trains a `transformers` model natively, and writes the weights back into it."""

import contextlib
import copy
import inspect
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from yoke._arrays import Array, loaded_torch, to_numpy
from yoke._errors import UnsupportedError
from yoke._models import lora
from yoke._models.config import PretrainedConfig
from yoke._models.model import PreTrainedModel
from yoke._models.weights import Alignment, Weights
from yoke._seeds import current_seed

_TASKS = {
    "clm": ("ForCausalLM", "GPT2LMHeadModel"),
    "mlm": ("ForMaskedLM",),
    "seq2seq": ("ForConditionalGeneration",),
    "classification": ("ForSequenceClassification",),
    "token-classification": ("ForTokenClassification",),
}
ALIGNMENT = "_yoke_alignment"
"""The attribute in which a model of `transformers` keeps its `Alignment`, as a plain tuple."""
_TRUSTED = ("transformers", "torch", "peft", "accelerate")
_REMEDY = (
    "yoke would not run that. Put a custom loss in Trainer.compute_loss, or use `transformers`"
)


def _is_trusted(thing: Any) -> bool:
    module = getattr(inspect.unwrap(thing), "__module__", None) or ""
    return module.partition(".")[0] in _TRUSTED


def _stock_class(model: Any) -> Any:
    for kind in type(model).__mro__:
        if kind.__module__.startswith("transformers.models."):
            return kind
    raise UnsupportedError(f"{type(model).__name__} is not a model of `transformers`; {_REMEDY}")


def _plain_name(name: str) -> str:
    """Without the levels that `peft` puts in."""
    return re.sub(r"\.(base_layer|modules_to_save\.[^.]+)(?=\.|$)|(?<=lora_[AB])\.[^.]+", "", name)


def _alignment_of(model: Any) -> Alignment | None:
    return Alignment(*kept) if (kept := getattr(model, ALIGNMENT, None)) else None


def _check_unchanged(model: Any) -> None:
    """Compares it with what its class makes of its config."""
    config = copy.deepcopy(model.config)
    if alignment := _alignment_of(model):
        config.update(alignment.before)
    with loaded_torch().device("meta"):
        stock = dict(_stock_class(model)(config).named_modules())
    for name, module in model.named_modules():
        where = f"the model's {name}" if name else "the model"
        hooks = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
        hooks += module._backward_hooks.values()
        forward = getattr(module, "_old_forward", module.forward)
        if not _is_trusted(forward) or not all(map(_is_trusted, hooks)):
            raise UnsupportedError(f"{where} has a custom forward pass or hook; {_REMEDY}")
        is_added = type(module).__module__.startswith("peft") or re.search(r"lora_|_to_save", name)
        wanted = stock.get(_plain_name(name).replace(".original_module", ""))
        if name and not is_added and not _is_alike(module, wanted):
            raise UnsupportedError(f"{where} is not what its config calls for; {_REMEDY}")
    if missing := stock.keys() - {_plain_name(name) for name, _ in model.named_modules()}:
        raise UnsupportedError(f"the model lacks {min(missing)}; change its config to match")
    if getattr(model, "_loss_function", None) and not _is_trusted(model._loss_function):
        raise UnsupportedError(f"the model has a custom loss_function; {_REMEDY}")


def _is_alike(module: Any, wanted: Any) -> bool:
    return type(module) is type(wanted) and module.extra_repr() == wanted.extra_repr()


class TorchWeights(Weights):
    """A PyTorch model's parameters, read and written in place."""

    parameters: dict[str, Any]

    def supply(self, name: str) -> Array | None:
        return np.ascontiguousarray(to_numpy(self.parameters[name]), np.float32)

    def keep(self, name: str, values: Array) -> None:
        self.parameters[name].data.copy_(loaded_torch().from_numpy(values))


class AdoptedModel(PreTrainedModel):
    original: Any
    inner: Any
    """The same without any wrapper of `peft`'s."""

    def _marks(self) -> Any:
        return [(p._version, p.requires_grad) for p in self.inner.parameters()]

    @contextlib.contextmanager
    def standing_in(self) -> Iterator[None]:
        """Within, a call of the original runs in the engine."""
        original, earlier = self.original, vars(self.original).get("forward")
        was_training = original.training
        original.forward, original.training = self.forward, self.training
        try:
            yield
        finally:
            del original.forward
            original.training = was_training
            if earlier:
                original.forward = earlier

    @contextlib.contextmanager
    def lent_to_callbacks(self, are_weights_read: bool) -> Iterator[None]:
        """The original gets the latest weights as soon as it is used."""

        def sync(*_: Any) -> None:
            self.synced()

        if are_weights_read:  # hooks see it being run or saved, but not its parameters being read
            sync()
        hooks = [self.inner.register_state_dict_pre_hook(sync)]
        hooks.append(self.inner.get_input_embeddings().register_forward_pre_hook(sync))
        if self.config.is_encoder_decoder and hasattr(self.inner, "encoder"):
            hooks.append(self.inner.encoder.register_forward_pre_hook(sync))
        try:
            with super().lent_to_callbacks(are_weights_read):
                yield
        finally:
            for hook in hooks:
                hook.remove()


def _config_of(model: Any) -> PretrainedConfig:
    values = json.loads(model.config.to_json_string(use_diff=False))
    output, embedding = model.get_output_embeddings(), model.get_input_embeddings()
    if output is not None:
        values["tie_word_embeddings"] = output.weight is embedding.weight
    return PretrainedConfig(**values)


def adopt(original: Any) -> AdoptedModel:
    torch = loaded_torch()
    if not torch or not isinstance(original, torch.nn.Module):
        raise TypeError(f"the model is a {type(original).__name__}; load one by from_pretrained()")
    inner, options = original, {"seed": current_seed()}
    if type(original).__module__.startswith("peft"):
        inner = original.get_base_model()
        if len(original.peft_config) > 1:
            raise UnsupportedError("yoke trains one adapter; delete the model's others")
        options |= lora.options_for(original.active_peft_config)
    name = _stock_class(inner).__name__
    tasks = [task for task, endings in _TASKS.items() if name.endswith(endings)]
    if not tasks:
        raise UnsupportedError(f"yoke has no head like {name}'s; its tasks are {', '.join(_TASKS)}")
    _check_unchanged(inner)

    parameters = {_plain_name(n): p for n, p in inner.named_parameters(remove_duplicate=False)}
    if "use_peft" in options:
        layers = [n.removesuffix(".lora_A.weight") for n in parameters if ".lora_A." in n]
        whole = [n for n, m in inner.named_modules() if hasattr(m, "modules_to_save")]
        options |= {"lora_target_modules": layers, "lora_modules_to_save": whole or None}  # type: ignore[dict-item]
    weights = TorchWeights(_config_of(inner), tasks[0], None, inner.name_or_path or name, options)
    weights.alignment = _alignment_of(inner)
    if getattr(inner, "generation_config", None) is not None:
        weights.generation_config = json.loads(inner.generation_config.to_json_string())
    model = AdoptedModel.around(weights, _placement_of(inner))
    model.original, model.inner, model.training = original, inner, original.training
    _match(weights, parameters)
    return model


def _placement_of(model: Any) -> dict[str, Any]:
    is_spread = len(set(getattr(model, "hf_device_map", {}).values())) > 1
    return {
        "gradient_checkpointing": model.is_gradient_checkpointing or None,
        "device_map": "auto" if is_spread else None,
    }


def _match(weights: TorchWeights, parameters: dict[str, Any]) -> None:
    weights.parameters = parameters
    for name, tensor in weights.tensors.items():
        found = parameters.get(name)
        if found is None or list(found.shape) != tensor.shape or found.is_meta:
            raise UnsupportedError(f"the model's {name} is not what its config calls for")
        if found.requires_grad and tensor.frozen:
            raise UnsupportedError(f"LoRA freezes {name}; add its module to modules_to_save")
        if not found.requires_grad:
            weights.frozen.add(name)
    known = {id(parameters[name]) for name in weights.tensors}
    if len(known) < len(weights.tensors):
        raise UnsupportedError(f"the model shares weights that its config does not tie; {_REMEDY}")
    for name, parameter in parameters.items():
        if id(parameter) not in known and parameter.requires_grad:
            raise UnsupportedError(f"yoke has no place for the model's {name}; {_REMEDY}")
