"""SFTTrainer, which takes the models, datasets and settings that TRL's does."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yoke._errors import UnsupportedError
from yoke._models import lora
from yoke._models.classes import AUTO_CLASSES
from yoke._models.model import PreTrainedModel
from yoke._seeds import set_seed
from yoke._text.collators import DataCollatorForAnyTask
from yoke._text.tokenizer import PreTrainedTokenizerFast
from yoke._training import sft_records
from yoke._training.arguments import TrainingArguments
from yoke._training.conversion import GivenArguments
from yoke._training.files import Folder
from yoke._training.sft_config import SFTConfig
from yoke._training.trainer import Trainer


def _load_tokenizer(model: Any, args: TrainingArguments) -> PreTrainedTokenizerFast:
    access = model.weights.hub_access() if isinstance(model, PreTrainedModel) else {}
    if revision := (args.model_init_kwargs or {}).get("revision"):
        access["revision"] = revision
    return PreTrainedTokenizerFast.from_pretrained(model.name_or_path, **access)


def _configure_tokenizer(tokenizer: Any, args: TrainingArguments) -> None:
    for name in ("eos_token", "pad_token"):
        if (token := getattr(args, name)) is None:
            continue
        if token not in tokenizer.get_vocab():
            raise ValueError(
                f"{name} is {token!r}, which the tokenizer lacks; add that token first"
            )
        setattr(tokenizer, name, token)
    if path := args.chat_template_path:
        if not os.path.isfile(path):
            raise UnsupportedError(
                f"chat_template_path is {path!r}, and must be a template's file; to take another "
                "model's, set the tokenizer's chat_template"
            )
        tokenizer.chat_template = Path(path).read_text(encoding="utf-8")


def _adapt(model: Any, peft_config: Any, seed: int) -> Any:
    if not isinstance(model, PreTrainedModel):
        return lora.adapt_with_peft(model, peft_config)
    model.weights.options["seed"] = seed
    return lora.get_peft_model(model, peft_config)


@dataclass
class _LabellingCollator:
    """For `skip_prepare_dataset`: as in TRL, an example with no labels is learnt whole."""

    collate: DataCollatorForAnyTask

    def __call__(self, examples: list[Any]) -> dict[str, Any]:
        return self.collate([{"labels": e.get("input_ids"), **e} for e in examples])


class SFTTrainer(Trainer):
    arguments_class = SFTConfig

    def __init__(
        self,
        model: Any,
        args: Any = None,
        data_collator: Any = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: Any = None,
        peft_config: Any = None,
        formatting_func: Callable[[Any], str] | None = None,
        tokenizer: Any = None,
        quantization_config: None = None,
        **others: Any,
    ) -> None:
        if quantization_config is not None:
            raise UnsupportedError("yoke has no quantization; remove quantization_config")
        given = GivenArguments(args, SFTConfig)
        args = given.current()
        set_seed(args.seed)
        if isinstance(model, str | os.PathLike):
            model = AUTO_CLASSES["clm"].from_pretrained(model, **args.model_init_kwargs or {})
        tokenizer = tokenizer if processing_class is None else processing_class
        tokenizer = _load_tokenizer(model, args) if tokenizer is None else tokenizer
        _configure_tokenizer(tokenizer, args)
        if peft_config is not None:
            model = _adapt(model, peft_config, args.seed)
        self._encoder = None
        if not (args.dataset_kwargs or {}).get("skip_prepare_dataset"):
            self._encoder = sft_records.RecordEncoder(args, tokenizer, formatting_func)
        elif data_collator is None:
            collate = DataCollatorForAnyTask("clm", tokenizer.pad_token_id or 0)
            data_collator = _LabellingCollator(collate)
        self._checks_masks = isinstance(data_collator, _LabellingCollator)
        self._shuffle_seed = args.seed if args.shuffle_dataset else None
        train = self._prepare(train_dataset)
        if isinstance(train, sft_records.Stream):
            train.peek()
        self._stop_id = self._encoder.stop_id if self._encoder else -1
        validation = self._prepare(eval_dataset)
        super().__init__(model, given, data_collator, train, validation, tokenizer, **others)
        self._records: dict[str, tuple[Any, Any]] = {}
        """For each dataset that may need another date, its records and what was made of them."""
        if self._encoder and self._encoder.date:
            self._records["train_dataset"] = train_dataset, train
            self._records["eval_dataset"] = eval_dataset, validation

    def _training_options(self, resume: bool | Folder | None) -> dict[str, Any]:
        """Under a template that prints the date, a resumed run gets its first day's rows."""
        options = super()._training_options(resume)
        if self._encoder is None:
            return options
        run = {name: options.get(name) for name in ("resume_from_checkpoint", "output_dir")}
        if run["resume_from_checkpoint"] and self._encoder.adopt_date_of_run(run):
            self._prepare_again()
        return options | {"chat_template_date": self._encoder.date}

    def _prepare_again(self) -> None:
        """A stream needs no more, and a dataset that the script has replaced is the script's."""
        for name, (records, prepared) in self._records.items():
            if getattr(self, name) is prepared and not isinstance(prepared, sft_records.Stream):
                setattr(self, name, self._prepare(records))
                self._records[name] = records, getattr(self, name)

    def _prepare(self, dataset: Any, shuffles: bool = True) -> Any:
        if self._encoder:
            seed = self._shuffle_seed if shuffles else None
            return sft_records.prepare(dataset, self._encoder, seed)
        if self._checks_masks:
            sft_records.refuse_unread_masks(dataset)
        return dataset

    def evaluate(
        self,
        eval_dataset: Any = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> dict[str, float]:
        """Takes the records that the constructor does."""
        if eval_dataset is None or isinstance(eval_dataset, str | dict):  # a dict's parts come back
            return super().evaluate(eval_dataset, ignore_keys, metric_key_prefix)
        prepared = self._prepare(eval_dataset, shuffles=False)
        try:
            return super().evaluate(prepared, ignore_keys, metric_key_prefix)
        finally:
            self._scorer.forget_rows(prepared)  # no later call will have this copy
