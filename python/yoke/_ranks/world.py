"""The processes of a job, as the script sees them. A process may have several ranks."""

import contextlib
import ctypes
import functools
import os
import pickle
import socket
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from yoke._arrays import TorchDevice, loaded_torch
from yoke._native import messages
from yoke._native.library import lib
from yoke._ranks import accelerate_state
from yoke._ranks.team import Rank, Team

T = TypeVar("T")

_MOST_BYTES_AT_ONCE = 1 << 22
_TORCH_BACKEND = "yoke"
_timeout = 1800
_has_started_torch = _follows_torch = _has_joined = _use_cpu = False
_local_process: int | None = None


class Place(NamedTuple):
    process: int
    processes: int
    local_process: int


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


def _launchers_place() -> Place:
    values = [ctypes.c_int() for _ in range(3)]
    lib.yoke_launcher_place(*map(ctypes.byref, values))
    return Place(*(value.value for value in values))


def _distributed() -> ModuleType | None:
    torch = loaded_torch()
    return torch.distributed if torch and torch.distributed.is_available() else None


def _follow_torch(distributed: ModuleType) -> None:
    """Takes the ranks from the script's own group, and leaves MASTER_PORT to its store.

    That store asks for no secret, so it carries only text, and nothing is unpickled from it.
    """
    store, own = distributed.distributed_c10d._get_default_store(), distributed.get_rank()
    store.set(f"yoke/{own}", f"{socket.gethostname()} {free_port()}")
    peers = [store.get(f"yoke/{i}").decode().split() for i in range(distributed.get_world_size())]
    hosts, ports = zip(*peers, strict=True)
    os.environ.setdefault("YOKE_PORT", ports[0])
    if _launchers_place().processes == 1:
        os.environ.update(RANK=str(own), WORLD_SIZE=str(len(hosts)))
        os.environ.setdefault("MASTER_ADDR", hosts[0])
    if "WORLD_SIZE" in os.environ:
        os.environ.setdefault("LOCAL_RANK", str(hosts[:own].count(hosts[own])))
        os.environ.setdefault("LOCAL_WORLD_SIZE", str(hosts.count(hosts[own])))


def _find_local_process() -> None:
    """For launchers that give only a process's place in the whole job, such as Kubeflow."""
    global _local_process
    (_local_process,) = _team().run(lambda _: lib.yoke_local_rank())
    os.environ.setdefault("LOCAL_RANK", str(_local_process))


def join(timeout: int | None = None, use_cpu: bool | None = None) -> None:
    """Every process calls it. Afterwards yoke, `torch.distributed` and Accelerate's `PartialState`
    agree on the processes. Both settings hold until others are given."""
    global _timeout, _use_cpu, _has_joined
    _timeout = timeout or _timeout
    _use_cpu = _use_cpu if use_cpu is None else use_cpu
    _join_torch()
    _has_joined = True
    accelerate_state.share_processes(_facts_for_accelerate)


def meet_accelerate() -> None:
    """For when a patched script has imported Accelerate, whose `PartialState` it may use first."""
    if place().processes > 1:
        accelerate_state.when_alone(join)
    if _has_joined:
        accelerate_state.share_processes(_facts_for_accelerate)


def _facts_for_accelerate() -> dict[str, Any]:
    own, own_device = place(), device(_use_cpu, is_final=False)
    return {
        "_cpu": _use_cpu,
        "backend": torch_backend(),
        "device": own_device,
        "distributed_type": accelerate_state.distributed_type(own.processes, own_device),
        "num_processes": own.processes,
        "process_index": own.process,
        "local_process_index": own.local_process,
    }


def torch_backend() -> str | None:
    """That of `torch.distributed`'s default group, if there is one."""
    distributed = _distributed()
    return str(distributed.get_backend()) if distributed and distributed.is_initialized() else None


def _join_torch() -> None:
    global _has_started_torch, _follows_torch
    distributed = _distributed()
    has_group = distributed is not None and distributed.is_initialized()
    if distributed and has_group and not _follows_torch:
        _follows_torch = (
            distributed.get_backend() != _TORCH_BACKEND and distributed.get_world_size() > 1
        )
        if _follows_torch:
            _follow_torch(distributed)
    own = _launchers_place()
    if own.processes == 1:
        return
    if own.local_process < 0 and _local_process is None:
        _find_local_process()
    if distributed and not (has_group or _has_started_torch or _follows_torch):
        from yoke._ranks import torch_group  # here, since it imports PyTorch

        _has_started_torch = True
        torch_group.start(_TORCH_BACKEND, own.process, own.processes, gather)
        accelerate_state.before_real_accelerator.append(_give_gpus_to_nccl)


def _give_gpus_to_nccl() -> None:
    """Every process calls it. yoke's group copies to the host, which is too slow for PyTorch's
    own training on GPUs."""
    own_device = device(_use_cpu, is_final=False)
    if torch_backend() == _TORCH_BACKEND and own_device.type == "cuda":
        loaded_torch().cuda.set_device(own_device)
        replace_torch_group("nccl")


def replace_torch_group(backend: str) -> None:
    """Every process calls it. MASTER_PORT may be yoke's, so the new group meets on another."""
    distributed, own = loaded_torch().distributed, place()
    host, port = broadcast((os.environ.get("MASTER_ADDR", socket.gethostname()), free_port()))
    distributed.destroy_process_group()
    store = distributed.TCPStore(host, port, own.processes, is_master=own.process == 0)
    distributed.init_process_group(backend, store=store, rank=own.process, world_size=own.processes)
    accelerate_state.share_processes(_facts_for_accelerate)


def place() -> Place:
    own = _launchers_place()
    found = own.process if _local_process is None else _local_process
    return own if own.local_process >= 0 else own._replace(local_process=found)


@functools.cache
def _team() -> Team:
    return Team({"use_cpu": True, "ddp_timeout": _timeout}, place().processes)


def _gather_bytes(own: bytes, processes: int, _: Rank) -> list[bytes]:
    sizes = (ctypes.c_int64 * processes)()
    lib.yoke_gather(ctypes.byref(ctypes.c_int64(len(own))), 8, sizes)
    parts: list[list[bytes]] = [[] for _ in sizes]
    for start in range(0, max(sizes), _MOST_BYTES_AT_ONCE):
        size = min(max(sizes) - start, _MOST_BYTES_AT_ONCE)
        pieces = ctypes.create_string_buffer(size * processes)
        lib.yoke_gather(own[start : start + size].ljust(size), size, pieces)
        for i, part in enumerate(parts):
            part.append(pieces[i * size : (i + 1) * size])  # type: ignore[arg-type]
    return [b"".join(part)[:size] for part, size in zip(parts, sizes, strict=True)]


def gather(value: T) -> list[T]:
    """Every process's value. Only processes that have proved the job's secret can send one."""
    processes = place().processes
    if processes == 1:
        return [value]
    (parts,) = _team().run(functools.partial(_gather_bytes, pickle.dumps(value), processes))
    return [pickle.loads(part) for part in parts]


def broadcast(value: T) -> T:
    """Process 0's value."""
    return gather(value if place().process == 0 else None)[0]  # type: ignore[return-value]


def barrier() -> None:
    if place().processes > 1:
        _team().run(lambda _: lib.yoke_barrier())


def gpu_count() -> int:
    return int(lib.yoke_gpu_count())


class Device(str):
    """Stands in for `torch.device` in a script without PyTorch."""

    @property
    def type(self) -> str:
        return self.partition(":")[0]


def device(use_cpu: bool, is_final: bool = True) -> "TorchDevice | Device":
    """Where the script may put tensors. yoke takes them from anywhere.

    Once the choice `is_final`, a GPU that is out of reach is an error. Answering "cpu" would lead
    the script to ask for the CPU itself, with `model.to(device)`.
    """
    if is_final and not use_cpu:
        lib.yoke_gpu_status()
    torch, count = loaded_torch(), 0 if use_cpu else gpu_count()
    name = f"cuda:{place().local_process % count}" if count else "cpu"
    if torch:
        return torch.device(name if count and torch.cuda.is_available() else "cpu")
    return Device(name)


_warnings: set[str] = set()


def warn(text: str) -> None:
    """Once, and from one process."""
    if text not in _warnings and place().process == 0:
        messages.show(f"warning: {text}")
    _warnings.add(text)


@contextlib.contextmanager
def first_goes_first(is_local: bool) -> Iterator[None]:
    """The others wait, and then find in a cache what process 0, or their host's first, has made."""
    is_first = (place().local_process if is_local else place().process) == 0
    if not is_first:
        barrier()
    yield
    if is_first:
        barrier()
