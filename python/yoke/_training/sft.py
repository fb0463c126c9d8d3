"""SFTTrainer, with the datasets and the settings that TRL's has."""

import dataclasses
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yoke._errors import UnsupportedError
from yoke._models import lora
from yoke._models.classes import AutoModelForCausalLM
from yoke._models.model import PreTrainedModel
from yoke._native.handles import Options, Rows
from yoke._ranks import loading
from yoke._ranks.dealing import chunks
from yoke._text.tokenizer import PreTrainedTokenizerFast
from yoke._text.vocabulary import native_tokenizer
from yoke._training import data
from yoke._training.arguments import TrainingArguments, own_arguments
from yoke._training.trainer import Trainer


@dataclasses.dataclass(kw_only=True)
class _Settings:
    learning_rate: float = 2e-5
    logging_steps: float = 10
    dataset_text_field: str = "text"
    max_length: int | None = 1024
    max_seq_length: int | None = None
    completion_only_loss: bool | None = None
    assistant_only_loss: bool = False
    packing: bool = False
    model_init_kwargs: dict[str, Any] | None = None


@dataclasses.dataclass
class SFTConfig(_Settings, TrainingArguments):
    if TYPE_CHECKING:

        def __init__(self, output_dir: "str | os.PathLike[str]" = ..., **options: Any) -> None: ...


class _Tokenizing:
    """Turns records into examples with ids and labels. Their other columns stay."""

    def __init__(self, args: Any, tokenizer: Any, formatting: Callable[[Any], str] | None) -> None:
        self.args, self.tokenizer, self.formatting = args, tokenizer, formatting
        self.limit = args.max_seq_length or args.max_length
        self._native: Any = None

    def __call__(self, records: list[Any]) -> list[dict[str, Any]]:
        first = records[0]
        if "input_ids" in first:
            made = [{"labels": record.get("labels", record["input_ids"])} for record in records]
        elif not self.formatting and (
            ("messages" in first and self.args.assistant_only_loss)
            or ("completion" in first and self.args.completion_only_loss is not False)
        ):
            made = self._replies(records)
        else:
            made = [{"input_ids": ids, "labels": ids} for ids in map(self._whole, records)]
        kept = [{k: v for k, v in r.items() if not isinstance(v, str)} for r in records]
        return [self._cut(record | new) for record, new in zip(kept, made, strict=True)]

    def _cut(self, example: dict[str, Any]) -> dict[str, Any]:
        for name in ("messages", "prompt", "completion"):
            example.pop(name, None)
        for name in {"input_ids", "labels", "attention_mask"} & example.keys():
            example[name] = example[name][: self.limit]
        return example

    def _whole(self, record: Mapping[str, Any]) -> list[int]:
        column = self.args.dataset_text_field
        if self.formatting:
            text = self.formatting(record)
        elif "completion" in record:
            text = record["prompt"] + record["completion"]
        elif "messages" in record or column in record:
            text = record["messages" if "messages" in record else column]
        else:
            raise ValueError(
                f"a record has {list(record)}; it needs 'messages', 'prompt' and 'completion', or "
                f"{column!r}. Set dataset_text_field, or give a formatting_func"
            )
        if not isinstance(text, str):
            return list(self.tokenizer.apply_chat_template(text, return_dict=True)["input_ids"])
        end = self.tokenizer.eos_token or ""
        return list(self.tokenizer(text if text.endswith(end) else text + end)["input_ids"])

    def _replies(self, records: list[Any]) -> list[dict[str, Any]]:
        """As the command's sft task finds them."""
        self._native = self._native or native_tokenizer(self.tokenizer)
        names = ("messages", "prompt", "completion", "tools")
        lines = [json.dumps({n: r[n] for n in names if r.get(n) is not None}) for r in records]
        options = Options({"task": "sft", "block_size": self.limit or 2**24})
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "records.jsonl")).write_text("\n".join(lines))
            try:
                rows = Rows(read=(path, self._native, None, options))
            except ValueError as error:
                raise type(error)(str(error).replace(str(path), "the dataset")) from None
        return [rows.example(index) for index in range(len(rows))]


@dataclasses.dataclass
class _Stream:
    records: Any
    tokenize: _Tokenizing

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for records in chunks(self.records, data.ROWS_AT_ONCE):
            yield from self.tokenize(records)

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self.records, "set_epoch"):
            self.records.set_epoch(epoch)


def _prepare(dataset: Any, tokenize: _Tokenizing) -> Any:
    if isinstance(dataset, dict):
        return {name: _prepare(part, tokenize) for name, part in dataset.items()}
    if dataset is None or not loading.is_indexable(dataset):
        return None if dataset is None else _Stream(dataset, tokenize)
    records = [record for part in data.examples_of(dataset) for record in part]
    examples = tokenize(records) if records else []
    is_arrow = type(dataset).__module__.startswith("datasets.")
    return type(dataset).from_list(examples) if is_arrow else examples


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
        **others: Any,
    ) -> None:
        args = own_arguments(args, SFTConfig)
        if args.packing:
            raise UnsupportedError("yoke never computes on padding; remove packing=True")
        if isinstance(model, str | os.PathLike):
            model = AutoModelForCausalLM.from_pretrained(model, **args.model_init_kwargs or {})
        tokenizer = tokenizer if processing_class is None else processing_class
        if tokenizer is None:
            tokenizer = PreTrainedTokenizerFast.from_pretrained(model.name_or_path)
        if peft_config is not None and isinstance(model, PreTrainedModel):
            model = lora.get_peft_model(model, peft_config)
        elif peft_config is not None:
            model = lora.adapt_with_peft(model, peft_config)
        tokenize = _Tokenizing(args, tokenizer, formatting_func)
        datasets = [_prepare(dataset, tokenize) for dataset in (train_dataset, eval_dataset)]
        super().__init__(model, args, data_collator, datasets[0], datasets[1], tokenizer, **others)
