"""A Trainer whose predictions may be generated texts."""

import contextlib
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

from yoke._models.generation import GenerationConfig
from yoke._training.arguments import Seq2SeqTrainingArguments
from yoke._training.evaluation import PredictionOutput
from yoke._training.trainer import Trainer


class Seq2SeqTrainer(Trainer):
    arguments_class = Seq2SeqTrainingArguments
    _generation: Mapping[str, Any] = MappingProxyType({})

    @contextlib.contextmanager
    def _generating_with(self, settings: dict[str, Any]) -> Iterator[None]:
        """They also hold in the inner calls of evaluate(), one for each of a dict of datasets."""
        outer = self._generation
        self._generation = {**outer, **settings}
        try:
            yield
        finally:
            self._generation = outer

    def evaluate(
        self,
        eval_dataset: Any = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
        **generation: Any,
    ) -> dict[str, float]:
        with self._generating_with(generation):
            return super().evaluate(eval_dataset, ignore_keys, metric_key_prefix)

    def predict(
        self,
        test_dataset: Any,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "test",
        **generation: Any,
    ) -> PredictionOutput:
        with self._generating_with(generation):
            return super().predict(test_dataset, ignore_keys, metric_key_prefix)

    def _predictions_of(
        self, ignore_keys: list[str] | None, inputs: Mapping[str, Any], outputs: Any
    ) -> Any:
        args = self.args
        if not args.predict_with_generate:
            return super()._predictions_of(ignore_keys, inputs, outputs)
        settings = {
            "max_length": args.generation_max_length,
            "num_beams": args.generation_num_beams,
            "generation_config": args.generation_config or GenerationConfig(),
            **self._generation,
        }
        ids = self.engine_model.generate(
            inputs["input_ids"], inputs.get("attention_mask"), **settings
        )
        return super()._predictions_of(None, inputs, ids)

    def _prediction_padding(self) -> int:
        if not self.args.predict_with_generate:
            return super()._prediction_padding()
        return self.engine_model.config.pad_token_id or 0
