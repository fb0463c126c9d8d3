"""Turns yoke's `TrainingArguments` and their kin into the real library's, in place."""

import dataclasses
import enum
import os
from typing import Any

from yoke._arguments import extras
from yoke._handover import announcement, classes
from yoke._handover.classes import ImpossibleError

# Options of yoke's own that change no result, and that PyTorch can do without.
_ONLY_TUNING = {"native_only", "zero_stage", "micro_batch_tokens", "max_memory", "max_shard_size"}
_ONLY_TUNING |= {"num_processes", "device_map", "ddp_comm_hook", "fp32", "predict_with_generate"}


def _plain(value: Any) -> Any:
    if not classes.is_yokes(type(value)):
        return value
    return value.value if isinstance(value, enum.Enum) else value.to_dict()


def _wishes(args: Any) -> dict[str, Any]:
    """What the script gave or set, and the defaults that its own subclass declares."""
    fields = {field.name: field for field in dataclasses.fields(args)}
    scripts_classes = [kind for kind in type(args).__mro__ if not classes.is_yokes(kind)]
    declared = {name for kind in scripts_classes for name in getattr(kind, "__annotations__", ())}
    wishes = {name: getattr(args, name) for name in declared & fields.keys()} | args.given_fields()
    # A parser gives every field, and None where the command line said nothing.
    unset = {name for name, field in fields.items() if field.default is None}
    return {k: _plain(v) for k, v in wishes.items() if v is not None or k not in unset}


def _in_todays_names(wishes: dict[str, Any], fields: set[str]) -> dict[str, Any]:
    """For the older names that the installed library has dropped."""
    older = {name: value for name, value in wishes.items() if name not in fields and value}
    today = {
        extras.RENAMED[name]: extras.renamed_value(name, value)
        for name, value in older.items()
        if name in extras.RENAMED
    }
    if "warmup_ratio" in older and not wishes.get("warmup_steps"):
        today["warmup_steps"] = older["warmup_ratio"]
    if "group_by_length" in older:
        today["train_sampling_strategy"] = "group_by_length"
    if "include_inputs_for_metrics" in older:
        today["include_for_metrics"] = ["inputs", *(wishes.get("include_for_metrics") or ())]
    if "max_seq_length" in older:
        today["max_length"] = older["max_seq_length"]
    if batches := {name: True for name in ("split_batches", "dispatch_batches") if name in older}:
        today["accelerator_config"] = (wishes.get("accelerator_config") or {}) | batches
    return {name: value for name, value in (wishes | today).items() if name in fields}


def check(args: Any) -> None:
    """Raises if the arguments ask for a result that only yoke can give."""
    for name, (_, default) in extras.OWN.items():
        if name not in _ONLY_TUNING and args.extra(name) != default:
            raise ImpossibleError(f"only yoke has {name}")


def _class_for(args: Any, original: type) -> type:
    """A script's subclass keeps its fields and methods."""
    if classes.is_yokes(type(args)):
        return original

    def pickle_as_original(self: Any, protocol: int) -> tuple[Any, ...]:
        return object.__new__, (original,), vars(self)

    def copy_as_itself(self: Any) -> Any:
        made = object.__new__(type(self))
        vars(made).update(vars(self))
        return made

    real_fields = vars(original)["__dataclass_fields__"]
    members = {
        "__dataclass_fields__": {field.name: field for field in dataclasses.fields(args)}
        | real_fields,
        "__reduce_ex__": pickle_as_original,
        "__copy__": copy_as_itself,
    }
    return classes.rebase(type(args), members)[0]


def hand_over(args: Any) -> None:
    """The script keeps its reference, and can still read whatever it could before."""
    original = classes.original_of(type(args))
    check(args)
    fields = {field.name for field in dataclasses.fields(original) if field.init}
    wishes = _wishes(args)
    keywords = _in_todays_names(wishes, fields)
    if announcement.has_only_cpu():
        keywords["use_cpu"] = True
    if wishes.get("logging_dir") and "logging_dir" not in fields:
        os.environ.setdefault("TENSORBOARD_LOGGING_DIR", os.fspath(wishes["logging_dir"]))
    names = [*args._older_fields, *extras.OWN, *vars(args)]
    others = {n: getattr(args, n) for n in names if not n.startswith("_") and n not in fields}
    kind = _class_for(args, original)

    announcement.make_room()
    real = original(**keywords)
    vars(args).clear()
    vars(args).update({name: _plain(v) for name, v in others.items() if not hasattr(real, name)})
    vars(args).update(vars(real))
    classes.set_class(args, kind)
