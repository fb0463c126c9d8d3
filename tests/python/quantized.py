"""Models that `transformers` and bitsandbytes quantize, as the oracle for yoke's quantization."""

import json
import os
from ctypes import byref, c_void_p

import bitsandbytes as bnb
import torch
import transformers as hf
import zoo
from transformers.pytorch_utils import Conv1D

from yoke._native.hub_options import native_options
from yoke._native.library import lib

FORMATS = {
    "nf4": {"load_in_4bit": True},
    "nested": {"load_in_4bit": True, "use_bnb_nested_quant": True},
    "fp4": {"load_in_4bit": True, "bnb_4bit_quant_type": "fp4"},
    "int8": {"load_in_8bit": True},
}


def config_for(options, **more):
    """What yoke's options mean to `transformers`."""
    skipped = options.get("llm_int8_skip_modules")
    return hf.BitsAndBytesConfig(
        load_in_4bit=options.get("load_in_4bit", False),
        load_in_8bit=options.get("load_in_8bit", False),
        bnb_4bit_quant_type=options.get("bnb_4bit_quant_type", "nf4"),
        bnb_4bit_use_double_quant=options.get("use_bnb_nested_quant", False),
        llm_int8_skip_modules=skipped and skipped.split(","),
        **more,
    )


def load(folder, task, options=None, **more):
    """Without options, the files must be quantized."""
    settings = {"quantization_config": config_for(options, **more)} if options else {}
    model = zoo.CLASSES[task].from_pretrained(
        folder, dtype=torch.float32, device_map="cpu", **settings
    )
    for layer in model.modules():  # or a CPU with AVX-512 BF16 rounds the scales at the first call
        layer.support_avx512bf16_for_cpu = False
    return model


@torch.compiler.set_stance("force_eager")  # bitsandbytes would compile a kernel for odd widths
def weights_of(model):
    """The values of its quantized layers, as [outputs, inputs], by the layers' names."""
    weights = {}
    for name, layer in model.named_modules():
        if isinstance(layer, bnb.nn.Linear4bit):
            weights[name] = bnb.functional.dequantize_4bit(layer.weight, layer.weight.quant_state)
        elif isinstance(layer, bnb.nn.Linear8bitLt):
            weights[name] = bnb.functional.int8_vectorwise_dequant(layer.weight, layer.weight.SCB)
    return weights


def dequantized(folder, task, options, but=()):
    """A plain fp32 model with those values, except in the layers whose names end as in `but`."""
    model = zoo.load(folder, task)
    weights = weights_of(load(folder, task, options))
    assert weights
    for name, values in weights.items():
        layer = model.get_submodule(name)
        if not name.endswith(tuple(but)):
            layer.weight.data = (values.T if isinstance(layer, Conv1D) else values).contiguous()
    for name, stack in model.named_parameters():
        if ".experts." in name and "experts" not in but:
            stack.data = requantized(stack.data, options)
            model.set_experts_implementation("eager")  # which can run in fp64
    return model


def requantized(stack, options):
    """Experts, which `transformers` leaves as they are, through bitsandbytes as one tensor."""
    if options.get("load_in_8bit"):
        codes, scales, _ = bnb.functional.int8_vectorwise_quant(stack.flatten(0, 1).half())
        return bnb.functional.int8_vectorwise_dequant(codes, scales).view_as(stack)
    codes, state = bnb.functional.quantize_4bit(
        stack.flatten(0, 1),
        quant_type=options.get("bnb_4bit_quant_type", "nf4"),
        compress_statistics=options.get("use_bnb_nested_quant", False),
    )
    return bnb.functional.dequantize_4bit(codes, state).view_as(stack)


def assert_loads_as(folder, wanted, options=(), config=None):
    """yoke_model_read_tensor() gives the tensors of the plain model `wanted`."""
    model, settings = c_void_p(), {"use_cpu": True, "fp32": True, "do_train": False}
    name = folder and str(folder)
    lib.yoke_model_load(byref(model), name, config, native_options(settings | dict(options)))
    try:
        for name, values in wanted.named_parameters():
            ours = torch.empty(values.shape)
            lib.yoke_model_read_tensor(model, name, ours.numel(), ours.data_ptr())
            # PyTorch sums the mean of nested scales in fp32, so its last bit may differ.
            last_bit = torch.finfo().eps * values.abs().max().item()
            torch.testing.assert_close(
                ours, values, rtol=2e-7, atol=last_bit, msg=f"{name}: {{}}".format
            )
    finally:
        lib.yoke_model_free(model)


def write_hollow_model(folder, config):
    """Its weights are zeros in bf16, in a file that takes no room on the disk."""
    with torch.device("meta"):
        model = hf.AutoModelForCausalLM.from_config(config)
    config.save_pretrained(folder)
    header, size = {}, 0
    for name, values in model.named_parameters():
        span = [size, size := size + 2 * values.numel()]
        header[name] = {"dtype": "BF16", "shape": list(values.shape), "data_offsets": span}
    text = json.dumps(header).encode()
    (path := folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text)
    os.truncate(path, 8 + len(text) + size)
    return folder
