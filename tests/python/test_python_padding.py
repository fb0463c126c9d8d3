"""Padding that has labels, or whose outputs a script reads, beside `transformers`."""

import random
from contextlib import nullcontext

import pytest
import reference
import torch
import transformers as hf
import zoo
from pytest import approx
from reference import assert_same_weights, logged
from support import END, byte_tokenizer

import yoke as yk

MODELS = [(family, zoo.own_task(family)) for family in zoo.FAMILIES]
MODELS += [(family, "token-classification") for family in ("bert", "llama", "t5")]
WITH_POSITION_EMBEDDINGS = ("gpt2", "ministral3", "bert", "distilbert", "electra")
PADDED_WITH_1 = ("roberta", "xlm-roberta", "camembert", "mpnet")


def padded_batch(rng, family, task):
    """Of each row's padding, none, some or all has labels. Mistral's outlasts its window."""
    pad, width = int(family in PADDED_WITH_1), 40
    classes = zoo.LABELS if task == "token-classification" else 50

    def tokens(pads_left):
        ids, mask = torch.full((5, width), pad), torch.zeros(5, width, dtype=torch.long)
        labels = torch.full((5, width), -100)
        for row in range(5):
            start = rng.choice([0, 1, 13]) if pads_left else 0
            end = rng.choice([start + 1, start + 7, width - 1, width])
            share = rng.choice([0, 0.2, 1])
            ids[row, start:end] = torch.tensor([rng.randrange(3, 50) for _ in range(start, end)])
            mask[row, start:end] = 1
            for i in range(width):
                if rng.random() < (0.8 if start <= i < end else share):
                    labels[row, i] = rng.randrange(classes)
            if start and task == "clm" and labels[row, :start].max() < 0:
                labels[row, start] = -100  # which the unpadded row would not predict
        return ids, mask, labels

    ids, mask, labels = tokens(pads_left="t5" not in family and task != "seq2seq")
    if task != "seq2seq":
        return {"input_ids": ids, "attention_mask": mask, "labels": labels}
    _, hidden, labels = tokens(pads_left=False)
    batch = {"input_ids": ids, "attention_mask": mask, "labels": labels}
    return batch | rng.choice([{}, {"decoder_attention_mask": hidden}])


def with_yokes_positions(batch, family):
    """They count from a row's first token that is no padding."""
    if family not in WITH_POSITION_EMBEDDINGS:
        return batch
    has_begun = batch["attention_mask"].cumsum(1) > 0
    return batch | {"position_ids": (has_begun.cumsum(1) - 1).clamp(min=0)}


LOSSES = {
    "labels": lambda model, batch: model(**batch).loss,
    "logits": lambda model, batch: model(**batch).logits.logsumexp(-1).mean(),
}


def prepared(folder, task):
    model = zoo.load(folder, task)
    return yk.Accelerator(cpu=True).prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))


@pytest.mark.parametrize(("family", "task"), MODELS)
def test_any_padded_batch_gives_the_same_step(tmp_path, family, task):
    folder, rng = zoo.make(tmp_path, family, task), random.Random(0)
    (model, optimizer), real = prepared(folder, task), zoo.load(folder, task)
    real_optimizer = torch.optim.SGD(real.parameters(), lr=0.1)
    for loss_of in [*LOSSES.values()] * 3:
        batch = padded_batch(rng, family, task)
        loss, wanted = loss_of(model, batch), loss_of(real, with_yokes_positions(batch, family))
        assert loss.item() == approx(wanted.item(), rel=2e-5)
        for own_loss, own_optimizer in ((loss, optimizer), (wanted, real_optimizer)):
            own_loss.backward()
            own_optimizer.step()
            own_optimizer.zero_grad()
    assert_same_weights(model.state_dict(), real.state_dict(), 1e-4)


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_a_classifiers_hidden_states_include_padding(tmp_path, family):
    folder = zoo.make(tmp_path, family, "classification")
    batch = zoo.collate(zoo.rows_for(family, "classification", 4)) | {"output_hidden_states": True}
    models = prepared(folder, "classification")[0], zoo.load(folder, "classification")
    found, wanted = (model(**batch).hidden_states[-1].detach().numpy() for model in models)
    assert found == approx(wanted, abs=1e-4)


@pytest.mark.parametrize("first_unmasked", [0, 2, 3])
def test_padding_is_computed_until_a_loss_has_shown_to_mask_it(tmp_path, first_unmasked):
    model, optimizer = prepared(zoo.make(tmp_path, "bert"), "mlm")
    batch = zoo.collate(zoo.rows_for("bert", "mlm", 4))
    shown = batch["attention_mask"].bool()
    for step in range(4 if first_unmasked == 3 else 6):
        logits = model(**batch).logits
        assert logits[~shown].any() == (step < 3 or first_unmasked < 3)
        loss = (logits if step == first_unmasked else logits[shown]).logsumexp(-1).mean()
        is_too_late = step == first_unmasked == 3
        with pytest.raises(ValueError, match="has begun") if is_too_late else nullcontext():
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        assert model(**batch).logits[~shown].all()


def train(module, folder, task, rows, **more):
    settings = {"per_device_train_batch_size": 4, "learning_rate": 1e-3, "logging_steps": 1}
    settings |= {"train_sampling_strategy": "sequential", "save_strategy": "no", "use_cpu": True}
    args = module.TrainingArguments(folder / "out", num_train_epochs=1, **settings)
    trainer = module.Trainer(zoo.load(folder, task), args, train_dataset=rows, **more)
    trainer.train()
    return trainer


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_trainer_learns_labels_that_copy_padded_ids(tmp_path, side):
    folder, tokenizer = reference.make(tmp_path, "llama"), byte_tokenizer(pad_token=END)
    ids = [{"input_ids": row["input_ids"]} for row in zoo.rows_for("llama", "clm", 12)]
    padded = [tokenizer.pad(row, "max_length", 70, padding_side=side) for row in ids]
    rows = [dict(row, labels=row["input_ids"]) for row in padded]
    found, wanted = (train(module, folder, "clm", rows) for module in (yk, hf))
    assert logged(found.state) == approx(logged(wanted.state), rel=2e-5)


def test_a_trainer_learns_a_collators_padding_of_labels(tmp_path):
    folder, rows = reference.make(tmp_path, "t5"), zoo.rows_for("t5", "seq2seq", 12)
    collator = hf.DataCollatorForSeq2Seq(zoo.word_tokenizer("t5"), label_pad_token_id=0)
    found, wanted = (train(m, folder, "seq2seq", rows, data_collator=collator) for m in (yk, hf))
    assert logged(found.state) == approx(logged(wanted.state), rel=2e-5)


def test_padding_without_labels_is_not_computed(tmp_path):
    rows = zoo.rows_for("gpt2", "clm", 4)
    batch = {name: values.tolist() for name, values in zoo.collate(rows).items()}
    padded = [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
    trainer = train(yk, reference.make(tmp_path, "gpt2"), "clm", padded)
    assert trainer.state.num_input_tokens_seen == sum(len(row["input_ids"]) for row in rows)


@pytest.mark.parametrize(
    "more",
    [
        {"attention_mask": [[1, 0, 1, 1]]},
        {"attention_mask": [[0, 0, 0, 0]]},
        {"attention_mask": [[1, 1, 0, 0]], "position_ids": [[0, 1, 1, 1]]},
    ],
)
def test_hidden_tokens_that_cannot_be_computed_are_refused(tmp_path, more):
    model, _ = prepared(reference.make(tmp_path, "gpt2"), "clm")
    model.train()
    batch = {k: torch.tensor(v * 2) for k, v in (more | {"input_ids": [[3, 4, 5, 6]]}).items()}
    batch["attention_mask"][1, :2] = 1
    with pytest.raises(yk.UnsupportedError, match="hides tokens that have labels"):
        model(**batch, labels=batch["input_ids"])
    (model(**batch).logits * batch["attention_mask"][..., None]).sum().backward()
    with pytest.raises(ValueError, match="mask those outputs"):
        model(**batch).logits.sum().backward()
