"""What `from_pretrained` and `to` are told about devices and types, as options."""

from typing import Any

from yoke._errors import UnsupportedError
from yoke._native.handles import Options

_PRECISIONS = {"float32": None, "auto": None, "None": None, "bfloat16": "bf16", "float16": "fp16"}
_NO_QUANTIZATION = "yoke has no quantization; use LoRA with bf16 or fp16 to save memory"


def take_placement(arguments: dict[str, Any]) -> dict[str, Any]:
    """Removes the arguments about devices and types, and returns them as options."""
    if any(
        [arguments.pop(n, None) for n in ("quantization_config", "load_in_8bit", "load_in_4bit")]
    ):
        raise UnsupportedError(_NO_QUANTIZATION)
    for name in ("attn_implementation", "ignore_mismatched_sizes"):  # both are always met
        arguments.pop(name, None)
    dtype = str(arguments.pop("dtype", arguments.pop("torch_dtype", None))).removeprefix("torch.")
    if dtype not in _PRECISIONS:
        raise UnsupportedError(f"dtype is {dtype}; yoke has float32, bfloat16 and float16")
    options: dict[str, Any] = {precision: True} if (precision := _PRECISIONS[dtype]) else {}
    place = arguments.pop("device_map", None)
    place = place[""] if isinstance(place, dict) and list(place) == [""] else place
    if str(place) == "cpu":
        options["use_cpu"] = True
    elif place is not None and not str(place).removeprefix("cuda").lstrip(":").isdigit():
        options["device_map"] = None if str(place) == "cuda" else place
    Options(options)
    return options
