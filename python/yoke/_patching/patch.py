"""`yoke.patch()`. It imports none of the libraries, and swaps their names as they are imported."""

import multiprocessing.spawn
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from yoke import _refusals
from yoke._patching import libraries, names, unsloth


class _Finder:
    """Lets the other finders find a module, and has its names swapped once it has run."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in names.SWAPPED:
            return unsloth.find_spec(name)
        others = [f for f in sys.meta_path if f is not self and hasattr(f, "find_spec")]
        spec = next(filter(None, (other.find_spec(name, path, target) for other in others)), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_swap(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:
                libraries.patch_module(sys.modules[name])  # which a lazy package has replaced

        spec.loader.exec_module = execute_and_swap  # type: ignore[method-assign]
        return spec


class _PatchesWhenUnpickled:
    def __reduce__(self) -> tuple[Any, ...]:
        return patch, ()


def _patch_spawned_processes() -> None:
    """A process that `multiprocessing` spawns unpickles this data before it imports the script."""
    prepare = multiprocessing.spawn.get_preparation_data

    def prepare_and_patch(name: str) -> dict[str, Any]:
        return prepare(name) | {"yoke": _PatchesWhenUnpickled()}

    multiprocessing.spawn.get_preparation_data = prepare_and_patch


def _rebind(namespace: dict[str, Any]) -> None:
    """For a script or notebook that imported the classes before it called `patch()`."""
    for name, value in list(namespace.items()):
        if swapped := names.swapped_name_of(value):
            namespace[name] = names.own(swapped)
        elif isinstance(value, ModuleType) and value.__name__ in names.SWAPPED:
            libraries.patch_module(value)  # it may be one that its package has since replaced
        elif _is_subclass_of_real(value):
            warnings.warn(
                f"{name} was defined before yoke.patch(), and so runs in PyTorch; define it again",
                stacklevel=3,
            )


def _is_subclass_of_real(value: object) -> bool:
    is_scripts = isinstance(value, type) and value.__module__ == "__main__"
    return is_scripts and any(map(names.swapped_name_of, getattr(value, "__mro__", ())))


def patch() -> None:
    """Makes the trainers, their arguments, `Accelerator` and `notebook_launcher` that a script
    takes from `transformers`, TRL and Accelerate yoke's. Calling it again does no harm."""
    if not _refusals.is_patched:
        _refusals.is_patched = True
        sys.meta_path.insert(0, _Finder())
        _patch_spawned_processes()
    for name in names.SWAPPED:
        if (module := sys.modules.get(name)) is not None:
            libraries.patch_module(module)
    main, caller = vars(sys.modules["__main__"]), sys._getframe(1).f_globals
    _rebind(main)
    if caller is not main:
        _rebind(caller)
