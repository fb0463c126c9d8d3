"""Strips a batch of its padding, and lays results out as the padded batch was."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from yoke._arrays import Array, to_numpy
from yoke._errors import UnsupportedError
from yoke._models.config import PretrainedConfig
from yoke._native.handles import Row
from yoke._native.library import NO_LABEL
from yoke._native.registry import FAMILIES, OBJECTIVES
from yoke._ranks.world import warn

INPUTS = {"input_ids", "attention_mask", "token_type_ids", "position_ids", "labels"}
INPUTS |= {"decoder_input_ids", "decoder_attention_mask"}

_SETTINGS = {"num_items_in_batch", "output_hidden_states"}
_WITHOUT_EFFECT = {"use_cache", "special_tokens_mask", "length"}

# Padding-free collators give these to PyTorch's kernels. They repeat what position_ids say.
_PACK_BOUNDS = {"cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "seq_idx"}
_WITHOUT_EFFECT |= _PACK_BOUNDS

# The models of `transformers` for other tasks take num_items_in_batch too, and give the mean.
_TASK_WITH_ITEM_COUNT = "clm"
_TASK_WITH_PACKS = "clm"
_TASK_WITH_NEXT_TOKENS = "clm"
_WAYS_TO_LABEL = {
    "clm": "add labels=input_ids, or use DataCollatorForLanguageModeling(tokenizer, mlm=False)",
    "mlm": "use DataCollatorForLanguageModeling(tokenizer), which masks tokens and labels them",
    "seq2seq": "tokenize the targets with tokenizer(inputs, text_target=targets)",
}


def missing_labels(task: str) -> ValueError:
    way = _WAYS_TO_LABEL.get(task, "rename the column that has the classes to 'labels'")
    return ValueError(f"the batch has no 'labels', so there is no loss; {way}")


def _numbers(name: str, value: ArrayLike) -> Array:
    try:
        array = to_numpy(value)
    except ValueError:
        raise ValueError(f"the rows of {name} differ in length; pad them with a collator") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers; encode its texts or class names first")
    return array


def _whole(name: str, array: Array) -> Array:
    with np.errstate(invalid="ignore"):
        narrow = array.astype(np.int32)
    if not np.array_equal(narrow, array):
        raise ValueError(f"{name} must hold whole numbers that fit in 32 bits")
    return narrow


def _table(name: str, value: ArrayLike, shape: tuple[int, ...] | None = None) -> Array:
    """A row for each example. One that was tokenized as a batch of one has an axis to spare."""
    array = _whole(name, _numbers(name, value))
    array = np.atleast_2d(array[:, 0] if array.ndim == 3 and array.shape[1] == 1 else array)
    if array.ndim != 2 or (shape and array.shape[: len(shape)] != shape):
        wanted = f"{list(shape)}, as input_ids has" if shape else "[rows, tokens]"
        raise ValueError(f"{name} has the shape {list(array.shape)}; it must be {wanted}")
    return array


def _as_pack(row: Row, starts: Array) -> Row:
    if len(starts) == 0:
        return row
    if row.labels is not None and np.any(row.labels[starts] != NO_LABEL):
        warn("a packed text's first token has a label, which yoke leaves out; give -100 there")
    return row._replace(text_ends=np.append(starts, len(row.ids)).astype(np.int32))


class Batch:
    def __init__(self, inputs: Mapping[str, Any], config: PretrainedConfig, task: str) -> None:
        given = {key: value for key, value in inputs.items() if value is not None}
        _check_names(given)
        self.task, self.example = task, given["input_ids"]
        self.family, self.objective = FAMILIES[config.model_type], OBJECTIVES[task]
        self.ids = _table("input_ids", given["input_ids"])
        self.kept = self._mask(given, "attention_mask", self.ids)
        if task == _TASK_WITH_NEXT_TOKENS and given.keys() >= {"attention_mask", "labels"}:
            self.kept |= self._hidden_ends(given, config)
        self._output_tokens = self.kept
        """Where the tokens that get outputs lie in the padded batch: the decoder's, if any."""
        self.wants_hidden_states = bool(given.get("output_hidden_states"))
        items = given.get("num_items_in_batch") if task == _TASK_WITH_ITEM_COUNT else None
        self.num_items_in_batch = None if items is None else float(items)
        self.has_labels = "labels" in given
        starts = self._text_starts(given)
        types, labels = self._types(given), self._labels(given, config)
        self.rows = [
            Row(ids[kept], types[i][kept] if types is not None else None, labels and labels[i])  # type: ignore[arg-type]
            for i, (ids, kept) in enumerate(zip(self.ids, self.kept, strict=True))
        ]
        if starts is not None:
            self.rows = list(map(_as_pack, self.rows, starts))

    def _mask(self, given: Mapping[str, Any], name: str, of: Array) -> Array:
        mask = _table(name, given[name], of.shape) if name in given else np.ones_like(of)
        return mask.astype(bool)

    def _hidden_ends(self, given: Mapping[str, Any], config: PretrainedConfig) -> Array:
        """Where EOS is also the padding, masks often hide the one that ends a row. The token
        before it still predicts its label, and without that the model would never learn to stop."""
        labels = _table("labels", given["labels"], self.ids.shape)
        eos = getattr(config, "eos_token_id", None)
        ends = np.zeros_like(self.kept)
        if eos is not None and "position_ids" not in given:
            is_past_row = np.flip(np.flip(self.kept, 1).cumsum(1), 1) == 0
            ends[:, 1:] = (self.kept[:, :-1] & is_past_row[:, 1:]) & np.isin(labels[:, 1:], eos)
        return ends

    def _text_starts(self, given: Mapping[str, Any]) -> list[Array] | None:
        """For each row, where its position_ids start again: a pack's further texts begin there."""
        if "position_ids" not in given:
            if unread := given.keys() & _PACK_BOUNDS:
                raise UnsupportedError(f"{min(unread)} needs position_ids that mark the same texts")
            return None
        table = np.broadcast_to(_table("position_ids", given["position_ids"]), self.ids.shape)
        # Given an attention_mask, `transformers` lets a row's texts attend to each other.
        may_restart = self.task == _TASK_WITH_PACKS and "attention_mask" not in given
        starts = []
        for row, kept in zip(table, self.kept, strict=True):
            positions = row[kept]
            counts_on = positions == np.concatenate([[0], positions[:-1] + 1])
            restarts = (positions == 0) & may_restart
            if self.family.positions_follow_pad or not np.all(counts_on | restarts):
                raise UnsupportedError(
                    "position_ids must count each row's tokens from 0, or for a causal language "
                    "model with no attention_mask those of each text in the row; remove them"
                )
            starts.append(np.flatnonzero(~counts_on))
        return starts

    def _types(self, given: Mapping[str, Any]) -> Array | None:
        if "token_type_ids" not in given:
            return None
        if self.family.token_types == "refused":
            raise UnsupportedError(
                f"{self.family.model_type} cannot take token_type_ids here; remove that column"
            )
        types = _table("token_type_ids", given["token_type_ids"], self.ids.shape)
        return types if self.family.token_types == "embedded" else None

    def _labels(self, given: Mapping[str, Any], config: PretrainedConfig) -> list[Array] | None:
        if self.objective.has_decoder:
            return self._targets(given, config)
        for name in ("decoder_input_ids", "decoder_attention_mask"):
            if name in given and self.family.is_encoder_decoder:
                raise UnsupportedError(f"a classifier's decoder reads input_ids; remove {name}")
        if not self.has_labels:
            return None
        if self.objective.has_one_target:
            labels = _numbers("labels", given["labels"])
            if not len(self.ids) or labels.size % len(self.ids):
                return list(_table("labels", labels[:, None], self.ids.shape[:1])) or None
            labels = labels.reshape(len(self.ids), -1)
            takes_classes = config.problem_type == "single_label_classification"
            return list(_whole("labels", labels) if takes_classes else labels.astype(np.float32))
        labels = _table("labels", given["labels"], self.ids.shape)
        if np.any(labels[~self.kept] != NO_LABEL):
            warn("padding has labels, which yoke leaves out; `transformers` needs -100 there")
        return [row[kept] for row, kept in zip(labels, self.kept, strict=True)]

    def _targets(self, given: Mapping[str, Any], config: PretrainedConfig) -> list[Array] | None:
        """The decoder reads them one place later, after its start token."""
        if not self.has_labels and "decoder_input_ids" not in given:
            return None
        rows, pad = self.ids.shape[:1], getattr(config, "pad_token_id", None) or 0
        name = "labels" if self.has_labels else "decoder_input_ids"
        labels = _table(name, given[name], rows)
        labels = labels if self.has_labels else np.roll(labels, -1, 1)
        if "decoder_input_ids" in given:
            shifted = np.roll(np.where(labels == NO_LABEL, pad, labels), 1, 1)
            shifted[:, :1] = getattr(config, "decoder_start_token_id", None) or 0
            if not np.array_equal(shifted, _table("decoder_input_ids", given["decoder_input_ids"])):
                raise UnsupportedError(
                    "decoder_input_ids must be the start token and then the labels; remove them"
                )
        mask = self._mask(given, "decoder_attention_mask", labels)
        has_label = mask & (labels != NO_LABEL)
        # A row ends at its last label.
        self._output_tokens = np.flip(np.flip(has_label, 1).cumsum(1), 1) > 0
        if np.any(self._output_tokens & ~mask):
            raise UnsupportedError(
                "decoder_attention_mask may hide only a row's end; pad on the right"
            )
        return [row[kept] for row, kept in zip(labels, self._output_tokens, strict=True)]

    def where_tokens(self) -> Array:
        """Where the hidden states lie in the padded batch."""
        return np.asarray(self._output_tokens & self.kept.any(1, keepdims=True))

    def where_logits(self) -> Array:
        return (
            np.asarray(self.kept.any(1)) if self.objective.has_one_target else self.where_tokens()
        )


def pad_outputs(outputs: Array, where: Array) -> Array:
    """They are zero at padding."""
    if where.all():
        return outputs.reshape(*where.shape, outputs.shape[1])
    padded = np.zeros((*where.shape, outputs.shape[1]), np.float32)
    padded[where] = outputs
    return padded


def strip_outputs(padded: Array, where: Array) -> Array:
    """For their gradients. A loss that counts padding shows in the first few columns already."""
    if padded[..., :8][~where].any():
        warn(
            "the loss counts outputs at padding, which are zero in yoke and get no gradient; "
            "mask them, or leave out attention_mask so that padding is computed"
        )
    return np.ascontiguousarray(padded[where], np.float32)


def _is_off(value: object) -> bool:
    """As output_attentions=False and logits_to_keep=0 are."""
    return isinstance(value, int) and not value


def _check_names(given: Mapping[str, Any]) -> None:
    if "input_ids" not in given and "inputs_embeds" not in given:
        raise ValueError(
            f"the batch has no 'input_ids', only {sorted(given)}; tokenize the dataset, as with "
            "dataset.map(lambda rows: tokenizer(rows['text']), batched=True)"
        )
    for name, value in given.items():
        if name not in INPUTS | _SETTINGS | _WITHOUT_EFFECT and not _is_off(value):
            raise UnsupportedError(
                f"the model cannot take {name!r}; remove it. It takes {', '.join(sorted(INPUTS))}"
            )
