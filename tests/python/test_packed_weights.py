"""A CPU keeps frozen matrices in its matmul's order, which nothing outside may see."""

import pytest
import reference
import torch
import zoo
from pytest import approx
from reference import logged

import yoke as yk

WAYS = [{}, {"num_processes": 2, "zero_stage": 3}, {"num_processes": 2, "device_map": "auto"}]


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_frozen_matrices_are_read_and_saved_as_they_came(tmp_path, family, way):
    base, rows = reference.make(tmp_path / "base", family), zoo.rows_for(family, "clm")
    ours, theirs = yk.AutoModelForCausalLM.from_pretrained(base), zoo.load(base, "clm")
    for model in (ours, theirs):
        for name, values in model.named_parameters():
            values.requires_grad = "norm" in name or "ln_" in name
    settings = {name: value for name, value in zoo.SETTINGS.items() if name != "dropout"}
    settings |= {"use_cpu": True, "fp32": True, "logging_steps": 1, "save_strategy": "no"}
    arguments = yk.TrainingArguments(tmp_path / "out", **settings, **way)
    trainer = yk.Trainer(ours, arguments, train_dataset=rows)
    trainer.train()
    trainer.save_model()

    assert logged(trainer.state) == approx(zoo.train(theirs, rows)[0], rel=1e-5)
    saved, held = zoo.load(tmp_path / "out", "clm").state_dict(), ours.state_dict()
    for name, values in theirs.named_parameters():
        if not values.requires_grad:
            assert torch.equal(saved[name], values) and torch.equal(held[name], values), name
