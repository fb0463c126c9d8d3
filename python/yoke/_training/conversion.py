"""Makes a trainer's own arguments of those of `transformers`, of TRL or of another trainer."""

import dataclasses
from typing import Any

from yoke._arguments import extras
from yoke._ranks import needless
from yoke._training.arguments import TrainingArguments

# The launcher's variables give yoke the rank. TRL turns recomputation on unless told otherwise,
# and yoke does so by itself when memory is short.
_LEFT_TO_YOKE = {"transformers": {"local_rank"}, "trl": {"gradient_checkpointing"}}

# What `transformers` keeps in its arguments besides their fields.
_INTERNAL = {"distributed_state", "mixed_precision", "deepspeed_plugin", "fsdp_plugin_args"}


def _fields(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.init]


def _wishes(args: Any) -> dict[str, Any]:
    """The values of its fields and extras, without those that say nothing about the script."""
    if TrainingArguments in type(args).__mro__:
        values = {
            name: getattr(args, name) for name in args._names_to_copy() if hasattr(args, name)
        }
    else:
        values = {name: getattr(args, name) for name in _fields(type(args))}
        values = {k: v for k, v in values.items() if v or k not in ("fp16", "bf16")}
    for base in type(args).__mro__:
        for name in _LEFT_TO_YOKE.get(base.__module__.partition(".")[0], ()):
            values.pop(name, None)
    if values.get("use_cpu"):
        values.pop("dataloader_pin_memory", None)
    return values


def _convert(args: Any, kind: type[TrainingArguments]) -> TrainingArguments:
    """A field that `kind` has keeps its value, whatever either class's default is. Any other field
    is the script's business, as it is to the real trainers."""
    if not dataclasses.is_dataclass(args):
        raise TypeError(f"args is a {type(args).__name__}; give TrainingArguments")
    values, declared = _wishes(args), _fields(type(args))
    taken = {*_fields(kind), *kind._older_fields} | (extras.OWN.keys() - declared)
    converted = kind(**{name: value for name, value in values.items() if name in taken})
    others = {name: value for name, value in values.items() if name not in taken}
    converted._scripts_names = frozenset(others) | getattr(args, "_scripts_names", frozenset())
    vars(converted).update(others)
    return converted


class GivenArguments:
    """The arguments that a script gave a trainer, which it may go on changing."""

    def __init__(self, args: Any, kind: type[TrainingArguments]) -> None:
        needless.start_run()
        self._given, self._kind = kind() if args is None else args, kind
        self._take()

    def _take(self) -> None:
        is_own = self._kind in type(self._given).__mro__  # isinstance() takes the real ones too
        self._own = self._given if is_own else _convert(self._given, self._kind)
        self._seen = {name: getattr(self._given, name) for name in _fields(type(self._given))}

    def original(self) -> Any:
        return self._given

    def current(self) -> TrainingArguments:
        """As the trainer's own kind, with whatever the script has set on the original since."""
        if self._kind not in type(self._own).__mro__:  # another trainer has handed them over
            self._take()
        if self._own is not self._given:
            for name, value in vars(self._given).items():
                is_public = not name.startswith("_") and name not in _INTERNAL
                if is_public and value is not self._seen.get(name):
                    setattr(self._own, name, value)
                    self._seen[name] = value
        return self._own
