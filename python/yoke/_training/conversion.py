"""Makes a trainer's own arguments of those of `transformers`, of TRL or of another trainer."""

import dataclasses
from typing import Any

from yoke._training.arguments import TrainingArguments

# The launcher's variables give yoke the rank. TRL turns recomputation on unless told otherwise,
# and yoke does so by itself when memory is short.
_LEFT_TO_YOKE = {"transformers": {"local_rank"}, "trl": {"gradient_checkpointing"}}

# What `transformers` keeps in its arguments besides their fields.
_INTERNAL = {"distributed_state", "mixed_precision"}


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _fields(kind: type) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for field in dataclasses.fields(kind) if field.init}


def _library_defaults(args: Any) -> dict[str, Any]:
    """The usual value of each field that the libraries declare, so not of a script's own."""
    kinds = [kind for kind in type(args).__mro__ if _package(kind) in _LEFT_TO_YOKE]
    if not kinds:
        return {}
    # The root class derives some of its values. TRL's cannot be made with its defaults on a CPU.
    usual = kinds[-1](output_dir=args.output_dir, use_cpu=args.use_cpu)
    declared = {name: field.default for name, field in _fields(kinds[0]).items()}
    return declared | {name: getattr(usual, name) for name in _fields(kinds[-1])}


def _convert(args: Any, kind: type[TrainingArguments]) -> TrainingArguments:
    """A field that `kind` has keeps its value, whatever either class's default is."""
    if not dataclasses.is_dataclass(args):
        raise TypeError(f"args is a {type(args).__name__}; give TrainingArguments")
    values = {name: getattr(args, name) for name in _fields(type(args))}
    defaults, own = _library_defaults(args), _fields(kind)
    for package in map(_package, type(args).__mro__):
        for name in _LEFT_TO_YOKE.get(package, ()):
            values.pop(name, None)
    given = {name: value for name, value in values.items() if name in own}
    if defaults:  # in `transformers`, False means unset
        given |= {name: given[name] or None for name in ("fp16", "bf16")}
    given |= {n: v for n, v in values.items() if n not in own and v != defaults.get(n, v)}
    converted = kind(**given)
    vars(converted).update({n: v for n, v in values.items() if n not in own | defaults})
    return converted


class GivenArguments:
    """The arguments that a script gave a trainer, which it may go on changing."""

    def __init__(self, args: Any, kind: type[TrainingArguments]) -> None:
        self._given = kind() if args is None else args
        self._own = self._given if isinstance(self._given, kind) else _convert(args, kind)
        self._seen = {name: getattr(self._given, name) for name in _fields(type(self._given))}

    def current(self) -> TrainingArguments:
        """As the trainer's own kind, with whatever the script has set on the original since."""
        if self._own is not self._given:
            for name, value in vars(self._given).items():
                is_public = not name.startswith("_") and name not in _INTERNAL
                if is_public and value is not self._seen.get(name):
                    setattr(self._own, name, value)
                    self._seen[name] = value
        return self._own
