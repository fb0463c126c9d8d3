"""What a script asks about its processes, of an Accelerator or of its state."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from yoke._arrays import TorchDevice, is_array
from yoke._ranks import accelerate_state, world

Context = contextlib.AbstractContextManager[None]
Function = Callable[..., Any]


def _only_if(is_chosen: Callable[[], bool], function: Function) -> Function:
    @functools.wraps(function)
    def guarded(*arguments: Any, **named: Any) -> Any:
        return function(*arguments, **named) if is_chosen() else None

    return guarded


def _own_part(inputs: Any, pads: bool) -> Any:
    """As in Accelerate, a process for which nothing is left gets the last item again."""
    if isinstance(inputs, Mapping):
        if len(set(map(len, inputs.values()))) > 1:
            raise ValueError("split_between_processes needs a dict's values to have one length")
        return {key: _own_part(value, pads) for key, value in inputs.items()}
    process, processes, _ = world.place()
    least, extra = divmod(len(inputs), processes)
    first = process * least + min(process, extra)
    places = list(range(first, first + least + (process < extra))) or [*range(len(inputs))[-1:]]
    if pads:
        places += places[-1:] * (least + (extra > 0) - len(places))
    if isinstance(inputs, list | tuple):
        return type(inputs)(inputs[place] for place in places)
    if is_array(inputs):
        return inputs[places]
    return inputs.select(places) if hasattr(inputs, "select") else inputs


class Processes:
    _use_cpu: bool

    @property
    def device(self) -> TorchDevice:
        return world.device(self._use_cpu)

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
    def distributed_type(self) -> Any:
        """NO, MULTI_CPU or MULTI_GPU, whatever `zero_stage` is."""
        device = world.device(self._use_cpu, is_final=False)
        return accelerate_state.distributed_type(self.num_processes, device)

    @property
    def is_fsdp2(self) -> bool:
        return False

    @property
    def parallelism_config(self) -> None:
        return None

    def print(self, *values: Any, **how: Any) -> None:
        if self.is_local_main_process:
            print(*values, **how)

    def wait_for_everyone(self) -> None:
        world.barrier()

    def main_process_first(self) -> Context:
        return world.first_goes_first(is_local=False)

    def local_main_process_first(self) -> Context:
        return world.first_goes_first(is_local=True)

    @contextlib.contextmanager
    def split_between_processes(self, inputs: Any, apply_padding: bool = False) -> Iterator[Any]:
        """This process's run of a list, a tensor, a `datasets.Dataset`, or a dict of those."""
        yield _own_part(inputs, apply_padding) if self.use_distributed else inputs

    def on_main_process(self, function: Function) -> Function:
        return _only_if(lambda: self.is_main_process, function)

    def on_local_main_process(self, function: Function) -> Function:
        return _only_if(lambda: self.is_local_main_process, function)

    def on_last_process(self, function: Function) -> Function:
        return _only_if(lambda: self.is_last_process, function)

    def on_process(
        self, function: Function | None = None, process_index: int | None = None
    ) -> Function:
        if function is None:
            return functools.partial(self.on_process, process_index=process_index)
        return _only_if(
            lambda: self.process_index == process_index or not self.use_distributed, function
        )

    def on_local_process(
        self, function: Function | None = None, local_process_index: int | None = None
    ) -> Function:
        if function is None:
            return functools.partial(self.on_local_process, local_process_index=local_process_index)
        return _only_if(
            lambda: self.local_process_index == local_process_index or not self.use_distributed,
            function,
        )
