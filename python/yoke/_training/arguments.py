"""`TrainingArguments`, whose fields come from the library's table of options."""

import dataclasses
import enum
import itertools
import json
import os
from typing import TYPE_CHECKING, Any

from yoke._errors import UnsupportedError
from yoke._native.handles import Options
from yoke._native.hub_options import hide_tokens
from yoke._native.library import lib
from yoke._ranks import world

_GROUPS = ("Training", "Evaluation and logging", "Checkpoints", "Saving", "Device", "Ranks")
_FROM_OTHER_GROUPS = {"dropout", "weight_column", "train_sampling_strategy", "group_by_length"}
_FROM_OTHER_GROUPS |= {"exclusive_shards", "data_seed", "dataloader_drop_last"}
_OLDER_NAMES = {"evaluation_strategy": "eval_strategy", "no_cuda": "use_cpu"}
_TYPES = {"bool": bool, "int": int, "number": float}

# Fields that the package acts on, or that only the script reads.
_OWN: dict[str, tuple[Any, Any]] = {
    "do_train": (bool, False),
    "do_eval": (bool, False),
    "do_predict": (bool, False),
    "predict_with_generate": (bool, False),
    "remove_unused_columns": (bool, True),
    "label_names": (list[str] | None, None),
    "include_for_metrics": (list[str] | None, None),
    "dataloader_num_workers": (int, 0),
    "dataloader_pin_memory": (bool, True),
    "per_device_eval_batch_size": (int, 8),
    "report_to": (list[str] | str | None, "none"),
}


def _table() -> dict[str, Any]:
    options = (lib.yoke_option_at(None, index) for index in itertools.count())
    return {o.contents.name.decode(): o.contents for o in itertools.takewhile(bool, options)}


def _field(name: str, option: Any) -> tuple[Any, Any]:
    kind, text = _TYPES.get(option.type.decode(), str), option.default_value
    if name in ("fp16", "bf16"):  # False is not the same as unset
        return bool, None
    if text is None:
        return kind | None, None
    return kind, text.decode() if kind is str else json.loads(text)


_TABLE = _table()
_NATIVE = {
    name: _field(name, option)
    for name, option in sorted(_TABLE.items(), key=lambda item: item[0] != "output_dir")
    if (option.group.decode() in _GROUPS or name in _FROM_OTHER_GROUPS) and name not in _OWN
}


class _TakesOtherNames(type):
    """Also for a dataclass that a script derives, whose `__init__` is made anew."""

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        if not dataclasses.is_dataclass(cls) or not hasattr(cls.__init__, "__code__"):
            return super().__call__(*arguments, **options)
        options = {_OLDER_NAMES.get(name, name): value for name, value in options.items()}
        own = {field.name for field in dataclasses.fields(cls)}
        own |= set(cls.__init__.__code__.co_varnames)
        others = {name: options.pop(name) for name in list(options) if name not in own}
        if misplaced := others.keys() & _TABLE.keys():
            raise UnsupportedError(f"{min(misplaced)} is an option of the yoke command; remove it")
        Options(others)
        made = super().__call__(*arguments, **options)
        vars(made).update(others)
        return made


if TYPE_CHECKING:

    class _Fields:
        output_dir: str
        report_to: list[str]
        metric_for_best_model: str | None

        def __init__(self, output_dir: "str | os.PathLike[str]" = ..., **options: Any) -> None: ...
        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

else:
    _Fields = dataclasses.make_dataclass(
        "_Fields",
        [(name, *field) for name, field in (_NATIVE | _OWN).items()],
        namespace={"__post_init__": lambda self: None},
    )


class TrainingArguments(_Fields, metaclass=_TakesOtherNames):
    """docs/options.md has the fields. One that yoke cannot honour is an error."""

    push_to_hub = False

    def __post_init__(self) -> None:
        self.output_dir = os.path.expanduser(self.output_dir or "trainer_output")
        self.report_to = _trackers(self.report_to)
        if loading := getattr(self, "model_init_kwargs", None):  # SFTConfig has them
            vars(self)["model_init_kwargs"] = hide_tokens(loading)
        if self.load_best_model_at_end and self.metric_for_best_model is None:
            self.metric_for_best_model = "loss"
        if set(self.include_for_metrics or ()) - {"inputs"}:
            raise UnsupportedError("include_for_metrics can have only 'inputs'")
        Options(self.native_options())
        world.join(self.ddp_timeout)

    def native_options(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in _NATIVE}
        values = {k: v.value if isinstance(v, enum.Enum) else v for k, v in values.items()}
        options = {k: v for k, v in values.items() if v != _NATIVE[k][1] and v not in (None, {})}
        options["report_to"] = [
            name for name in _trackers(self.report_to) if name != "wandb"
        ] or None
        if self.per_device_eval_batch_size != _OWN["per_device_eval_batch_size"][1]:
            options["per_device_eval_batch_size"] = self.per_device_eval_batch_size
        return options | {"output_dir": self.output_dir}

    def reports_to_wandb(self) -> bool:
        return "wandb" in _trackers(self.report_to)

    @property
    def device(self) -> Any:
        return world.device(self.use_cpu)

    @property
    def n_gpu(self) -> int:
        count = 0 if self.use_cpu else world.gpu_count()
        return count if self.world_size == 1 else min(count, 1)

    @property
    def world_size(self) -> int:
        return world.place().processes

    @property
    def process_index(self) -> int:
        return world.place().process

    @property
    def local_process_index(self) -> int:
        return world.place().local_process

    @property
    def should_save(self) -> bool:
        return self.process_index == 0

    @property
    def should_log(self) -> bool:
        return self.process_index == 0

    @property
    def train_batch_size(self) -> int:
        return int(self.per_device_train_batch_size)

    @property
    def eval_batch_size(self) -> int:
        return int(self.per_device_eval_batch_size)

    def main_process_first(self, local: bool = True, desc: str = "") -> Any:
        return world.first_goes_first(local)

    def to_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]

    def to_json_string(self) -> str:
        return json.dumps(self.to_dict(), indent=2, default=str)


def _trackers(report_to: Any) -> list[str]:
    names = [report_to] if isinstance(report_to, str) else list(report_to or ())
    return [name for name in names if name != "none"]


@dataclasses.dataclass(kw_only=True)
class _Generation:
    generation_max_length: int | None = None
    generation_num_beams: int | None = None
    generation_config: Any = None


@dataclasses.dataclass
class Seq2SeqTrainingArguments(_Generation, TrainingArguments):
    if TYPE_CHECKING:

        def __init__(self, output_dir: "str | os.PathLike[str]" = ..., **options: Any) -> None: ...


def own_arguments(args: Any, kind: type[TrainingArguments]) -> Any:
    """`args` may be those of `transformers`, or None."""
    if isinstance(args, kind):
        return args
    if args is None:
        return kind()
    usual = type(args)(output_dir=args.output_dir)
    names = [field.name for field in dataclasses.fields(args) if field.init]
    given = {n: getattr(args, n) for n in names if getattr(args, n) != getattr(usual, n)}
    return kind(args.output_dir, **given)
