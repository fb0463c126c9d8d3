"""Runs a function in fresh processes, which inherit nothing of CUDA's or OpenMP's state."""

import codecs
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Pipe, wait
from typing import IO, Any

import cloudpickle

from yoke import _refusals, _seeds
from yoke._errors import RankError, UnsupportedError
from yoke._ranks import world
from yoke._training import notebook

_SECONDS_TO_END = 10
_USUAL_PORT = 29500


class _RemoteTracebackError(Exception):
    pass


class _Process:
    def __init__(self, rank: int, local_rank: int, env: dict[str, str]) -> None:
        self.rank = rank
        self.failure: BaseException | None = None
        self.connection, theirs = Pipe()
        pipes = [sys.stdout is not sys.__stdout__, sys.stderr is not sys.__stderr__]
        self.process = subprocess.Popen(
            [sys.executable, "-u", "-m", "yoke._launcher.worker", str(theirs.fileno())],
            env=env | {"RANK": str(rank), "LOCAL_RANK": str(local_rank)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if pipes[0] else None,
            stderr=subprocess.PIPE if pipes[1] else None,
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # so that it gets Ctrl-C once, from here
        )
        theirs.close()
        self.sources: dict[Any, Callable[[], None]] = {self.connection: self._receive}
        for pipe, out in ((self.process.stdout, sys.stdout), (self.process.stderr, sys.stderr)):
            if pipe:
                self.sources[pipe] = _copier(pipe, out)

    def _receive(self) -> None:
        kind, *content = self.connection.recv()
        if kind == "draw":
            notebook.draw(*content)
            return
        data, text = content
        try:
            failure: BaseException = pickle.loads(data)
        except Exception:
            failure = RuntimeError(text.strip().splitlines()[-1])
        failure.__cause__ = _RemoteTracebackError(f"in process {self.rank}:\n{text}")
        self.failure = failure

    def signal(self, number: int) -> None:
        """With SIGKILL, also whatever it has started."""
        with contextlib.suppress(ProcessLookupError):
            (os.killpg if number == signal.SIGKILL else os.kill)(self.process.pid, number)

    def error(self) -> BaseException | None:
        status = self.process.returncode
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return self.failure or (RuntimeError(f"process {self.rank} {how}") if status else None)


def _copier(pipe: IO[bytes], out: IO[str]) -> Callable[[], None]:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def copy() -> None:
        data = os.read(pipe.fileno(), 1 << 16)
        if not data:
            raise EOFError
        out.write(decoder.decode(data))
        out.flush()

    return copy


def _follow(processes: list[_Process]) -> list[_Process]:
    """Passes their output on until all have ended, or soon after one fails. Returns the failed."""
    sources = {source: read for p in processes for source, read in p.sources.items()}
    failed: list[_Process] = []
    deadline = float("inf")
    while time.monotonic() < deadline:
        have_ended = all([p.process.poll() is not None for p in processes])
        ready = wait(list(sources), 0 if have_ended else 0.05)
        for source in ready:
            try:
                sources[source]()
            except (EOFError, ConnectionError):
                del sources[source]
        failed += [p for p in processes if (p.failure or p.process.returncode) and p not in failed]
        if have_ended and not ready:
            break
        if any(not isinstance(p.failure, KeyboardInterrupt) for p in failed):
            deadline = min(deadline, time.monotonic() + _SECONDS_TO_END)
    return failed


def _call_here(function: Callable[..., Any], args: tuple[Any, ...], env: dict[str, str]) -> None:
    """So that the script sees what the function does to its objects, as under Accelerate."""
    earlier = {name: os.environ[name] for name in env if name in os.environ}
    os.environ.update(env)
    try:
        function(*args)
    finally:
        for name in env:
            os.environ.pop(name, None)
        os.environ.update(earlier)


def notebook_launcher(
    function: Callable[..., Any],
    args: tuple[Any, ...] = (),
    num_processes: int | None = None,
    mixed_precision: str | None = None,
    use_port: int | str | None = None,
    master_addr: str = "127.0.0.1",
    node_rank: int = 0,
    num_nodes: int = 1,
    rdzv_backend: str = "static",
    rdzv_endpoint: str = "",
    rdzv_conf: Any = None,
    rdzv_id: str = "none",
    max_restarts: int = 0,
    monitor_interval: float = 0.1,
    log_line_prefix_template: str | None = None,
) -> None:
    """Calls `function(*args)` in one process for each GPU, or in as many as are asked for.

    Each starts from this one's random states. The first failure is raised here. The arguments
    that only tune torchrun's agent have nothing to do.
    """
    count = max(world.gpu_count(), 1) if num_processes is None else num_processes
    if count < 1 or world.place().processes > 1:
        raise ValueError("num_processes must be 1 or more, and no other launcher may be in use")
    if not 0 <= node_rank < num_nodes:
        raise ValueError(f"node_rank is {node_rank}; it must be from 0 to num_nodes - 1")
    if max_restarts or (num_nodes > 1 and rdzv_backend != "static"):
        name = "max_restarts" if max_restarts else "rdzv_backend"
        raise UnsupportedError(f"notebook_launcher in yoke has no {name}; use torchrun for that")
    env = {"ACCELERATE_MIXED_PRECISION": mixed_precision} if mixed_precision else {}
    if count * num_nodes == 1:
        _call_here(function, args, env)
        return
    if rdzv_endpoint and num_nodes > 1:
        master_addr, _, use_port = rdzv_endpoint.partition(":")
    port = use_port or (_USUAL_PORT if num_nodes > 1 else world.free_port())
    env |= {"WORLD_SIZE": str(count * num_nodes), "LOCAL_WORLD_SIZE": str(count)}
    env |= {"MASTER_ADDR": master_addr, "MASTER_PORT": str(port)}
    env |= {"PYTHONPATH": os.pathsep.join(path or os.getcwd() for path in sys.path)}
    _call_in_processes(function, args, range(node_rank * count, (node_rank + 1) * count), env)


def _call_in_processes(
    function: Callable[..., Any], args: tuple[Any, ...], ranks: range, env: dict[str, str]
) -> None:
    try:
        work = cloudpickle.dumps((function, args))
    except Exception as error:
        raise TypeError(
            f"the function uses something that cannot be sent to a new process ({error}); make "
            "that inside the function"
        ) from error
    job = {"work": work, "random": _seeds.capture(), "draws": notebook.is_active()}
    job["is_patched"] = _refusals.is_patched

    processes: list[_Process] = []
    try:
        for local_rank, rank in enumerate(ranks):
            processes.append(_Process(rank, local_rank, os.environ | env))
        for process in processes:
            with contextlib.suppress(ConnectionError):
                process.connection.send(job | {"argv": sys.argv})
        try:
            failed = _follow(processes)
        except KeyboardInterrupt:
            for process in processes:
                process.signal(signal.SIGINT)
            _follow(processes)
            raise
    finally:
        for process in processes:
            process.signal(signal.SIGKILL)
            process.process.wait()
            for source in process.sources:
                source.close()
    errors = list(filter(None, (process.error() for process in failed)))
    if errors:
        raise min(errors, key=lambda error: isinstance(error, RankError))
