"""Starting a job's processes, as a launcher would, and comparing their result with one rank's."""

import os
import signal
import socket
import subprocess
import time
from array import array
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path

import reference
from pytest import approx
from safetensors.torch import load_file

WAYS = {
    "plain": {"zero_stage": 0},
    "zero1": {"zero_stage": 1},
    "zero2": {"zero_stage": 2},
    "zero3": {"zero_stage": 3},
    "split": {"device_map": "auto"},
}
SETTINGS = {"use_cpu": True, "global_batch_size": 7, "max_steps": 5, "dropout": 0.1}
SETTINGS |= {"learning_rate": 1e-3, "weight_decay": 0.1, "micro_batch_tokens": 80}
SECRET = "what-only-this-job-knows"


def tensors_in(folder):
    (path,) = folder.glob("*model.safetensors")
    return load_file(path)


def assert_same(run, alone):
    assert run.logged("loss") == approx(alone.logged("loss"), rel=1e-5)
    assert run.logged("grad_norm") == approx(alone.logged("grad_norm"), rel=1e-4)
    assert run.logged("eval_loss") == approx(alone.logged("eval_loss"), rel=1e-5)
    assert run.state["num_input_tokens_seen"] == alone.state["num_input_tokens_seen"]
    ours, wanted = tensors_in(run.folder), tensors_in(alone.folder)
    assert ours.keys() == wanted.keys()
    # Adafactor clips a whole tensor's update, so the keys' noise reaches the other biases.
    fused = [name for name in ours if name.endswith("c_attn.bias")]
    if fused and "--optim=adafactor" in alone.command:
        reference.assert_same_weights({name: ours.pop(name) for name in fused}, wanted, 2e-3)
    reference.assert_same_weights(ours, wanted, 1e-4)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def variables_for(count, address="127.0.0.1", **more):
    """What each process of a job needs, if it is started by hand."""
    shared = {"WORLD_SIZE": count, "MASTER_ADDR": address, "MASTER_PORT": free_port()}
    shared |= {"YOKE_SECRET": SECRET} | more
    return [shared | {"RANK": rank} for rank in range(count)]


class Process:
    """Its messages go to a file, so that it never waits for them to be read."""

    def __init__(self, yoke, command, env):
        yoke.runs += 1
        self.log = yoke.folder / f"log{yoke.runs}"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command,
                cwd=yoke.folder,
                env=yoke.environment(env),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.pid, self.args, self.stdout = self.process.pid, command, ""

    @property
    def stderr(self):
        return self.log.read_text()

    def wait_for(self, words, seconds=120):
        end = time.monotonic() + seconds
        while words not in self.stderr:
            assert time.monotonic() < end, self.stderr
            assert self.process.poll() is None or words in self.stderr, self.stderr
            time.sleep(0.02)

    def wait_until(self, is_so, seconds=120):
        """Returns what `is_so` has found."""
        end = time.monotonic() + seconds
        while not (found := is_so()):
            assert time.monotonic() < end and self.process.poll() is None, self.stderr
            time.sleep(0.02)
        return found

    def ends_with(self, status, seconds=120):
        """Returns its last line."""
        assert self.process.wait(seconds) == status, self.stderr
        return self.stderr.rstrip().rpartition("\n")[2]

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.process.wait()


@contextmanager
def started(yoke, commands, envs):
    with ExitStack() as stack:
        processes = []
        for command, env in zip(commands, envs, strict=True):
            processes.append(Process(yoke, command, env))
            stack.callback(processes[-1].kill)
        yield processes


def sockets_of(pid):
    """Their inodes."""
    links = []
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(OSError):
            links.append(path.readlink().name)
    return {link[8:-1] for link in links if link.startswith("socket:[")}


def local_names(port):
    """The sockets at which jobs of one host with that MASTER_PORT wait for their ranks."""
    names = {word.strip("@") for word in Path("/proc/net/unix").read_text().split()}
    return sorted(name for name in names if name.startswith("yoke-") and name.endswith(f"-{port}"))


def listening(pid):
    """The TCP addresses at which it listens, in its own network namespace."""
    found, sockets = [], sockets_of(pid)
    for table in Path(f"/proc/{pid}/net").glob("tcp*"):
        for fields in map(str.split, table.read_text().splitlines()[1:]):
            if fields[3] == "0A" and fields[9] in sockets:
                address, port = fields[1].split(":")
                words = array("I", [int(address[i : i + 8], 16) for i in range(0, len(address), 8)])
                found.append((str(ip_address(words.tobytes())), int(port, 16)))
    return found


def processes_naming(path):
    """The ids of those that have it in their command line."""
    found = []
    for entry in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if str(path).encode() in entry.read_bytes():
                found.append(int(entry.parent.name))
    return found
