"""Arguments as the library's options."""

import dataclasses
import enum
import math
from collections.abc import Mapping
from typing import Any

from yoke import _refusals
from yoke._arguments import extras
from yoke._arguments.fields import Fields
from yoke._arguments.record import Record
from yoke._arguments.types import AcceleratorConfig
from yoke._arrays import to_list
from yoke._errors import UnsupportedError
from yoke._native import catalog
from yoke._native.handles import Options
from yoke._ranks import plugins

LARGEST_COUNT = 2**31 - 1
_NAMES = [field.name for field in dataclasses.fields(Fields)] + [*extras.OWN, *extras.OLDER]

# The package acts on these itself, or only the script reads them.
_NOT_FOR_LIBRARY = {"do_train", "do_eval", "do_predict", "predict_with_generate", "report_to"}
_NOT_FOR_LIBRARY |= {"bf16_full_eval", "fp16_full_eval"}

HONOURED = [n for n in _NAMES if catalog.kind_of(n) == "honoured" and n not in _NOT_FOR_LIBRARY]
REFUSED = [name for name in _NAMES if catalog.kind_of(name) == "refused"]
_DEFAULTS = {name: catalog.default_of(name) for name in HONOURED}
_DEFAULTS["per_device_eval_batch_size"] = Fields.per_device_eval_batch_size

_COUNTS = ["logging_steps", "eval_steps", "save_steps", "eval_delay", "max_steps", "ddp_timeout"]
_COUNTS += ["save_total_limit", "eval_accumulation_steps"]
_CONFIGS = ("deepspeed", "fsdp", "fsdp_config", "accelerator_config")
_TO_RESOLVE = {*_CONFIGS, "split_batches", "average_tokens_across_devices"}

# A DeepSpeed config must agree with these even at their defaults, since the script can read them.
_SEEN_BY_SCRIPT = ["per_device_train_batch_size", "gradient_accumulation_steps", "max_grad_norm"]
_SEEN_BY_SCRIPT += ["learning_rate", "weight_decay"]

_PLAIN = {type(None), bool, int, float, str}
_NATIVE_TRACKERS = ("tensorboard", "mlflow", "all")


def plain(value: Any) -> Any:
    return value.value if isinstance(value, enum.Enum) else to_list(value)


def values_of(args: Record) -> dict[str, Any]:
    """The value of each option that the library honours."""
    values = _DEFAULTS | {name: value for name, value in vars(args).items() if name in _DEFAULTS}
    values |= {
        name: args.extra(name) for name in extras.OWN.keys() & vars(args).keys() & values.keys()
    }
    values |= {name: plain(value) for name, value in values.items() if type(value) not in _PLAIN}
    values["accelerator_config"] = AcceleratorConfig.of(args.accelerator_config).changes()
    return values


def _is_not_positive(value: object) -> bool:
    return isinstance(value, int | float) and value <= 0


def _translate_counts(values: dict[str, Any]) -> None:
    """Scripts say "never" or "no limit" with 0, a negative number or a huge one."""
    for name in ("eval_steps", "eval_accumulation_steps", "save_total_limit", "max_steps"):
        if _is_not_positive(values[name]):
            values[name] = None
    if _is_not_positive(values["save_steps"]):
        values["save_steps"] = LARGEST_COUNT if values["save_strategy"] == "steps" else None
    if _is_not_positive(values["logging_steps"]) and values["logging_strategy"] != "steps":
        values["logging_steps"] = None
    if values["max_steps"]:  # which overrules it
        values["num_train_epochs"] = None
    if _is_not_positive(values["num_train_epochs"]):
        raise UnsupportedError("yoke needs num_train_epochs or max_steps to be above 0")
    for name in _COUNTS:
        if isinstance(values[name], int | float):
            values[name] = min(values[name], LARGEST_COUNT)


def _translate(values: dict[str, Any]) -> None:
    _translate_counts(values)
    if not 0 < float(values["max_grad_norm"] or 0) < math.inf:
        values["max_grad_norm"] = 0
    if values["warmup_steps"]:  # as in `transformers` 4
        values["warmup_ratio"] = None
    if isinstance(weights := values["class_weights"], Mapping):
        values["class_weights"] = [f"{name}={weight}" for name, weight in weights.items()]
    if isinstance(values["fsdp"], list | tuple):
        values["fsdp"] = [plain(word) for word in values["fsdp"]]


def _changed_options(args: Record) -> dict[str, Any]:
    values = values_of(args)
    _translate(values)
    if _refusals.is_patched:  # Trainer leaves it to the script to pass this to train()
        values["resume_from_checkpoint"] = None
    values |= {name: values[name] or None for name in _CONFIGS}
    options = {k: v for k, v in values.items() if v != _DEFAULTS[k] and v not in (None, "", {})}
    # Turning the device's default precision off is not the same as leaving it open.
    options |= {n: False for n in ("bf16", "fp16") if args._given.get(n) is False and not values[n]}
    if not options.keys() & {"deepspeed", "fsdp"}:
        options |= plugins.launchers_configs()
    if "deepspeed" in options:
        options |= {name: values[name] for name in _SEEN_BY_SCRIPT}
    return options


def resolve(args: Any) -> catalog.Resolved:
    """Without the options that have their defaults."""
    options, needless = _changed_options(args), list[str]()
    if options.keys() & _TO_RESOLVE:
        options, needless = catalog.resolve(options, args.world_size * max(args.n_gpu, 1))
    options["report_to"] = [name for name in args.trackers() if name in _NATIVE_TRACKERS] or None
    return catalog.Resolved(options | {"output_dir": args.output_dir}, needless)


def check_value(name: str, value: Any) -> None:
    """Raises UnsupportedError if yoke cannot honour that value, whatever the other options are."""
    if name == "optim" and value == "schedule_free_adamw":
        raise UnsupportedError("yoke has optim='schedule_free_adamw' only for a loop of your own")
    is_limited = name in REFUSED or "refused_values" in catalog.CATALOG.get(name, ())
    if is_limited and value not in ("", [], ()):
        Options({name: value})


def device_options(args: Record) -> dict[str, Any]:
    """Those that decide which devices a process has."""
    options = {name: args.extra(name) for name in ("num_processes", "device_map")}
    timeout = args.ddp_timeout and min(args.ddp_timeout, LARGEST_COUNT)
    return options | {
        "use_cpu": args.use_cpu,
        "ddp_timeout": timeout,
        "local_rank": args.local_rank,
    }


def needless_among(args: Record) -> list[str]:
    """Checks their values too. What `__post_init__` derived is not the script's wish."""
    fields = args.__dataclass_fields__.values()
    wishes = {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}
    wishes |= args._given
    names = [name for name in wishes if catalog.kind_of(name) == "needless"]
    names = [name for name in names if args._is_yokes(name) or name in args._other_keywords]
    return catalog.resolve({name: wishes[name] for name in names}, ranks=0).needless
