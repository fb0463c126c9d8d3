"""Schedulers, optimizers, early stopping and the best model, beside `transformers`."""

import json
import math
import random
import shutil

import oracle
import pytest
import torch
import transformers
import zoo
from pytest import approx
from support import random_rows, read_json
from transformers import Adafactor, EarlyStoppingCallback, get_scheduler

import yoke as yk

ROWS = random_rows(14, longest=20)
WSD = {"num_decay_steps": 6}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("linear", {}),
        ("constant", {}),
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
        assert run.stderr.count("has no warm-up") == (name == "constant" and ratio > 0)


def test_constant_passes_over_a_warmup_and_settings(capsys):
    def rates(make):
        optimizer = torch.optim.SGD([torch.zeros(1)], 1e-3)
        scheduler, found = make("constant", optimizer, 3, 9, {"num_cycles": 2}), []
        for _ in range(4):
            found += scheduler.get_last_lr()
            optimizer.step()
            scheduler.step()
        return found

    assert rates(yk.get_scheduler) == rates(get_scheduler) == [1e-3] * 4
    assert capsys.readouterr().err.count("constant has no warm-up") == 1


PLATEAU, GREEDY = "reduce_lr_on_plateau", "greedy"


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (PLATEAU, {}),
        (PLATEAU, {"patience": 1, "factor": 0.5, "cooldown": 2, "min_lr": [1e-3, 2e-5]}),
        (PLATEAU, {"patience": 2, "mode": "max", "threshold": 0.05, "factor": 0.7, "eps": 1e-4}),
        (PLATEAU, {"patience": 0, "threshold": 0.1, "threshold_mode": "abs", "factor": 0.9}),
        (GREEDY, {}),
        (GREEDY, {"patience": 1, "cooldown": 2, "warmup": 1, "factor": 0.8, "max_lr": 0.03}),
        (GREEDY, {"patience": 0, "factor": 0.5, "reset_start": 3, "min_lr": [1e-3, 2e-3]}),
        (
            GREEDY,
            {"patience": 1, "smooth": True, "window_size": 4, "reset_start": 2, "factor": 0.6},
        ),
        (GREEDY, {"patience": 0, "mode": "max", "threshold_mode": "rel", "threshold": 0.01}),
    ],
    ids=str,
)
def test_schedules_that_follow_a_metric(name, settings):
    def start(make):
        groups = [{"params": [torch.zeros(1)], "lr": rate} for rate in (0.02, 0.005)]
        return make(name, torch.optim.SGD(groups), scheduler_specific_kwargs=settings)

    ours, theirs, rng = start(yk.get_scheduler), start(get_scheduler), random.Random(0)
    seen = set()
    for step in range(150):
        metric = 3 + math.cos(step / 9) - step / 99 + rng.random() / 9
        if step == 140 and not settings.get("smooth"):  # GreedyLR's average would stay NaN
            metric = math.nan
        if step == 70:
            state, ours = ours.state_dict(), start(yk.get_scheduler)
            ours.load_state_dict(state)
        ours.step(metric)
        theirs.step(metric)
        assert ours.get_last_lr() == theirs.get_last_lr(), step
        seen.add(tuple(ours.get_last_lr()))
    assert len(seen) > 2


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"factor": 1}, "between 0 and 1"),
        ({"mode": "least"}, "min or max"),
        ({"max_lr": 1}, "takes mode, factor"),
        ({"patience": "long"}, "must be a number"),
        ({"min_lr": [0, 1e-5]}, "give one number"),
    ],
)
def test_bad_settings_of_a_plateau(settings, words):
    with pytest.raises(ValueError, match=words):
        yk.get_scheduler(PLATEAU, torch.optim.SGD([torch.zeros(1)]), 0, 9, settings)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (PLATEAU, {"patience": 1, "factor": 0.5, "threshold": 0.03, "cooldown": 1}),
        (GREEDY, {"patience": 0, "factor": 0.5, "threshold": 0.05, "min_lr": 1e-4}),
    ],
)
def test_the_loop_follows_its_evaluations(yoke, tiny, name, settings):
    """The evaluation before the first step does not count, and a warm-up is passed over."""
    held = random_rows(8, seed=1, longest=20)
    arguments = {"lr_scheduler_type": name, "learning_rate": 2e-3, "max_steps": 24}
    arguments |= {"eval_strategy": "steps", "eval_steps": 2, "eval_on_start": True}
    arguments |= {"warmup_steps": 3, "per_device_train_batch_size": 4}
    trainer = oracle.train(tiny, ROWS, held, lr_scheduler_kwargs=settings, **arguments)
    options = arguments | {"lr_scheduler_kwargs": json.dumps(settings), "dropout": 0}
    options |= {"validation_file": yoke.file_for(held), "train_file": yoke.file_for(ROWS)}
    run = yoke.train(tiny, None, save_steps=9, **options)
    rates = run.logged("learning_rate")
    assert rates == oracle.logged(trainer, "learning_rate") and len(set(rates)) > 2
    assert run.logged("loss") == approx(oracle.logged(trainer, "loss"), rel=1e-4)
    assert run.state["best_metric"] == approx(trainer.state.best_metric, rel=1e-5)

    on_two = options | {"num_processes": 2, "global_batch_size": 4, "use_cpu": True}
    assert yoke.train(tiny, None, **on_two).logged("learning_rate") == rates
    for step in (9, 18):  # between two evaluations, and at one
        start = shutil.copytree(run.folder / f"checkpoint-{step}", yoke.folder / f"from{step}")
        resumed = yoke.train(tiny, None, resume_from_checkpoint=start, **options)
        assert resumed.logged("learning_rate") == rates
        assert resumed.weight_bytes() == run.weight_bytes()


def test_a_plateau_follows_a_scripts_metric(tiny, tmp_path):
    def train(library, name, resumed=None):
        def compute_metrics(_):
            return {"score": [1, 3, 2, 2, 4, 1, 1, 0][trainer.state.global_step - 1]}

        arguments = {"lr_scheduler_type": PLATEAU, "metric_for_best_model": "score"}
        arguments |= {"lr_scheduler_kwargs": {"mode": "max", "patience": 1, "factor": 0.5}}
        arguments |= {"eval_strategy": "steps", "logging_steps": 1, "save_steps": 3, "max_steps": 8}
        args = library.TrainingArguments(tmp_path / name, use_cpu=True, report_to=[], **arguments)
        trainer = library.Trainer(
            oracle.load(tiny), args, oracle.collate, ROWS, ROWS[:2], compute_metrics=compute_metrics
        )
        trainer.train(resumed and str(tmp_path / resumed / "checkpoint-3"))
        return [*oracle.logged(trainer, "learning_rate"), trainer.optimizer.param_groups[0]["lr"]]

    wanted = train(transformers, "theirs")
    assert wanted == [5e-5] * 4 + [2.5e-5] * 3 + [1.25e-5] * 2
    assert train(yk, "ours") == wanted
    assert train(yk, "resumed", "ours") == train(yk, "taken over", "theirs") == wanted


def test_a_plateau_needs_evaluations(yoke, tiny):
    options = {"train_file": yoke.file_for(ROWS), "lr_scheduler_type": PLATEAU}
    assert "add --eval_strategy" in yoke.error("train", model_name_or_path=tiny, **options)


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


class OldAdamW(torch.optim.Optimizer):
    """The arithmetic of AdamW in `transformers` 4, which later releases lack."""

    def __init__(self, groups, rate, weight_decay):
        super().__init__(groups, {"lr": rate, "weight_decay": weight_decay})
        self.steps = 0

    @torch.no_grad()
    def step(self):
        self.steps += 1
        correction = math.sqrt(1 - 0.999**self.steps) / (1 - 0.9**self.steps)
        for group in self.param_groups:
            for weight in group["params"]:
                mean, square = self.state[weight].get("moments", (0, 0))
                mean, square = 0.9 * mean + 0.1 * weight.grad, 0.999 * square + weight.grad**2 / 1e3
                self.state[weight]["moments"] = mean, square
                weight -= group["lr"] * correction * mean / (square.sqrt() + 1e-4)
                weight *= 1 - group["lr"] * group["weight_decay"]


def test_adamw_hf_has_its_own_arithmetic(yoke, tmp_path, monkeypatch):
    """With so large an eps and decay, their places matter."""
    monkeypatch.setitem(zoo.SETTINGS, "weight_decay", 50)
    model, rows = zoo.make(tmp_path / "model", "llama"), zoo.rows_for("llama", "clm")
    run = yoke.train(model, rows, optim="adamw_hf", adam_epsilon=1e-4, **zoo.SETTINGS)
    reference = zoo.load(model, "clm")
    zoo.assert_follows(
        run, reference, rows, saved := zoo.load(run.folder, "clm"), optimizer=OldAdamW
    )
    torch.testing.assert_close(saved.state_dict(), reference.state_dict(), rtol=0, atol=2e-6)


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
