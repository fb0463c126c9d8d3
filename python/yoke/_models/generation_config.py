"""A model's generation_config.json, as attributes."""

import copy
import json
import os
from pathlib import Path
from typing import Any

from yoke._models.config import HasDict, text_part
from yoke._native.hub_options import native_options, take_hub_options
from yoke._native.library import ask_json, lib
from yoke._native.saving import staged
from yoke._refusals import RefusedMethod

_FILE = "generation_config.json"
_GIVEN_BY_CONFIG = ("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id")


class GenerationConfig:
    """An attribute that it lacks is None."""

    extra_output_flags = (
        "output_attentions",
        "output_hidden_states",
        "output_scores",
        "output_logits",
    )
    push_to_hub = RefusedMethod("upload the model's folder with `hf upload`")
    get_generation_mode = RefusedMethod("read do_sample and num_beams")
    convert_keys_to_string = dict_dtype_to_str = RefusedMethod("use to_json_string()")

    def __init__(self, **values: Any) -> None:
        vars(self).update(values)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return None

    def __setattr__(self, name: str, value: object) -> None:
        """Tells a type checker that any attribute may be set."""
        object.__setattr__(self, name, value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GenerationConfig) and self.to_diff_dict() == other.to_diff_dict()

    def __hash__(self) -> int:
        return hash(self.to_json_string())

    def __repr__(self) -> str:
        return f"GenerationConfig {self.to_json_string()}"

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **changes: Any) -> "GenerationConfig":
        return cls(**config_dict | changes)

    @classmethod
    def from_model_config(cls, model_config: "HasDict | dict[str, Any]") -> "GenerationConfig":
        values = model_config if isinstance(model_config, dict) else model_config.to_dict()
        values = text_part(values) | {key: own for key, own in values.items() if own is not None}
        return cls(**{key: values.get(key) for key in _GIVEN_BY_CONFIG})

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name: "str | os.PathLike[str]",
        config_file_name: "str | os.PathLike[str] | None" = None,
        **changes: Any,
    ) -> "GenerationConfig":
        """From a file, a folder that has one, or a model on the Hub."""
        options, path = take_hub_options(changes), Path(pretrained_model_name)
        path = path if path.is_file() else path / (config_file_name or _FILE)
        if config_file_name or path.is_file():
            return cls.from_dict(json.loads(path.read_text()), **changes)
        name = os.fspath(pretrained_model_name)
        model = ask_json(lib.yoke_model_describe, name, None, native_options(options))
        return cls.from_dict(model["generation_config"], **changes)

    def update(
        self, defaults_only: bool = False, allow_custom_entries: bool = False, **values: Any
    ) -> dict[str, Any]:
        """It takes every key, so none is left over to return."""
        for name, value in values.items():
            if not defaults_only or getattr(self, name, None) is None:
                setattr(self, name, value)
        return {}

    def validate(self, strict: bool = False, user_set_attributes: object = None) -> None:
        """`generate` checks the values, together with the model's."""

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(vars(self))

    def to_diff_dict(self) -> dict[str, Any]:
        return {name: value for name, value in self.to_dict().items() if value is not None}

    def to_json_string(self, use_diff: bool = True, **layout: object) -> str:
        values = self.to_diff_dict() if use_diff else self.to_dict()
        return json.dumps(values, indent=2, sort_keys=True) + "\n"

    def to_json_file(
        self, json_file_path: "str | os.PathLike[str]", use_diff: bool = True, **layout: object
    ) -> None:
        Path(json_file_path).write_text(self.to_json_string(use_diff))

    def save_pretrained(
        self,
        save_directory: "str | os.PathLike[str]",
        config_file_name: "str | os.PathLike[str] | None" = None,
        push_to_hub: bool = False,
    ) -> None:
        if push_to_hub:
            self.push_to_hub()
        with staged(save_directory) as staging:
            self.to_json_file(staging / (config_file_name or _FILE))
