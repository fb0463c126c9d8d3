"""What a tokenizer returns, and padding it."""

from collections import UserDict
from collections.abc import Mapping, Sequence
from typing import Any

from yoke._arrays import as_kind, is_tensor, to_list

NO_PAD_TOKEN = (
    "the tokenizer has no padding token; set `tokenizer.pad_token = tokenizer.eos_token`, or add "
    "one with `tokenizer.add_special_tokens({'pad_token': '[PAD]'})`"
)


class BatchEncoding(UserDict[str, Any]):
    places: list[tuple[list[int], list[int]]] | None = None
    """For each row, its tokens' texts and words, with -1 for none."""

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("data", ()):
            return self.data[name]
        raise AttributeError(name)

    def _place(self, batch_index: int, part: int) -> list[int | None]:
        if self.places is None:
            raise ValueError("only what the tokenizer itself returns knows its words")
        return [None if value < 0 else value for value in self.places[batch_index][part]]

    def sequence_ids(self, batch_index: int = 0) -> list[int | None]:
        return self._place(batch_index, 0)

    def word_ids(self, batch_index: int = 0) -> list[int | None]:
        return self._place(batch_index, 1)

    def to(self, device: Any, **how: Any) -> "BatchEncoding":
        self.data = {k: v.to(device, **how) if is_tensor(v) else v for k, v in self.items()}
        return self

    def convert_to_tensors(self, tensor_type: str | None) -> "BatchEncoding":
        for key, values in self.data.items() if tensor_type else ():
            try:
                self.data[key] = as_kind(values, str(tensor_type))
            except (ValueError, TypeError) as error:
                if "return_tensors" in str(error):
                    raise
                raise ValueError(
                    f"{key!r} cannot become a tensor; pad its rows to one length (padding=True), "
                    "or remove the column if it is text"
                ) from None
        return self


def padded_length(
    rows: Sequence[Any], padding: bool | str, max_length: int | None, multiple: int | None
) -> int:
    """0 for no padding."""
    if padding not in (True, False, "longest", "max_length", "do_not_pad"):
        raise ValueError(f"padding is {padding!r}; use True, False, 'longest' or 'max_length'")
    if padding in (False, "do_not_pad"):
        return 0
    if padding == "max_length" and max_length is None:
        raise ValueError("padding='max_length' needs max_length, since the tokenizer has no limit")
    length = max_length if padding == "max_length" else max(map(len, rows), default=0)
    return (length or 0) + -(length or 0) % (multiple or 1)


def pad_rows(
    rows: Sequence[Any], length: int, fill: object, side: str = "right"
) -> list[list[Any]]:
    rows = [list(to_list(row)) for row in rows]
    if side == "left":
        return [[fill] * (length - len(row)) + row for row in rows]
    return [row + [fill] * (length - len(row)) for row in rows]


def as_columns(examples: Any) -> dict[str, list[Any]]:
    if isinstance(examples, Mapping):
        return {key: list(to_list(values)) for key, values in examples.items()}
    if examples and not isinstance(examples[0], Mapping):
        return {"input_ids": [to_list(example) for example in examples]}
    return {
        key: [to_list(row[key]) for row in examples] for key in (examples[0] if examples else ())
    }


def pad_columns(columns: dict[str, Any], length: int, pad_id: int, side: str) -> BatchEncoding:
    fills = {"input_ids": pad_id, "attention_mask": 0, "token_type_ids": 0}
    fills |= {"special_tokens_mask": 1, "offset_mapping": (0, 0)}  # type: ignore[dict-item]
    return BatchEncoding(
        {k: pad_rows(v, length, fills[k], side) if k in fills else v for k, v in columns.items()}
    )
