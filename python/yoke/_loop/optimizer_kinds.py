"""The optimizers whose arithmetic the engine has, and what their groups' keys mean to it."""

import inspect
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from yoke._arrays import as_kind
from yoke._errors import UnsupportedError

Group = dict[str, Any]


class StateArray(NamedTuple):
    """Part of a tensor's state."""

    key: str
    """In `state_dict()`."""
    name: str
    """In the engine."""
    shape: list[int]


class Kind:
    name: str
    fixed: ClassVar[Mapping[str, object]] = MappingProxyType({})
    """The keys that the engine has just one value for."""
    counts_steps: ClassVar[bool] = True
    """Whether a tensor's state has a "step"."""

    def options(self, group: Group) -> dict[str, Any]:
        """For the engine's trainer."""
        raise NotImplementedError

    def hyperparameters(self, group: Group) -> dict[str, float]:
        """Those that may change between steps, by the engine's names."""
        return {}

    def arrays(self, group: Group, shape: list[int]) -> list[StateArray]:
        raise NotImplementedError

    def step_count(self, updates: int) -> Any:
        """A tensor's "step"."""
        return as_kind(np.float32(updates), "auto")

    def in_fp32(self, state: dict[str, Any]) -> dict[str, Any]:
        """A tensor's state as it was loaded, with the values of any array that is quantized."""
        return state

    def check(self, group: Group) -> None:
        usual = {"maximize": False, "differentiable": False, **self.fixed}
        for key, wanted in usual.items():
            value = group.get(key, wanted)
            if (tuple(value) if isinstance(value, list) else value) != wanted:
                raise UnsupportedError(
                    f"{self.name} in yoke cannot have {key}={value!r}; set {key}={wanted!r}"
                )


class Adam(Kind):
    """With AdamW's decay, unless a group says that its own is not decoupled."""

    name = "AdamW"
    fixed = MappingProxyType({"amsgrad": False})

    def options(self, group: Group) -> dict[str, Any]:
        beta1, beta2 = map(float, group["betas"])
        return {"adam_beta1": beta1, "adam_beta2": beta2, "adam_epsilon": float(group["eps"])}

    def hyperparameters(self, group: Group) -> dict[str, float]:
        beta1, beta2 = map(float, group["betas"])
        return {"beta1": beta1, "beta2": beta2, "eps": float(group["eps"])}

    def arrays(self, group: Group, shape: list[int]) -> list[StateArray]:
        return [StateArray(key, key, shape) for key in ("exp_avg", "exp_avg_sq")]


class Adam8bit(Adam):
    name = "AdamW8bit"

    def options(self, group: Group) -> dict[str, Any]:
        return super().options(group) | {"optim": "adamw_8bit"}


class TorchAdam(Adam):
    name = "Adam"

    def hyperparameters(self, group: Group) -> dict[str, float]:
        is_decoupled = float(group.get("decoupled_weight_decay", False))
        return super().hyperparameters(group) | {"decoupled_weight_decay": is_decoupled}


class TransformersAdamW(Adam):
    """That of `transformers` 4, which adds eps before the bias correction."""

    def options(self, group: Group) -> dict[str, Any]:
        return super().options(group) | {"optim": "adamw_hf"}

    def hyperparameters(self, group: Group) -> dict[str, float]:
        return super().hyperparameters(group) | {"correct_bias": float(group["correct_bias"])}


class Sgd(Kind):
    name = "SGD"
    counts_steps = False

    def options(self, group: Group) -> dict[str, Any]:
        settings = self.hyperparameters(group) | {"nesterov": str(group["nesterov"]).lower()}
        text = ",".join(f"{key}={value}" for key, value in settings.items())
        return {"optim": "sgd", "optim_args": text if group["momentum"] else None}

    def hyperparameters(self, group: Group) -> dict[str, float]:
        return {key: float(group[key]) for key in ("momentum", "dampening")}

    def arrays(self, group: Group, shape: list[int]) -> list[StateArray]:
        return [StateArray("momentum_buffer", "momentum_buffer", shape)] * bool(group["momentum"])


class Adafactor(Kind):
    name = "Adafactor"
    fixed = MappingProxyType(
        {"scale_parameter": False, "relative_step": False, "beta1": None}
        | {"clip_threshold": 1.0, "decay_rate": -0.8}
    )
    _EPS = 1e-30  # the second of its two is only for scale_parameter

    def options(self, group: Group) -> dict[str, Any]:
        return {"optim": "adafactor"}

    def arrays(self, group: Group, shape: list[int]) -> list[StateArray]:
        """The engine takes a vector for a matrix of one row."""
        if len(shape) == 1:
            return [StateArray("exp_avg_sq", "exp_avg_sq_col", shape)]
        shapes = {"exp_avg_sq_row": shape[:-1], "exp_avg_sq_col": shape[:-2] + shape[-1:]}
        return [StateArray(key, key, own) for key, own in shapes.items()]

    def check(self, group: Group) -> None:
        super().check(group)
        if group["eps"][0] != self._EPS:
            raise UnsupportedError(f"Adafactor in yoke cannot have eps={group['eps']}; remove it")


_BY_CLASS: dict[tuple[str, str], type[Kind]] = {
    ("torch", "AdamW"): Adam,
    ("torch", "Adam"): TorchAdam,
    ("torch", "SGD"): Sgd,
    ("transformers", "AdamW"): TransformersAdamW,
    ("yoke", "AdamW"): TransformersAdamW,  # which `yoke run` supplies in its place
    ("transformers", "Adafactor"): Adafactor,
}


def defining_class(optimizer: object) -> tuple[str, str]:
    """The package and name of the class that defines its `step`."""
    step = inspect.unwrap(type(optimizer).step)  # type: ignore[attr-defined]
    return step.__module__.partition(".")[0], step.__qualname__.partition(".")[0]


def kind_of(optimizer: object) -> Kind:
    """It goes by the class that defines `step`, so a subclass with a step of its own is refused."""
    kind = _BY_CLASS.get(defining_class(optimizer))
    if kind is None:
        raise UnsupportedError(
            f"the optimizer is a {type(optimizer).__name__} of {type(optimizer).__module__}; yoke "
            "has PyTorch's AdamW, Adam and SGD, the Adafactor of `transformers`, and the Adam and "
            "AdamW of bitsandbytes"
        )
    return kind()
