"""A Trainer whose predictions may be generated texts."""

import contextlib
import copy
import functools
import os
import sys
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from yoke._arrays import like, to_numpy
from yoke._handover.guard import guarded_by
from yoke._models.generation import GenerationConfig
from yoke._training.arguments import Seq2SeqTrainingArguments
from yoke._training.evaluation import PredictionOutput, StepResult
from yoke._training.handover import TRAINERS
from yoke._training.trainer import Trainer

_USUAL_MAX_LENGTH = 20


@guarded_by(TRAINERS)
class Seq2SeqTrainer(Trainer):
    arguments_class = Seq2SeqTrainingArguments
    _gen_kwargs: Mapping[str, Any] = MappingProxyType({})
    _generation_config_of: tuple[Any, Any] = (None, None)
    """What the arguments had when it was last set, and the model that got it."""

    def __init__(
        self,
        model: Any = None,
        args: Any = None,
        data_collator: Any = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: Any = None,
        model_init: Any = None,
        compute_loss_func: Any = None,
        compute_metrics: Any = None,
        callbacks: list[Any] | None = None,
        optimizers: tuple[Any, Any] = (None, None),
        preprocess_logits_for_metrics: Any = None,
        tokenizer: Any = None,
        optimizer_cls_and_kwargs: Any = None,
    ) -> None:
        super().__init__(
            model,
            args,
            data_collator,
            train_dataset,
            eval_dataset,
            processing_class,
            model_init,
            compute_loss_func,
            compute_metrics,
            callbacks,
            optimizers,
            optimizer_cls_and_kwargs,
            preprocess_logits_for_metrics,
            tokenizer,
        )
        self._set_generation_config()

    def _set_generation_config(self) -> None:
        """As in `transformers`, the arguments' replaces the model's. One of yoke's class holds
        only what the script has set, and is laid over the model's in each call."""
        given, applied = self.args.generation_config, self._generation_config_of
        is_new = applied[0] is not given or applied[1] is not self.model
        if is_new and given is not None and not isinstance(given, GenerationConfig):
            self.model.generation_config = self.load_generation_config(given)
        self._generation_config_of = given, self.model

    def _refresh(self) -> None:
        self._set_generation_config()
        super()._refresh()

    @staticmethod
    def load_generation_config(gen_config_arg: Any) -> Any:
        """It takes a config, or the name of a file, a folder or a model on the Hub."""
        if not isinstance(gen_config_arg, str | os.PathLike):
            return copy.deepcopy(gen_config_arg)
        is_file = os.path.isfile(gen_config_arg)
        where = os.path.split(os.path.abspath(gen_config_arg)) if is_file else [gen_config_arg]
        kind = getattr(sys.modules.get("transformers"), "GenerationConfig", GenerationConfig)
        return kind.from_pretrained(*where)

    @contextlib.contextmanager
    def _generating_with(self, settings: dict[str, Any]) -> Iterator[None]:
        """They also hold in the inner calls of evaluate(), one for each of a dict of datasets."""
        outer, args = self._gen_kwargs, self.args
        given = {name: value for name, value in {**outer, **settings}.items() if value is not None}
        usual = {"num_beams": args.generation_num_beams}
        if "max_new_tokens" not in given:
            usual["max_length"] = args.generation_max_length
        self._gen_kwargs = {k: v for k, v in usual.items() if v is not None} | given
        try:
            yield
        finally:
            self._gen_kwargs = outer

    def evaluate(
        self,
        eval_dataset: Any = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
        **gen_kwargs: Any,
    ) -> dict[str, float]:
        with self._generating_with(gen_kwargs):
            return super().evaluate(eval_dataset, ignore_keys, metric_key_prefix)

    def predict(
        self,
        test_dataset: Any,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "test",
        **gen_kwargs: Any,
    ) -> PredictionOutput:
        with self._generating_with(gen_kwargs):
            return super().predict(test_dataset, ignore_keys, metric_key_prefix)

    def prediction_step(
        self,
        model: Any,
        inputs: Any,
        prediction_loss_only: bool,
        ignore_keys: list[str] | None = None,
        **gen_kwargs: Any,
    ) -> tuple[Any, Any, Any]:
        """With `predict_with_generate`, the batch's loss, generated ids and labels."""
        self._refuse_other_model(model)
        step = functools.partial(
            self._default_step, inputs, prediction_loss_only, ignore_keys, gen_kwargs
        )
        return self._step_for_script(step, inputs)

    def _default_step(
        self,
        inputs: Any,
        is_loss_only: bool,
        ignore_keys: list[str] | None,
        settings: Mapping[str, Any] | None = None,
    ) -> StepResult:
        if is_loss_only or not self.args.predict_with_generate:
            return self._step_on_logits(inputs, is_loss_only, ignore_keys)
        labels, result = inputs.get("labels"), StepResult(None, None, None, 0)
        if labels is not None:
            result = self._step_on_logits(copy.copy(inputs), True, ignore_keys)
        if prepare := self._own_preparation():
            inputs = prepare(inputs)
        settings = dict(settings or self._gen_kwargs)
        if isinstance(self.args.generation_config, GenerationConfig):
            settings.setdefault("generation_config", self.args.generation_config)
        mask = inputs.get("attention_mask")
        ids = self.engine_model.generate(inputs["input_ids"], attention_mask=mask, **settings)
        labels = None if labels is None else self._widened(labels)
        return result._replace(predictions=self._widened(ids), labels=labels)

    def _widened(self, ids: Any) -> Any:
        """As in `transformers`, to the length that the model's own generation config allows."""
        config = self.engine_model.weights.generation_config or {}
        lengths = [config.get("max_length") or _USUAL_MAX_LENGTH]
        lengths.append((config.get("max_new_tokens") or 0) + 1)
        length = next((length for length in lengths if ids.shape[-1] < length), None)
        return ids if length is None else self._pad_tensors_to_max_len(ids, length)

    def _id_for_padding(self) -> int:
        tokenizer = self.processing_class
        ids = [getattr(tokenizer, name, None) for name in ("pad_token_id", "eos_token_id")]
        ids.append(self.engine_model.config.pad_token_id)
        return next((int(found) for found in ids if found is not None), 0)

    def _pad_tensors_to_max_len(self, tensor: Any, max_length: int) -> Any:
        gap = ((0, 0), (0, max_length - tensor.shape[-1]))
        return like(np.pad(to_numpy(tensor), gap, constant_values=self._id_for_padding()), tensor)

    def _prediction_padding(self) -> int:
        return (
            self._id_for_padding()
            if self.args.predict_with_generate
            else super()._prediction_padding()
        )
