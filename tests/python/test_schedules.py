"""Schedulers, optimizers, early stopping and the best model, beside `transformers`."""

import json
import math

import oracle
import pytest
import torch
import zoo
from pytest import approx
from support import random_rows, read_json
from transformers import Adafactor, EarlyStoppingCallback, get_scheduler

ROWS = random_rows(14, longest=20)
WSD = {"num_decay_steps": 6}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("linear", {}),
        ("constant_with_warmup", {}),
        ("cosine", {}),
        ("cosine", {"num_cycles": 1.5}),
        ("cosine_with_restarts", {}),
        ("cosine_with_restarts", {"num_cycles": 3}),
        ("cosine_with_min_lr", {"min_lr": 2e-4}),
        ("cosine_with_min_lr", {"min_lr_rate": 0.3, "num_cycles": 1}),
        ("cosine_warmup_with_min_lr", {"min_lr_rate": 0.1}),
        ("cosine_warmup_with_min_lr", {"min_lr": 1e-4, "warmup_lr_rate": 0.2}),
        ("polynomial", {}),
        ("polynomial", {"power": 2.5, "lr_end": 1e-4}),
        ("inverse_sqrt", {}),
        ("inverse_sqrt", {"timescale": 2}),
        ("warmup_stable_decay", WSD),
        ("warmup_stable_decay", WSD | {"warmup_type": "cosine", "decay_type": "1-sqrt"}),
        ("warmup_stable_decay", WSD | {"warmup_type": "1-sqrt", "decay_type": "linear"}),
        ("warmup_stable_decay", WSD | {"num_stable_steps": 2, "min_lr_ratio": 0.25}),
    ],
)
@pytest.mark.filterwarnings("ignore:Both num_training_steps")
def test_schedulers(yoke, tiny, name, settings):
    for ratio in (0, 0.2):
        optimizer = torch.optim.SGD([torch.zeros(1)], 1e-3)
        scheduler = get_scheduler(name, optimizer, math.ceil(17 * ratio), 17, settings)
        wanted = [1e-3 * scheduler.lr_lambdas[0](step) for step in range(17)]
        options = {"lr_scheduler_type": name, "lr_scheduler_kwargs": json.dumps(settings)}
        run = yoke.train(
            tiny, ROWS[:1], max_steps=17, learning_rate=1e-3, warmup_ratio=ratio, **options
        )
        assert run.logged("learning_rate") == approx(wanted, rel=1e-12, abs=1e-18)


@pytest.mark.parametrize(
    "arguments",
    [
        {"optim": "adafactor", "weight_decay": 0.5, "learning_rate": 1e-3},
        {"optim": "sgd", "weight_decay": 0.1},
        {"optim": "sgd", "optim_args": "momentum=0.9, dampening=0.3", "weight_decay": 0.1},
        {"optim": "sgd", "optim_args": "momentum=0.8,nesterov=true", "max_grad_norm": 0},
        {"optim": "adamw_torch", "dataloader_drop_last": True, "learning_rate": 1e-3},
    ],
    ids=str,
)
def test_optimizers_follow_trainer(yoke, tiny, arguments):
    arguments = {
        "max_steps": 12,
        "per_device_train_batch_size": 4,
        "learning_rate": 0.05,
    } | arguments
    run, trainer = (
        yoke.train(tiny, ROWS, dropout=0, **arguments),
        oracle.train(tiny, ROWS, **arguments),
    )
    assert run.logged("loss") == approx(oracle.logged(trainer, "loss"), rel=1e-5)
    assert run.logged("grad_norm") == approx(oracle.logged(trainer, "grad_norm"), rel=1e-3)
    assert run.logged("epoch")[:12] == approx(oracle.logged(trainer, "epoch")[:12])


@pytest.mark.parametrize("family", ["t5", "llama"])
def test_adafactor_keeps_packed_tensors_apart(yoke, tmp_path, family):
    def adafactor(groups, rate, **rest):
        return Adafactor(groups, rate, scale_parameter=False, relative_step=False, **rest)

    task = zoo.own_task(family)
    model, rows = zoo.make(tmp_path / "model", family), zoo.rows_for(family, task)
    run = yoke.train(model, rows, optim="adafactor", **zoo.SETTINGS)
    zoo.assert_follows(
        run, zoo.load(model, task), rows, zoo.load(run.folder, task), optimizer=adafactor
    )


BY_STEPS = {"eval_strategy": "steps", "eval_steps": 3, "save_strategy": "steps", "save_steps": 3}


@pytest.mark.parametrize(
    ("arguments", "patience", "threshold"),
    [
        (BY_STEPS | {"save_total_limit": 2}, 3, 0),
        (BY_STEPS | {"save_total_limit": 1, "eval_delay": 5}, 2, 0.02),
        ({"eval_strategy": "epoch", "save_strategy": "epoch", "save_total_limit": 3}, 2, 0),
        ({"eval_strategy": "steps", "eval_steps": 0.05, "save_strategy": "best"}, None, 0),
        (BY_STEPS | {"metric_for_best_model": "eval_loss", "greater_is_better": True}, 2, 0),
    ],
)
def test_early_stopping_and_the_best_model(yoke, tiny, arguments, patience, threshold):
    """So few rows are soon learned by heart."""
    held = random_rows(8, seed=1, longest=20)
    arguments |= {"load_best_model_at_end": True, "max_steps": 50, "learning_rate": 3e-3}
    arguments |= {"per_device_train_batch_size": 4}
    stopping = {"early_stopping_patience": patience, "early_stopping_threshold": threshold}
    callbacks = [EarlyStoppingCallback(**stopping)] if patience else []
    trainer = oracle.train(tiny, ROWS, held, callbacks, **arguments)
    options = arguments | stopping | {"validation_file": yoke.file_for(held), "dropout": 0}
    run, state = yoke.train(tiny, ROWS, **options), trainer.state

    assert state.best_global_step < state.global_step < 50 + (not patience)
    assert run.state["global_step"] == state.global_step
    assert run.state["best_global_step"] == state.best_global_step
    assert run.state["best_metric"] == approx(state.best_metric, rel=1e-5)
    assert run.state["best_model_checkpoint"] == f"{run.folder}/checkpoint-{state.best_global_step}"
    assert run.checkpoints() == trainer.kept
    assert run.logged("eval_loss")[:-1] == approx(oracle.logged(trainer, "eval_loss"), rel=1e-4)
    assert read_json(run.folder / "eval_results.json")["eval_loss"] == run.state["best_metric"]
    best = oracle.score(trainer.model, held)
    assert oracle.score(oracle.load_strictly(run.folder), held) == approx(best, rel=1e-5)

    weights, again = run.weight_bytes(), yoke.train(tiny, ROWS, output_dir=run.folder, **options)
    assert again.state["global_step"] == state.global_step and again.weight_bytes() == weights


def test_the_best_step_is_saved_whatever_the_interval(yoke, tmp_path):
    model, rows = (
        zoo.make(tmp_path / "model", "bert", "classification"),
        zoo.rows_for("bert", "classification"),
    )
    options = {
        "validation_file": yoke.file_for(rows[24:]),
        "eval_strategy": "steps",
        "use_peft": True,
    }
    options |= {"load_best_model_at_end": True, "metric_for_best_model": "accuracy"}
    run = yoke.train(model, rows[:24], max_steps=20, save_steps=100, learning_rate=0.01, **options)
    *during, last = run.logged("eval_accuracy")
    assert last == max(during) == run.state["best_metric"] > during[-1]
    assert run.state["best_global_step"] == during.index(last) + 1
