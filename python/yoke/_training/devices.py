"""Puts Trainer's model on its devices for one call, with the options for that call."""

import contextlib
from collections.abc import Iterator
from typing import Any

from yoke._models.engine import Engine
from yoke._models.model import PreTrainedModel

_FOR_SCORING = {"use_cpu", "fp32", "bf16", "fp16", "micro_batch_tokens", "max_memory"}
_FOR_SCORING |= {"num_processes", "zero_stage", "device_map", "ddp_backend", "ddp_timeout"}
_FOR_SCORING |= {"mlm_probability", "label_smoothing_factor", "prediction_loss_only"}
_FOR_SCORING |= {"per_device_eval_batch_size", "class_weights", "positive_label"}


def for_scoring(options: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in options.items() if k in _FOR_SCORING} | {"do_train": False}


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
