"""Ranks that are processes: from real launchers, and from their variables set by hand."""

import os
import socket
import sys
from pathlib import Path

import pytest
from jobs import (
    SECRET,
    WAYS,
    assert_same,
    free_port,
    listening,
    local_names,
    started,
    variables_for,
)
from support import Run

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe"]


def launch(yoke, launcher, options):
    with started(yoke, [[*launcher, *yoke.command("train", **options)]], [{}]) as (process,):
        process.ends_with(0)
    assert process.stderr.count("step 1 ") == process.stderr.count('"train_loss"') == 1
    return Run(options["output_dir"], process)


def run_by_hand(yoke, options, envs):
    with started(yoke, [yoke.command("train", **options)] * len(envs), envs) as processes:
        for process in processes:
            process.ends_with(0)
    assert all(process.stderr == "" for process in processes[1:])
    return Run(options["output_dir"], processes[0])


def test_torchrun(yoke, job, alone):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=3", "--no-python"]
    run = launch(yoke, [*torchrun, f"--master_port={free_port()}"], job)
    assert "3, from torchrun" in run.stderr and "by shared memory" in run.stderr
    assert_same(run, alone)


def test_accelerate_launch(yoke, job, alone):
    accelerate = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--no_python"]
    run = launch(
        yoke, [*accelerate, "--num_processes=2", f"--main_process_port={free_port()}"], job
    )
    assert "2, from torchrun" in run.stderr
    assert_same(run, alone)


@pytest.mark.parametrize(
    ("options", "carrier"),
    [
        ({}, "shared memory"),
        ({"ddp_backend": "mpi", "zero_stage": 0}, "MPI"),
        ({"ddp_backend": "mpi", "zero_stage": 3}, "MPI"),
    ],
)
def test_mpirun(yoke, job, alone, options, carrier):
    run = launch(yoke, [*MPIRUN, "-np", "3"], job | options)
    assert "3, from mpirun" in run.stderr and f"by {carrier}," in run.stderr
    assert_same(run, alone)


def from_srun(rank, nodes):
    """One of two tasks."""
    env = {"SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_NUM_NODES": nodes, "SLURM_JOB_ID": os.getpid()}
    env |= {"SLURM_STEP_NODELIST": "127.0.0.[1-2]", "SLURM_STEP_ID": 0, "YOKE_SECRET": SECRET}
    return env | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank if nodes == 1 else 0}


def from_hydra(rank):
    """One of two processes on one host, from the mpiexec of MPICH or Intel MPI."""
    return {"PMI_RANK": rank, "PMI_SIZE": 2, "MPI_LOCALRANKID": rank, "MPI_LOCALNRANKS": 2}


def from_mvapich(rank):
    places = {"RANK": rank, "SIZE": 2, "LOCAL_RANK": rank, "LOCAL_SIZE": 2}
    return {f"MV2_COMM_WORLD_{name}": value for name, value in places.items()}


LAUNCHERS = {
    "srun": ("srun", lambda rank: from_srun(rank, 2)),
    "srun with WORLD_SIZE": ("srun", lambda rank: from_srun(rank, 2) | {"WORLD_SIZE": 2}),
    "srun with a WORLD_SIZE of GPUs": (
        "srun",
        lambda rank: from_srun(rank, 1) | {"WORLD_SIZE": 16},
    ),
    "srun with PMI": ("srun", lambda rank: from_srun(rank, 2) | {"PMI_RANK": rank, "PMI_SIZE": 2}),
    "mpich": ("mpiexec", from_hydra),
    "mpich with WORLD_SIZE": ("mpiexec", lambda rank: from_hydra(rank) | {"WORLD_SIZE": 2}),
    "mpich in a step of Slurm's": ("mpiexec", lambda rank: from_srun(0, 2) | from_hydra(rank)),
    "mvapich": ("mpirun", from_mvapich),
}


@pytest.mark.parametrize("case", LAUNCHERS)
def test_a_launchers_variables_make_one_job(yoke, job, alone, case):
    name, variables = LAUNCHERS[case]
    run = run_by_hand(yoke, job, [variables(rank) | {"YOKE_JOB": os.getpid()} for rank in range(2)])
    assert f"2, from {name}" in run.stderr
    assert_same(run, alone)


def test_two_jobs_of_mpiexec_on_one_host_stay_apart(yoke, job):
    """Each has a server of its own behind PMI_FD, and nothing else to tell it by."""
    server = "import os, socket, subprocess, sys; ours, theirs = socket.socketpair(); "
    server += "os.environ['PMI_FD'] = str(theirs.fileno()); "
    server += "sys.exit(subprocess.call(sys.argv[1:], pass_fds=[theirs.fileno()]))"
    command, port = [sys.executable, "-c", server, *yoke.command("train", **job)], free_port()
    with started(yoke, [command] * 2, [from_hydra(0) | {"MASTER_PORT": port}] * 2) as (first, _):
        assert first.wait_until(lambda: len(local_names(port)) == 2, 30)


def test_hosts_rejoin_when_torchrun_has_restarted_one_more_often(yoke, job, alone):
    envs = variables_for(2, TORCHELASTIC_RUN_ID="run", LOCAL_WORLD_SIZE=1, YOKE_PORT=free_port())
    envs = [env | {"TORCHELASTIC_RESTART_COUNT": env["RANK"]} for env in envs]
    assert_same(run_by_hand(yoke, job, envs), alone)


@pytest.mark.parametrize("known", [{}, {"LOCAL_WORLD_SIZE": 1}], ids=["kubeflow", "torchrun"])
def test_localhost_on_rank_0_alone(yoke, job, alone, known):
    """A listener at localhost is not at 127.0.0.2, which so stands for the host's own address."""
    first, second = variables_for(2, "127.0.0.2", **known)
    assert_same(run_by_hand(yoke, job, [first | {"MASTER_ADDR": "localhost"}, second]), alone)


@pytest.mark.parametrize("way", ["zero1", "zero3"])
def test_variables_set_by_hand(yoke, job, alone, way):
    assert_same(run_by_hand(yoke, job | WAYS[way], variables_for(3)), alone)


@pytest.mark.parametrize("zero_stage", [0, 1])
def test_each_process_splits_its_copy_of_the_model(yoke, job, alone, zero_stage):
    options = job | {"num_processes": 4, "device_map": "auto", "zero_stage": zero_stage}
    run = run_by_hand(yoke, options, variables_for(2))
    assert "layers split over 2 ranks" in run.stderr and "over 2 copies" in run.stderr
    assert_same(run, alone)


def test_one_device_each_means_plain_data_parallelism(yoke, job):
    run = run_by_hand(yoke, job | {"device_map": "auto"}, variables_for(2))
    assert "data parallel over 2 ranks" in run.stderr and "layers split" not in run.stderr


def test_a_host_tokenizes_once(yoke, job, token_cache):
    """The second process finds the rows in the cache, and does not write them again."""
    options = job | {"validation_file": None, "overwrite_cache": True, "max_steps": 10**6}
    with started(yoke, [yoke.command("train", **options)] * 2, variables_for(2)) as processes:
        processes[0].wait_for("step 1 ")
        (entry,) = token_cache.glob("*.rows")
        for process in processes:
            maps = Path(f"/proc/{process.pid}/maps").read_text()
            assert str(entry) in maps and f"{entry} (deleted)" not in maps


def test_rank_0_listens_only_where_and_while_it_must(yoke, endless):
    command, envs = yoke.command("train", **endless), variables_for(2)
    port = envs[0]["MASTER_PORT"]
    with started(yoke, [command], envs[:1]) as (first,):
        stranger = envs[1] | {"YOKE_JOB": "another"}
        with started(yoke, [command], [stranger]) as (refused,):
            assert "it belongs to another job" in refused.ends_with(2)
        assert listening(first.pid) == [("127.0.0.1", port)]
        with socket.create_connection(("127.0.0.1", port)) as browser:
            browser.sendall(b"GET / HTTP/1.1\r\n" * 50)
        with started(yoke, [command], envs[1:]):
            first.wait_for("step 2 ")
            assert listening(first.pid) == []


def test_one_host_needs_no_port(yoke, endless):
    envs = variables_for(2, LOCAL_WORLD_SIZE=2)
    taken = socket.create_server(("127.0.0.1", envs[0]["MASTER_PORT"]))
    with taken, started(yoke, [yoke.command("train", **endless)] * 2, envs) as processes:
        processes[0].wait_for("step 2 ")


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"WORLD_SIZE": 2}, "RANK is not set"),
        ({"WORLD_SIZE": 2, "RANK": 2}, "RANK is '2'; set it to a number from 0 to 1"),
        ({"WORLD_SIZE": "two"}, "WORLD_SIZE is 'two'"),
        ({"WORLD_SIZE": 2, "RANK": 1}, "MASTER_ADDR is not set"),
        ({"PMI_SIZE": 2, "PMI_RANK": 1, "MPI_LOCALNRANKS": 1}, "MASTER_ADDR is not set"),
        ({"WORLD_SIZE": 2, "SLURM_STEP_NUM_TASKS": 1, "SLURM_PROCID": 0}, "RANK is not set"),
    ],
)
def test_incomplete_variables_are_named(yoke, job, env, words):
    assert words in yoke.error("train", env=env, **job)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"device_map": "auto", "zero_stage": 2}, "a split model can have --zero_stage 0 or 1"),
        ({"ddp_backend": "nccl"}, "nccl joins GPUs"),
        ({"ddp_backend": "mpi"}, "needs a process for each rank"),
    ],
)
def test_contradictions_are_refused(yoke, job, options, words):
    assert words in yoke.error("train", num_processes=2, **job | options)
