"""One process of `notebook_launcher`."""

import contextlib
import ctypes
import importlib
import pickle
import signal
import sys
import traceback
from multiprocessing.connection import Connection

import cloudpickle

from yoke import _seeds
from yoke._patching.patch import patch
from yoke._training import notebook

_SET_PARENT_DEATH_SIGNAL = 1


def _run(connection: Connection) -> None:
    job = connection.recv()
    sys.argv = job["argv"]
    if job["is_patched"]:
        patch()
    if job["draws"]:
        notebook.relay = lambda *content: connection.send(("draw", *content))
    if job["random"]["torch"]:
        importlib.import_module("torch")
    function, arguments = pickle.loads(job["work"])
    _seeds.restore(job["random"])
    function(*arguments)


def main() -> None:
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    connection = Connection(int(sys.argv[1]))
    try:
        _run(connection)
    except BaseException as error:
        if isinstance(error, SystemExit) and not error.code:
            return
        sys.last_value = error  # for the other ranks to hear of as this process exits
        data = b""
        with contextlib.suppress(Exception):
            data = cloudpickle.dumps(error)
        connection.send(("failure", data, traceback.format_exc()))
        sys.exit(1)


if __name__ == "__main__":
    main()
