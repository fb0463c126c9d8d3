"""Saves several files into a folder as one change, and lists them there as yoke's."""

import contextlib
import os
from collections.abc import Iterator
from ctypes import byref, c_void_p
from pathlib import Path

from yoke._native.library import STOPPED, check, lib

_REPLACES, _SETS_ASIDE, _KEEPS_ALL = 0, 1, 3


@contextlib.contextmanager
def staged(
    folder: "str | os.PathLike[str]", replaces: bool = True, keeps_all: bool = False
) -> Iterator[Path]:
    """Gives a folder to write in. Unless it `replaces` them, others' files are set aside; and if it
    `keeps_all`, so are yoke's own."""
    save = c_void_p()
    policy = _KEEPS_ALL if keeps_all else _REPLACES if replaces else _SETS_ASIDE
    lib.yoke_save_begin(byref(save), folder, policy)
    try:
        yield Path(os.fsdecode(lib.yoke_save_staging(save)))
    except BaseException:
        lib.yoke_save_finish(save, STOPPED)
        raise
    check(lib.yoke_save_finish(save, 0))
