"""What other people's loops do with a prepared model, beside Accelerate."""

import copy
import io

import pytest
import reference
import torch
import transformers as hf
import zoo
from pytest import approx

import yoke as yk

ROWS = zoo.rows_for("gpt2", "clm", 4)
NAME = "transformer.h.0.mlp.c_fc.weight"
ALIASES = {
    "data": lambda model: model.get_parameter(NAME).data,
    "state_dict": lambda model: model.state_dict()[NAME],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return reference.make(tmp_path_factory.mktemp("model"), "gpt2", "clm")


def prepared(folder, is_yokes):
    """The model, and a function that makes a step."""
    model = zoo.load(folder, "clm").train()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    if is_yokes:
        model, optimizer = yk.Accelerator(cpu=True).prepare(model, optimizer)

    def step():
        model(**zoo.collate(ROWS)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return model, step


def saved_and_loaded(tensor):
    torch.save(tensor, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("alias_of", ALIASES.values(), ids=ALIASES)
def test_a_kept_alias_of_a_weight_follows_the_steps(folder, alias_of):
    def seen(is_yokes):
        model, step = prepared(folder, is_yokes)
        alias, found = alias_of(model), []
        in_a_list, written = lambda t: torch.cat([t, t]), lambda t: t.mul_(0.5).clone()
        for use in (in_a_list, written, copy.deepcopy, saved_and_loaded):
            step()
            found.append(use(alias))
        assert {type(tensor) for tensor in found} == {torch.Tensor}
        return torch.cat(found).numpy()

    assert seen(True) == approx(seen(False), abs=1e-5)


def test_a_callbacks_alias_follows_the_steps(folder, tmp_path):
    class Keeping(hf.TrainerCallback):
        def on_train_begin(self, args, state, control, model, **_):
            self.alias = model.get_parameter(NAME).data

        def on_step_end(self, args, state, control, model, **_):
            pairs.append((self.alias.clone(), model.get_parameter(NAME).detach().clone()))

    pairs, args = [], yk.TrainingArguments(tmp_path, use_cpu=True, max_steps=2, save_strategy="no")
    yk.Trainer(zoo.load(folder, "clm"), args, zoo.collate, ROWS, callbacks=[Keeping()]).train()
    assert [kept.equal(latest) for kept, latest in pairs] == [True, True]


def test_outputs_can_be_assigned(folder):
    def seen(is_yokes):
        output = prepared(folder, is_yokes)[0](**zoo.collate(ROWS), use_cache=False)
        output.loss = output.loss * 2
        output["logits"], output["share"] = output.logits[0, 0, 0], output["loss"] / 8
        return list(output), [part.item() for part in (*output.to_tuple(), output.share)]

    (names, values), wanted = seen(True), seen(False)
    assert (names, values) == (wanted[0], approx(wanted[1], rel=1e-4))
