"""Puts Trainer's model on its devices for one call, with the options for that call."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from yoke._errors import UnsupportedError
from yoke._models.engine import Engine
from yoke._models.model import PreTrainedModel
from yoke._ranks import world
from yoke._training import data, mlflow

if TYPE_CHECKING:
    from yoke._training.trainer import Trainer

_FOR_SCORING = {"use_cpu", "fp32", "bf16", "fp16", "micro_batch_tokens", "max_memory"}
_FOR_SCORING |= {"num_processes", "zero_stage", "device_map", "ddp_backend", "ddp_timeout"}
_FOR_SCORING |= {"mlm_probability", "label_smoothing_factor", "prediction_loss_only"}
_FOR_SCORING |= {"per_device_eval_batch_size"}


def _options(trainer: "Trainer") -> dict[str, Any]:
    options: dict[str, Any] = trainer.args.native_options()
    if data.draws_masks(trainer.data_collator):
        options["mlm_probability"] = trainer.data_collator.mlm_probability
    return options


def scoring_options(trainer: "Trainer") -> dict[str, Any]:
    return {k: v for k, v in _options(trainer).items() if k in _FOR_SCORING} | {"do_train": False}


def training_options(trainer: "Trainer") -> dict[str, Any]:
    options = _options(trainer) | trainer.callback_handler.early_stopping_options()
    if metric := trainer.args.metric_for_best_model:
        options.setdefault("greater_is_better", not metric.endswith(("loss", "perplexity")))
    # From stage 2 on, every process would have to call the model equally often.
    calls_model = trainer.has_own_loss() and world.place().processes > 1
    if calls_model and options.setdefault("zero_stage", 1) > 1:
        raise UnsupportedError("with compute_loss and a launcher, zero_stage can be 0 or 1")
    options["report_to"] = mlflow.native_trackers(trainer.args)
    return options | {"do_train": True}


@contextlib.contextmanager
def held(model: PreTrainedModel, options: dict[str, Any]) -> Iterator[Engine]:
    """Afterwards the weights are back on the host."""
    failure = None
    engine = model.place(options, is_joint=True, is_announced=options["do_train"])
    try:
        engine.use_trainer(engine.options)
        engine.is_held, engine.averages, engine.learns = True, False, options["do_train"]
        yield engine
    except BaseException as error:
        is_signal = isinstance(error, KeyboardInterrupt | SystemExit) and not engine.team.failure
        failure = None if is_signal and engine.state().interrupted else error
        raise
    finally:
        engine.is_held = False
        model.release(failure)
