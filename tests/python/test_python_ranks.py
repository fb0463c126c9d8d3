"""Scripts in several processes, started by `notebook_launcher`."""

import random
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import rank_scripts
import reference
import torch
import zoo
from jobs import listening, started, variables_for
from pytest import approx
from support import checkpoints_in, read_json

import yoke as yk

ROWS = zoo.rows_for("gpt2", "clm", 9)


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return reference.make(tmp_path_factory.mktemp("gpt2"), "gpt2")


@pytest.fixture
def launch(monkeypatch):
    """From a kernel that has not loaded PyTorch."""
    monkeypatch.setattr("yoke._seeds.loaded_torch", lambda: None)
    return lambda function, count, *arguments: yk.notebook_launcher(function, arguments, count)


def reports_in(folder):
    return [read_json(path) for path in sorted(folder.glob("process*.json"))]


@pytest.mark.parametrize("settings", [{}, {"zero_stage": 3}], ids=str)
def test_three_processes_train_and_predict_as_one(launch, tmp_path, settings):
    model, rows = zoo.make(tmp_path / "model", "bert"), zoo.rows_for("bert", "classification", 11)
    launch(rank_scripts.train_and_predict, 1, model, rows, tmp_path / "1", {})
    launch(rank_scripts.train_and_predict, 3, model, rows, tmp_path / "3", settings)
    (alone,), reports = reports_in(tmp_path / "1"), reports_in(tmp_path / "3")
    assert len(reports) == 3 and alone["metrics"][1] == 11
    alone["has_torch"] = False  # that one ran in this process; the three must not have needed it
    for report in reports:
        for name, wanted in alone.items():
            assert report[name] == approx(wanted, rel=1e-5, abs=1e-5)
    saved = [zoo.load(tmp_path / name, "classification").state_dict() for name in "13"]
    reference.assert_same_weights(*saved, 1e-4)


def test_random_states_and_gathering(launch, tmp_path):
    launch(rank_scripts.gather, 3, tmp_path)
    draws = [random.random(), np.random.random()]
    for own, report in zip(range(3), reports_in(tmp_path), strict=True):
        assert report == {
            "draws": draws,
            "gathered": [[1, 1], [2, 2], [2, 2]],
            "texts": ["from 0", "from 1", "from 2"],
            "padded": [1] * (own + 1) + [0] * (2 - own),
            "mean": 1,
            "large": 5 * 700_000,
        }


def test_torch_distributed_works_with_no_port(yoke, tmp_path):
    script = "from rank_scripts import *; use_torch_distributed(Path.cwd())"
    envs = variables_for(2, GLOO_SOCKET_IFNAME="lo")
    with started(yoke, [[sys.executable, "-c", script]] * 2, envs) as processes:
        for process in processes:
            process.wait_for("has used yoke's group")
            assert listening(process.pid) == []
        (tmp_path / "go on").touch()
        for process in processes:
            process.ends_with(0)
    for own, report in zip(range(2), reports_in(tmp_path), strict=True):
        assert report["yoke"] == report["gloo"] and report["local"] == own
        assert ["init_process_group() before" in text for text in report["refusals"]] == [True] * 2


@pytest.fixture(scope="module")
def own_loops(gpt2, tmp_path_factory):
    """The folder of their reports."""
    folder = tmp_path_factory.mktemp("loops")
    yk.notebook_launcher(rank_scripts.own_loops, (gpt2, ROWS, folder), 2)
    return folder


def test_a_loop_whose_last_round_leaves_a_process_no_rows(own_loops, gpt2):
    lengths = [len(row["input_ids"]) for row in ROWS]
    assert reports_in(own_loops / "first") == [{"lengths": lengths, "world": 2}] * 2
    model = zoo.load(gpt2, "clm")
    optimizer = torch.optim.AdamW(model.parameters())
    for rows in reference.in_order(ROWS, 4):
        zoo.loss_of(model, rows).backward()
        optimizer.step()
        optimizer.zero_grad()
    saved = zoo.load(own_loops / "first/state", "clm")
    reference.assert_same_weights(saved.state_dict(), model.state_dict(), 1e-4)


def test_a_loops_dropout_does_not_depend_on_the_processes(own_loops, gpt2):
    alone = rank_scripts.loop_with_dropout(gpt2, ROWS, 4, dropout=0.3)
    assert alone != approx(rank_scripts.loop_with_dropout(gpt2, ROWS, 4), rel=0.01)
    first, second = reports_in(own_loops)
    for name in ("dropout", "exclusive"):
        assert first[name] == second[name] == approx(alone, rel=1e-5)


def test_a_data_pipe_is_read_by_one_process_and_loses_no_row(own_loops):
    reports = reports_in(own_loops)
    assert sorted(np.ravel([report["pipe"] for report in reports])) == list(range(8))


def test_a_stream_that_shuffles_itself_is_dealt_as_accelerate_deals_it(own_loops):
    reports = reports_in(own_loops)
    assert sorted(np.ravel([report["stream"] for report in reports])) == list(range(8))
    assert [r["stream"] for r in reports] == [r["accelerates_stream"] for r in reports]


def test_num_items_in_batch_over_processes(own_loops, gpt2):
    model = zoo.load(gpt2, "clm")
    model(**zoo.collate(ROWS[:2]), num_items_in_batch=50).loss.backward()
    wanted = torch.nn.utils.clip_grad_norm_(model.parameters(), 1).item()
    assert [report["norm"] for report in reports_in(own_loops)] == approx([wanted] * 2, rel=2e-5)


@pytest.mark.parametrize(
    ("how", "kind", "words"),
    [
        ("raises", KeyError, "from process 1"),
        ("dies", RuntimeError, "process 1 was killed by signal 9"),
        ("stalls", yk.RankError, "rank 1"),
        ("interrupts", KeyboardInterrupt, None),
    ],
)
def test_a_failure_ends_every_process(launch, gpt2, tmp_path, how, kind, words):
    with pytest.raises(kind, match=words):
        launch(rank_scripts.misbehave, 2, gpt2, ROWS, tmp_path, how)
    assert [Path(f"/proc/{report['pid']}").exists() for report in reports_in(tmp_path)] == [
        False
    ] * 2
    assert len(checkpoints_in(tmp_path / "out")) == (how == "interrupts")


def test_no_process_outlives_a_killed_kernel(tmp_path):
    work = f"open('{tmp_path}/' + str(os.getpid()), 'w') and time.sleep(100)"
    script = f"import os, time, yoke; yoke.notebook_launcher(lambda: {work}, (), 2)"
    with subprocess.Popen([sys.executable, "-c", script]) as kernel:
        while len(paths := list(tmp_path.iterdir())) < 2:
            assert kernel.poll() is None
            time.sleep(0.05)
        kernel.kill()
    end = time.monotonic() + 10
    while any(Path(f"/proc/{path.name}/cwd").exists() for path in paths):
        assert time.monotonic() < end
        time.sleep(0.05)


def test_processes_whose_data_differs_are_refused(launch, gpt2, tmp_path):
    with pytest.raises((ValueError, yk.RankError), match="data"):
        launch(rank_scripts.differ, 2, gpt2, ROWS, tmp_path)


def test_what_cannot_be_sent_is_named(launch):
    with pytest.raises(TypeError, match=r"lock.*make that inside the function"):
        launch(print, 2, threading.Lock())
