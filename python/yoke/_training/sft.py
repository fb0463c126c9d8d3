"""SFTTrainer, with the datasets and the settings that TRL's has."""

import dataclasses
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yoke._arrays import to_list
from yoke._errors import UnsupportedError
from yoke._models import lora
from yoke._models.classes import AUTO_CLASSES
from yoke._models.model import PreTrainedModel
from yoke._native.handles import Options, Rows
from yoke._native.library import lib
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
    chat_template_date: str | None = None
    packing: bool = False
    model_init_kwargs: dict[str, Any] | None = None


@dataclasses.dataclass
class SFTConfig(_Settings, TrainingArguments):
    if TYPE_CHECKING:

        def __init__(self, output_dir: "str | os.PathLike[str]" = ..., **options: Any) -> None: ...


_MASKS = ("completion_mask", "assistant_masks")
_READ = ("messages", "conversations", "prompt", "completion", "tools", *_MASKS)


def _as_json(value: Any) -> Any:
    """For an array, or for a column that JSON has no form for, such as a date."""
    if isinstance(value, Mapping):
        return dict(value)
    return to_list(value) if hasattr(value, "tolist") else str(value)


class _Tokenizing:
    """Turns records into examples with ids and labels, as the command's sft task does. A record
    may give several. Its other columns stay, except those that hold strings."""

    def __init__(self, args: Any, tokenizer: Any, formatting: Callable[[Any], Any] | None) -> None:
        self.args, self.tokenizer, self.formatting = args, tokenizer, formatting
        self.limit = args.max_seq_length or args.max_length
        self._native: Any = None
        self.stop_id = -1

    def __call__(self, records: list[Any]) -> list[dict[str, Any]]:
        return [
            self._cut({k: v for k, v in record.items() if not isinstance(v, str)} | row)
            for record, rows in zip(records, self._rows(records), strict=True)
            for row in rows
        ]

    def _cut(self, example: dict[str, Any]) -> dict[str, Any]:
        for name in _READ:
            example.pop(name, None)
        for name in {"input_ids", "labels", "attention_mask"} & example.keys():
            example[name] = example[name][: self.limit]
        return example

    def _rows(self, records: list[Any]) -> list[list[dict[str, Any]]]:
        """Each record's."""
        first, column = records[0], self.args.dataset_text_field
        if "input_ids" in first:
            return self._given_rows(records)
        if self.formatting:
            return self._whole_rows([self.formatting(record) for record in records])
        if column in first and not {"messages", "conversations", "completion"} & first.keys():
            return self._whole_rows([record[column] for record in records])
        return self._read(
            records,
            assistant_only_loss=self.args.assistant_only_loss,
            completion_only_loss=self.args.completion_only_loss is not False,
            block_size=self.limit,
        )

    def _given_rows(self, records: list[Any]) -> list[list[dict[str, Any]]]:
        """As in TRL, labels overrule the masks."""
        masks = _MASKS[1:] if self.args.completion_only_loss is False else _MASKS
        names = [name for name in masks if name in records[0]]
        if "labels" in records[0] or not names:
            return [[{"labels": record.get("labels", record["input_ids"])}] for record in records]
        return self._read([{name: r[name] for name in ("input_ids", *names)} for r in records])

    def _whole_rows(self, texts: list[Any]) -> list[list[dict[str, Any]]]:
        """Each is a string or a list of messages."""
        if not isinstance(texts[0], str):
            return self._read(
                [{"messages": messages} for messages in texts],
                messages_column="messages",
                assistant_only_loss=self.args.assistant_only_loss,
                block_size=self.limit,
            )
        return self._read(
            [{"prompt": "", "completion": text} for text in texts],
            source_column="prompt",
            target_column="completion",
            chat=False,
            completion_only_loss=False,
            block_size=self.limit,
        )

    def _read(self, records: list[Any], **settings: Any) -> list[list[dict[str, Any]]]:
        self._native = self._native or native_tokenizer(self.tokenizer)
        settings |= {"task": "sft", "chat_template_date": self.args.chat_template_date}
        options = Options({name: value for name, value in settings.items() if value is not None})
        with tempfile.TemporaryDirectory() as folder:
            with (path := Path(folder, "records.jsonl")).open("w") as file:
                file.writelines(json.dumps(record, default=_as_json) + "\n" for record in records)
            try:
                rows = Rows(read=(path, self._native, None, options))
            except (ValueError, UnsupportedError) as error:
                raise type(error)(str(error).replace(str(path), "the dataset")) from None
        self.stop_id = lib.yoke_dataset_stop_id(rows)
        grouped: list[list[dict[str, Any]]] = []
        for index in range(len(rows)):
            if not lib.yoke_dataset_row_continues(rows, index):
                grouped.append([])
            grouped[-1].append(rows.example(index))
        return grouped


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
            model = AUTO_CLASSES["clm"].from_pretrained(model, **args.model_init_kwargs or {})
        tokenizer = tokenizer if processing_class is None else processing_class
        if tokenizer is None:
            access = model.weights.hub_access() if isinstance(model, PreTrainedModel) else {}
            tokenizer = PreTrainedTokenizerFast.from_pretrained(model.name_or_path, **access)
        if peft_config is not None and isinstance(model, PreTrainedModel):
            model = lora.get_peft_model(model, peft_config)
        elif peft_config is not None:
            model = lora.adapt_with_peft(model, peft_config)
        tokenize = _Tokenizing(args, tokenizer, formatting_func)
        train = _prepare(train_dataset, tokenize)
        self._stop_id = tokenize.stop_id
        validation = _prepare(eval_dataset, tokenize)
        super().__init__(model, args, data_collator, train, validation, tokenizer, **others)
