"""`SFTConfig`, with the fields that TRL's has."""

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from yoke._training.arguments import TrainingArguments

_CHOICES = {
    "truncation_mode": ["keep_end", "keep_start"],
    "packing_strategy": ["bfd", "bfd_split", "wrapped"],
    "loss_type": ["nll", "dft", "chunked_nll"],
}
_OLDER_VALUES = {"packing_strategy": {"bfd-requeue": "bfd_split", "ffd": "bfd"}}
_OLDER_VALUES |= {"loss_type": {"chunked_nll": "nll"}}

# Fields that TRL has dropped, with their types and defaults. These sized the buffers of its first
# way to pack, or chose PyTorch's kernels.
_DROPPED_AND_NEEDLESS: dict[str, tuple[Any, Any]] = {
    "num_of_sequences": (int, 1024),
    "chars_per_token": (float, 3.6),
    "infinite": (bool | None, None),
    "use_liger": (bool, False),
}


def _help(text: str, name: str = "") -> dict[str, Any]:
    """A field's metadata, for a parser."""
    return {"help": text} | ({"choices": _CHOICES[name]} if name else {})


@dataclass(repr=False)
class SFTConfig(TrainingArguments):
    _VALID_DICT_FIELDS = [  # noqa: RUF012
        *TrainingArguments._VALID_DICT_FIELDS,
        "model_init_kwargs",
        "dataset_kwargs",
    ]
    _older_fields = (
        TrainingArguments._older_fields
        | _DROPPED_AND_NEEDLESS
        | {"max_seq_length": (int | None, None), "dataset_batch_size": (int, 1000)}
        | {"chat_template_date": (str | None, None)}
    )

    learning_rate: float = field(default=2e-5, metadata=_help("The peak learning rate."))
    logging_steps: float = field(
        default=10, metadata=_help("Steps between log entries; below 1, a share of all steps.")
    )

    model_init_kwargs: dict[str, Any] | str | None = field(
        default=None,
        metadata=_help("What from_pretrained() gets, if the trainer is given a model's name."),
    )
    trust_remote_code: bool = field(
        default=False, metadata=_help("Lets transformers run the code of a model on the Hub.")
    )
    router_aux_loss_coef: float | None = field(
        default=None, metadata=_help("Of the experts' load-balancing loss. Default: the config's.")
    )
    chat_template_path: str | None = field(
        default=None,
        metadata=_help("A Jinja file, or a model whose chat template and added tokens to take."),
    )
    dataset_text_field: str = field(
        default="text", metadata=_help("The column that holds the text.")
    )
    dataset_kwargs: dict[str, Any] | str | None = field(
        default=None,
        metadata=_help("With skip_prepare_dataset, the datasets are taken as they are."),
    )
    dataset_num_proc: int | None = field(
        default=None,
        metadata=_help("Into how many runs the rows are divided before each is packed."),
    )
    eos_token: str | None = field(
        default=None, metadata=_help("The token that ends a text, if not the tokenizer's.")
    )
    max_length: int | None = field(
        default=1024, metadata=_help("The most tokens in a row or a pack.")
    )
    truncation_mode: str = field(
        default="keep_start", metadata=_help("Which end of a long row stays.", "truncation_mode")
    )
    shuffle_dataset: bool = field(
        default=False, metadata=_help("Shuffle the datasets once, as they are prepared.")
    )
    packing: bool = field(
        default=False, metadata=_help("Group rows into packs, which a batch size then counts.")
    )
    packing_strategy: str = field(
        default="bfd", metadata=_help("How packs are filled.", "packing_strategy")
    )
    padding_free: bool = field(
        default=False, metadata=_help("Always met: yoke computes on no padding.")
    )
    pad_to_multiple_of: int | str | None = field(
        default="auto", metadata=_help("Not needed: yoke never pads.")
    )
    eval_packing: bool | None = field(
        default=None, metadata=_help("Whether to pack for evaluation. Default: as packing.")
    )
    completion_only_loss: bool | None = field(
        default=None, metadata=_help("Learn only the completion of a prompt. Default: true.")
    )
    assistant_only_loss: bool = field(
        default=False, metadata=_help("Learn only the assistant's turns of a conversation.")
    )
    loss_type: str = field(
        default="nll", metadata=_help("dft weighs each label by its probability.", "loss_type")
    )
    activation_offloading: bool = field(
        default=False, metadata=_help("Not needed: yoke plans its own memory.")
    )
    pad_token: str | None = field(
        default=None, metadata=_help("The padding token, if not the tokenizer's.")
    )

    if TYPE_CHECKING:

        def __init__(self, output_dir: "str | os.PathLike[str]" = ..., **options: Any) -> None: ...

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _CHOICES:
            value = _OLDER_VALUES.get(name, {}).get(value, value)
            if value not in _CHOICES[name]:
                raise ValueError(f"{name} is {value!r}; give one of {', '.join(_CHOICES[name])}")
        super().__setattr__(name, value)

    def __post_init__(self) -> None:
        if self.pad_to_multiple_of == "auto":
            self._derive(pad_to_multiple_of=None)
        super().__post_init__()

    def needless_options(self) -> list[str]:
        names = super().needless_options()
        if self.packing or self.eval_packing:
            names = [name for name in names if name != "dataset_num_proc"]
        dropped = _DROPPED_AND_NEEDLESS.items()
        return names + [name for name, (_, usual) in dropped if getattr(self, name) != usual]

    def native_options(self) -> dict[str, Any]:
        options = super().native_options()
        if self.loss_type == "dft":  # as in TRL, it takes the place of label smoothing
            options.pop("label_smoothing_factor", None)
            options["loss_type"] = "dft"
        return options

    def row_length(self) -> int | None:
        """`max_length`, unless the script uses its older name."""
        return self.max_seq_length or self.max_length
