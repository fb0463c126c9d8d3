"""8-bit AdamW from Python. The oracle is bitsandbytes, whose codes are not yoke's."""

import copy

import accelerate
import bitsandbytes as bnb
import pytest
import torch
import transformers as hf
import zoo
from pytest import approx
from reference import logged
from trainers import ROWS, assert_same_run, both_trained, calling, make  # noqa: F401

import yoke as yk

# ruff: noqa: F811


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    """Wide enough that bitsandbytes quantizes most matrices' state."""
    folder = tmp_path_factory.mktemp("bert")
    off = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    return zoo.make(folder, "bert", "classification", hidden_size=64, num_hidden_layers=1, **off)


def flat(model):
    return torch.cat([t.flatten() for t in zoo.comparable(model.state_dict()).values()])


def assert_close(ours, wanted, start):
    """Moments that were lost, or swapped, would leave them several times as far apart."""
    assert (flat(ours) - flat(wanted)).norm() < 0.06 * (start - flat(wanted)).norm()


def test_the_arguments_name_it_and_a_callback_may_change_it(make, bert):
    def change(state, optimizer, **_):
        if state.global_step == 2:
            optimizer.param_groups[0]["weight_decay"] = 0.5

    def build(library, optim="paged_adamw_8bit"):
        return make(
            library, more={"callbacks": [calling(library, on_step_end=change)]}, optim=optim
        )

    (ours, wanted), exact = (
        both_trained(lambda lib: build(lib, "adamw_8bit")),
        build(yk, "adamw_torch"),
    )
    exact.train()
    assert logged(ours.state) == approx(logged(wanted.state), rel=5e-3)
    assert_close(ours.model, wanted.model, flat(zoo.load(bert, "classification")))
    assert not flat(ours.model).equal(flat(exact.model))


@pytest.mark.parametrize(
    ("name", "settings", "optim"),
    [
        ("AdamW8bit", {}, "adamw_8bit"),
        ("PagedAdamW8bit", {}, "adamw_8bit"),
        ("Adam8bit", {}, "adamw_8bit"),
        ("PagedAdam8bit", {}, "adamw_8bit"),
        ("AdamW", {"optim_bits": 8}, "adamw_8bit"),
        ("AdamW", {}, "adamw_torch"),
        ("PagedAdamW", {}, "adamw_torch"),
    ],
    ids=str,
)
def test_its_classes_are_what_the_names_are(make, name, settings, optim):
    kind = getattr(bnb.optim, name), {"lr": 1e-3} | settings
    ours = make(yk, more={"optimizer_cls_and_kwargs": kind}, weight_decay=0.3)
    named = make(yk, optim=optim, weight_decay=0.3)
    for trainer in (ours, named):
        trainer.train()
    assert flat(ours.model).equal(flat(named.model))


def test_adam_in_32_bits_decays_as_bitsandbytes_does(make):
    def optimizers(model):
        return {"optimizers": (bnb.optim.Adam(model.parameters(), 1e-3, weight_decay=0.5), None)}

    assert_same_run(*both_trained(lambda library: make(library, more=optimizers)))


def test_rates_by_tensor_resume_exactly_and_outlive_a_run(make, tmp_path):
    def optimizers(model):
        groups = [
            {"params": [p], "lr": 0 if "query" in name else 1e-3}
            for name, p in model.named_parameters()
        ]
        return {"optimizers": (bnb.optim.AdamW8bit(groups), None)}

    def build(**more):
        return make(yk, more=optimizers, lr_scheduler_type="constant", **more)

    whole, halves = build(save_strategy="steps", save_steps=2), build(max_steps=2)
    resumed, attention = (
        build(output_dir=tmp_path / "b"),
        whole.model.bert.encoder.layer[0].attention,
    )
    query, key = (
        copy.deepcopy(layer.weight) for layer in (attention.self.query, attention.self.key)
    )
    whole.train()
    assert attention.self.query.weight.equal(query) and not attention.self.key.weight.equal(key)
    resumed.train(tmp_path / "yoke/checkpoint-2")
    halves.train()
    halves.train()
    assert flat(resumed.model).equal(flat(whole.model))
    assert flat(halves.model).equal(flat(whole.model))


@pytest.mark.parametrize(
    ("before", "now"),
    [("adamw_8bit", "adamw_8bit"), ("adamw_8bit", "adamw_torch"), ("adamw_torch", "adamw_8bit")],
)
def test_trainers_checkpoints_resume_in_either_width(make, tmp_path, before, now):
    wanted = make(hf, optim=before, save_strategy="steps", save_steps=2)
    wanted.train()
    checkpoint = tmp_path / "transformers/checkpoint-2"
    ours = make(yk, optim=now)
    ours.train(checkpoint)
    assert logged(ours.state) == approx(logged(wanted.state), rel=2e-3)
    assert_close(ours.model, wanted.model, flat(zoo.load(checkpoint, "classification")))


class Loop:
    """A script's own. With no library it is plain PyTorch."""

    def __init__(self, bert, library=None):
        self.model = zoo.load(bert, "classification")
        self.original = self.optimizer = bnb.optim.AdamW8bit(self.model.parameters(), 1e-3)
        self.accelerator = library.Accelerator(cpu=True) if library else None
        if library:
            self.model, self.optimizer = self.accelerator.prepare(self.model, self.optimizer)

    def steps(self):
        for first in (0, 4):
            loss = self.model(**zoo.collate(ROWS[first : first + 4])).loss
            self.accelerator.backward(loss) if self.accelerator else loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        return self

    def states(self):
        return copy.deepcopy((self.model.state_dict(), self.optimizer.state_dict()))

    def load(self, states):
        self.model.load_state_dict(states[0])
        self.original.load_state_dict(states[1])
        return self


def test_a_loops_state_comes_back_exactly(bert, tmp_path):
    loop = Loop(bert, yk)
    fresh = loop.states()
    states = loop.steps().states()
    loop.accelerator.save_state(tmp_path)
    wanted = flat(loop.steps().model)
    assert flat(loop.load(states).steps().model).equal(wanted)
    assert flat(loop.load(fresh).steps().steps().model).equal(wanted)
    other = Loop(bert, yk)
    other.accelerator.load_state(tmp_path)
    assert flat(other.steps().model).equal(wanted)


@pytest.mark.parametrize(("first", "second"), [(None, yk), (yk, None)])
def test_a_state_dict_passes_between_yoke_and_bitsandbytes(bert, first, second):
    loop = Loop(bert, first).steps()
    start, states = flat(loop.model), loop.states()
    loop.steps()
    assert_close(Loop(bert, second).load(states).steps().model, loop.model, start)


def test_accelerates_folder_with_8bit_state(bert, tmp_path):
    theirs, ours = Loop(bert, accelerate).steps(), Loop(bert, yk)
    theirs.accelerator.save_state(tmp_path)
    start = flat(theirs.model)
    ours.accelerator.load_state(tmp_path)
    assert_close(ours.steps().model, theirs.steps().model, start)


def test_what_yoke_lacks_is_refused(make, monkeypatch):
    def given(kind, change=lambda optimizer, model: None):
        def optimizers(model):
            change(optimizer := kind(model.parameters(), 1e-3), model)
            return {"optimizers": (optimizer, None)}

        return make(yk, more=optimizers)

    def overriding(**config):
        return lambda o, m: o.mng.register_module_override(m.classifier, "weight", config)

    monkeypatch.setattr(bnb.optim.GlobalOptimManager, "_instance", None)
    for kind in (bnb.optim.Lion8bit, bnb.optim.LAMB8bit, bnb.optim.AdEMAMix8bit):
        with pytest.raises(yk.UnsupportedError, match=kind.__name__):
            given(kind)
    with pytest.raises(yk.UnsupportedError, match="skip_zeros"):
        given(bnb.optim.Adam8bit, lambda optimizer, _: setattr(optimizer.args, "skip_zeros", True))
    with pytest.raises(yk.UnsupportedError, match="overrides lr"):
        given(bnb.optim.Adam8bit, overriding(lr=0.1))
    assert given(bnb.optim.Adam8bit, overriding(optim_bits=32)).train().global_step == 4
