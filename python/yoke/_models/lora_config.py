"""LoraConfig, with the fields that `peft` has, and what they come to as options."""

import dataclasses
import enum
import json
import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from yoke._arrays import TorchModule
from yoke._errors import UnsupportedError
from yoke._native.registry import OBJECTIVES
from yoke._native.saving import staged
from yoke._refusals import RefusedMethod

_FILE = "adapter_config.json"
_OPTIONS = {
    "r": "lora_r",
    "lora_alpha": "lora_alpha",
    "lora_dropout": "lora_dropout",
    "target_modules": "lora_target_modules",
    "target_parameters": "lora_target_parameters",
    "exclude_modules": "lora_exclude_modules",
    "modules_to_save": "lora_modules_to_save",
    "use_rslora": "use_rslora",
    "layers_to_transform": "lora_layers_to_transform",
    "layers_pattern": "lora_layers_pattern",
    "rank_pattern": "lora_rank_pattern",
    "alpha_pattern": "lora_alpha_pattern",
    "bias": "lora_bias",
    "init_lora_weights": "init_lora_weights",
}
# These describe the adapter, are worked out from the model, or only tune a setting that is refused.
_WITHOUT_EFFECT = {"task_type", "peft_type", "peft_version", "auto_mapping", "inference_mode"}
_WITHOUT_EFFECT |= {"base_model_name_or_path", "revision", "fan_in_fan_out", "runtime_config"}
_WITHOUT_EFFECT |= {"megatron_core", "qalora_group_size", "eva_config", "_peft_version_missing"}
_SET_ONLY_THE_ADAPTER = ("orthogonal", "eva", "nora")
_ALSO_SET_THE_BASE = ("pissa", "olora")
"""Values of init_lora_weights that `peft` can work out. It repeats these two on loading."""

_TASK_TYPES = [own.peft_task_type for own in OBJECTIVES.values() if own.peft_task_type]
TaskType: Any = enum.Enum(  # type: ignore[misc]
    "TaskType", {name: name for name in _TASK_TYPES}, type=str, module=__name__
)


@dataclass
class LoraConfig:
    r: int = 8
    target_modules: list[str] | str | None = None
    lora_alpha: float = 8
    lora_dropout: float = 0.0
    modules_to_save: list[str] | None = None
    use_rslora: bool = False
    task_type: str | None = None
    layers_to_transform: list[int] | int | None = None
    layers_pattern: list[str] | str | None = None
    exclude_modules: list[str] | str | None = None
    rank_pattern: dict[str, int] = field(default_factory=dict)
    alpha_pattern: dict[str, float] = field(default_factory=dict)
    bias: str = "none"
    init_lora_weights: bool | str = True
    inference_mode: bool = False
    target_parameters: list[str] | None = None

    peft_type: str = "LORA"
    peft_version: str | None = None
    auto_mapping: dict[str, str] | None = None
    base_model_name_or_path: str | None = None
    revision: str | None = None
    fan_in_fan_out: bool = False
    runtime_config: object = None
    megatron_core: str | None = "megatron.core"
    qalora_group_size: int = 16
    eva_config: object = None

    # The rest are refused unless they are off.
    use_dora: bool = False
    use_qalora: bool = False
    lora_bias: bool = False
    ensure_weight_tying: bool = False
    loftq_config: object = field(default_factory=dict)
    alora_invocation_tokens: object = None
    arrow_config: object = None
    astra_config: object = None
    corda_config: object = None
    kasa_config: object = None
    layer_replication: object = None
    lora_ga_config: object = None
    megatron_config: object = None
    monteclora_config: object = None
    trainable_token_indices: object = None
    use_bdlora: object = None
    velora_config: object = None

    is_prompt_learning = is_adaption_prompt = False
    push_to_hub = RefusedMethod("upload the adapter's folder with `hf upload`")

    def __post_init__(self) -> None:
        options_for(self, is_for_peft=True)

    def to_dict(self) -> dict[str, Any]:
        return {k: v for k, v in dataclasses.asdict(self).items() if k != "runtime_config"}

    def changes(self) -> dict[str, Any]:
        """The fields that are not at their defaults, which any release of `peft` can take."""
        usual = LoraConfig().to_dict()
        given = {k: v for k, v in self.to_dict().items() if v != usual[k]}
        return {k: v.value if isinstance(v, enum.Enum) else v for k, v in given.items()}

    def save_pretrained(self, save_directory: "str | os.PathLike[str]") -> None:
        with staged(save_directory) as staging:
            (staging / _FILE).write_text(json.dumps(self.to_dict(), indent=2, default=sorted))

    @classmethod
    def from_json_file(cls, path_json_file: "str | os.PathLike[str]") -> dict[str, Any]:
        return json.loads(Path(path_json_file).read_text())  # type: ignore[no-any-return]

    @classmethod
    def check_kwargs(cls, **values: Any) -> dict[str, Any]:
        return values

    @classmethod
    def from_peft_type(cls, **values: Any) -> "LoraConfig":
        """It passes over fields of other releases that are off."""
        if values.get("peft_type", "LORA") != "LORA":
            raise UnsupportedError(f"the adapter's type is {values['peft_type']}; yoke has LoRA")
        names = {own.name for own in dataclasses.fields(cls)}
        _refuse_unless_off({name: value for name, value in values.items() if name not in names})
        return cls(**{name: value for name, value in values.items() if name in names})

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name_or_path: "str | os.PathLike[str]",
        subfolder: str | None = None,
        **others: object,
    ) -> "LoraConfig":
        path = Path(pretrained_model_name_or_path, subfolder or "", _FILE)
        if not path.parent.is_dir():
            raise UnsupportedError(
                f"{path.parent} is no folder, and LoraConfig.from_pretrained reads only those; "
                "give the adapter's name on the Hub to a model's from_pretrained"
            )
        return cls.from_peft_type(**cls.from_json_file(path))


def _refuse_unless_off(values: dict[str, Any]) -> None:
    for name, value in values.items():
        if value and name not in _WITHOUT_EFFECT and name not in _OPTIONS:
            raise UnsupportedError(f"LoRA in yoke cannot have {name}={value!r}; remove it")


def _initialization(method: bool | str, is_for_peft: bool) -> bool | str:
    if not isinstance(method, str):
        return bool(method)
    if method.lower() == "gaussian":
        return "gaussian"
    if is_for_peft and method in _SET_ONLY_THE_ADAPTER:
        return True
    if is_for_peft and method.lower().startswith(_ALSO_SET_THE_BASE):
        return method
    raise UnsupportedError(
        f"LoRA in yoke cannot have init_lora_weights={method!r} with this model; use True, False "
        "or 'gaussian'"
    )


def options_for(config: Any, is_for_peft: bool = False) -> dict[str, Any]:
    """`config` is this module's or `peft`'s. If it `is_for_peft`, that makes the first values."""
    if type(config).__name__ != "LoraConfig":
        raise UnsupportedError(f"the adapter has a {type(config).__name__}; yoke has LoRA")
    _refuse_unless_off(vars(config))
    values = {name: getattr(config, name, None) for name in _OPTIONS}
    values["init_lora_weights"] = _initialization(config.init_lora_weights, is_for_peft)
    for name in ("target_modules", "exclude_modules"):
        if isinstance(values[name], str):  # a regular expression, which may have commas
            values[name] = [values[name]]
    for name in ("exclude_modules", "layers_pattern", "rank_pattern", "alpha_pattern"):
        values[name] = values[name] or None
    values["target_parameters"] = values["target_parameters"] or None
    return {"use_peft": True} | {_OPTIONS[name]: value for name, value in values.items()}


def options_as_built(config: Any, adapter: str, layers: dict[str, TorchModule]) -> dict[str, Any]:
    """For an adapter that `peft` has put on these layers, which know their ranks and scales."""
    options = options_for(config, is_for_peft=True)
    ranks, alphas, dropouts = {}, {}, set()
    modules: list[str] = []
    parameters: list[str] = []
    for name, layer in layers.items():
        if own_name := getattr(layer, "parameter_name", None):
            name = f"{name.removesuffix('.base_layer')}.{own_name}"
        (parameters if own_name else modules).append(name)
        if adapter not in layer.lora_A:
            raise UnsupportedError(f"the adapter is on {name}; yoke adapts only linear layers")
        rank = layer.r[adapter]
        alpha = layer.scaling[adapter] * (math.sqrt(rank) if config.use_rslora else rank)
        dropouts.add(getattr(layer.lora_dropout[adapter], "p", 0.0))
        if rank != config.r:
            ranks[name] = rank
        if not math.isclose(alpha, config.lora_alpha):
            alphas[name] = round(alpha, 9)
        if alpha <= 0:
            raise UnsupportedError(f"the adapter on {name} is scaled by {alpha}; keep that above 0")
    if len(dropouts) > 1:
        raise UnsupportedError("the adapter's layers differ in their dropout; give all the same")
    options |= dict.fromkeys(["lora_layers_to_transform", "lora_layers_pattern"])
    return options | {
        "lora_target_modules": modules or None,
        "lora_target_parameters": parameters or None,
        "lora_exclude_modules": None,
        "lora_dropout": dropouts.pop(),
        "lora_rank_pattern": ranks or None,
        "lora_alpha_pattern": alphas or None,
    }
