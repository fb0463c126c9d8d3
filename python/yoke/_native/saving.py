"""Saves several files into a folder as one change, and lists them there as yoke's."""

import contextlib
import os
from collections.abc import Iterator
from ctypes import byref, c_void_p
from pathlib import Path

from yoke._native.library import STOPPED, check, lib

_REPLACES, _SETS_ASIDE = 0, 1


@contextlib.contextmanager
def staged(folder: "str | os.PathLike[str]", replaces: bool = True) -> Iterator[Path]:
    """Gives a folder to write in. Unless it `replaces` them, others' files are set aside."""
    save = c_void_p()
    lib.yoke_save_begin(byref(save), folder, _REPLACES if replaces else _SETS_ASIDE)
    try:
        yield Path(os.fsdecode(lib.yoke_save_staging(save)))
    except BaseException:
        lib.yoke_save_finish(save, STOPPED)
        raise
    check(lib.yoke_save_finish(save, 0))
