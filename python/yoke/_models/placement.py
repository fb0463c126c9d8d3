"""What `from_pretrained` and `to` are told about devices and types, as options."""

from typing import Any

from yoke._errors import UnsupportedError
from yoke._native.handles import Options

PRECISIONS = ("fp32", "bf16", "fp16")
_BY_DTYPE = {"float32": "fp32", "bfloat16": "bf16", "float16": "fp16", "auto": None, "None": None}


def take_placement(arguments: dict[str, Any]) -> dict[str, Any]:
    """Removes the arguments about devices and types, and returns them as options."""
    for name in ("attn_implementation", "ignore_mismatched_sizes"):  # both are always met
        arguments.pop(name, None)
    older = arguments.pop("torch_dtype", None)
    dtype = str(arguments.pop("dtype", None) or older).removeprefix("torch.")
    if dtype not in _BY_DTYPE:
        raise UnsupportedError(f"dtype is {dtype}; yoke has float32, bfloat16 and float16")
    precision = _BY_DTYPE[dtype]
    options: dict[str, Any] = {precision: True} if precision else {}

    device = arguments.pop("device_map", None)
    if isinstance(device, dict) and list(device) == [""]:
        device = device[""]
    if str(device) == "cpu":
        options["use_cpu"] = True
    elif device is not None and not str(device).removeprefix("cuda").lstrip(":").isdigit():
        options["device_map"] = None if str(device) == "cuda" else device
    Options(options)
    return options


def overruled(placement: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """`placement` with `options` laid over it. A precision among them replaces its own."""
    if any(options.get(name) for name in PRECISIONS):
        return {k: v for k, v in placement.items() if k not in PRECISIONS} | options
    return placement | options
