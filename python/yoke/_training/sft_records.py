"""Turns SFTTrainer's records into examples with ids and labels, by the command's sft task."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from ctypes import byref
from dataclasses import dataclass
from typing import Any

import numpy as np

from yoke._arrays import to_list
from yoke._errors import UnsupportedError
from yoke._native.handles import Handle, Options, Rows
from yoke._native.library import lib
from yoke._native.structs import DataSource, Text
from yoke._ranks import loading
from yoke._ranks.dealing import chunks
from yoke._text.vocabulary import native_tokenizer
from yoke._training.arguments import TrainingArguments

Record = Mapping[str, Any]
Example = dict[str, Any]

_MASKS = ("completion_mask", "assistant_masks")
_READ = ("messages", "conversations", "prompt", "completion", "tools", *_MASKS)
_PER_TOKEN = ("input_ids", "labels", "attention_mask")


def _as_json(value: object) -> Any:
    """For an array, or for a column that JSON has no form for, such as a date."""
    if isinstance(value, Mapping):
        return dict(value)
    return to_list(value) if hasattr(value, "tolist") else str(value)


def _date_of(rows: Rows) -> str | None:
    date: bytes | None = lib.yoke_dataset_template_date(rows)
    return date.decode() if date else None


class RecordEncoder:
    """A record may give several examples. Its other columns stay, except those of strings."""

    def __init__(
        self, args: TrainingArguments, tokenizer: Any, formatting: Callable[[Any], Any] | None
    ) -> None:
        self._args, self._tokenizer, self._formatting = args, tokenizer, formatting
        self._limit = args.max_seq_length or args.max_length
        self._native: Handle | None = None
        self.stop_id = -1
        """The token that ends replies, once some have been read."""
        self.date: str | None = args.chat_template_date
        """That the chat template takes for today. It stays the same for all of a run's records."""
        self._dated_sample: tuple[Record, dict[str, Any]] | None = None
        """A record and its settings, if the template prints a date that the script left open."""

    def __call__(self, records: list[Record]) -> list[Example]:
        return [
            self._cut({k: v for k, v in record.items() if not isinstance(v, str)} | row)
            for record, rows in zip(records, self._rows(records), strict=True)
            for row in rows
        ]

    def _cut(self, example: Example) -> Example:
        kept = {name: value for name, value in example.items() if name not in _READ}
        return kept | {name: kept[name][: self._limit] for name in _PER_TOKEN if name in kept}

    def _rows(self, records: list[Record]) -> list[list[Example]]:
        """Each record's. As in TRL, the first record's keys say what kind they all are."""
        if not records:
            return []
        first, column = records[0], self._args.dataset_text_field
        if "input_ids" in first:
            return self._given_rows(records)
        if self._formatting:
            return self._whole_rows([self._formatting(record) for record in records])
        if column in first and not {"messages", "conversations", "completion"} & first.keys():
            return self._whole_rows([record[column] for record in records])
        return self._read(
            records,
            assistant_only_loss=self._args.assistant_only_loss,
            completion_only_loss=self._args.completion_only_loss is not False,
            block_size=self._limit,
        )

    def _given_rows(self, records: list[Record]) -> list[list[Example]]:
        """As in TRL, labels overrule the masks."""
        masks = _MASKS[1:] if self._args.completion_only_loss is False else _MASKS
        names = [name for name in masks if name in records[0]]
        if "labels" in records[0] or not names:
            return [[{"labels": record.get("labels", record["input_ids"])}] for record in records]
        return self._read([{name: r[name] for name in ("input_ids", *names)} for r in records])

    def _whole_rows(self, texts: list[Any]) -> list[list[Example]]:
        """Each is a string or a list of messages."""
        if not isinstance(texts[0], str):
            return self._read(
                [{"messages": messages} for messages in texts],
                messages_column="messages",
                assistant_only_loss=self._args.assistant_only_loss,
                block_size=self._limit,
            )
        return self._read(
            [{"prompt": "", "completion": text} for text in texts],
            source_column="prompt",
            target_column="completion",
            chat=False,
            completion_only_loss=False,
            block_size=self._limit,
        )

    def _tokenize(self, records: Iterable[Record], options: dict[str, Any]) -> Rows:
        self._native = self._native or native_tokenizer(self._tokenizer)
        lines = "".join(json.dumps(record, default=_as_json) + "\n" for record in records).encode()
        native_options = Options(options | {"task": "sft"})
        source = DataSource(records=Text(data=lines, size=len(lines)))
        return Rows(records=(byref(source), self._native, None, native_options))

    def adopt_date_of_run(self, run_options: dict[str, Any]) -> bool:
        """Takes the date of the run that the options resume. Returns whether that is another."""
        if self._dated_sample is None:
            return False
        record, settings = self._dated_sample
        earlier, self.date = self.date, _date_of(self._tokenize([record], settings | run_options))
        return self.date != earlier

    def _read(self, records: list[Record], **settings: Any) -> list[list[Example]]:
        rows = self._tokenize(records, settings | {"chat_template_date": self.date})
        if self.date is None and (date := _date_of(rows)):
            self.date, self._dated_sample = date, (records[0], settings)
        if self.stop_id < 0:
            self.stop_id = lib.yoke_dataset_stop_id(rows)
        grouped: list[list[Example]] = []
        for index in range(len(rows)):
            if not lib.yoke_dataset_row_continues(rows, index):
                grouped.append([])
            grouped[-1].append(rows.example(index))
        return grouped


@dataclass
class Stream:
    records: Iterable[Record]
    encode: RecordEncoder

    def __iter__(self) -> Iterator[Example]:
        for records in chunks(self.records, loading.ROWS_AT_ONCE):
            yield from self.encode(records)

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self.records, "set_epoch"):
            self.records.set_epoch(epoch)

    def peek(self) -> None:
        """Encodes the first records, which tell how replies end, and loses none."""
        iterator = iter(self.records)
        first = list(itertools.islice(iterator, loading.ROWS_AT_ONCE))
        if iterator is self.records:
            self.records = itertools.chain(first, iterator)
        self.encode(first)


def prepare(dataset: Any, encode: RecordEncoder, shuffle_seed: int | None) -> Any:
    """A dataset of the same kind, or a dict of such. A stream is encoded as it is read."""
    if dataset is None or isinstance(dataset, Stream):
        return dataset
    if isinstance(dataset, dict):
        return {name: prepare(part, encode, shuffle_seed) for name, part in dataset.items()}
    if not loading.is_indexable(dataset):
        if shuffle_seed is not None and not hasattr(dataset, "shuffle"):
            raise UnsupportedError("shuffle_dataset needs a stream that has shuffle(); remove it")
        return Stream(dataset if shuffle_seed is None else dataset.shuffle(shuffle_seed), encode)
    examples = encode([record for part in loading.examples_of(dataset) for record in part])
    if shuffle_seed is not None:  # in the order of `datasets`' shuffle()
        order = np.random.default_rng(shuffle_seed).permutation(len(examples))
        examples = [examples[index] for index in order]
    is_arrow = type(dataset).__module__.startswith("datasets.")
    return type(dataset).from_list(examples) if is_arrow else examples


def refuse_unread_masks(dataset: Any) -> None:
    """Without preparation nothing makes labels of masks, so every token would be learnt."""
    for part in dataset.values() if isinstance(dataset, dict) else [dataset]:
        can_peek = part is not None and not hasattr(part, "__next__")
        first: Record = next(iter(part), {}) if can_peek else {}
        if "labels" not in first and (masks := [name for name in _MASKS if name in first]):
            raise ValueError(
                f"with skip_prepare_dataset, {masks[0]} is not read; give labels, or remove that"
            )
