"""Accelerator, for a training loop that the script runs itself."""

import contextlib
import copy
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np

from yoke._arrays import (
    TorchDevice,
    TorchModule,
    TorchTensor,
    as_kind,
    concatenate,
    is_nested,
    like,
    map_arrays,
    need_torch,
    to_numpy,
)
from yoke._errors import UnsupportedError
from yoke._loop import state_files
from yoke._loop.loader import PreparedLoader
from yoke._loop.optimizer import AdamW
from yoke._loop.schedules import PreparedScheduler
from yoke._models.adoption import AdoptedModel
from yoke._models.batches import missing_labels
from yoke._models.model import PreTrainedModel
from yoke._models.parameters import Parameter
from yoke._native.handles import Options
from yoke._ranks import environment, loading, world

_PRECISIONS = {None: {}, "no": {"fp32": True}, "fp16": {"fp16": True}, "bf16": {"bf16": True}}
_OPTIONS = {"num_processes", "zero_stage", "device_map", "ddp_backend", "ddp_timeout", "dropout"}
_OPTIONS |= {"micro_batch_tokens", "max_memory", "gradient_checkpointing", "ddp_comm_hook"}


Context = contextlib.AbstractContextManager[None]


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any], /) -> object: ...


class Accelerator:
    """`options` are those of yoke about devices and ranks, such as `zero_stage`."""

    def __init__(
        self,
        device_placement: bool = True,
        split_batches: bool = False,
        mixed_precision: str | None = None,
        gradient_accumulation_steps: int = 1,
        cpu: bool = False,
        exclusive_shards: bool = False,
        step_scheduler_with_optimizer: bool = True,
        **options: Any,
    ) -> None:
        environment.refuse_plugins()
        self.mixed_precision = (mixed_precision or "").lower() or environment.mixed_precision()
        if self.mixed_precision not in _PRECISIONS:
            raise ValueError(f"mixed_precision is {self.mixed_precision!r}; use no, fp16 or bf16")
        # As in Accelerate, these two variables overrule the arguments.
        cpu = cpu or environment.uses_cpu()
        gradient_accumulation_steps = (
            environment.accumulation_steps() or gradient_accumulation_steps
        )
        for name, value in options.items():
            if name not in _OPTIONS and value:
                raise UnsupportedError(f"Accelerator in yoke has no {name}; remove it")
        self._options = {name: value for name, value in options.items() if name in _OPTIONS}
        self._options |= _PRECISIONS[self.mixed_precision] | {"use_cpu": cpu}
        Options(self._options | {"gradient_accumulation_steps": gradient_accumulation_steps})
        self.device_placement, self.split_batches = device_placement, split_batches
        self.exclusive_shards = exclusive_shards
        self.gradient_accumulation_steps = gradient_accumulation_steps
        self.step_scheduler_with_optimizer = step_scheduler_with_optimizer
        self.sync_gradients, self.is_last_batch, self.step = True, False, 0
        self._model: PreTrainedModel | None = None
        self._optimizer: AdamW | None = None
        self._stateful: list[Stateful] = []
        self._loaders: list[PreparedLoader] = []
        world.join(options.get("ddp_timeout"))

    @property
    def device(self) -> TorchDevice:
        return world.device(self._options["use_cpu"])

    @property
    def num_processes(self) -> int:
        return world.place().processes

    @property
    def process_index(self) -> int:
        return world.place().process

    @property
    def local_process_index(self) -> int:
        return world.place().local_process

    @property
    def is_main_process(self) -> bool:
        return self.process_index == 0

    @property
    def is_local_main_process(self) -> bool:
        return self.local_process_index == 0

    @property
    def is_last_process(self) -> bool:
        return self.process_index == self.num_processes - 1

    @property
    def use_distributed(self) -> bool:
        return self.num_processes > 1

    @property
    def distributed_type(self) -> str:
        """Equal to the member of Accelerate's `DistributedType` that has this name."""
        if not self.use_distributed:
            return "NO"
        return "MULTI_CPU" if self.device.type == "cpu" else "MULTI_GPU"

    @property
    def optimizer_step_was_skipped(self) -> bool:
        return bool(self._optimizer and self._optimizer.step_was_skipped)

    def print(self, *values: Any, **how: Any) -> None:
        if self.is_local_main_process:
            print(*values, **how)

    def wait_for_everyone(self) -> None:
        world.barrier()

    def main_process_first(self) -> Context:
        return world.first_goes_first(is_local=False)

    def local_main_process_first(self) -> Context:
        return world.first_goes_first(is_local=True)

    def autocast(self) -> Context:
        """The engine always works in the chosen precision."""
        return contextlib.nullcontext()

    def end_training(self) -> None:
        self.wait_for_everyone()

    def prepare(self, *things: Any) -> Any:
        """Models, optimizers, schedulers and loaders. Anything else comes back as it is."""
        world.join()
        prepared = [self._prepare_one(thing) for thing in things]
        if self._optimizer and self._model and self._optimizer.model is None:
            self._optimizer.attach(self._model)
        return prepared[0] if len(prepared) == 1 else tuple(prepared)

    def _prepare_one(self, thing: Any) -> Any:
        if isinstance(thing, PreTrainedModel) or hasattr(thing, "named_parameters"):
            return self.prepare_model(thing)
        if hasattr(thing, "param_groups"):
            self._optimizer = thing if isinstance(thing, AdamW) else AdamW.standing_in_for(thing)
            self._optimizer.is_due = lambda: self.sync_gradients
            return self._optimizer
        if hasattr(thing, "optimizer") and hasattr(thing, "step"):
            self._stateful.append(thing)
            return PreparedScheduler(thing, self._scheduler_steps)
        if loading.is_torch_loader(thing) or type(thing) is loading.Loader:
            self._loaders.append(PreparedLoader(thing, self))
            return self._loaders[-1]
        if loading.is_indexable(thing) and self.use_distributed:
            world.warn(
                "every process gets all rows of a dataset; prepare a DataLoader to deal them"
            )
        return thing

    prepare_data_loader = prepare_optimizer = prepare_scheduler = prepare

    def prepare_model(self, model: "PreTrainedModel | TorchModule") -> PreTrainedModel:
        self._model = model if isinstance(model, PreTrainedModel) else self._link(model)
        options = dict(self._options)
        if self.use_distributed:  # so that one process can evaluate or save by itself
            options.setdefault("zero_stage", 0)
        self._model.place(options, is_joint=True, is_announced=True)
        return self._model

    @staticmethod
    def _link(original: TorchModule) -> PreTrainedModel:
        need_torch("a model that is not yoke's own")
        from yoke._loop.prepared_model import PreparedModel

        model = PreparedModel.of(original)
        model.link_original()
        return model

    def unwrap_model(self, model: Any, keep_fp32_wrapper: bool = True) -> Any:
        """A model of `transformers` comes back with the latest weights."""
        if not isinstance(model, AdoptedModel):
            return model
        model.synced()
        return model.original

    def note_batch(self, is_last: bool, places: list[int] | None) -> None:
        """From a prepared loader, as it yields a batch."""
        self.is_last_batch = is_last
        if self._model:
            self._model.dealt_places = places

    def _scheduler_steps(self) -> int:
        if not self.step_scheduler_with_optimizer:
            return 1
        if not self.sync_gradients or self.optimizer_step_was_skipped:
            return 0
        return 1 if self.split_batches else self.num_processes

    @contextlib.contextmanager
    def accumulate(self, *models: object) -> Iterator[None]:
        """Within, the optimizer acts only at a step's last batch, or the loader's."""
        self.step = 0 if self.is_last_batch else self.step + 1
        self.sync_gradients = self.step % self.gradient_accumulation_steps == 0
        yield

    def no_sync(self, model: object) -> Context:
        """Always met: ranks sum their gradients once in a step."""
        return contextlib.nullcontext()

    def backward(self, loss: Any) -> None:
        if loss is None:
            raise missing_labels(self._model.weights.task if self._model else "clm")
        (loss / self.gradient_accumulation_steps).backward()
        if not self.sync_gradients and self._model and self._model.gradient:
            self._model.gradient.run_deferred(is_last=False)

    def clip_grad_norm_(
        self, parameters: "Iterable[Parameter | TorchTensor]", max_norm: float, norm_type: float = 2
    ) -> Any:
        """Returns the norm from before."""
        engine = self._prepared_optimizer().engine()
        trained = len(engine.weights.trained())
        if norm_type != 2 or sum(p.requires_grad for p in parameters) != trained:
            raise UnsupportedError("yoke clips the 2-norm of all the model's parameters")
        return as_kind(np.float32(engine.gradient.clip(max_norm)), "auto")

    def gather(self, tensor: Any) -> Any:
        """Every process's tensors, joined along the first axis, whose lengths may differ."""
        if not self.use_distributed:
            return tensor
        own = np.array([tensor], np.float32) if isinstance(tensor, float) else tensor
        parts = world.gather(map_arrays(to_numpy, own))
        if not is_nested(own):
            raise TypeError("gather takes tensors; for other values, use gather_for_metrics")

        def join(example: Any, *arrays: Any) -> Any:
            filled = [array for array in arrays if array.ndim == 0 or len(array)] or arrays[:1]
            if len({array.shape[1:] for array in filled}) > 1:
                raise ValueError("the processes' rows differ in width; use pad_across_processes")
            return like(concatenate(*filled, fill=0), example)

        return map_arrays(join, own, *parts)

    def gather_for_metrics(self, input_data: Any, use_gather_object: bool = False) -> Any:
        """No row was repeated, so none has to be dropped."""
        if not self.use_distributed or (
            not use_gather_object and (is_nested(input_data) or isinstance(input_data, float))
        ):
            return self.gather(input_data)
        return [item for part in world.gather(list(input_data)) for item in part]

    def pad_across_processes(
        self, tensor: Any, dim: int = 0, pad_index: int = 0, pad_first: bool = False
    ) -> Any:
        def pad(own: Any) -> Any:
            array = to_numpy(own)
            widths = [(0, 0)] * array.ndim
            gap = max(world.gather(array.shape[dim])) - array.shape[dim]
            widths[dim] = (gap, 0) if pad_first else (0, gap)
            return like(np.pad(array, widths, constant_values=pad_index), own)

        return map_arrays(pad, tensor)

    def reduce(self, tensor: Any, reduction: str = "sum") -> Any:
        combine = {"sum": np.sum, "mean": np.mean}[reduction]

        def reduce(own: Any) -> Any:
            return like(np.asarray(combine(world.gather(to_numpy(own)), axis=0)), own)  # type: ignore[operator]

        return map_arrays(reduce, tensor)

    def skip_first_batches(
        self, dataloader: PreparedLoader, num_batches: int = 0
    ) -> PreparedLoader:
        shorter = copy.copy(dataloader)
        shorter.skipped = num_batches
        return shorter

    def save(self, obj: object, f: "str | os.PathLike[str] | IO[bytes]") -> None:
        if self.is_main_process:
            need_torch("accelerator.save").save(obj, f)

    def register_for_checkpointing(self, *objects: Stateful) -> None:
        """Their `state_dict()` may hold what JSON can, tuples, arrays and tensors."""
        self._stateful += objects

    def _prepared_optimizer(self) -> AdamW:
        if self._optimizer is None:
            raise RuntimeError("give the model and the optimizer to accelerator.prepare() first")
        return self._optimizer

    def _own_state(self) -> dict[str, Any]:
        groups = self._prepared_optimizer().param_groups
        return {
            "step": self.step,
            "learning_rates": [group["lr"] for group in groups],
            "groups": [{k: v for k, v in group.items() if k != "params"} for group in groups],
            "epochs": [loader.iteration for loader in self._loaders],
            "objects": [thing.state_dict() for thing in self._stateful],
        }

    def save_state(self, output_dir: "str | os.PathLike[str]") -> Path:
        """Every process calls it. `from_pretrained` loads the folder too."""
        state_files.save(Path(output_dir), self._prepared_optimizer().engine(), self._own_state())
        return Path(output_dir)

    def load_state(self, input_dir: "str | os.PathLike[str]") -> None:
        optimizer = self._prepared_optimizer()
        state = state_files.load(Path(input_dir), optimizer.engine(), self._own_state())
        self.step = state["step"]
        if self._model:
            self._model.forget_optimizer_state()
        for thing, values in zip(self._stateful, state["objects"], strict=True):
            thing.load_state_dict(values)
        groups = state.get("groups") or [{"lr": rate} for rate in state["learning_rates"]]
        for group, values in zip(optimizer.param_groups, groups, strict=False):
            group.update(values)
        for loader, epoch in zip(self._loaders, state["epochs"], strict=False):
            loader.iteration = epoch
