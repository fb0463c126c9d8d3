"""Puts Trainer's model on its devices for one call, with the options for that call."""

import contextlib
from collections.abc import Iterator
from typing import Any

from yoke._models.engine import Engine
from yoke._models.model import PreTrainedModel
from yoke._models.stash import Stash


@contextlib.contextmanager
def held(
    model: PreTrainedModel, options: dict[str, Any], stash: Stash | None = None
) -> Iterator[Engine]:
    """Afterwards the weights are back on the host, and the optimizer's state is back in `stash`."""
    failure, filled = None, None
    engine = model.place(options, is_joint=True, is_announced=options["do_train"])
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
