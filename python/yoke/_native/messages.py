"""Brings the library's messages to `sys.stderr`, which in a notebook is not the process's own."""

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator

from yoke._native.library import in_python_terms, lib
from yoke._native.structs import LogHandler

_WARNING = 1

stream_is_lost = threading.Event()
"""Set when nothing reads `sys.stderr` any more."""


def show(line: str) -> None:
    try:
        if sys.stderr is not None:
            print(line, file=sys.stderr, flush=True)
    except BrokenPipeError:
        stream_is_lost.set()
    except OSError:  # a full disk or a lost terminal under the log must not cost the run
        pass


class _Route(threading.local):
    def __init__(self) -> None:
        self.deliver: Callable[[str], None] = show
        self.seen: set[str] | None = None
        self.repeats_facts = False


route = _Route()


def _handle(level: int, text: bytes, _: object) -> None:
    line = ("warning: " if level == _WARNING else "") + in_python_terms(text)
    if route.seen is not None:
        if line in route.seen and (level == _WARNING or not route.repeats_facts):
            return
        route.seen.add(line)
    route.deliver(line)


_handler = LogHandler(_handle)
lib.yoke_log_set_handler(_handler, None)
atexit.register(lib.yoke_log_set_handler, None, None)


@contextlib.contextmanager
def once(seen: set[str], repeats_facts: bool = False) -> Iterator[None]:
    """Drops the thread's messages that are in `seen`; or with `repeats_facts`, only warnings."""
    route.seen, route.repeats_facts = seen, repeats_facts
    try:
        yield
    finally:
        route.seen = None


@contextlib.contextmanager
def with_bar() -> Iterator[None]:
    """On a terminal, lets the library write there itself, so that it can redraw a line."""
    if sys.stderr is sys.__stderr__ and os.isatty(2):
        lib.yoke_log_set_handler(None, None)
    try:
        yield
    finally:
        lib.yoke_log_set_handler(_handler, None)
