"""Makes `import unsloth` give yoke's stand-ins, whether or not Unsloth is installed."""

import importlib
from importlib.machinery import ModuleSpec
from types import ModuleType

_HOMES = {"unsloth": "yoke._unsloth", "unsloth.chat_templates": "yoke._unsloth.chat_templates"}


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        """A plain one will do."""

    def exec_module(self, module: ModuleType) -> None:
        home = importlib.import_module(_HOMES[module.__name__])
        vars(module).update({name: getattr(home, name) for name in home.__all__})
        module.__file__ = home.__file__  # which the error for any other name then shows


def find_spec(name: str) -> ModuleSpec | None:
    if name not in _HOMES:
        return None
    return ModuleSpec(name, _Loader(), is_package="." not in name)  # type: ignore[arg-type]
