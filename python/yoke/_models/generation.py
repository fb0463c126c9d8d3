"""`generate`, with the arguments and the padded result that `transformers` has."""

import random
from collections.abc import Mapping
from typing import Any

import numpy as np

from yoke._arrays import Array
from yoke._errors import UnsupportedError
from yoke._models.batches import Batch
from yoke._models.engine import Engine

_SEARCH = ("num_beams", "no_repeat_ngram_size", "repetition_penalty", "do_sample")
_SAMPLING = ("temperature", "top_k", "top_p")
_SPECIAL_IDS = ("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id")
_LENGTHS = ("max_length", "max_new_tokens", "num_return_sequences", "length_penalty")
_IDLE = ("use_cache", "transformers_version", "_from_model_config", "_commit_hash")
_USUAL_NEW_TOKENS = 20


class GenerationConfig:
    """generation_config.json, as attributes. One that it lacks is None."""

    def __init__(self, **values: Any) -> None:
        vars(self).update(values)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return None

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


def settings_for(engine: Engine, arguments: Mapping[str, Any]) -> dict[str, Any]:
    given = dict(arguments)
    own = given.pop("generation_config", None)
    layers = [engine.weights.generation_config or {}, own.to_dict() if own else {}, given]
    settings = {k: v for layer in layers for k, v in layer.items() if v is not None}
    if given.get("max_length") and not given.get("max_new_tokens"):
        settings.pop("max_new_tokens", None)
    if settings.get("num_beams", 1) == 1:
        settings.pop("early_stopping", None)
    for name, value in settings.items():
        if value and name not in _SEARCH + _SAMPLING + _SPECIAL_IDS + _LENGTHS + _IDLE:
            raise UnsupportedError(
                f"generate() cannot honour {name}; remove it, or set it to False"
            )
    if settings.get("num_return_sequences", 1) > 1 and not settings.get("do_sample"):
        raise UnsupportedError("num_return_sequences above 1 needs do_sample=True")
    return settings


def generate(engine: Engine, batch: Batch, settings: dict[str, Any]) -> Array:
    config = engine.weights.config
    special = {name: settings.get(name, getattr(config, name, None)) for name in _SPECIAL_IDS}
    copies = settings.get("num_return_sequences", 1)
    starts = np.repeat(batch.ids.astype(np.int64), copies, 0)
    if batch.task == "seq2seq":
        starts = np.full((len(starts), 1), special["decoder_start_token_id"] or 0)

    names = [*_SEARCH, *(_SAMPLING if settings.get("do_sample") else ())]
    names += ["length_penalty"] if settings.get("num_beams", 1) > 1 else []
    options: dict[str, Any] = {name: settings.get(name) for name in names}
    options["seed"] = random.getrandbits(32) if settings.get("do_sample") else 0
    longest = settings.get("max_length", starts.shape[1] + _USUAL_NEW_TOKENS)
    options["max_new_tokens"] = settings.get("max_new_tokens", longest - starts.shape[1])
    if options["max_new_tokens"] < 1:
        raise ValueError(f"the prompt has {starts.shape[1]} tokens already; give max_new_tokens")

    prompts = [row._replace(labels=None) for row in batch.rows for _ in range(copies)]
    texts = engine.generate(prompts, options, special)
    fill = special["pad_token_id"]
    fill = np.ravel(special["eos_token_id"] or 0)[0] if fill is None else fill
    padded = np.full((len(texts), max(map(len, texts), default=0)), fill)
    for row, ids in zip(padded, texts, strict=True):
        row[: len(ids)] = ids
    return np.concatenate([starts, padded], 1)
