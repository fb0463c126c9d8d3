"""`TrainingArguments` and `Seq2SeqTrainingArguments`."""

import contextlib
import dataclasses
import datetime
import enum
import functools
import json
import logging
import math
import os
import sys
from typing import TYPE_CHECKING, Any

from yoke import _refusals
from yoke._arguments import fields, native, secrets
from yoke._arguments.record import Record
from yoke._arguments.setters import Setters
from yoke._arguments.types import ENUM_OF_FIELD, AcceleratorConfig, ParallelMode
from yoke._errors import UnsupportedError
from yoke._loop.state import AcceleratorState
from yoke._native.handles import Options
from yoke._native.library import lib
from yoke._ranks import environment, plugins, world
from yoke._training import gpus

_BATCH_OPTIONS = ("per_device_train_batch_size", "gradient_accumulation_steps")

# A script may change these during a run: the package reads them anew, or they change no result.
_FREE_DURING_RUN = {"prediction_loss_only", "eval_accumulation_steps", "run_name", "disable_tqdm"}

_LOG_LEVELS = {"detail": 15, "debug": 10, "info": 20, "warning": 30, "error": 40, "critical": 50}
_FOLLOWING_A_METRIC = ("reduce_lr_on_plateau", "greedy")


class _DistributedState(AcceleratorState):
    """Stands in for Accelerate's `PartialState`."""

    @functools.cached_property
    def distributed_type(self) -> Any:
        """Scripts for DeepSpeed set it."""
        return super().distributed_type

    @property
    def default_device(self) -> Any:
        return self.device

    def set_device(self) -> None:
        """Has nothing to do: each rank chooses its device as it starts."""


def _verbosity() -> int:
    return logging.getLogger("transformers").getEffectiveLevel()


def _for_json(name: object, value: Any) -> Any:
    if secrets.may_be_secret(name) and (name == "hub_token" or not isinstance(value, bool | None)):
        return f"<{str(name).upper()}>"
    if isinstance(value, enum.Enum):
        return value.value
    if hasattr(value, "to_dict") and not isinstance(value, type):
        value = value.to_dict()
    if isinstance(value, dict):
        return {key: _for_json(key, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_for_json("", item) for item in value]
    return str(value).removeprefix("torch.") if type(value).__name__ == "dtype" else value


class TrainingArguments(Record, Setters):
    """docs/options.md says of each option whether it is honoured, needless or refused."""

    default_optim = "adamw_torch_fused"
    is_torch_greater_or_equal_than_2_8 = True  # which is why `transformers` has that default
    framework = "pt"
    deepspeed_plugin = fsdp_plugin_args = None

    if TYPE_CHECKING:
        output_dir: str

        def __init__(self, output_dir: "str | os.PathLike[str]" = ..., **options: Any) -> None: ...

    def __post_init__(self) -> None:
        self._follow_renamed_fields()
        self._derive(
            output_dir=os.path.expanduser(self.output_dir or "trainer_output"),
            accelerator_config=AcceleratorConfig.of(self.accelerator_config),
            report_to=self.trackers(),
            bf16=bool(self.bf16),
            fp16=bool(self.fp16),
        )
        self._read_environment()
        devices = native.device_options(self)
        world.join(devices["ddp_timeout"], self.use_cpu)
        gpus.find_share(devices)
        can_wait = _refusals.can_wait(self.native_only)
        with contextlib.suppress(*([UnsupportedError] if can_wait else [])):
            self.check_supported()
            self._follow_configs()
        self._derive_fields()

    def _read_environment(self) -> None:
        """What `accelerate launch` was told holds where the script says nothing."""
        plugins.load_weights_in_every_process()
        self._derive(use_cpu=self.use_cpu or environment.uses_cpu())
        precision = environment.mixed_precision()
        if precision in ("fp16", "bf16") and not (self.fp16 or self.bf16 or self.extra("fp32")):
            self._derive(**{precision: True})

    def _follow_configs(self) -> None:
        """Shows the script what `deepspeed`, `fsdp` and `accelerator_config` came to."""
        options = self.native_options()
        self._stage_of_config = options.get("zero_stage")
        self._derive(gradient_accumulation_steps=options.get("gradient_accumulation_steps", 1))

    def _derive_fields(self) -> None:
        """Those that `transformers` fills in, and that scripts and callbacks read."""
        self._derive(**{name: kind(getattr(self, name)) for name, kind in ENUM_OF_FIELD.items()})
        self._derive_intervals()
        follows_metric = self.lr_scheduler_type in _FOLLOWING_A_METRIC
        if (self.load_best_model_at_end or follows_metric) and self.metric_for_best_model is None:
            self._derive(metric_for_best_model="loss")
        if self.metric_for_best_model is not None and self.greater_is_better is None:
            self._derive(greater_is_better=self.seeks_greater())
        if self.disable_tqdm is None:
            is_quiet = "transformers" in sys.modules and _verbosity() > logging.WARNING
            self._derive(disable_tqdm=is_quiet)
        if self.torch_compile or self.torch_compile_mode or self.torch_compile_backend:
            backend = self.torch_compile_backend or "inductor"
            self._derive(torch_compile=True, torch_compile_backend=backend)
        if self.use_cpu:
            self._derive(dataloader_pin_memory=False)
        counted = str(self.include_num_input_tokens_seen).lower()
        included = [*(self.include_for_metrics or ())]
        included += ["inputs"] * (
            bool(self.include_inputs_for_metrics) and "inputs" not in included
        )
        self._derive(
            include_num_input_tokens_seen={"true": "all", "false": "no"}.get(counted, counted),
            include_for_metrics=included,
            debug=self.debug.split() if isinstance(self.debug, str) else self.debug or [],
        )

    def _derive_intervals(self) -> None:
        if self.eval_strategy != "no":
            self._derive(do_eval=True)
        if self.eval_strategy == "steps" and not self.eval_steps:
            self._derive(eval_steps=self.logging_steps)
        for name in ("logging_steps", "eval_steps", "save_steps"):  # a parser makes floats
            if isinstance(steps := getattr(self, name), float) and steps > 1 and steps.is_integer():
                self._derive(**{name: int(steps)})

    # What yoke makes of them.

    def _check_assignment(self, name: str, value: Any) -> None:
        if not _refusals.can_wait(self.native_only):
            native.check_value(name, value)

    def check_supported(self) -> None:
        """Raises UnsupportedError for whatever these arguments hold that yoke cannot honour."""
        self.needless_options()
        Options(self.native_options())
        for name in (*native.REFUSED, "optim"):
            native.check_value(name, getattr(self, name))

    def native_options(self) -> dict[str, Any]:
        """The library's options, without those that have their defaults."""
        return native.resolve(self).options

    def needless_options(self) -> list[str]:
        """The names of the settings that the script changed, and that yoke does not need."""
        return native.needless_among(self) + native.resolve(self).needless

    def seeks_greater(self) -> bool:
        """`greater_is_better`, or what the name of the metric implies."""
        names = ("metric_for_best_model", "greater_is_better")
        return bool(lib.yoke_greater_is_better(Options({n: getattr(self, n) for n in names})))

    def batch_options(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in (*_BATCH_OPTIONS, "dataloader_drop_last")}
        return options | {"global_batch_size": self.native_options().get("global_batch_size")}

    def length_column(self, dataset: Any) -> str | None:
        """The column that groups this dataset's rows, if not their own lengths. As in
        `transformers`, `remove_unused_columns` removes it first."""
        is_grouped = self.group_by_length or self.train_sampling_strategy == "group_by_length"
        has_it = self.length_column_name in (getattr(dataset, "column_names", None) or ())
        is_used = is_grouped and has_it and not self.remove_unused_columns
        return self.length_column_name if is_used else None

    def fixed_during_run(self) -> dict[str, Any]:
        """The fields that the engine reads once, as a run starts."""
        return {k: v for k, v in native.values_of(self).items() if k not in _FREE_DURING_RUN}

    def trackers(self) -> list[str]:
        names = [self.report_to] if isinstance(self.report_to, str) else list(self.report_to or ())
        return [name for name in names if name not in ("none", None)]

    # Devices and processes.

    @property
    def mixed_precision(self) -> str:
        return "fp16" if self.fp16 else "bf16" if self.bf16 else "no"

    @mixed_precision.setter
    def mixed_precision(self, precision: str) -> None:
        self.fp16, self.bf16 = precision == "fp16", precision == "bf16"

    @property
    def device(self) -> Any:
        return world.device(self.use_cpu)

    _setup_devices = device

    @property
    def n_gpu(self) -> int:
        """How many GPUs take a batch in this process. Those that share a split model count once."""
        count = 0 if self.use_cpu else gpus.share(self.extra("num_processes"))
        return min(count, 1) if self.extra("device_map") else count

    @property
    def _n_gpu(self) -> int:
        return self.n_gpu

    @_n_gpu.setter
    def _n_gpu(self, count: int) -> None:
        """Private in `transformers`, but scripts set it to 1 to train on one of several GPUs."""
        if 0 < count < self.n_gpu and self.world_size == 1:
            self._derive(num_processes=count)

    @functools.cached_property
    def distributed_state(self) -> AcceleratorState:
        return _DistributedState(self.mixed_precision, self.use_cpu, None, None)

    @property
    def parallel_mode(self) -> ParallelMode:
        if self.world_size > 1:
            return ParallelMode.DISTRIBUTED
        return ParallelMode.NOT_DISTRIBUTED if self.n_gpu > 1 else ParallelMode.NOT_PARALLEL

    @property
    def place_model_on_device(self) -> bool | None:
        return None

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
        return (self.local_process_index if self.save_on_each_node else self.process_index) == 0

    @property
    def should_log(self) -> bool:
        return (self.local_process_index if self.log_on_each_node else self.process_index) == 0

    @property
    def train_batch_size(self) -> int:
        return int(self.per_device_train_batch_size) * max(self.n_gpu, 1)

    @property
    def eval_batch_size(self) -> int:
        return int(self.per_device_eval_batch_size) * max(self.n_gpu, 1)

    @property
    def ddp_timeout_delta(self) -> datetime.timedelta:
        return datetime.timedelta(seconds=self.ddp_timeout)

    def main_process_first(
        self, local: bool = True, desc: str = "work"
    ) -> contextlib.AbstractContextManager[None]:
        return world.first_goes_first(local)

    def get_process_log_level(self) -> int:
        level = self.log_level if self.should_log else self.log_level_replica
        return _LOG_LEVELS.get(level) or _verbosity()

    def get_warmup_steps(self, num_training_steps: int) -> int:
        if self.warmup_steps >= 1:
            return int(self.warmup_steps)
        return math.ceil(num_training_steps * float(self.warmup_steps or self.warmup_ratio or 0))

    # As text, with no secret in it.

    def to_dict(self) -> dict[str, Any]:
        """The fields, and those of yoke's own options and of the older names that were given."""
        return {name: _for_json(name, value) for name, value in self._named_values().items()}

    def to_json_string(self) -> str:
        return json.dumps(self.to_dict(), indent=2, default=str)

    def to_sanitized_dict(self) -> dict[str, Any]:
        sizes = {"train_batch_size": self.train_batch_size, "eval_batch_size": self.eval_batch_size}
        values = self.to_dict() | sizes
        return {k: v if type(v) in (bool, int, float, str) else str(v) for k, v in values.items()}

    def __str__(self) -> str:
        lines = [f"{name}={value},\n" for name, value in sorted(self.to_dict().items())]
        return f"{type(self).__name__}(\n{''.join(lines)})"

    __repr__ = __str__


@dataclasses.dataclass(repr=False)
class Seq2SeqTrainingArguments(TrainingArguments):
    """With the settings by which `Seq2SeqTrainer` generates."""

    sortish_sampler: bool = False
    predict_with_generate: bool = False
    generation_max_length: int | None = None
    generation_num_beams: int | None = None
    generation_config: object | str | None = None

    if TYPE_CHECKING:

        def __init__(self, output_dir: "str | os.PathLike[str]" = ..., **options: Any) -> None: ...


fields.add_help(Seq2SeqTrainingArguments)
