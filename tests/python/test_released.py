"""What users stored with an earlier release still opens, and resumes to the same result."""

import json
import runpy
import shutil

import pytest
from support import ROOT, Run, read_json

RELEASES = sorted(path.name for path in (ROOT / "tests/released").iterdir())


@pytest.fixture(params=RELEASES)
def expected(request, tmp_path):
    """Copies a release's samples to where commands run, and gives that release's results."""
    shutil.copytree(ROOT / "tests/released" / request.param, tmp_path, dirs_exist_ok=True)
    return read_json(tmp_path / "expected.json")


@pytest.mark.parametrize("name", ["run", "adapter", "stars", "documents", "tokens"])
def test_a_checkpoint_resumes(yoke, expected, tmp_path, name):
    earlier = read_json(tmp_path / name / "checkpoint-4/trainer_state.json")["log_history"]
    run = Run(tmp_path / name, yoke("train", f"{name}.json"))
    assert "checkpoint-4, after step 4" in run.stderr and "not resumed exactly" not in run.stderr
    assert run.state["log_history"][:4] == earlier
    assert run.logged("loss")[4:] == pytest.approx(expected[f"{name}_losses"], abs=1e-4)


def test_an_option_that_the_release_lacked_counts_as_a_change(yoke, expected):
    assert "loss_type" in yoke.error("train", "run.json", loss_type="dft")


def test_an_adapter_predicts(yoke, expected):
    rows = yoke.predict("classifier", "labels.jsonl", use_cpu=True)[:4]
    assert [row["prediction"] for row in rows] == expected["classifier_predictions"]
    for row, logits in zip(rows, expected["classifier_logits"], strict=True):
        assert row["logits"] == pytest.approx(logits, abs=1e-4)


def test_the_state_of_a_loop_resumes(expected, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path("loop.py", run_name="__main__")
    printed = capsys.readouterr().out
    assert json.loads(printed) == pytest.approx(expected["accelerator_losses"], abs=1e-4)
