"""A model's config.json, as attributes."""

import copy
import json
import os
from typing import Any, ClassVar, Protocol

from yoke._models.quantization_config import BitsAndBytesConfig, values_of
from yoke._native.handles import Handle, Options
from yoke._native.hub_options import native_options, take_hub_options
from yoke._native.library import ask_json, lib
from yoke._native.registry import FAMILIES, task_of_class
from yoke._native.saving import staged

_OPTIONAL = {"pad_token_id", "bos_token_id", "eos_token_id", "problem_type", "architectures"}
_INNER = ("text_config", "vision_config", "audio_config")
"""The keys of a wrapper that hold configs of their own."""


def load_native(name: str, options: dict[str, Any]) -> Handle:
    return Handle(lib.yoke_config_free, lib.yoke_config_load, name, native_options(options))


def parse_native(values: dict[str, Any], task: str | None) -> Handle:
    text = json.dumps(values)
    return Handle(lib.yoke_config_free, lib.yoke_config_parse, text, Options({"task": task}))


def text_part(values: dict[str, Any]) -> dict[str, Any]:
    """`get_text_config` for a config's dictionary."""
    inner: dict[str, Any] | None = values.get("text_config")
    return values if inner is None else inner


def text_config_of(config: Any) -> Any:
    """The same for a config of `transformers`, whose own method copies an encoder-decoder's."""
    return getattr(config, "text_config", None) or config


class HasDict(Protocol):
    """A config or a generation config, of yoke's or of `transformers`."""

    def to_dict(self) -> dict[str, Any]: ...


class PretrainedConfig:
    """It has the keys that were given or read. yoke knows the defaults of the others."""

    family: ClassVar[str | None] = None
    _values: dict[str, Any]

    def __init__(self, **values: Any) -> None:
        object.__setattr__(self, "_values", {"model_type": values.get("model_type", self.family)})
        self.update(values)

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: "str | os.PathLike[str]", **changes: Any
    ) -> "PretrainedConfig":
        options = take_hub_options(changes)
        native = load_native(os.fspath(pretrained_model_name_or_path), options)
        config = cls(**ask_json(lib.yoke_config_to_json, native))
        config.update(changes)
        return config

    def update(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            setattr(self, name, value)

    def get_text_config(
        self, decoder: bool | None = None, encoder: bool | None = None
    ) -> "PretrainedConfig":
        """A wrapper's `text_config`, or else this one."""
        inner: PretrainedConfig | None = self._values.get("text_config")
        return self if inner is None else inner

    def show_quantization(self, in_effect: dict[str, Any] | None) -> None:
        """The fields that do not decide the weights' values stay as they were given."""
        given = self._values.pop("quantization_config", None)
        if in_effect:
            self.quantization_config = BitsAndBytesConfig(**values_of(given or {}) | in_effect)

    def _key_of(self, name: str) -> str:
        family = FAMILIES.get(self._values["model_type"])
        return family.attribute_map.get(name, name) if family else name

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "num_labels":
            if value != len(self._values.get("id2label") or ()):
                self.id2label = {i: f"LABEL_{i}" for i in range(value)}
                self.label2id = {f"LABEL_{i}": i for i in range(value)}
            return
        if name in _INNER and value is not None and not isinstance(value, PretrainedConfig):
            value = PretrainedConfig(**value if isinstance(value, dict) else value.to_dict())
        if name == "id2label" and value is not None:
            value = {int(index): label for index, label in value.items()}
        if name == "rope_parameters" and self._values.get(name, value) != value:
            self._values["rope_scaling"] = None  # its older name, which would overrule it
        self._values[self._key_of(name)] = value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        values, name = self._values, self._key_of(name)
        if name in values or name in _OPTIONAL:
            return values.get(name)
        if name == "num_labels":
            return len(self.id2label)
        if name == "id2label":
            family = FAMILIES.get(values["model_type"])
            return {i: f"LABEL_{i}" for i in range(family.default_label_count if family else 2)}
        if name == "label2id":
            return {label: index for index, label in self.id2label.items()}
        if name == "is_encoder_decoder":
            family = FAMILIES.get(values["model_type"])
            return bool(family and family.is_encoder_decoder)
        raise AttributeError(f"the config has no {name!r}")

    def __getstate__(self) -> dict[str, Any]:
        return self._values

    def __setstate__(self, values: dict[str, Any]) -> None:
        object.__setattr__(self, "_values", dict(values))

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.to_json_string()}"

    def to_dict(self) -> dict[str, Any]:
        values = copy.deepcopy(self._values)
        for name in _INNER:
            if values.get(name) is not None:
                values[name] = values[name].to_dict()
                if values[name]["model_type"] is None:
                    del values[name]["model_type"]
        return values

    def to_json_string(self) -> str:
        return json.dumps(self.to_dict(), indent=2) + "\n"

    def save_pretrained(self, save_directory: "str | os.PathLike[str]") -> None:
        with staged(save_directory) as staging:
            (staging / "config.json").write_text(self.to_json_string())


class AutoConfig(PretrainedConfig):
    @classmethod
    def for_model(cls, model_type: str, **values: Any) -> PretrainedConfig:
        return cls(model_type=model_type, **values)


def task_of(config: PretrainedConfig) -> str:
    """The task of the class that the config names, or else its family's default."""
    if config.model_type not in FAMILIES:
        parse_native(config.to_dict(), None)  # raises the library's error, which lists the families
    named = task_of_class((config.architectures or [""])[0])
    return named or FAMILIES[config.model_type].default_task
