"""Holds Ctrl-C back until the engine is at a point where it can stop."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

_USUAL: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
_USUAL[signal.SIGHUP] = signal.SIG_DFL
_NOTICE = b"\nstopping after this step; a second signal stops at once\n"

caught = 0
"""The signal that is being held back, or 0. Any thread may read it."""


def _raise(number: int) -> None:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def _catch(number: int, _: object) -> None:
    global caught
    if caught and number == signal.SIGHUP:  # both the terminal and the shell send one
        return
    if caught:
        _raise(number)
    caught = number
    with contextlib.suppress(OSError):  # the terminal may be gone
        os.write(2, _NOTICE)


@contextlib.contextmanager
def deferred(*numbers: signal.Signals) -> Iterator[None]:
    """Raises for the first signal at the end, and for a second at once. Own handlers stay."""
    global caught
    is_main = threading.current_thread() is threading.main_thread()
    taken = [n for n in numbers if is_main and signal.getsignal(n) == _USUAL[n]]
    for number in taken:
        signal.signal(number, _catch)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, _USUAL[number])
        if taken and caught:
            held, caught = caught, 0
            _raise(held)
