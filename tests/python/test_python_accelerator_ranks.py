"""Patched scripts in two processes, under yoke's Accelerator and then under the real one."""

import accelerator_scripts
import pytest
import reference
import torch
import zoo
from pytest import approx
from support import read_json

import yoke as yk

ROWS = zoo.rows_for("llama", "clm", 12)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """All from one launch, since each process takes seconds to import PyTorch."""
    folder = tmp_path_factory.mktemp("both")
    model = reference.make(folder / "model", "llama")
    yk.notebook_launcher(accelerator_scripts.run_both, (model, ROWS, folder), 2)
    return folder


@pytest.fixture
def reports(folder):
    return [read_json(folder / f"process{process}.json") for process in range(2)]


def test_a_partial_state_that_comes_first_sees_the_processes(reports):
    assert [report["first"] for report in reports] == [[0, 2], [1, 2]]


@pytest.mark.parametrize("part", ["utilities", "orders"])
def test_each_process_gets_what_accelerate_gives_it(reports, part):
    for report in reports:
        assert report["yoke"][part] == report["accelerate"][part]


def test_local_sgd_is_honoured_and_accelerates_class_is_refused(reports):
    for report in reports:
        assert report["yoke"]["losses"] == approx(report["accelerate"]["losses"], rel=2e-5)
        assert "LocalSGD" in report["refusal"]


def test_under_deepspeeds_plugin_a_step_clips_and_one_process_can_save(folder):
    model = zoo.load(folder / "model", "clm")
    zoo.loss_of(model, ROWS[:2]).backward()
    assert torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1) > 0.2
    torch.optim.SGD(model.parameters(), 1).step()
    reference.assert_same_weights(
        zoo.load(folder / "alone", "clm").state_dict(), model.state_dict()
    )


def test_clipping_each_batch_with_a_process_that_gets_no_rows(folder, reports):
    assert [report["counts"] for report in reports] == [[[4, 4, 2], [4, 4, 2], [1, 1, 1]]] * 2
    model = zoo.load(folder / "model", "clm")
    for step in reference.in_order(ROWS[:9], 8):
        model.zero_grad()
        for rows in reference.in_order(step, 4):
            (zoo.loss_of(model, rows) / 2).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        torch.optim.SGD(model.parameters(), 0.1).step()
    reference.assert_same_weights(
        zoo.load(folder / "short", "clm").state_dict(), model.state_dict()
    )
