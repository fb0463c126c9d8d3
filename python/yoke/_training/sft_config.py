"""`SFTConfig`, with the fields that TRL's has."""

import dataclasses
import json
import os
from typing import TYPE_CHECKING, Any

from yoke._errors import UnsupportedError
from yoke._training.arguments import TrainingArguments

_NO_PACKING = "yoke never computes on padding, so remove it"

# For each field, the values that yoke honours, and what to do about another.
_LIMITS: dict[str, tuple[tuple[Any, ...], str]] = {
    "packing": ((False,), _NO_PACKING),
    "eval_packing": ((None, False), _NO_PACKING),
    "truncation_mode": (("keep_start",), "cut the records' starts before giving them"),
    "loss_type": (("nll", "chunked_nll"), "put that loss in compute_loss"),
    "router_aux_loss_coef": ((None, 0), "yoke has no mixtures of experts"),
}


@dataclasses.dataclass(kw_only=True)
class _Settings:
    learning_rate: float = 2e-5
    logging_steps: float = 10
    model_init_kwargs: dict[str, Any] | None = None
    chat_template_path: str | None = None
    chat_template_date: str | None = None
    eos_token: str | None = None
    pad_token: str | None = None
    dataset_text_field: str = "text"
    dataset_kwargs: dict[str, Any] | None = None
    shuffle_dataset: bool = False
    max_length: int | None = 1024
    max_seq_length: int | None = None
    completion_only_loss: bool | None = None
    assistant_only_loss: bool = False

    packing: bool = False
    eval_packing: bool | None = None
    truncation_mode: str = "keep_start"
    loss_type: str = "nll"
    router_aux_loss_coef: float | None = None

    # These change no result. yoke tokenizes on all cores, never pads, plans its own memory, and
    # runs no model's code.
    dataset_num_proc: int | None = None
    packing_strategy: str = "bfd"
    padding_free: bool = False
    pad_to_multiple_of: int | str | None = None
    activation_offloading: bool = False
    trust_remote_code: bool = False


@dataclasses.dataclass
class SFTConfig(_Settings, TrainingArguments):
    if TYPE_CHECKING:

        def __init__(self, output_dir: "str | os.PathLike[str]" = ..., **options: Any) -> None: ...

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _LIMITS and value not in _LIMITS[name][0]:
            raise UnsupportedError(f"{name}={value!r} is not supported: {_LIMITS[name][1]}")
        if name in ("model_init_kwargs", "dataset_kwargs") and isinstance(value, str):
            value = json.loads(value)
        super().__setattr__(name, value)
