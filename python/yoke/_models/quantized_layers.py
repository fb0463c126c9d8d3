"""The linear layers that bitsandbytes has quantized, in a model of `transformers`."""

from collections.abc import Iterator

from yoke._arrays import Array, TorchDevice, TorchModule, loaded_torch, to_numpy, untracked
from yoke._errors import UnsupportedError
from yoke._models import quantization_config

_CLASSES = ("Linear4bit", "LinearNF4", "LinearFP4", "Linear8bitLt")


def is_quantized(module: TorchModule) -> bool:
    kind = type(module)
    return kind.__module__.startswith("bitsandbytes.") and kind.__name__ in _CLASSES


def _is_8bit(layer: TorchModule) -> bool:
    return type(layer).__name__ == "Linear8bitLt"


def layers_of(model: TorchModule) -> Iterator[tuple[str, TorchModule]]:
    return ((name, module) for name, module in model.named_modules() if is_quantized(module))


def check(model: TorchModule) -> None:
    """Refuses any other quantization."""
    if quantizer := getattr(model, "hf_quantizer", None):
        quantization_config.values_of(quantizer.quantization_config)
    for name, layer in layers_of(model):
        if _is_8bit(layer) and layer.state.has_fp16_weights:
            raise quantization_config.refuse_fp16_weights()
        if layer.weight.is_meta or not _has_scales(layer):
            raise UnsupportedError(
                f"the model's {name} has no quantized weights yet, or has them on disk; load the "
                "model onto a device"
            )


def _has_scales(layer: TorchModule) -> bool:
    if _is_8bit(layer):  # whose first call moves them from the weight to the state
        return getattr(layer.weight, "SCB", None) is not None or layer.state.SCB is not None
    return getattr(layer.weight, "quant_state", None) is not None


def stands_for(layer: TorchModule, wanted: TorchModule) -> bool:
    """Whether it has the sizes of that linear layer, or of that `Conv1D` of GPT-2's."""
    if type(wanted) is loaded_torch().nn.Linear:
        outputs, inputs = wanted.weight.shape
    elif type(wanted).__name__ == "Conv1D":
        inputs, outputs = wanted.weight.shape
    else:
        return False
    has_same_bias = (layer.bias is None) == (wanted.bias is None)
    return has_same_bias and (layer.in_features, layer.out_features) == (inputs, outputs)


def split_entry(entry: str) -> tuple[str, str]:
    """The layer's name, and the key in its own state_dict."""
    name, dot, rest = entry.rpartition(".weight")
    return (name, "weight" + rest) if dot else entry.rpartition(".")[::2]


def bytes_of(layer: TorchModule, key: str) -> Array | None:
    """An entry of its state_dict, which has the usual layout whatever a call has made of it."""
    torch = loaded_torch()
    with untracked():
        values = layer.state_dict().get(key)
        if values is None:
            return None
        if key != "weight" and values.is_floating_point():  # the codes may lie in any type
            values = values.float()
        return to_numpy(values.cpu().contiguous().view(-1).view(torch.uint8))


def move(model: TorchModule, device: "TorchDevice | str") -> None:
    """`model.to(device)`, which by itself leaves behind what 8-bit layers keep beside their
    parameters, and takes along a layout that only the CPU's kernels read."""
    for _, layer in layers_of(model):
        layer.state_dict()  # which puts the usual layout back
    model.to(device)
    for _, layer in layers_of(model):
        for holder in (layer.weight, layer.state) if _is_8bit(layer) else ():
            if holder.CB is not None:
                holder.CB = layer.weight.data
            if holder.SCB is not None:
                holder.SCB = holder.SCB.to(device)
