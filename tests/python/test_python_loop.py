"""Accelerator in one process, beside the same loop in plain PyTorch."""

import json

import numpy as np
import pytest
import reference
import torch
import transformers as hf
import zoo
from pytest import approx
from reference import assert_same_weights
from torch.utils.data import DataLoader

import yoke as yk

ROWS = zoo.rows_for("gpt2", "clm", 14)
WAYS = [{}, {"num_processes": 2}, {"num_processes": 2, "zero_stage": 3}]
WAYS += [{"num_processes": 2, "device_map": "auto"}]


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return reference.make(tmp_path_factory.mktemp("gpt2"), "gpt2")


def groups_of(model):
    named = dict(model.named_parameters())
    return [
        {"params": [p for name, p in named.items() if ".mlp." in name], "lr": 3e-3},
        {"params": [p for name, p in named.items() if ".attn." in name], "weight_decay": 0.5},
    ]


def prepared(folder, kind=yk, accumulation=1, **way):
    model = kind.AutoModelForCausalLM.from_pretrained(folder).train()
    optimizer = (yk.AdamW if kind is yk else torch.optim.AdamW)(groups_of(model), lr=1e-3)
    schedule = kind.get_scheduler("cosine", optimizer, 1, 6)
    loader = DataLoader(ROWS, 2, collate_fn=zoo.collate)
    accelerator = yk.Accelerator(cpu=True, gradient_accumulation_steps=accumulation, **way)
    return accelerator, *accelerator.prepare(model, optimizer, schedule, loader)


def run(accelerator, model, optimizer, schedule, batches):
    figures = []
    for batch in batches:
        with accelerator.accumulate(model):
            loss = model(**batch).loss
            accelerator.backward(loss)
            figures.append(loss.item())
            if accelerator.sync_gradients:
                figures.append(accelerator.clip_grad_norm_(model.parameters(), 0.5).item())
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    return figures


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("kind", [hf, yk], ids=["transformers", "yoke"])
def test_accumulation_clipping_groups_and_a_schedule(gpt2, kind, way):
    accelerator, model, *others = prepared(gpt2, kind, 2, **way)
    figures = run(accelerator, model, *others)

    theirs, wanted = zoo.load(gpt2, "clm"), []
    optimizer = torch.optim.AdamW(groups_of(theirs), lr=1e-3)
    schedule = hf.get_scheduler("cosine", optimizer, 1, 6)
    for step in reference.in_order(ROWS, 4):
        for rows in reference.in_order(step, 2):
            ((loss := zoo.loss_of(theirs, rows)) / 2).backward()
            wanted.append(loss.item())
        wanted.append(torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5).item())
        optimizer.step()
        schedule.step()
        theirs.zero_grad()
    assert figures == approx(wanted, rel=2e-5)
    assert_same_weights(accelerator.unwrap_model(model).state_dict(), theirs.state_dict(), 1e-4)


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_a_saved_state_goes_on_as_if_nothing_had_happened(gpt2, tmp_path, way):
    accelerator, *parts, loader = prepared(gpt2, dropout=0.1, **way)
    batches = list(loader)
    run(accelerator, *parts, batches[:3])
    accelerator.save_state(tmp_path)
    assert_same_weights(parts[0].state_dict(), zoo.load(tmp_path, "clm").state_dict(), 0)
    draw, wanted = np.random.random(), run(accelerator, *parts, batches[3:])

    accelerator, *parts, loader = prepared(gpt2, dropout=0.1, **way)
    accelerator.load_state(tmp_path)
    assert np.random.random() == draw
    assert run(accelerator, *parts, accelerator.skip_first_batches(loader, 3)) == wanted

    (tmp_path / "yoke_accelerator.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(yk.UnsupportedError, match="later release"):
        accelerator.load_state(tmp_path)


def test_zero_grad_drops_a_gradient(gpt2):
    accelerator, model, optimizer, schedule, loader = prepared(gpt2)
    accelerator.backward(model(**zoo.collate(ROWS)).loss * 100)
    optimizer.zero_grad()
    with pytest.raises(RuntimeError, match="no gradient"):
        optimizer.step()
    assert run(accelerator, model, optimizer, schedule, loader) == run(*prepared(gpt2))


def test_zero_grad_drops_a_gradient_after_an_update_too(gpt2):
    accelerator, model, optimizer, schedule, loader = prepared(gpt2)
    batches = list(loader)
    figures = run(accelerator, model, optimizer, schedule, batches[:2])
    accelerator.backward(model(**zoo.collate(ROWS)).loss * 100)
    optimizer.zero_grad()
    figures += run(accelerator, model, optimizer, schedule, batches[2:])
    assert figures == run(*prepared(gpt2))


def test_numpy_batches_need_no_accelerator(gpt2):
    model, theirs = yk.AutoModel.from_pretrained(gpt2), zoo.load(gpt2, "clm")
    optimizers = yk.AdamW(model.parameters()), torch.optim.AdamW(theirs.parameters())
    for rows in reference.in_order(ROWS, 5):
        batch = zoo.collate(rows)
        losses = model(**{k: v.numpy() for k, v in batch.items()}).loss, theirs(**batch).loss
        assert losses[0] == approx(losses[1].item(), rel=1e-5)
        for loss, optimizer in zip(losses, optimizers, strict=True):
            (2 * loss).backward()
            optimizer.step()
            optimizer.zero_grad()


def test_what_would_be_wrong_is_refused(gpt2):
    accelerator, model, optimizer, _, loader = prepared(gpt2)
    output = model(**(batch := next(iter(loader))))
    accelerator.backward(output.loss)
    optimizer.step()
    theirs = zoo.load(gpt2, "clm")
    for kind, words, call in [
        (RuntimeError, "before optimizer.step", lambda: output.logits),
        (ValueError, "output_attentions", lambda: model(**batch, output_attentions=True)),
        (ValueError, "position_ids", lambda: model([[1, 2]], position_ids=[[0, 2]])),
        (ValueError, "differ in length", lambda: model([[1, 2], [3]])),
        (ValueError, "whole numbers", lambda: model([[1.5]])),
        (ValueError, "Rprop", lambda: accelerator.prepare(torch.optim.Rprop(theirs.parameters()))),
        (ValueError, "2-norm", lambda: accelerator.clip_grad_norm_(model.parameters(), 1, 3)),
        (ValueError, "amsgrad", lambda: yk.AdamW(model.parameters(), amsgrad=True)),
        (ValueError, "downcast", lambda: yk.Accelerator(downcast=True)),
    ]:
        with pytest.raises(kind, match=words):
            call()


@pytest.mark.parametrize("name", ["linear", "cosine", "polynomial", "constant", "inverse_sqrt"])
def test_schedules(name):
    rates = []
    for kind in (hf, yk):
        optimizer = torch.optim.AdamW([torch.zeros(1)], 0.01)
        schedule = kind.get_scheduler(name, optimizer, 3, 10)
        rates.append([])
        for _ in range(11):
            rates[-1] += schedule.get_last_lr()
            optimizer.step()
            schedule.step()
    assert rates[1] == approx(rates[0], abs=1e-12)
