"""The one line that names the settings which a script gave and yoke does not need."""

from collections.abc import Iterable

from yoke._native.handles import Options
from yoke._native.library import lib
from yoke._ranks import world

_is_announced: dict[str, bool] = {}


def add(*names: str) -> None:
    """Notes them for the next line."""
    _is_announced.update(dict.fromkeys(names, False))


def start_run() -> None:
    """From now on, lines name again what earlier ones have."""
    for name in [name for name, is_announced in _is_announced.items() if is_announced]:
        del _is_announced[name]


def announce(names: Iterable[str] = ()) -> None:
    """Process 0 names the noted ones, and those of these that the run has not named yet."""
    add(*(name for name in names if name not in _is_announced))
    options = Options({})
    for name in [name for name, is_announced in _is_announced.items() if not is_announced]:
        lib.yoke_options_add_needless(options, name)
        _is_announced[name] = True
    if world.place().process == 0:
        lib.yoke_options_log_needless(options)
