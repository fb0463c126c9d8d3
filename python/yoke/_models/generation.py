"""`generate`, with the arguments and the padded result that `transformers` has."""

import json
import random
from collections.abc import Mapping
from typing import Any

import numpy as np

from yoke._arrays import Array
from yoke._errors import UnsupportedError
from yoke._models.batches import Batch
from yoke._models.engine import Engine


class GenerationConfig:
    """generation_config.json, as attributes. One that it lacks is None."""

    def __init__(self, **values: Any) -> None:
        vars(self).update(values)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return None

    def __setattr__(self, name: str, value: object) -> None:
        """Tells a type checker that any attribute may be set."""
        object.__setattr__(self, name, value)

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


def settings_for(engine: Engine, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """What the call gives. The library lays it over the model's own generation config."""
    given = {name: value for name, value in arguments.items() if value is not None}
    own = given.pop("generation_config", None)
    settings = {k: v for k, v in (own.to_dict() if own else {}).items() if v is not None}
    if "max_length" in given:
        settings.pop("max_new_tokens", None)
    return settings | given


def _as_json(value: object) -> object:
    """The library refuses an object, such as a streamer, by its argument's name."""
    return value.tolist() if hasattr(value, "tolist") else type(value).__name__


def generate(engine: Engine, batch: Batch, settings: dict[str, Any]) -> Array:
    """Only the shape of the result is decided here."""

    def setting(name: str) -> Any:
        layers = (settings, engine.weights.generation_config or {}, engine.weights.config.to_dict())
        return next((layer[name] for layer in layers if layer.get(name) is not None), None)

    copies = setting("num_return_sequences") or 1
    if copies > 1 and not setting("do_sample"):
        raise UnsupportedError("num_return_sequences above 1 needs do_sample=True")
    if setting("return_dict_in_generate"):
        raise UnsupportedError("generate() gives the ids alone; set return_dict_in_generate=False")
    starts = np.repeat(batch.ids.astype(np.int64), copies, 0)
    if batch.objective.has_decoder:
        starts = np.full((len(starts), 1), setting("decoder_start_token_id") or 0)

    prompts = [row._replace(labels=None) for row in batch.rows for _ in range(copies)]
    arguments = json.dumps(settings | {"num_return_sequences": None}, default=_as_json)
    seed = random.getrandbits(32) if setting("do_sample") else 0
    texts = engine.generate(prompts, arguments, starts.shape[1], seed)
    fill = setting("pad_token_id")
    fill = np.ravel(setting("eos_token_id") or 0)[0] if fill is None else fill
    padded = np.full((len(texts), max(map(len, texts), default=0)), fill)
    for row, ids in zip(padded, texts, strict=True):
        row[: len(ids)] = ids
    return np.concatenate([starts, padded], 1)
