"""`TrainingArguments`, whose fields come from the library's table of options."""

import dataclasses
import enum
import itertools
import json
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from yoke._arrays import to_list
from yoke._errors import UnsupportedError
from yoke._native.handles import Options
from yoke._native.hub_options import hide_tokens
from yoke._native.library import lib
from yoke._native.structs import OptionInfo
from yoke._ranks import environment, world
from yoke._training import gpus

_GROUPS = ("Training", "Evaluation and logging", "Checkpoints", "Saving", "Device", "Ranks")
_FROM_OTHER_GROUPS = {"dropout", "weight_column", "train_sampling_strategy", "group_by_length"}
_FROM_OTHER_GROUPS |= {"exclusive_shards", "data_seed", "dataloader_drop_last"}
_FROM_OTHER_GROUPS |= {"class_weights", "positive_label"}
_OLDER_NAMES = {"evaluation_strategy": "eval_strategy", "no_cuda": "use_cpu"}
_TYPES = {"bool": bool, "int": int, "number": float}
_BATCH_OPTIONS = {"per_device_train_batch_size", "gradient_accumulation_steps"}
_BATCH_OPTIONS |= {"global_batch_size", "dataloader_drop_last"}

# A script may change these during a run: the package reads them anew, or they change no result.
_FREE_DURING_RUN = {"prediction_loss_only", "eval_accumulation_steps", "run_name", "disable_tqdm"}

# Fields of `transformers`' arguments that are none here. The library accepts the values that ask
# for nothing, and refuses the others. Any further name that a script sets is its own business.
_LACKED = """
    optim_target_modules average_tokens_across_devices bf16_full_eval fp16_full_eval tf32 debug
    gradient_checkpointing_kwargs torch_compile torch_compile_backend torch_compile_mode use_cache
    use_liger_kernel liger_kernel_config torch_empty_cache_steps log_level
    log_level_replica log_on_each_node logging_nan_inf_filter include_num_input_tokens_seen project
    trackio_space_id trackio_bucket_id trackio_static_space_id eval_do_concat_batches deepspeed
    eval_use_gather_object batch_eval_metrics save_on_each_node enable_jit_checkpoint push_to_hub
    hub_token hub_private_repo hub_model_id hub_strategy hub_always_push hub_revision fsdp
    fsdp_config ignore_data_skip restore_callback_states_from_checkpoint full_determinism
    accelerator_config parallelism_config dataloader_persistent_workers dataloader_in_order
    dataloader_prefetch_factor dataloader_multiprocessing_context length_column_name
    ddp_find_unused_parameters ddp_bucket_cap_mb ddp_broadcast_buffers skip_memory_metrics
    ddp_static_graph sortish_sampler include_inputs_for_metrics
""".split()  # noqa: SIM905

# Fields that the package acts on, or that only the script reads.
_OWN: dict[str, tuple[Any, Any]] = {
    "native_only": (bool, False),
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


def _table() -> dict[str, OptionInfo]:
    options = (lib.yoke_option_at(None, index) for index in itertools.count())
    return {o.contents.name.decode(): o.contents for o in itertools.takewhile(bool, options)}


def _field(name: str, option: OptionInfo) -> tuple[Any, Any]:
    """Its type and its default."""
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
    if (option.group.decode() in _GROUPS or name in _FROM_OTHER_GROUPS)
    and name not in _OWN
    and name not in ("loss_type", "token_metrics")
}


class _TakesOtherNames(type):
    """Lets the constructor take older names, and the options that yoke has no field for. As a
    metaclass it also serves a dataclass that a script derives, whose `__init__` is made anew."""

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        if not dataclasses.is_dataclass(cls) or not hasattr(cls.__init__, "__code__"):
            return super().__call__(*arguments, **options)
        options = {_OLDER_NAMES.get(name, name): value for name, value in options.items()}
        own = {field.name for field in dataclasses.fields(cls)}
        own |= set(cls.__init__.__code__.co_varnames)
        others = {name: options.pop(name) for name in list(options) if name not in own}
        if misplaced := others.keys() & _TABLE.keys():
            raise UnsupportedError(f"{min(misplaced)} is an option of the yoke command; remove it")
        Options(others)  # raises for a misspelt name, too
        made = super().__call__(*arguments, **options)
        vars(made).update(others)
        return made


if TYPE_CHECKING:

    class _Fields:
        output_dir: str
        report_to: list[str]
        metric_for_best_model: str | None
        greater_is_better: bool | None
        eval_steps: float | None
        use_cpu: bool
        include_for_metrics: list[str]
        lr_scheduler_kwargs: Any
        model_init_kwargs: dict[str, Any] | None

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

    def __setattr__(self, name: str, value: Any) -> None:
        name = _OLDER_NAMES.get(name, name)
        if name in _LACKED and name not in getattr(self, "__dataclass_fields__", ()):
            Options({name: value})
        super().__setattr__(name, value)

    def __post_init__(self) -> None:
        self.output_dir = os.path.expanduser(self.output_dir or "trainer_output")
        self.report_to = _trackers(self.report_to)
        if loading := getattr(self, "model_init_kwargs", None):  # SFTConfig has them
            self.model_init_kwargs = hide_tokens(loading)
        self.include_for_metrics = list(self.include_for_metrics or ())
        self._read_environment()
        Options(self.native_options())
        self._derive_fields()
        world.join(self.ddp_timeout)
        gpus.find_share(self.native_options())

    def _read_environment(self) -> None:
        """What `accelerate launch` was told holds where the script says nothing."""
        environment.refuse_plugins()
        self.use_cpu = self.use_cpu or environment.uses_cpu()
        precision = environment.mixed_precision()
        if precision in ("fp16", "bf16") and not (self.fp16 or self.bf16 or self.fp32):
            setattr(self, precision, True)

    def _derive_fields(self) -> None:
        """Those that `transformers` fills in, and that scripts and callbacks read."""
        if self.eval_strategy != "no":
            self.do_eval = True
        if self.eval_strategy == "steps" and not self.eval_steps:
            self.eval_steps = self.logging_steps
        if self.load_best_model_at_end and self.metric_for_best_model is None:
            self.metric_for_best_model = "loss"
        if self.metric_for_best_model is not None and self.greater_is_better is None:
            self.greater_is_better = self.seeks_greater()
        if isinstance(self.lr_scheduler_kwargs, str):
            self.lr_scheduler_kwargs = json.loads(self.lr_scheduler_kwargs)
        if self.use_cpu:
            self.dataloader_pin_memory = False

    def check_supported(self) -> None:
        """Raises UnsupportedError for whatever these arguments hold that yoke cannot honour."""
        Options(self.native_options())

    def native_options(self) -> dict[str, Any]:
        """The library's options, without those that have their defaults."""
        if set(self.include_for_metrics or ()) - {"inputs"}:
            raise UnsupportedError("include_for_metrics can have only 'inputs'")
        values = {name: _plain(getattr(self, name)) for name in _NATIVE}
        if values["max_grad_norm"] is None:
            values["max_grad_norm"] = 0
        if isinstance(weights := values["class_weights"], Mapping):
            values["class_weights"] = [f"{name}={weight}" for name, weight in weights.items()]
        values["eval_steps"] = values["eval_steps"] or None
        options = {k: v for k, v in values.items() if v != _NATIVE[k][1] and v not in (None, {})}
        options["report_to"] = [name for name in self.trackers() if name != "wandb"] or None
        if self.per_device_eval_batch_size != _OWN["per_device_eval_batch_size"][1]:
            options["per_device_eval_batch_size"] = self.per_device_eval_batch_size
        return options | {"output_dir": self.output_dir}

    def seeks_greater(self) -> bool:
        """`greater_is_better`, or what the name of the metric implies."""
        return bool(lib.yoke_greater_is_better(Options(self.native_options())))

    def batch_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _BATCH_OPTIONS}

    def fixed_during_run(self) -> dict[str, Any]:
        """The fields that the engine reads once, as a run starts."""
        return {n: _plain(getattr(self, n)) for n in _NATIVE if n not in _FREE_DURING_RUN}

    def trackers(self) -> list[str]:
        return _trackers(self.report_to)

    @property
    def mixed_precision(self) -> str:
        return "fp16" if self.fp16 else "bf16" if self.bf16 else "no"

    @property
    def device(self) -> Any:
        return world.device(self.use_cpu)

    @property
    def n_gpu(self) -> int:
        """How many GPUs take a batch in this process. Those that share a split model count once."""
        count = 0 if self.use_cpu else gpus.share(self.num_processes)
        return min(count, 1) if self.device_map else count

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
        return int(self.per_device_train_batch_size) * max(self.n_gpu, 1)

    @property
    def eval_batch_size(self) -> int:
        return int(self.per_device_eval_batch_size) * max(self.n_gpu, 1)

    def main_process_first(
        self, local: bool = True, desc: str = ""
    ) -> AbstractContextManager[None]:
        return world.first_goes_first(local)

    def to_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]

    def to_json_string(self) -> str:
        return json.dumps(self.to_dict(), indent=2, default=str)


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, enum.Enum) else to_list(value)


def _trackers(report_to: str | list[str] | None) -> list[str]:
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
