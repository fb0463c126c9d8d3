"""The plan beside the memory that a process really takes, and what happens when that is short."""

import json
import random
import re
import subprocess
import sys

import pytest
import zoo
from pytest import approx
from support import make_tiny_model, random_rows

MIB = 1 << 20

# A child's peak starts at its parent's size, so a small parent stands between.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def peak_of(yoke, name, **options):
    command = [sys.executable, "-c", MEASURE, *yoke.command(name, use_cpu=True, **options)]
    process = subprocess.run(command, cwd=yoke.folder, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    *results, kibibytes = process.stdout.splitlines()
    return 1024 * int(kibibytes), json.loads("".join(results))


def test_the_plan_and_the_measured_peak(yoke, tmp_path):
    model = make_tiny_model(tmp_path / "model", n_embd=128, n_head=2, n_layer=24, n_positions=1024)
    rng = random.Random(0)
    rows = [{"input_ids": [rng.randrange(257) for _ in range(512)]} for _ in range(4)]
    options = {"model_name_or_path": model, "train_file": yoke.file_for(rows), "max_steps": 2}
    options |= {"global_batch_size": 2, "overwrite_output_dir": True}
    outcomes = []
    for changes in (
        {},
        {"save_steps": 1},
        {"gradient_checkpointing": True},
        {"max_memory": "250MiB"},
        {"max_memory": "140MiB"},
    ):
        plan = json.loads(yoke("plan", use_cpu=True, **options, **changes).stdout)
        peak, results = peak_of(yoke, "train", **options, **changes)
        assert plan["peak_bytes"] == approx(peak, rel=0.1), changes
        outcomes.append((peak / MIB, plan["recomputes"], results["train_loss"]))
    peaks, recomputes, losses = zip(*outcomes, strict=True)
    assert recomputes == (False, False, True, False, True)
    assert peaks[2] < 0.6 * peaks[0] and peaks[4] <= 140 < peaks[3] <= 250 < peaks[0]
    assert losses == approx([losses[0]] * 5, rel=1e-6)


@pytest.mark.parametrize("family", zoo.FAMILIES)
def test_recomputing_changes_no_bit(yoke, tmp_path, family):
    model, rows = (
        zoo.make(tmp_path / "model", family),
        zoo.rows_for(family, zoo.own_task(family), 8),
    )
    for options in ({}, {"use_peft": True, "lora_target_modules": "all-linear", "fp16": True}):
        options |= {"micro_batch_tokens": 100, "learning_rate": 1e-3}
        usual = yoke.train(model, rows, **options)
        lean = yoke.train(model, rows, gradient_checkpointing=True, **options)
        assert "recomputing" in lean.stderr and lean.weight_bytes() == usual.weight_bytes()


def test_what_cannot_fit_is_said_before_step_1(yoke, tmp_path):
    model = make_tiny_model(tmp_path / "model", n_embd=256, n_head=2, n_layer=8)
    options = {"model_name_or_path": model, "train_file": yoke.file_for(random_rows(4))}
    options |= {"use_cpu": True, "max_memory": "100MiB"}
    for command in ("plan", "train"):
        error = yoke.error(command, status=1, **options)
        assert re.search(r"1[1-9]\d MiB is needed and 100 MiB is free", error)
        assert all(name in error for name in ("--use_peft", "--optim adafactor", "--max_memory"))
    yoke("train", optim="adafactor", **options)
    yoke("train", use_peft=True, output_dir="adapter", **options)
    assert "for the weights" in yoke.error("plan", status=1, **options | {"max_memory": "30MiB"})


@pytest.mark.parametrize("name", ["memory.max", "memory/memory.limit_in_bytes"])
def test_a_cgroups_limit_holds(yoke, tiny, tmp_path, name):
    (tmp_path / "memory").mkdir()
    (tmp_path / name).write_text(f"{44 * MIB}\n")
    options = {"use_cpu": True, "global_batch_size": 40, "env": {"OMP_NUM_THREADS": 1}}
    free = yoke.plan(tiny, random_rows(40), **options)
    options["env"]["YOKE_CGROUP_ROOT"] = tmp_path
    held = yoke.plan(tiny, random_rows(40), **options)
    assert "44.0 MiB" in held["devices"][0] and held["pass_tokens"] < free["pass_tokens"]


def test_evaluation_does_not_grow_with_the_set(yoke, tmp_path):
    """Both sets fill the reader's buffers. Keeping the larger's logits would take 350 MiB."""
    model = zoo.make(
        tmp_path / "model",
        "bert",
        "token-classification",
        id2label={i: f"c{i}" for i in range(500)},
    )
    rows = zoo.rows_for("bert", "token-classification", 100)
    few, many = (
        peak_of(yoke, "eval", model_name_or_path=model, validation_file=yoke.file_for(rows * times))
        for times in (25, 100)
    )
    assert many[0] < few[0] + 16 * MIB and many[1]["eval_f1"] == approx(few[1]["eval_f1"])
