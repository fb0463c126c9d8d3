"""`yoke run`."""

import os
import runpy
import sys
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


def _run_script(arguments: list[str]) -> None:
    script = arguments[0]
    if not os.path.exists(script):
        is_option = script.startswith("-")
        _wrong_usage(f"give the script before {script}" if is_option else f"there is no {script}")
    if script.endswith(".ipynb"):
        _wrong_usage(f"{script} is a notebook; start it with `import yoke; yoke.patch()`")
    sys.argv = arguments
    _set_first_path(os.path.dirname(os.path.realpath(script)))
    runpy.run_path(os.path.abspath(script), run_name="__main__")


def run(arguments: list[str]) -> None:
    """`arguments` are those after `run`. The script's exit status is the command's."""
    if not arguments:
        _wrong_usage("yoke run needs a script")
    if arguments[0] in ("-h", "--help"):
        print(_USAGE)
        return
    patch()
    if arguments[0] == "-m":
        _run_module(arguments[1:])
    else:
        _run_script(arguments)
