"""Encoding and decoding, with the arguments that `transformers` has."""

import ctypes
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from ctypes import byref, c_size_t, c_void_p
from typing import Any

import numpy as np

from yoke._arrays import Array, to_list
from yoke._errors import UnsupportedError
from yoke._native.handles import address
from yoke._native.library import lib, take_bytes
from yoke._native.structs import EncodeRequest, Text
from yoke._text import encoding
from yoke._text.encoding import BatchEncoding
from yoke._text.vocabulary import NO_LIMIT, Vocabulary, encode_tokens

Texts = str | Iterable[str] | Iterable[Sequence[str]]
"""One text or several. Each may be a pair, or split into words."""

_TRUNCATIONS = (None, False, True, "do_not_truncate", "longest_first", "only_first", "only_second")


def _texts(value: Any, is_split: bool) -> "ctypes.Array[Text]":
    parts = list(value) if is_split else [value]
    if not all(isinstance(part, str) for part in parts):
        raise ValueError(f"the tokenizer takes text, and got {value!r:.80}; filter such rows out")
    texts = [Text(data=data, size=len(data)) for data in map(str.encode, parts)]
    return (Text * max(len(texts), 1))(*texts)


def _windows(
    tokens: Array, side: int, length: int, stride: int | None, is_left: bool
) -> list[Array]:
    """Cuts one of the texts to fit. With a stride, the rest of it goes into further rows."""
    own = np.flatnonzero(tokens["sequence"] == side)
    room = length - (len(tokens) - len(own))
    if len(tokens) <= length:
        return [tokens]
    if room <= (stride or 0):
        raise ValueError(f"max_length={length} leaves no room for the text; raise it")
    starts = [0] if stride is None else range(0, len(own) - stride, room - stride)
    order = own[::-1] if is_left else own
    return [np.delete(tokens, np.setdiff1d(own, order[at : at + room])) for at in starts]


def _offsets(tokens: Array, sides: tuple[Any, Any], is_split: bool) -> list[tuple[int, int]]:
    """The library counts bytes, and Python characters."""
    counts: dict[str, Array] = {}
    offsets = []
    for _, _, side, word, start, end in tokens.tolist():
        text = "" if side < 0 else sides[side][word] if is_split else sides[side]
        if text not in counts:
            leads = np.frombuffer(text.encode(), np.uint8) & 0xC0 != 0x80
            counts[text] = np.concatenate([[0], leads.cumsum()])
        offsets.append((int(counts[text][start]), int(counts[text][end])))
    return offsets


class PreTrainedTokenizerFast(Vocabulary):
    """`from_pretrained` chooses the pipeline from the files, whichever class it is called on."""

    is_fast = True

    def _encode(
        self, first: Any, second: Any, is_split: bool, specials: bool, limit: int, is_target: bool
    ) -> Array:
        request = EncodeRequest(
            first=_texts(first, is_split),
            second=None if second is None else _texts(second, is_split),
            is_split_into_words=is_split,
            first_words=len(first) if is_split else 0,
            second_words=len(second) if is_split and second is not None else 0,
            add_special_tokens=specials,
            max_length=limit,
        )
        return encode_tokens(self._native, request, is_target)

    def _limit(self, max_length: int | None) -> int | None:
        own = self.model_max_length
        return max_length if max_length is not None or own >= NO_LIMIT // 10**10 else int(own)

    def __call__(
        self,
        text: Texts | None = None,
        text_pair: Texts | None = None,
        text_target: Texts | None = None,
        add_special_tokens: bool = True,
        padding: bool | str = False,
        truncation: bool | str | None = None,
        max_length: int | None = None,
        stride: int = 0,
        is_split_into_words: bool = False,
        pad_to_multiple_of: int | None = None,
        padding_side: str | None = None,
        return_tensors: str | None = None,
        return_token_type_ids: bool | None = None,
        return_attention_mask: bool | None = None,
        return_overflowing_tokens: bool = False,
        return_special_tokens_mask: bool = False,
        return_offsets_mapping: bool = False,
        return_length: bool = False,
        verbose: bool = True,
        text_pair_target: Texts | None = None,
        max_target_length: int | None = None,
    ) -> BatchEncoding:
        is_target = text is None
        if text is not None and text_target is not None:
            rest = {k: v for k, v in locals().items() if not re.search("self|text|target", k)}
            result = self(text, text_pair, **rest)
            rest["max_length"] = max_target_length or max_length
            targets = self(text_target=text_target, text_pair_target=text_pair_target, **rest)
            result["labels"] = targets["input_ids"]
            return result
        if is_target:
            text, text_pair = text_target, text_pair_target
            max_length = max_target_length or max_length
        if text is None or truncation not in _TRUNCATIONS:
            raise ValueError(f"give a text, and for truncation one of {_TRUNCATIONS}")
        if truncation is None and max_length is not None and padding is False:
            truncation = True
        limit = self._limit(max_length) if truncation and truncation != "do_not_truncate" else None
        is_batch, pairs = self._pairs(text, text_pair, is_split_into_words)

        rows, sources = [], []
        for index, (first, second) in enumerate(pairs):
            is_plain = truncation not in ("only_first", "only_second")
            if limit and is_plain and return_overflowing_tokens and second is not None:
                raise UnsupportedError("for a pair to overflow, set truncation='only_second'")
            cuts = (limit or 0) if is_plain and not return_overflowing_tokens else 0
            windows = [
                self._encode(
                    first, second, is_split_into_words, add_special_tokens, cuts, is_target
                )
            ]
            if limit and not cuts:
                overlap = stride if return_overflowing_tokens else None
                side, is_left = int(truncation == "only_second"), self.truncation_side == "left"
                windows = _windows(windows[0], side, limit, overlap, is_left)
            rows += windows
            sources += [index] * len(windows)

        columns: dict[str, Any] = {"input_ids": [row["id"].tolist() for row in rows]}
        if self._returns("token_type_ids", return_token_type_ids):
            columns["token_type_ids"] = [row["type"].tolist() for row in rows]
        if return_special_tokens_mask:
            columns["special_tokens_mask"] = [(1 * (row["sequence"] < 0)).tolist() for row in rows]
        if return_offsets_mapping:
            columns["offset_mapping"] = [
                _offsets(row, pairs[source], is_split_into_words)
                for row, source in zip(rows, sources, strict=True)
            ]
        side_name = padding_side or self.padding_side
        result = self.pad(
            columns, padding, max_length, pad_to_multiple_of, side_name, return_attention_mask
        )
        result.places = [
            tuple(encoding.pad_rows([row["sequence"], row["word"]], len(ids), -1, side_name))  # type: ignore[misc]
            for row, ids in zip(rows, result["input_ids"], strict=True)
        ]
        if return_length:
            result["length"] = [len(ids) for ids in result["input_ids"]]
        if return_overflowing_tokens:
            result["overflow_to_sample_mapping"] = sources
        if not (is_batch or return_tensors or return_overflowing_tokens):
            result.data = {k: v if k == "length" else v[0] for k, v in result.items()}
        return result.convert_to_tensors(return_tensors)

    encode_plus = batch_encode_plus = __call__

    @staticmethod
    def _pairs(text: Any, text_pair: Any, is_split: bool) -> tuple[bool, list[tuple[Any, Any]]]:
        text = text if isinstance(text, str) or not hasattr(text, "__iter__") else list(text)
        is_batch = isinstance(text, list) and not (
            is_split and (not text or isinstance(text[0], str))
        )
        if not is_batch:
            return False, [(text, text_pair)]
        if text_pair is not None:
            if isinstance(text_pair, str) or len(text_pair) != len(text):
                raise ValueError("text_pair must be a list as long as the list of texts")
            return True, list(zip(text, text_pair, strict=True))
        are_pairs = [not is_split and isinstance(t, list | tuple) and len(t) == 2 for t in text]
        return True, [
            tuple(t) if pair else (t, None) for t, pair in zip(text, are_pairs, strict=True)
        ]

    def _returns(self, name: str, wish: bool | None) -> bool:
        return name in self.model_input_names if wish is None else wish

    def pad(
        self,
        encoded_inputs: Any,
        padding: bool | str = True,
        max_length: int | None = None,
        pad_to_multiple_of: int | None = None,
        padding_side: str | None = None,
        return_attention_mask: bool | None = None,
        return_tensors: str | None = None,
    ) -> BatchEncoding:
        """Takes a list of examples, or a dict of columns."""
        columns = encoding.as_columns(encoded_inputs)
        if "input_ids" not in columns:
            raise ValueError(
                f"the examples have no 'input_ids', only {list(columns)}; tokenize them"
            )
        ids = columns["input_ids"]
        length = encoding.padded_length(ids, padding, self._limit(max_length), pad_to_multiple_of)
        if length and self.pad_token is None:
            raise ValueError(encoding.NO_PAD_TOKEN)
        if self._returns("attention_mask", return_attention_mask):
            columns.setdefault("attention_mask", [[1] * len(row) for row in ids])
        side = padding_side or self.padding_side
        padded = encoding.pad_columns(columns, length, self.pad_token_id, side)
        return padded.convert_to_tensors(return_tensors)

    def encode(self, text: Texts, text_pair: Texts | None = None, **arguments: Any) -> Any:
        return self(text, text_pair, **arguments)["input_ids"]

    def tokenize(self, text: str, add_special_tokens: bool = False, **arguments: Any) -> list[str]:
        ids = self.encode(text, add_special_tokens=add_special_tokens, **arguments)
        return list(self.convert_ids_to_tokens(ids))

    def decode(
        self,
        token_ids: Any,
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
    ) -> Any:
        """A text; or for several rows, a list of them."""
        token_ids = to_list(token_ids)
        if isinstance(token_ids, list) and token_ids and hasattr(token_ids[0], "__len__"):
            return self.batch_decode(token_ids, skip_special_tokens, clean_up_tokenization_spaces)
        ids = np.array(token_ids, np.int32, ndmin=1)
        if np.any(ids < 0):
            raise ValueError(f"{ids.min()} is no token; replace -100 with tokenizer.pad_token_id")
        text, size = c_void_p(), c_size_t()
        lib.yoke_tokenizer_decode(
            self._decoder(clean_up_tokenization_spaces),
            address(ids),
            len(ids),
            skip_special_tokens,
            byref(text),
            byref(size),
        )
        return take_bytes(text, size.value).decode()

    def batch_decode(self, sequences: Any, *how: Any, **arguments: Any) -> list[str]:
        return [self.decode(ids, *how, **arguments) for ids in sequences]

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return str(self.decode(self.convert_tokens_to_ids(tokens), False, False))

    def apply_chat_template(
        self,
        conversation: Any,
        add_generation_prompt: bool = False,
        tokenize: bool = True,
        return_dict: bool = True,
        padding: bool | str = False,
        truncation: bool = False,
        max_length: int | None = None,
        return_tensors: str | None = None,
        tokenizer_kwargs: dict[str, Any] | None = None,
        **variables: Any,
    ) -> Any:
        for name in ("continue_final_message", "return_assistant_tokens_mask", "chat_template"):
            if variables.pop(name, None):
                raise UnsupportedError(f"apply_chat_template() has no {name} in yoke; remove it")
        is_batch = bool(len(conversation)) and not isinstance(conversation[0], Mapping)
        texts = [
            self._render(variables | {"messages": list(messages)}, add_generation_prompt)
            for messages in (conversation if is_batch else [conversation])
        ]
        text = texts if is_batch else texts[0]
        if not tokenize:
            return text
        how: dict[str, Any] = {
            "padding": padding,
            "truncation": truncation,
            "max_length": max_length,
        }
        how |= tokenizer_kwargs or {}
        result = self(text, add_special_tokens=False, return_tensors=return_tensors, **how)
        return result if return_dict else result["input_ids"]

    def _render(self, variables: dict[str, Any], add_generation_prompt: bool) -> str:
        text, size = c_void_p(), c_size_t()
        lib.yoke_tokenizer_apply_chat_template(
            self._native, json.dumps(variables), add_generation_prompt, byref(text), byref(size)
        )
        return take_bytes(text, size.value).decode()
