"""`yoke run`."""

import builtins
import os
import pkgutil
import runpy
import sys
from types import ModuleType, TracebackType
from typing import NoReturn

from yoke._patching.patch import patch

_USAGE = """\
Usage: yoke run SCRIPT.py [ARGUMENTS]
       yoke run -m MODULE [ARGUMENTS]

Runs a Python script as `python` would, with yoke's trainers, argument classes, Accelerator and
notebook_launcher in the place of those of transformers, TRL and Accelerate.

What yoke cannot run is handed to the real library; YOKE_NATIVE_ONLY=1 makes that an error.
Under a launcher: torchrun --nproc-per-node 2 -m yoke run SCRIPT.py"""


def _wrong_usage(text: str) -> NoReturn:
    print(f"error: {text}; see `yoke run --help`", file=sys.stderr)
    sys.exit(2)


def _set_first_path(folder: str) -> None:
    """Python put yoke's own place there, unless it was told to put none."""
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = folder


def _run_module(arguments: list[str]) -> None:
    if not arguments:
        _wrong_usage("-m needs a module's name")
    sys.argv = arguments
    _set_first_path(os.getcwd())
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


def _run_file(path: str) -> None:
    """Unlike under `runpy`, it stays `__main__` for its threads and its `atexit` functions."""
    with open(path, "rb") as file:
        code = pkgutil.read_code(file)  # None unless it is compiled already
        file.seek(0)
        code = code or compile(file.read(), path, "exec", dont_inherit=True)
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__file__=path, __cached__=None, __builtins__=builtins, __annotations__={})
    exec(code, vars(main))


def _run_script(arguments: list[str]) -> None:
    script = arguments[0]
    if not os.path.exists(script):
        is_option = script.startswith("-")
        _wrong_usage(f"give the script before {script}" if is_option else f"there is no {script}")
    if script.endswith(".ipynb"):
        _wrong_usage(f"{script} is a notebook; start it with `import yoke; yoke.patch()`")
    sys.argv = arguments
    _set_first_path(os.path.dirname(os.path.realpath(script)))
    if pkgutil.get_importer(script):  # a folder or a zip file
        runpy.run_path(script, run_name="__main__")
    else:
        _run_file(os.path.abspath(script))


def _hide_own_frames() -> None:
    """So that a traceback starts in the script."""
    show = sys.excepthook

    def show_scripts(
        kind: type[BaseException], error: BaseException, frames: TracebackType | None
    ) -> None:
        while frames and frames.tb_frame.f_globals.get("__name__") != __name__:
            frames = frames.tb_next
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        show(kind, error.with_traceback(frames), frames)

    sys.excepthook = show_scripts


def run(arguments: list[str]) -> None:
    """`arguments` are those after `run`. The script's exit status is the command's."""
    if not arguments:
        _wrong_usage("yoke run needs a script")
    if arguments[0] in ("-h", "--help"):
        print(_USAGE)
        return
    patch()
    try:
        if arguments[0] == "-m":
            _run_module(arguments[1:])
        else:
            _run_script(arguments)
    except (Exception, KeyboardInterrupt):
        _hide_own_frames()
        raise
