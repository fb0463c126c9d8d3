"""Two hosts, as network namespaces that a virtual cable joins."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from jobs import WAYS, assert_same, processes_naming, started, variables_for
from pytest import approx
from support import Run

ADDRESSES = ["10.77.0.1", "10.77.0.2"]
DEADLINE = 10


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


class Hosts:
    def __init__(self, folder):
        self.names = [f"yoke-{os.getpid()}-{i}" for i in range(2)]
        # It stands in for ssh. MPI tells hosts apart by their names.
        self.agent = folder / "agent"
        enter = f"ip netns exec {self.names[1]} unshare --uts"
        self.agent.write_text(f'#!/bin/sh\nshift\nexec {enter} sh -c "hostname far; $*"\n')
        self.agent.chmod(0o755)

    def connect(self):
        near, far = self.names
        ip(
            "-n",
            near,
            "link",
            "add",
            "cable",
            "type",
            "veth",
            "peer",
            "name",
            "cable",
            "netns",
            far,
        )
        for name, address in zip(self.names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "cable")
            ip("-n", name, "link", "set", "cable", "up")
            ip("-n", name, "link", "set", "lo", "up")

    def cut(self):
        ip("-n", self.names[1], "link", "set", "cable", "down")

    def on(self, host, command):
        return ["ip", "netns", "exec", self.names[host], *command]

    def mpirun(self, command):
        flags = ["--allow-run-as-root", "--bind-to", "none", "--host", ",".join(ADDRESSES)]
        flags += ["--mca", "plm_rsh_agent", self.agent, "--mca", "btl", "tcp,self"]
        return self.on(0, ["mpirun", *flags, *command])


@pytest.fixture
def hosts(tmp_path):
    if os.geteuid():
        pytest.skip("only root can make network namespaces")
    made = Hosts(tmp_path)
    try:
        for name in made.names:
            ip("netns", "add", name)
        made.connect()
        yield made
    finally:
        for pid in processes_naming(tmp_path / "job"):
            os.kill(pid, signal.SIGKILL)
        for name in made.names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def by_hand(yoke, hosts, options):
    """Two processes on the first host, and one on the second."""
    commands = [hosts.on(host, yoke.command("train", **options)) for host in (0, 0, 1)]
    return started(yoke, commands, variables_for(3, ADDRESSES[0]))


@pytest.mark.parametrize("way", ["plain", "zero1", "zero3"])
def test_variables_join_hosts(yoke, hosts, job, alone, way):
    with by_hand(yoke, hosts, job | WAYS[way]) as ranks:
        for rank in ranks:
            rank.ends_with(0)
    assert "by sockets" in ranks[0].stderr
    assert_same(Run(job["output_dir"], ranks[0]), alone)


def test_torchrun_says_localhost_on_the_first_host(yoke, hosts, job, alone):
    commands = [hosts.on(host, yoke.command("train", **job)) for host in (0, 1)]
    first, second = variables_for(2, ADDRESSES[0], LOCAL_WORLD_SIZE=1)
    with started(yoke, commands, [first | {"MASTER_ADDR": "localhost"}, second]) as ranks:
        for rank in ranks:
            rank.ends_with(0)
    assert_same(Run(job["output_dir"], ranks[0]), alone)


def test_mpi_gives_each_host_all_its_gpus(emulated, hosts, job, alone):
    """The hosts' homes differ, so the secret can only have come by MPI."""
    emulated.env |= {"YOKE_EMULATED_GPU_COUNT": 2, "YOKE_SELF_TEST": 0}
    emulated.env |= {"ASAN_OPTIONS": "detect_leaks=0", "YOKE_NCCL_LIBRARY": "absent.so"}
    options = job | {"use_cpu": None, "max_steps": 1, "validation_file": None}
    own_home = ["sh", "-c", 'HOME=$(mktemp -d -p .) exec "$@"', "sh"]
    command = hosts.mpirun([*own_home, *emulated.command("train", **options)])
    with started(emulated, [command], [{}]) as (mpirun,):
        mpirun.ends_with(0)
    assert re.search("cuda:1, .* for rank 3 on far", mpirun.stderr)
    assert Run(job["output_dir"], mpirun).logged("loss") == approx(alone.logged("loss")[:1], 1e-5)


def test_mpi_joins_hosts(yoke, hosts, job, alone):
    with started(yoke, [hosts.mpirun(yoke.command("train", **job))], [{}]) as (mpirun,):
        mpirun.ends_with(0)
    assert "by MPI" in mpirun.stderr and "for rank 1 on far" in mpirun.stderr
    assert_same(Run(job["output_dir"], mpirun), alone)


def test_a_rank_killed_on_the_other_host(yoke, hosts, endless):
    with by_hand(yoke, hosts, endless) as ranks:
        ranks[0].wait_for("step 3 ")
        ranks.pop().kill()
        for rank in ranks:
            assert rank.ends_with(1, DEADLINE).startswith("error: rank 2 ")


def test_a_cut_link(yoke, hosts, endless):
    with by_hand(yoke, hosts, endless) as ranks:
        ranks[0].wait_for("step 3 ")
        hosts.cut()
        end = time.monotonic() + DEADLINE
        for rank, lost in zip(ranks, (2, 2, 0), strict=True):
            error = rank.ends_with(1, max(end - time.monotonic(), 0.01))
            assert error.startswith(f"error: rank {lost} ") and "cannot be reached" in error


def program_of(pid):
    """None if the process has just ended."""
    try:
        return Path(f"/proc/{pid}/exe").readlink()
    except (FileNotFoundError, ProcessLookupError):
        return None


@pytest.mark.parametrize("mishap", ["kill", "cut"])
def test_no_rank_outlives_a_mishap_under_mpirun(yoke, hosts, endless, mishap):
    def ranks():
        named = processes_naming(endless["output_dir"])
        return [pid for pid in named if program_of(pid) == yoke.program]

    with started(yoke, [hosts.mpirun(yoke.command("train", **endless))], [{}]) as (mpirun,):
        mpirun.wait_for("step 3 ")
        if mishap == "cut":
            hosts.cut()
        else:
            far = subprocess.check_output(["ip", "netns", "pids", hosts.names[1]], text=True)
            (victim,) = set(ranks()) & set(map(int, far.split()))
            os.kill(victim, signal.SIGKILL)
        end = time.monotonic() + DEADLINE
        while ranks():
            assert time.monotonic() < end, mpirun.stderr
            time.sleep(0.1)
        if mishap == "cut":
            mpirun.wait_for("error: rank 1 ", 5)
        else:  # mpirun may kill the survivor before it speaks, and then names the victim itself
            assert mpirun.process.wait(DEADLINE) != 0
            assert re.search(r"error: rank 1 |rank 1 .* signal 9", mpirun.stderr), mpirun.stderr
