"""Trainer.hyperparameter_search, with Optuna."""

import optuna
import pytest
import torch
import transformers as hf
import zoo
from pytest import approx
from support import checkpoints_in, read_json
from trainers import bert, make  # noqa: F401

import yoke as yk

# ruff: noqa: F811


def space(trial):
    return {
        "learning_rate": trial.suggest_float("learning_rate", 1e-4, 1e-1, log=True),
        "per_device_train_batch_size": trial.suggest_categorical("batch", [2, 4]),
    }


@pytest.fixture
def search(make, bert):
    def model_init(trial):
        model = zoo.load(bert, "classification")
        with torch.no_grad():
            model.classifier.weight *= trial.suggest_float("scale", 0, 2) if trial else 1
        return model

    def search(library, settings, **how):
        trainer = make(library, more={"model_init": model_init}, max_steps=2, **settings)
        sampler = optuna.samplers.RandomSampler(seed=0)
        return trainer.hyperparameter_search(space, n_trials=3, sampler=sampler, **how)

    return search


def test_a_search_finds_trainers_best_run(search, tmp_path):
    ours, wanted = (search(library, {"save_strategy": "steps"}) for library in (yk, hf))
    assert (ours.run_id, ours.hyperparameters) == (wanted.run_id, wanted.hyperparameters)
    assert ours.objective == approx(wanted.objective, rel=1e-4)
    state = read_json(tmp_path / f"yoke/run-{ours.run_id}/checkpoint-2/trainer_state.json")
    assert state["is_hyper_param_search"] and state["trial_params"] == ours.hyperparameters


def test_several_objectives(search):
    how = {"direction": ["minimize", "maximize"]}
    how["compute_objective"] = lambda metrics: [metrics["eval_loss"]] * 2
    ours, wanted = (search(kind, {"eval_strategy": "steps"}, **how) for kind in (yk, hf))
    assert len(ours) == 3
    for own, other in zip(ours, wanted, strict=True):
        assert own.objective == approx(other.objective, rel=1e-4)


def test_a_pruned_trial_stops(search, tmp_path):
    class Pruner(optuna.pruners.BasePruner):
        def prune(self, study, trial):
            return trial.number != 1

    storage = optuna.storages.InMemoryStorage()
    how = {"pruner": Pruner(), "storage": storage, "hp_name": lambda trial: f"try{trial.number}"}
    best = search(yk, {"eval_strategy": "steps", "save_strategy": "steps"}, **how)
    trials = storage.get_all_trials(0)
    assert best.run_id == "1" and checkpoints_in(tmp_path / "yoke/try1") == [2]
    assert [list(trial.intermediate_values) for trial in trials] == [[1], [1, 2], [1]]
    assert [trial.state.name for trial in trials] == ["PRUNED", "COMPLETE", "PRUNED"]


def test_another_back_end_is_refused(search):
    with pytest.raises(yk.UnsupportedError, match="ray"):
        search(yk, {}, backend="ray")
