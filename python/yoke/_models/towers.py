"""The towers of a `transformers` model, which the library saves beside the text model."""

import importlib
from collections.abc import Iterator
from ctypes import c_int64

from yoke._arrays import TorchModule, TorchTensor, loaded_torch, untracked
from yoke._errors import UnsupportedError
from yoke._models import quantized_layers
from yoke._models.stock import plain_name
from yoke._native.handles import Handle
from yoke._native.library import encode, lib
from yoke._native.registry import Family
from yoke._native.structs import TowerTensor

_TYPES = {"float32": "F32", "bfloat16": "BF16", "float16": "F16", "float64": "F64", "bool": "BOOL"}
_TYPES |= {"int64": "I64", "int32": "I32", "int16": "I16", "int8": "I8", "uint8": "U8"}


def _describe(name: str, tensor: TorchTensor) -> TowerTensor:
    kind = str(tensor.dtype).removeprefix("torch.")
    if kind not in _TYPES:
        raise UnsupportedError(f"the model's {name} is in {kind}; load the model in 16 or 32 bits")
    return TowerTensor(
        name=encode(name),
        type=encode(_TYPES[kind]),
        rank=tensor.dim(),
        shape=(c_int64 * tensor.dim())(*tensor.shape),
        data=tensor.data_ptr(),
    )


def _plain_weight(layer: TorchModule) -> TorchTensor:
    layer.state_dict()  # which puts the usual layout back
    bitsandbytes = importlib.import_module("transformers.integrations.bitsandbytes")
    weight = bitsandbytes.dequantize_bnb_weight(layer.weight, getattr(layer, "state", None))
    return weight.to(loaded_torch().bfloat16)


class Towers:
    """Tensors in the host's memory are shared with the model, and others are copied there once."""

    def __init__(self, model: TorchModule, family: Family) -> None:
        self._model, self._family = model, family
        self._processor = encode(model.name_or_path) if model.name_or_path else None
        self._tensors: dict[str, TorchTensor] = {}
        self._described = (TowerTensor * 0)()

    def _read(self) -> Iterator[tuple[str, TorchTensor]]:
        """Without any adapter, and not quantized."""
        for path, module in self._model.named_modules():
            if not self._family.is_in_tower(path) or ".lora_" in path:
                continue
            for key, tensor in (module._parameters | module._buffers).items():
                if tensor is None or key in module._non_persistent_buffers_set:
                    continue
                if tensor.is_meta:
                    raise UnsupportedError(
                        f"the model's {path} is offloaded, so it cannot be saved; load the model "
                        "without a device_map"
                    )
                is_packed = key == "weight" and quantized_layers.is_quantized(module)
                yield plain_name(f"{path}.{key}"), _plain_weight(module) if is_packed else tensor

    def gather(self) -> None:
        """Before a save of the whole model. An adapter is saved without the tensors."""
        if self._tensors:
            return
        with untracked():
            tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in self._read()}
        self._described = (TowerTensor * len(tensors))(*map(_describe, tensors, tensors.values()))
        self._tensors = tensors

    def give_to(self, config: Handle) -> None:
        """This object must outlive the models that are loaded with that config."""
        lib.yoke_config_set_towers(config, self._described, len(self._described), self._processor)


def check_adapter(model: TorchModule, family: Family) -> None:
    """`peft` also adapts the towers' layers of the same names as its targets. Text gives those no
    gradient, so they change nothing, and the saved adapter leaves them out."""
    with untracked():
        for name, parameter in model.named_parameters():
            if family.is_in_tower(name) and (
                ".modules_to_save." in name or (".lora_B." in name and parameter.any())
            ):
                raise UnsupportedError(
                    f"the adapter changes {name.split('.lora_B.')[0]}, and yoke saves adapters of "
                    "the text model only; leave the towers out of it, or merge it first"
                )
