"""A step is a set of rows: how it is cut changes nothing, and a run repeats exactly."""

import random

import pytest
from pytest import approx
from support import make_tiny_model, random_rows, read_json

COMMON = {"learning_rate": 1e-3, "num_train_epochs": 4, "weight_decay": 0.1}
ROWS = random_rows(35, masked=True)  # each epoch ends on a step of three rows


def assert_same_losses(run, reference):
    assert len(reference.logged("loss")) == 20
    assert run.logged("loss") == approx(reference.logged("loss"), rel=1e-5)
    assert run.logged("grad_norm") == approx(reference.logged("grad_norm"), rel=1e-4)


def test_batches_and_micro_batches_with_dropout(yoke, tiny):
    reference = yoke.train(tiny, ROWS, **COMMON)
    assert reference.logged("loss") != approx(
        yoke.train(tiny, ROWS, dropout=0, **COMMON).logged("loss"), rel=1e-3
    )
    cuts = [
        {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4},
        {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 8},
        {"per_device_train_batch_size": 5, "global_batch_size": 8},
        *({"micro_batch_tokens": n} for n in [1, 100000, *random.Random(0).sample(range(400), 4)]),
    ]
    for cut in cuts:
        assert_same_losses(yoke.train(tiny, ROWS, **COMMON, **cut), reference)


@pytest.mark.parametrize(
    "env", [{"OMP_NUM_THREADS": 1}, {"OMP_NUM_THREADS": 5}, {"YOKE_CPU_ISA": "portable"}]
)
def test_threads_and_instruction_sets(yoke, tiny, env):
    reference = yoke.train(tiny, ROWS, **COMMON)
    assert_same_losses(yoke.train(tiny, ROWS, env=env, use_cpu=True, **COMMON), reference)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_same_command_gives_the_same_bytes(yoke, tiny, precision):
    options = {"config_name": tiny, precision: True, **COMMON}
    first, second, reseeded = (yoke.train(None, ROWS, seed=s, **options) for s in (1, 1, 2))
    assert first.weight_bytes() == second.weight_bytes() != reseeded.weight_bytes()


@pytest.mark.parametrize(("precision", "bound"), [("bf16", 2e-3), ("fp16", 3e-4)])
def test_16_bits_stay_near_32(yoke, tiny, precision, bound):
    """The bounds are half a rounding step of each type."""
    reference = yoke.train(tiny, ROWS, **COMMON)
    run = yoke.train(tiny, ROWS, use_cpu=True, **{precision: True}, **COMMON)
    assert f"precision  {precision}" in run.stderr
    assert run.logged("loss") != reference.logged("loss")
    assert run.logged("loss") == approx(reference.logged("loss"), rel=bound)


def test_fp16_skips_steps_until_its_scale_fits(yoke, tmp_path):
    """With one label in a step, which the model finds most unlikely, the first scale overflows."""
    model = make_tiny_model(tmp_path / "model", initializer_range=0.5)
    rows, options = [{"input_ids": [5, 6]}], {"learning_rate": 1e-3, "dropout": 0}
    run = yoke.train(model, rows, fp16=True, max_steps=20, **options)
    skipped = run.logged("grad_norm").count(None)
    assert 0 < skipped < 10
    assert run.logged("learning_rate")[: skipped + 1] == [1e-3] * (skipped + 1)
    assert len(set(run.logged("loss")[: skipped + 1])) == 1
    assert run.logged("loss")[-1] < run.logged("loss")[0] / 2
    assert "steps skipped" in run.stderr


def test_rows_without_labels_change_nothing(yoke, tiny):
    rows = random_rows(3)
    idle = [{"input_ids": []}, {"input_ids": [4]}, {"input_ids": [4, 5], "labels": [4, -100]}]
    options = {"max_steps": 1, "train_sampling_strategy": "sequential"}
    run = yoke.train(tiny, rows + idle, **options)
    assert "nothing to predict, which change nothing: 3 of 6" in run.stderr
    assert run.weight_bytes() == yoke.train(tiny, rows, **options).weight_bytes()

    empty_step = yoke.train(tiny, rows + idle, global_batch_size=3, **options | {"max_steps": 2})
    assert empty_step.logged("loss")[1] is None
    assert empty_step.weight_bytes() == run.weight_bytes()
    results = read_json(empty_step.folder / "train_results.json")
    assert results["train_loss"] == run.logged("loss")[0]
    assert results["num_input_tokens_seen"] == sum(len(row["input_ids"]) for row in rows + idle)


@pytest.mark.parametrize(
    "way", [{}, {"num_processes": 2, "zero_stage": 0}, {"num_processes": 2}], ids=str
)
def test_no_gradient_outlives_its_step(yoke, tiny, way):
    """Gradients are written over, not cleared. Here a step, and then a rank, writes none."""
    first, last, idle = random_rows(3)[:2], random_rows(3)[2], {"input_ids": [4]}
    options = {"optim": "sgd", "learning_rate": 0.1, "lr_scheduler_type": "constant", "dropout": 0}
    options |= {"train_sampling_strategy": "sequential", "global_batch_size": 2, "use_cpu": True}
    run = yoke.train(tiny, [*first, idle, idle, last, idle], max_steps=3, **options | way)

    fresh = yoke.train(yoke.train(tiny, first, max_steps=1, **options).folder, [last], **options)
    assert run.logged("grad_norm")[2] == approx(fresh.logged("grad_norm")[0], rel=1e-5)
