"""Makes pytest-timeout's limit hold for a test's processes too, and for calls into C."""

import contextlib
import faulthandler
import signal
import sys

import psutil
import pytest

GRACE_SECONDS = 30


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer(settings):
    result = yield
    fail_the_test = signal.getsignal(signal.SIGALRM)

    def expire(*arguments):
        """Leaving a `with Popen()` block would otherwise wait for the process that hangs."""
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        fail_the_test(*arguments)

    if callable(fail_the_test):
        signal.signal(signal.SIGALRM, expire)
    # Python runs no signal handler until a call into C returns, so this ends the whole process.
    faulthandler.dump_traceback_later(
        settings.timeout + GRACE_SECONDS, exit=True, file=sys.__stderr__
    )
    return result


@pytest.hookimpl(wrapper=True)
def pytest_timeout_cancel_timer():
    faulthandler.cancel_dump_traceback_later()
    return (yield)
