"""A default group for `torch.distributed` that goes over yoke's connections.

PyTorch's own store and Gloo would each open a port that asks callers for no secret.
"""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

from yoke._errors import UnsupportedError

Gather = Callable[[Any], list[Any]]

_OPERATIONS: list[tuple[Any, Callable[[Tensor, Tensor], Tensor]]] = [
    (dist.ReduceOp.SUM, torch.add),
    (dist.ReduceOp.AVG, torch.add),
    (dist.ReduceOp.PRODUCT, torch.mul),
    (dist.ReduceOp.MIN, torch.minimum),
    (dist.ReduceOp.MAX, torch.maximum),
    (dist.ReduceOp.BAND, torch.bitwise_and),
    (dist.ReduceOp.BOR, torch.bitwise_or),
    (dist.ReduceOp.BXOR, torch.bitwise_xor),
]


def _refuse(*_: object, **__: object) -> NoReturn:
    raise UnsupportedError(
        "yoke's group for torch.distributed has only the usual collectives of all processes; for "
        "more, call torch.distributed.init_process_group() before making TrainingArguments or an "
        "Accelerator"
    )


def _reduced(parts: list[Tensor], options: Any) -> Tensor:
    kind = options.reduceOp if options else dist.ReduceOp.SUM
    for known, operation in _OPERATIONS:
        if kind == known:
            total = functools.reduce(operation, parts)
            return total / len(parts) if kind == dist.ReduceOp.AVG else total
    _refuse()


def _finish(outputs: list[Tensor], values: list[Tensor]) -> Any:
    """Fills the outputs, and returns work that is already done."""
    for output, value in zip(outputs, values, strict=True):
        output.detach().copy_(value.reshape(output.shape))
    future: Any = torch.futures.Future()
    future.set_result(outputs)
    return torch._C._distributed_c10d._create_work_from_future(future)


class _NoStore(dist.Store):  # type: ignore[misc]
    """A group with another back end would wait on it for ever."""

    set = get = add = wait = check = compare_set = _refuse


class _Group(dist.ProcessGroup):  # type: ignore[misc]
    """PyTorch names these methods and their arguments."""

    def __init__(self, backend: str, rank: int, size: int, gather: Gather) -> None:
        super().__init__(rank, size)
        self._backend, self._gather = backend, gather

    def _exchange(self, tensors: list[Tensor]) -> list[list[Tensor]]:
        """Each process's tensors. Copies, since a pickled view takes all its storage along."""
        return self._gather([tensor.detach().to("cpu", copy=True) for tensor in tensors])

    def _collect(self, tensor: Tensor) -> list[Tensor]:
        return [part for (part,) in self._exchange([tensor])]

    def _from_root(self, tensors: list[Tensor], options: Any) -> list[Tensor]:
        root: int = options.rootRank if options else 0
        return self._exchange(tensors if self.rank() == root else [])[root]

    def getBackendName(self) -> str:
        return self._backend

    def barrier(self, opts: Any = None) -> Any:
        self._exchange([])
        return _finish([], [])

    def broadcast(self, tensors: Any, opts: Any = None) -> Any:
        return _finish(tensors, self._from_root(tensors, opts))

    def scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        return _finish(outputs, [self._from_root(inputs[0] if inputs else [], opts)[self.rank()]])

    def allreduce(self, tensors: Any, opts: Any = None) -> Any:
        return _finish(tensors, [_reduced(self._collect(tensor), opts) for tensor in tensors])

    allreduce_coalesced = allreduce

    def reduce(self, tensors: Any, opts: Any = None) -> Any:
        total = _reduced(self._collect(tensors[0]), opts)
        return _finish(tensors, [total]) if self.rank() == opts.rootRank else _finish([], [])

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        return _finish(outputs[0], self._collect(inputs[0]))

    def gather(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        parts = self._collect(inputs[0])
        return _finish(outputs[0], parts) if self.rank() == opts.rootRank else _finish([], [])

    def all_gather_single(self, output: Any, tensor: Any, opts: Any = None) -> Any:
        return _finish([output], [torch.stack(self._collect(tensor))])

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        parts = [tensors[self.rank()] for tensors in self._exchange(inputs[0])]
        return _finish(outputs, [_reduced(parts, opts)])

    def reduce_scatter_single(self, output: Any, tensor: Any, opts: Any = None) -> Any:
        return self.reduce_scatter([output], [tensor.chunk(self.size())], opts)

    def alltoall(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        return _finish(outputs, [tensors[self.rank()] for tensors in self._exchange(inputs)])

    def all_to_all_single(
        self, output: Any, tensor: Any, output_sizes: Any, sizes: Any, opts: Any = None
    ) -> Any:
        def split(whole: Tensor, lengths: list[int]) -> list[Tensor]:
            return list(whole.detach().split(lengths or len(whole) // self.size()))

        return self.alltoall(split(output, output_sizes), split(tensor, sizes))

    # The names that earlier releases of PyTorch call.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    alltoall_base = all_to_all_single

    send = recv = recv_anysource = allgather_coalesced = gather_single = _refuse


_store = _NoStore()  # PyTorch does not keep the Python object alive


def start(backend: str, process: int, processes: int, gather: Gather) -> None:
    """`gather` returns every process's value."""

    def make(_store: Any, rank: int, size: int, _timeout: Any) -> _Group:
        """A group of fewer processes has no connections of its own."""
        return _Group(backend, rank, size, gather if size == processes else _refuse)

    dist.Backend.register_backend(backend, make, devices=["cpu", "cuda"])
    dist.init_process_group(backend, store=_store, rank=process, world_size=processes)
