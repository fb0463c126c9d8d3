"""BitsAndBytesConfig, with the fields that `transformers` has, and what they come to as options."""

import copy
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from yoke._arrays import loaded_torch
from yoke._errors import UnsupportedError
from yoke._ranks import needless, world

METHOD = "bitsandbytes"
SWITCHES = ("load_in_4bit", "load_in_8bit")
NEEDS_ADAPTER = (
    "you cannot perform fine-tuning on a quantized model without an adapter; add one with "
    "get_peft_model(), or give SFTTrainer a peft_config"
)

_OPTIONS = {
    "load_in_4bit": "load_in_4bit",
    "load_in_8bit": "load_in_8bit",
    "bnb_4bit_quant_type": "bnb_4bit_quant_type",
    "bnb_4bit_use_double_quant": "use_bnb_nested_quant",
    "llm_int8_skip_modules": "llm_int8_skip_modules",
}

_DTYPES = ("bnb_4bit_compute_dtype", "bnb_4bit_quant_storage")
# The engine finds outliers by itself, keeps a model on one kind of device, and stores bytes.
_NEEDLESS = ("llm_int8_threshold", "llm_int8_enable_fp32_cpu_offload", "bnb_4bit_quant_storage")
_SAVED_TOO = {"quant_method", "_load_in_4bit", "_load_in_8bit"}


class BitsAndBytesConfig(dict[str, Any]):
    """Its fields are also a dict's keys, since `transformers` takes that in the place of its own
    class, and has one in a config that no model was loaded with."""

    def __init__(
        self,
        load_in_8bit: bool = False,
        load_in_4bit: bool = False,
        llm_int8_threshold: float = 6.0,
        llm_int8_skip_modules: list[str] | None = None,
        llm_int8_enable_fp32_cpu_offload: bool = False,
        llm_int8_has_fp16_weight: bool = False,
        bnb_4bit_compute_dtype: object = None,
        bnb_4bit_quant_type: str = "fp4",
        bnb_4bit_use_double_quant: bool = False,
        bnb_4bit_quant_storage: object = None,
        **others: object,
    ) -> None:
        """`transformers` passes over other keywords, and many scripts have some."""
        super().__init__(quant_method=METHOD, load_in_8bit=load_in_8bit, load_in_4bit=load_in_4bit)
        self.llm_int8_threshold = llm_int8_threshold
        self.llm_int8_skip_modules = llm_int8_skip_modules
        self.llm_int8_enable_fp32_cpu_offload = llm_int8_enable_fp32_cpu_offload
        self.llm_int8_has_fp16_weight = llm_int8_has_fp16_weight
        self.bnb_4bit_compute_dtype = bnb_4bit_compute_dtype or "float32"
        self.bnb_4bit_quant_type = bnb_4bit_quant_type
        self.bnb_4bit_use_double_quant = bnb_4bit_use_double_quant
        self.bnb_4bit_quant_storage = bnb_4bit_quant_storage or "uint8"
        if unknown := sorted(others.keys() - _SAVED_TOO):
            world.warn(f"BitsAndBytesConfig has no {', '.join(unknown)}, here or in transformers")
        self.post_init()

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = str(value).removeprefix("torch.") if name in _DTYPES else value

    def __getattr__(self, name: str) -> Any:
        """A type is PyTorch's, or without PyTorch its name."""
        if name not in self:
            raise AttributeError(f"BitsAndBytesConfig has no {name!r}")
        return getattr(loaded_torch(), self[name], self[name]) if name in _DTYPES else self[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    def post_init(self) -> None:
        for name in (*SWITCHES, "bnb_4bit_use_double_quant"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} is {getattr(self, name)!r}; give True or False")
        if not isinstance(self.llm_int8_skip_modules, list | None):
            raise TypeError("llm_int8_skip_modules must be a list of names")
        if self.load_in_4bit and self.load_in_8bit:
            raise ValueError("give only one of load_in_4bit and load_in_8bit")

    def is_quantizable(self) -> bool:
        return bool(self.load_in_4bit or self.load_in_8bit)

    def quantization_method(self) -> str | None:
        if self.load_in_8bit:
            return "llm_int8"
        return self.bnb_4bit_quant_type if self.load_in_4bit else None

    def update(self, **values: Any) -> dict[str, Any]:  # type: ignore[override]
        """Returns those that it has no field for."""
        for name in values.keys() & self.keys():
            setattr(self, name, values.pop(name))
        return values

    @classmethod
    def from_dict(
        cls, config_dict: Mapping[str, Any], return_unused_kwargs: bool = False, **values: Any
    ) -> Any:
        config = cls(**config_dict)
        unused = config.update(**values)
        return (config, unused) if return_unused_kwargs else config

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(dict(self))

    def to_diff_dict(self) -> dict[str, Any]:
        usual = BitsAndBytesConfig().to_dict()
        return {name: value for name, value in self.to_dict().items() if value != usual.get(name)}

    def to_json_string(self, use_diff: bool = True) -> str:
        values = self.to_diff_dict() if use_diff else self.to_dict()
        return json.dumps(values, indent=2, sort_keys=True) + "\n"

    def to_json_file(self, json_file_path: "str | os.PathLike[str]") -> None:
        Path(json_file_path).write_text(self.to_json_string(use_diff=False))

    def __repr__(self) -> str:
        return f"BitsAndBytesConfig {self.to_json_string(use_diff=False)}"


def values_of(config: Any) -> dict[str, Any]:
    """`config` is this module's, that of `transformers`, or a dict. Other methods are refused."""
    if not isinstance(config, Mapping) and not hasattr(config, "to_dict"):
        raise TypeError(
            f"quantization_config is a {type(config).__name__}; give a BitsAndBytesConfig"
        )
    values = dict(config if isinstance(config, Mapping) else config.to_dict())
    method = values.get("quant_method", METHOD)
    if (name := getattr(method, "value", method)) != METHOD:
        raise UnsupportedError(
            f"the quantization is {name}, and yoke has only that of bitsandbytes; load a model in "
            "16 bits with a BitsAndBytesConfig"
        )
    return values


def take_config(arguments: dict[str, Any]) -> BitsAndBytesConfig | None:
    """Removes the arguments of `from_pretrained` that ask for quantization. As in `transformers`
    4, a config's fields may stand among them."""
    fields = {n: arguments.pop(n) for n in BitsAndBytesConfig() if n in arguments}
    is_switched_on = any(fields.get(name) for name in SWITCHES)
    given = arguments.pop("quantization_config", None)
    if given is None:
        fields = {name: value for name, value in fields.items() if value is not None}
        return BitsAndBytesConfig(**fields) if is_switched_on else None
    config = BitsAndBytesConfig(**values_of(given))
    if not config.is_quantizable():  # for which `transformers` takes 4 bits all the same
        config.load_in_8bit = bool(fields.get("load_in_8bit"))
        config.load_in_4bit = not config.load_in_8bit
    for name in SWITCHES:
        if fields.get(name) and not getattr(config, name):
            raise ValueError(f"{name}=True contradicts quantization_config; remove it")
    return config


def refuse_fp16_weights() -> UnsupportedError:
    return UnsupportedError(
        "llm_int8_has_fp16_weight keeps the weights in 16 bits, and quantizes them anew at each "
        "step; remove it, or load the model without quantization"
    )


def options_for(values: Mapping[str, Any] | None) -> dict[str, Any]:
    """For a config's values. None asks for no quantization, whatever an adapter remembers."""
    config = BitsAndBytesConfig(**values or {})
    if config.load_in_8bit and config.llm_int8_has_fp16_weight:
        raise refuse_fp16_weights()
    return {
        option: getattr(config, name)
        for name, option in _OPTIONS.items()
        if config.load_in_4bit or not name.startswith("bnb_4bit")
    }


def take_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """For `from_pretrained` of yoke's models. It leaves among the arguments what the model's config
    is to show, and the compute type as the `dtype`."""
    switched_off = {name: False for name in SWITCHES if arguments.get(name) is False}
    config = take_config(arguments)
    if config is None:
        return switched_off
    needless.add(*(name for name in _NEEDLESS if name in config.to_diff_dict()))
    values = arguments["quantization_config"] = config.to_dict()
    # A script that names no compute type has float32 there too, so that leaves `dtype` alone.
    if config.load_in_4bit and values["bnb_4bit_compute_dtype"] != "float32":
        arguments["dtype"] = values["bnb_4bit_compute_dtype"]
    return options_for(values)
