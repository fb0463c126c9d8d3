"""A Trainer whose predictions may be generated texts."""

from typing import Any

from yoke._models.generation import GenerationConfig
from yoke._training.arguments import Seq2SeqTrainingArguments
from yoke._training.evaluation import PredictionOutput
from yoke._training.trainer import Trainer


class Seq2SeqTrainer(Trainer):
    arguments_class = Seq2SeqTrainingArguments
    _generation: dict[str, Any] | None = None

    def evaluate(
        self,
        eval_dataset: Any = None,
        ignore_keys: Any = None,
        metric_key_prefix: str = "eval",
        **generation: Any,
    ) -> dict[str, float]:
        self._generation = generation
        return super().evaluate(eval_dataset, ignore_keys, metric_key_prefix)

    def predict(
        self,
        test_dataset: Any,
        ignore_keys: Any = None,
        metric_key_prefix: str = "test",
        **generation: Any,
    ) -> PredictionOutput:
        self._generation = generation
        return super().predict(test_dataset, ignore_keys, metric_key_prefix)

    def predictions_of(self, inputs: Any, outputs: Any) -> Any:
        args = self.args
        if not args.predict_with_generate:
            return super().predictions_of(inputs, outputs)
        settings = {
            "max_length": args.generation_max_length,
            "num_beams": args.generation_num_beams,
        }
        settings["generation_config"] = args.generation_config or GenerationConfig()
        return self.engine_model.generate(
            inputs["input_ids"], inputs.get("attention_mask"), **settings | (self._generation or {})
        )

    def prediction_padding(self) -> int:
        if not self.args.predict_with_generate:
            return super().prediction_padding()
        return self.engine_model.config.pad_token_id or 0
