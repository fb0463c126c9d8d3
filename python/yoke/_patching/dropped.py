"""What the libraries have dropped, and many scripts still import. Only those load this module."""

import importlib
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch

from yoke._ranks import world

_TURN_START, _TURN_END = "<|im_start|>", "<|im_end|>"
_CHATML = (
    "{% for turn in messages %}"
    "{{ '<|im_start|>' + turn['role'] + '\\n' + turn['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def setup_chat_format(
    model: Any,
    tokenizer: Any,
    format: str = "chatml",
    resize_to_multiple_of: int | None = None,
) -> tuple[Any, Any]:
    """TRL's: gives both ChatML's template and tokens, in the place of any that they have."""
    if format != "chatml":
        raise ValueError(f"format is {format!r}; the only one is 'chatml'")
    tokenizer.add_tokens([_TURN_START, _TURN_END], special_tokens=True)
    tokenizer.bos_token, tokenizer.chat_template = _TURN_START, _CHATML
    tokenizer.eos_token = tokenizer.pad_token = _TURN_END
    model.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=resize_to_multiple_of)
    for config in filter(None, (model.config, getattr(model, "generation_config", None))):
        for name in ("bos_token_id", "eos_token_id", "pad_token_id"):
            setattr(config, name, getattr(tokenizer, name))
    return model, tokenizer


def get_kbit_device_map() -> dict[str, int] | None:
    """TRL's: the whole model on this process's GPU, if there is one."""
    device: Any = world.device(use_cpu=False, is_final=False)
    return {"": device.index} if device.type == "cuda" else None


def prepare_model_for_int8_training(*arguments: Any, **named: Any) -> Any:
    """The first name of `peft`'s prepare_model_for_kbit_training."""
    return importlib.import_module("peft").prepare_model_for_kbit_training(*arguments, **named)


class AdamW(torch.optim.Optimizer):  # type: ignore[misc]
    """That of `transformers` 4. The engine takes it over; `step` is for what PyTorch trains."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        correct_bias: bool = True,
        no_deprecation_warning: bool = False,
    ) -> None:
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, settings | {"correct_bias": correct_bias})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        self._update(parameter, group)
        return loss

    def _update(self, parameter: Any, group: dict[str, Any]) -> None:
        """Unlike PyTorch's, it adds eps before the bias correction, and decays after the step."""
        state, (beta1, beta2) = self.state[parameter], group["betas"]
        if not state:
            state.update({key: torch.zeros_like(parameter) for key in ("exp_avg", "exp_avg_sq")})
        count = state["step"] = int(state.get("step", 0)) + 1
        mean = state["exp_avg"].lerp_(parameter.grad, 1 - beta1)
        square = state["exp_avg_sq"].lerp_(parameter.grad.square(), 1 - beta2)
        correction = math.sqrt(1 - beta2**count) / (1 - beta1**count)
        rate = group["lr"] * (correction if group["correct_bias"] else 1)
        parameter.sub_(rate * mean / (square.sqrt() + group["eps"]))
        parameter.mul_(1 - group["lr"] * group["weight_decay"])
