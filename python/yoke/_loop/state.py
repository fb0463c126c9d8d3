"""An Accelerator's `state` and `gradient_state`."""

from types import SimpleNamespace
from typing import Any

from yoke._loop.processes import Processes
from yoke._ranks import world
from yoke._refusals import RefusedMethod


class AcceleratorState(Processes):
    initialized = True
    debug = fork_launched = False
    dynamo_plugin = SimpleNamespace(backend="NO")
    device_mesh = megatron_lm_plugin = torch_tp_plugin = None

    get_deepspeed_plugin = RefusedMethod("read state.deepspeed_plugin")
    select_deepspeed_plugin = RefusedMethod("all models have the first plugin's zero_stage")

    def __init__(
        self, mixed_precision: str, use_cpu: bool, deepspeed_plugin: Any, fsdp_plugin: Any
    ) -> None:
        self.mixed_precision, self._use_cpu = mixed_precision, use_cpu
        self.deepspeed_plugin = self.deepspeed_plugins = deepspeed_plugin
        self.fsdp_plugin = fsdp_plugin

    @property
    def use_fp16(self) -> bool:
        return self.mixed_precision != "no"

    @property
    def backend(self) -> str | None:
        return world.torch_backend()

    def destroy_process_group(self, group: object = None) -> None:
        """Has nothing to do: yoke's connections close as the process exits."""

    def __repr__(self) -> str:
        return (
            f"yoke, process {self.process_index} of {self.num_processes} "
            f"(local index {self.local_process_index}, {self.distributed_type.value}), "
            f"device {world.device(self._use_cpu, is_final=False)}, "
            f"mixed precision: {self.mixed_precision}"
        )


class GradientState:
    """Where the loop is within a step, and within a loader."""

    initialized = True
    is_xla_gradients_synced = False

    def __init__(self, plugin_kwargs: dict[str, Any]) -> None:
        """`plugin_kwargs` are the fields of Accelerate's `GradientAccumulationPlugin`."""
        self.plugin_kwargs, self.sync_gradients = plugin_kwargs, True
        self.dataloader_references: list[Any] = [None]
        """The loaders that are being read, the innermost last."""

    @property
    def num_steps(self) -> int:
        return int(self.plugin_kwargs.get("num_steps", 1))

    @property
    def adjust_scheduler(self) -> bool:
        return bool(self.plugin_kwargs.get("adjust_scheduler", False))

    @property
    def sync_with_dataloader(self) -> bool:
        return bool(self.plugin_kwargs.get("sync_with_dataloader", True))

    @property
    def active_dataloader(self) -> Any:
        return self.dataloader_references[-1]

    @property
    def in_dataloader(self) -> bool:
        return self.active_dataloader is not None

    @property
    def end_of_dataloader(self) -> bool:
        return self.in_dataloader and bool(self.active_dataloader.end_of_dataloader)

    @property
    def remainder(self) -> int:
        return int(self.active_dataloader.remainder) if self.in_dataloader else -1

    def _set_sync_gradients(self, sync_gradients: bool) -> None:
        """Private in Accelerate, but loops that are modelled on its Trainer's call it."""
        self.sync_gradients = sync_gradients

    def __repr__(self) -> str:
        return (
            f"GradientState(num_steps={self.num_steps}, sync_gradients={self.sync_gradients}, "
            f"end_of_dataloader={self.end_of_dataloader})"
        )
