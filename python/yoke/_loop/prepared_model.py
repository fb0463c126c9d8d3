"""A model of `transformers` under Accelerator. Import it only once PyTorch is loaded.

Accelerate trains the very model that it is given, so scripts go on using their first reference to
it. Here the engine trains a copy, and the original's parameters and forward are linked to that.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from yoke._arrays import untracked
from yoke._models import stock
from yoke._models.adoption import AdoptedModel
from yoke._models.engine import Engine

_CALL_KEYS = ("pad_token_id", "eos_token_id", "decoder_start_token_id", "problem_type")


class _LinkedForward:
    """The original's `forward`. A call for training runs in the engine, and any other in PyTorch,
    which has all of `generate` and of the outputs."""

    def __init__(self, model: "PreparedModel") -> None:
        own = model.original.forward
        self._model = model
        self.__wrapped__: Callable[..., Any] = own.__wrapped__ if type(own) is type(self) else own

    def __call__(self, *arguments: Any, **inputs: Any) -> Any:
        is_training = self._model.training and torch.is_grad_enabled()
        return (self._model.forward if is_training else self.__wrapped__)(*arguments, **inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the original is not linked."""
        original = self._model.original
        return functools.partial, (type(original).forward, original)


class PreparedModel(AdoptedModel):
    def link_original(self) -> None:
        self._config_seen = self._read_config()
        self.link.attach()
        self.original.forward = _LinkedForward(self)

    @property
    def training(self) -> bool:
        return bool(self.original.training)

    @training.setter
    def training(self, mode: bool) -> None:
        self.original.train(mode)

    def _read_config(self) -> dict[str, object]:
        """The keys that the original reads at each call. The others were read as it was built."""
        reads_ids = self.objective.is_classifier or self.objective.has_decoder
        return {key: getattr(self.inner.config, key, None) for key in _CALL_KEYS if reads_ids}

    def _follow_original(self) -> None:
        """Takes over what the script has done to it."""
        with untracked():
            stock.check_hooks(self.original)
        self.weights.read_frozen()
        config = self._read_config()
        self.config.update({k: v for k, v in config.items() if v != self._config_seen[k]})
        self._config_seen = config
        self.weights.edits += self.link.take_writes()

    def ready(self) -> Engine:
        self._follow_original()
        return super().ready()

    def check_step(self) -> None:
        super().check_step()
        self.link.refuse_pytorchs_gradients()
