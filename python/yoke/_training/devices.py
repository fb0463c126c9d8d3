"""Puts Trainer's model on its devices for one call, with the options for that call."""

import contextlib
from collections.abc import Iterator
from typing import Any

from yoke._arrays import TorchDevice, TorchModule, loaded_torch
from yoke._models import quantized_layers
from yoke._models.engine import Engine
from yoke._models.model import PreTrainedModel
from yoke._models.stash import Stash

_SMALL_SHARE_OF_GPU = 0.05


@contextlib.contextmanager
def held(
    model: PreTrainedModel,
    options: dict[str, Any],
    stash: Stash | None = None,
    is_joint: bool = True,
    is_announced: bool = False,
) -> Iterator[Engine]:
    """Afterwards the weights are back on the host, and the optimizer's state is back in `stash`."""
    failure, filled = None, None
    engine = model.place(options, is_joint, is_announced)
    try:
        engine.use_trainer(engine.options)
        engine.is_held, engine.averages, engine.learns = True, False, options["do_train"]
        if stash:
            stash.restore(engine, continues=False)
            stash.check("set trainer.optimizer = None to start a new one, or resume a checkpoint")
        filled = stash
        yield engine
    except BaseException as error:
        is_signal = isinstance(error, KeyboardInterrupt | SystemExit) and not engine.team.failure
        failure = None if is_signal and engine.state().interrupted else error
        raise
    finally:
        engine.is_held = False
        model.release(failure, filled)


def _is_small(model: TorchModule, gpu: TorchDevice) -> bool:
    size = sum(parameter.numel() * parameter.element_size() for parameter in model.parameters())
    return bool(size <= _SMALL_SHARE_OF_GPU * loaded_torch().cuda.mem_get_info(gpu)[1])


def put_if_small(model: TorchModule, gpu: "TorchDevice | None") -> None:
    """Scripts count on Trainer to move their model to the GPU, where yoke has its own copy."""
    if gpu is not None and _is_small(model, gpu):
        quantized_layers.move(model, gpu)


@contextlib.contextmanager
def out_of_the_way(model: TorchModule, gpu: "TorchDevice | None") -> Iterator[None]:
    """Within, a large model leaves the GPU to the engine. Afterwards it is there, if it fits."""
    if gpu is None:
        yield
        return
    torch = loaded_torch()
    quantized_layers.move(model, gpu if _is_small(model, gpu) else "cpu")
    torch.cuda.empty_cache()
    yield
    try:
        quantized_layers.move(model, gpu)
    except torch.cuda.OutOfMemoryError:
        quantized_layers.move(model, "cpu")
