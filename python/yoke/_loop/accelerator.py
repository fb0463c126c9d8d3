"""Accelerator, for a training loop that the script runs itself. Each base class has one job."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from yoke._arrays import loaded_torch, need_torch
from yoke._handover.guard import guarded_by
from yoke._loop import deepspeed, loader, settings
from yoke._loop.collectives import Collectives
from yoke._loop.gradients import Gradients
from yoke._loop.handover import ACCELERATORS
from yoke._loop.processes import Context
from yoke._loop.saving import Saving
from yoke._loop.scaler import LossScaler
from yoke._loop.state import AcceleratorState, GradientState
from yoke._loop.tracking import Tracking, choose_trackers
from yoke._native.handles import Options
from yoke._ranks import accelerate_state, environment, world
from yoke._refusals import RefusedMethod


def _of_loaders(name: str) -> Any:
    """A property that stands for that field of `dataloader_config`."""
    return property(
        lambda self: getattr(self.dataloader_config, name, False),
        lambda self, value: setattr(self.dataloader_config, name, value),
    )


@guarded_by(ACCELERATORS)
class Accelerator(Saving, Gradients, Collectives, Tracking):
    """Beyond Accelerate's arguments it takes yoke's options about devices, such as `zero_stage`."""

    split_batches = _of_loaders("split_batches")
    dispatch_batches = _of_loaders("dispatch_batches")
    even_batches = _of_loaders("even_batches")
    use_seedable_sampler = _of_loaders("use_seedable_sampler")
    non_blocking = _of_loaders("non_blocking")
    use_stateful_dataloader = _of_loaders("use_stateful_dataloader")

    # What Accelerate has for back ends that yoke lacks, as it reads without them.
    fp8_backend = "NO"
    fp8_enabled = has_fp8_handler = delayed_fp8_autocast = False
    has_lomo_optimizer = is_composable_parallelism_enabled = False
    ao_recipe_handler = fp8_recipe_handler = msamp_recipe_handler = te_recipe_handler = None
    torch_device_mesh = None
    tensor_parallel_rank = pipeline_parallel_rank = context_parallel_rank = 0
    data_parallel_shard_rank = 0
    lomo_backward = RefusedMethod("use AdamW with backward()")
    deepspeed_ulysses_dl_adapter = RefusedMethod("use the prepared loader as it is")

    profile_handler: Any

    def __init__(
        self,
        device_placement: bool = True,
        split_batches: bool = False,
        mixed_precision: str | None = None,
        gradient_accumulation_steps: int = 1,
        cpu: bool = False,
        dataloader_config: Any = None,
        deepspeed_plugin: Any = None,
        fsdp_plugin: Any = None,
        torch_tp_plugin: Any = None,
        megatron_lm_plugin: Any = None,
        rng_types: list[Any] | None = None,
        log_with: Any = None,
        project_dir: settings.Folder | None = None,
        project_config: Any = None,
        gradient_accumulation_plugin: Any = None,
        step_scheduler_with_optimizer: bool = True,
        kwargs_handlers: list[Any] | None = None,
        dynamo_backend: Any = None,
        dynamo_plugin: Any = None,
        deepspeed_plugins: Any = None,
        parallelism_config: Any = None,
        *,
        exclusive_shards: bool = False,
        native_only: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        settings.refuse_parallelism(
            torch_tp_plugin=torch_tp_plugin,
            megatron_lm_plugin=megatron_lm_plugin,
            parallelism_config=parallelism_config,
        )
        self.device_placement, self.exclusive_shards = device_placement, exclusive_shards
        self.step_scheduler_with_optimizer, self.step = step_scheduler_with_optimizer, 0
        self.native_only, self.rng_types = native_only, rng_types or ["generator"]
        self.dataloader_config = settings.take_loader_config(
            dataloader_config, split_batches, options
        )
        self.project_configuration = settings.take_project_config(
            project_config, project_dir, options
        )
        self.gradient_state = GradientState(
            settings.accumulation(gradient_accumulation_steps, gradient_accumulation_plugin)
        )
        deepspeed_plugin = deepspeed.choose_plugin(deepspeed_plugin or deepspeed_plugins)
        of_plugin = self._follow_plugins(deepspeed_plugin, fsdp_plugin)
        handlers = settings.sort_handlers(kwargs_handlers)
        vars(self).update(handlers)
        precision = settings.take_precision(mixed_precision, options, of_plugin)
        self._use_cpu = cpu or environment.uses_cpu()
        self._options = of_plugin | settings.engine_options(options, precision, handlers)
        self._options["use_cpu"] = self._use_cpu
        Options(self._options | {"gradient_accumulation_steps": self.gradient_accumulation_steps})
        self.state = AcceleratorState(
            precision or "no", self._use_cpu, deepspeed_plugin, fsdp_plugin
        )
        self.native_amp = self.mixed_precision != "no"
        self.scaler = LossScaler(self._live_models) if precision == "fp16" else None
        self.log_with, self.trackers = choose_trackers(log_with, self.logging_dir), []

        if loaded_torch():  # the script may import Accelerate's logging or utilities only later
            accelerate_state.load()
        world.join(self._options.get("ddp_timeout"), self._use_cpu)
        if self.multi_device and (torch := loaded_torch()):  # for the script's own `.cuda()`
            torch.cuda.set_device(self.device)
        accelerate_state.share_settings(self.mixed_precision, deepspeed_plugin)
        settings.note_needless(
            self.dataloader_config,
            handlers["ddp_handler"],
            getattr(dynamo_plugin, "backend", dynamo_backend),
        )

    def __deepcopy__(self, memo: object) -> "Accelerator":
        """As in Accelerate, a copy of something that holds it shares it."""
        return self

    @property
    def mixed_precision(self) -> str:
        return self.state.mixed_precision

    @property
    def use_fp16(self) -> bool:
        """Of Accelerate's earlier releases, where it stood for any mixed precision."""
        return self.state.use_fp16

    @property
    def deepspeed_config(self) -> dict[str, Any] | None:
        return self.deepspeed_plugin.deepspeed_config if self.deepspeed_plugin else None

    @property
    def deepspeed_plugin(self) -> Any:
        return self.state.deepspeed_plugin

    @property
    def multi_device(self) -> bool:
        return bool(self.distributed_type == "MULTI_GPU")

    @property
    def data_parallel_rank(self) -> int:
        return self.process_index

    def verify_device_map(self, model: Any) -> bool:
        """Whether the model was loaded with its parts on several devices."""
        return len(getattr(self.unwrap_model(model), "hf_device_map", ())) > 1

    def maybe_context_parallel(
        self,
        buffers: object = None,
        buffer_seq_dims: object = None,
        no_restore_buffers: object = None,
    ) -> Context:
        """A row is never split between devices."""
        return contextlib.nullcontext()

    def skip_first_batches(self, dataloader: Any, num_batches: int = 0) -> Any:
        return loader.skip_first_batches(dataloader, num_batches)

    @contextlib.contextmanager
    def profile(self, profile_handler: Any = None) -> Iterator[Any]:
        """PyTorch's profiler. It sees the script's own operations, and not the engine's kernels."""
        handler = profile_handler or self.profile_handler
        torch = need_torch("accelerator.profile")
        with handler.build() if handler else torch.profiler.profile() as profiler:
            yield profiler
        if folder := getattr(handler, "output_trace_dir", None):
            os.makedirs(folder, exist_ok=True)
            profiler.export_chrome_trace(os.path.join(folder, f"profile_{self.process_index}.json"))
            self.wait_for_everyone()
