"""A model's config.json, as attributes."""

import copy
import json
import os
from typing import Any, ClassVar

from yoke._native.handles import Handle, Options
from yoke._native.library import ask_json, lib
from yoke._native.saving import staged

_T5_NAMES = {"hidden_size": "d_model", "num_attention_heads": "num_heads"}
_T5_NAMES |= {"num_hidden_layers": "num_layers", "head_dim": "d_kv"}
_OWN_NAMES = {
    "gpt2": {
        "hidden_size": "n_embd",
        "max_position_embeddings": "n_positions",
        "num_attention_heads": "n_head",
        "num_hidden_layers": "n_layer",
    },
    "distilbert": {
        "hidden_size": "dim",
        "num_attention_heads": "n_heads",
        "num_hidden_layers": "n_layers",
    },
    "t5": _T5_NAMES,
    "mt5": _T5_NAMES,
}
_TASKS_BY_ENDING = {
    "ForSequenceClassification": "classification",
    "ForTokenClassification": "token-classification",
}
_OPTIONAL = {"pad_token_id", "bos_token_id", "eos_token_id", "problem_type", "architectures"}
_HUB_OPTIONS = {"revision": "model_revision", "cache_dir": "cache_dir", "token": "token"}
_HUB_OPTIONS |= {"use_auth_token": "token", "base_model_name_or_path": "base_model_name_or_path"}

# yoke runs no code from the Hub and has one implementation of each thing, whatever these say.
_MOOT = ("trust_remote_code", "use_fast", "use_safetensors", "low_cpu_mem_usage")


class AccessToken:
    """A Hub token, which printing hides and a pickle leaves out."""

    def __init__(self, text: str) -> None:
        self._text = text

    def reveal(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return "<token>"

    def __deepcopy__(self, _: Any) -> "AccessToken":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """It is unpickled as None, so whoever loads it uses their own stored token."""
        return type(None), ()


def hide_tokens(arguments: dict[str, Any]) -> dict[str, Any]:
    """A copy of the arguments of a `from_pretrained` that is safe to keep."""
    return {
        name: AccessToken(value)
        if _HUB_OPTIONS.get(name) == "token" and isinstance(value, str)
        else value
        for name, value in arguments.items()
    }


def native_options(options: dict[str, Any]) -> Options:
    token = options.get("token")
    return Options(options | {"token": token.reveal() if isinstance(token, AccessToken) else token})


def take_hub_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Removes the arguments that every `from_pretrained` has, and returns them as options."""
    for name in _MOOT:
        arguments.pop(name, None)
    for name in ("local_files_only", "force_download", "subfolder", "proxies"):
        if arguments.pop(name, None):
            raise ValueError(
                f"yoke has no {name}; remove it, and give a folder or HF_HUB_OFFLINE=1"
            )
    given = [(option, arguments.pop(name, None)) for name, option in _HUB_OPTIONS.items()]
    return hide_tokens({option: value for option, value in given if value is not None})


def load_native(name: str, options: dict[str, Any]) -> Handle:
    return Handle(lib.yoke_config_free, lib.yoke_config_load, name, native_options(options))


def parse_native(values: dict[str, Any], task: str) -> Handle:
    text = json.dumps(values)
    return Handle(lib.yoke_config_free, lib.yoke_config_parse, text, Options({"task": task}))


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

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "num_labels":
            if value != len(self._values.get("id2label") or ()):
                self.id2label = {i: f"LABEL_{i}" for i in range(value)}
                self.label2id = {f"LABEL_{i}": i for i in range(value)}
            return
        if name == "id2label" and value is not None:
            value = {int(index): label for index, label in value.items()}
        self._values[_OWN_NAMES.get(self._values["model_type"], {}).get(name, name)] = value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        values = self._values
        name = _OWN_NAMES.get(values["model_type"], {}).get(name, name)
        if name in values or name in _OPTIONAL:
            return values.get(name)
        if name == "num_labels":
            return len(self.id2label)
        if name == "id2label":
            return {0: "LABEL_0", 1: "LABEL_1"}
        if name == "label2id":
            return {label: index for index, label in self.id2label.items()}
        if name == "is_encoder_decoder":
            return values["model_type"] in ("t5", "mt5")
        raise AttributeError(f"the config has no {name!r}")

    def __getstate__(self) -> dict[str, Any]:
        return self._values

    def __setstate__(self, values: dict[str, Any]) -> None:
        object.__setattr__(self, "_values", dict(values))

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.to_json_string()}"

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._values)

    def to_json_string(self) -> str:
        return json.dumps(self._values, indent=2) + "\n"

    def save_pretrained(self, save_directory: "str | os.PathLike[str]") -> None:
        with staged(save_directory) as staging:
            (staging / "config.json").write_text(self.to_json_string())


class AutoConfig(PretrainedConfig):
    @classmethod
    def for_model(cls, model_type: str, **values: Any) -> PretrainedConfig:
        return cls(model_type=model_type, **values)


def task_of(config: PretrainedConfig) -> str:
    name = (config.architectures or [""])[0]
    for ending, task in _TASKS_BY_ENDING.items():
        if name.endswith(ending):
            return task
    return (
        "mlm" if "bert" in config.model_type else "seq2seq" if config.is_encoder_decoder else "clm"
    )
