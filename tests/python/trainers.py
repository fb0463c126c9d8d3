"""Tiny trainers of either library, for tests that compare the two."""

import pytest
import reference
import transformers as hf
import zoo
from pytest import approx
from reference import assert_same_weights, logged

import yoke as yk

ROWS = zoo.rows_for("bert", "classification", 8, longest=12)
USUAL = {"use_cpu": True, "max_steps": 4, "logging_steps": 1, "learning_rate": 1e-3}
USUAL |= {"per_device_train_batch_size": 4, "save_strategy": "no", "disable_tqdm": True}
USUAL |= {"train_sampling_strategy": "sequential"}


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return reference.make(tmp_path_factory.mktemp("bert"), "bert", "classification")


@pytest.fixture
def make(bert, tmp_path):
    """A trainer of `library`'s. `more` is for its constructor, or makes that of the model."""

    def make(library, kind=None, more=None, model=None, **settings):
        settings = {"output_dir": tmp_path / library.__name__} | USUAL | settings
        given = {"data_collator": zoo.collate, "train_dataset": ROWS, "eval_dataset": ROWS}
        if not isinstance(more, dict) or "model_init" not in more:
            given["model"] = model or zoo.load(bert, "classification")
        given |= more(given["model"]) if callable(more) else more or {}
        trainer = (kind or library.Trainer)(args=library.TrainingArguments(**settings), **given)
        trainer.model_accepts_loss_kwargs = False
        return trainer

    return make


def both_trained(build):
    trainers = build(yk), build(hf)
    for trainer in trainers:
        trainer.train()
    return trainers


def assert_same_run(ours, wanted, bound=1e-4):
    for key in ("loss", "learning_rate"):
        assert logged(ours.state, key) == approx(logged(wanted.state, key), rel=2e-5), key
    assert_same_weights(ours.model.state_dict(), wanted.model.state_dict(), bound)


def calling(library, **hooks):
    """A callback whose hooks are these functions, which get only keywords."""

    def method(function):
        return lambda _, args, state, control, **more: function(state=state, **more) and None

    return type("Calling", (library.TrainerCallback,), {e: method(f) for e, f in hooks.items()})()
