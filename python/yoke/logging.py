"""`accelerate.logging`, for a script that does without Accelerate."""

import logging
import os
from typing import TYPE_CHECKING, Any

from yoke._ranks import world

__all__ = ["MultiProcessAdapter", "get_logger"]

if TYPE_CHECKING:
    _Adapter = logging.LoggerAdapter[logging.Logger]
else:
    _Adapter = logging.LoggerAdapter


class MultiProcessAdapter(_Adapter):
    """Logs in process 0 alone, unless a call has `main_process_only=False`. With `in_order=True`,
    every process must make the call, and they log in turn."""

    def __init__(self, logger: logging.Logger, extra: dict[str, object] | None = None) -> None:
        super().__init__(logger, extra)
        self._warned: set[str] = set()

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        main_process_only = kwargs.pop("main_process_only", True)
        in_order = kwargs.pop("in_order", False)
        own = world.place()
        kwargs["stacklevel"] = kwargs.get("stacklevel", 1) + 1
        for turn in range(own.processes) if in_order else [0 if main_process_only else own.process]:
            if turn == own.process:
                self.logger.log(level, f"[RANK {own.process}] {msg}", *args, **kwargs)
            if in_order:
                world.barrier()

    def warning_once(self, msg: object, *args: object, **kwargs: Any) -> None:
        if (key := repr((msg, args))) not in self._warned:
            self._warned.add(key)
            kwargs.setdefault("stacklevel", 2)
            self.warning(msg, *args, **kwargs)


def get_logger(name: str, log_level: str | None = None) -> MultiProcessAdapter:
    """`log_level`, or else ACCELERATE_LOG_LEVEL, also becomes the root logger's."""
    logger = logging.getLogger(name)
    if level := log_level or os.environ.get("ACCELERATE_LOG_LEVEL"):
        logger.setLevel(level.upper())
        logging.root.setLevel(level.upper())
    return MultiProcessAdapter(logger)
