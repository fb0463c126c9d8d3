"""No run hangs: a rank that dies, stalls, disagrees or gets a signal."""

import os
import signal
import time
from pathlib import Path

import pytest
from jobs import WAYS, assert_same, processes_naming, started, variables_for
from support import Run, checkpoints_in, random_rows

DEADLINE = 10


@pytest.mark.parametrize(("victim", "way"), [(0, "zero1"), (1, "plain"), (2, "zero3")])
def test_a_dead_rank_is_named_by_all(yoke, endless, victim, way):
    shared_before = set(Path("/dev/shm").iterdir())
    with started(
        yoke, [yoke.command("train", **endless | WAYS[way])] * 3, variables_for(3)
    ) as ranks:
        ranks[0].wait_for("step 3 ")
        ranks.pop(victim).kill()
        for rank in ranks:
            assert rank.ends_with(1, DEADLINE).startswith(f"error: rank {victim} ")
        assert processes_naming(endless["output_dir"]) == []
    assert not any("yoke" in path.name for path in set(Path("/dev/shm").iterdir()) - shared_before)


@pytest.mark.parametrize("victim", [0, 2])
def test_a_stalled_rank_is_named(yoke, endless, victim):
    with started(
        yoke, [yoke.command("train", ddp_timeout=3, **endless)] * 3, variables_for(3)
    ) as ranks:
        ranks[0].wait_for("step 3 ")
        os.kill(ranks.pop(victim).pid, signal.SIGSTOP)
        for rank in ranks:
            error = rank.ends_with(1, 3 + DEADLINE)
            assert error.startswith(f"error: rank {victim} ") and "has stalled" in error


@pytest.mark.parametrize(("present", "words"), [(0, "rank 1 never joined"), (1, "found no rank 0")])
def test_a_rank_that_never_comes_is_named(yoke, job, present, words):
    assert words in yoke.error(
        "train", status=1, env=variables_for(2)[present], ddp_timeout=1, **job
    )


@pytest.mark.parametrize("what", ["--learning_rate", "weights", "training data", "validation data"])
def test_ranks_that_disagree_are_refused(yoke, tiny, job, what):
    other = {
        "--learning_rate": lambda: {"learning_rate": 1},
        "weights": lambda: {
            "model_name_or_path": yoke.train(tiny, job["train_file"], max_steps=1).folder
        },
        "training data": lambda: {"train_file": yoke.file_for(random_rows(30, seed=2))},
        "validation data": lambda: {"validation_file": job["train_file"]},
    }[what]()
    commands = [yoke.command("train", **job), yoke.command("train", **job | other)]
    with started(yoke, commands, variables_for(2)) as ranks:
        for rank in ranks:
            error = rank.ends_with(2)
            assert (
                "ranks 0 and 1 disagree on" in error
                and what in error
                and "step 1" not in rank.stderr
            )


def test_one_ranks_error_reaches_the_others(yoke, job):
    commands = [yoke.command("train", **job), yoke.command("train", **job | {"train_file": "gone"})]
    with started(yoke, commands, variables_for(2)) as (first, second):
        assert "gone" in second.ends_with(2)
        assert first.ends_with(1).startswith("error: rank 1 ") and "gone" in first.stderr


@pytest.mark.parametrize(("target", "way"), [(0, "plain"), (1, "zero3"), (1, "split")])
def test_a_signal_to_any_rank_saves_one_checkpoint(yoke, job, tmp_path, target, way):
    job |= {"max_steps": 150, "eval_strategy": "steps", "eval_steps": 3, "learning_rate": 1e-4}
    options = job | WAYS[way] | {"num_processes": 4 if way == "split" else 2}
    commands = [yoke.command("train", **options)] * 2
    with started(yoke, commands, variables_for(2)) as ranks:
        ranks[0].wait_for("step 3 ")
        os.kill(ranks[target].pid, signal.SIGTERM)
        for rank in ranks:
            rank.ends_with(128 + signal.SIGTERM)
    (step,) = checkpoints_in(job["output_dir"])
    resumed = Run(job["output_dir"], yoke("train", **job))
    assert f"after step {step}" in resumed.stderr and step < job["max_steps"]
    job["output_dir"] = tmp_path / "unbroken"
    assert_same(resumed, Run(job["output_dir"], yoke("train", **job)))


@pytest.mark.parametrize("way", ["plain", "zero3", "split"])
def test_a_signal_ends_a_long_evaluation(yoke, endless, way):
    options = endless | WAYS[way] | {"eval_strategy": "steps", "eval_steps": 1, "num_processes": 3}
    options |= {
        "validation_file": yoke.file_for(random_rows(40) * 1000),
        "per_device_eval_batch_size": 1,
    }
    with started(yoke, [yoke.command("train", **options)], [{}]) as (process,):
        process.wait_for("step 1 ")
        time.sleep(0.2)
        os.kill(process.pid, signal.SIGINT)
        process.ends_with(128 + signal.SIGINT)
    assert "eval_loss" not in process.stderr and checkpoints_in(endless["output_dir"]) == [1]
