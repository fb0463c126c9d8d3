"""What a call of a model takes and gives, beside `transformers`."""

import pytest
import reference
import torch
import transformers as hf
import zoo
from pytest import approx
from reference import assert_same_weights

import yoke as yk


def both(folder, task, **way):
    """Yoke's model and that of `transformers`, each with an optimizer."""
    ours, theirs = yk.AutoModel.from_pretrained(folder), zoo.load(folder, task)
    ours, optimizer = yk.Accelerator(cpu=True, **way).prepare(ours, yk.AdamW(ours.parameters()))
    return (ours, optimizer), (theirs, torch.optim.AdamW(theirs.parameters()))


def gradient_norms(model):
    found = {name: parameter.grad for name, parameter in model.named_parameters()}
    return {name: 0 if grad is None else grad.norm().item() for name, grad in found.items()}


@pytest.mark.parametrize(
    ("family", "task"), [("llama", "clm"), ("bert", "mlm"), ("llama", "classification")]
)
def test_num_items_in_batch(tmp_path, family, task):
    """A causal model divides its summed loss by it, and the others give their mean."""
    batch = zoo.collate(zoo.rows_for(family, task, 3))
    results = []
    for model, _ in both(reference.make(tmp_path, family, task), task):
        loss = model(**batch, num_items_in_batch=torch.tensor(200)).loss
        loss.backward()
        results.append(gradient_norms(model) | {"loss": loss.item()})
    assert results[0] == approx(results[1], rel=1e-4, abs=1e-7)


@pytest.mark.parametrize(
    ("family", "task", "way"),
    [
        ("gpt2", "clm", {}),
        ("llama", "classification", {"num_processes": 2}),
        ("llama", "clm", {"num_processes": 2, "device_map": "auto"}),
        ("bert", "mlm", {"num_processes": 2, "zero_stage": 3}),
        ("t5", "seq2seq", {}),
    ],
)
def test_the_last_hidden_states_and_their_gradient(tmp_path, family, task, way):
    batch = zoo.collate(zoo.rows_for(family, task, 3))
    real = batch["attention_mask"] > 0
    if task == "seq2seq":  # the decoder's rows end at their last labels
        real = (batch["labels"] != -100).flip(1).cumsum(1).flip(1) > 0
    name = "decoder_hidden_states" if task == "seq2seq" else "hidden_states"
    states, norms, counts = [], [], []
    for model, _ in both(reference.make(tmp_path, family, task), task, **way):
        output = model(**batch, output_hidden_states=True)
        last = output[name][-1][real]
        (output.loss + last.sin().mean()).backward()
        states.append(last.detach().numpy())
        norms.append(gradient_norms(model))
        counts.append(len(getattr(output, name)))
    assert states[0] == approx(states[1], abs=2e-5)
    assert norms[0] == approx(norms[1], rel=1e-4, abs=1e-7)
    assert counts[0] == counts[1]


def test_an_encoder_without_a_head_gives_embeddings(tmp_path):
    hf.AutoModel.from_pretrained(zoo.make(tmp_path / "whole", "bert")).save_pretrained(tmp_path)
    ids = torch.tensor([[5, 6, 7], [8, 9, 10]])
    with torch.no_grad():
        ours, theirs = (kind.AutoModel.from_pretrained(tmp_path)(ids) for kind in (yk, hf))
    assert ours.last_hidden_state.numpy() == approx(theirs.last_hidden_state.numpy(), abs=2e-5)
    assert ours.hidden_states is theirs.hidden_states is None


def test_other_keywords_are_honoured_or_refused(tmp_path):
    folder = reference.make(tmp_path / "t5", "t5")
    batch = zoo.collate(zoo.rows_for("t5", "seq2seq", 1))
    model = yk.AutoModel.from_pretrained(folder)
    loss, logits = model(**batch, return_dict=False, use_cache=False)
    wanted = zoo.load(folder, "seq2seq")(**batch, return_dict=False)
    assert (loss.item(), logits.shape) == (approx(wanted[0].item(), rel=1e-5), wanted[1].shape)

    states = model(**batch, output_hidden_states=True)
    hole = torch.ones_like(batch["labels"]).index_fill(1, torch.tensor([0]), 0)
    classifier = yk.AutoModelForSequenceClassification.from_pretrained(folder)
    for words, call in [
        ("only the last layer's", lambda: states.decoder_hidden_states[0]),
        ("only the last layer's", lambda: states.decoder_hidden_states[-2:]),
        ("only the last layer's", lambda: states.encoder_last_hidden_state),
        ("decoder_attention_mask", lambda: model(**batch, decoder_attention_mask=hole)),
        ("decoder_input_ids", lambda: classifier([[5, zoo.EOS]], decoder_input_ids=[[1, 2]])),
        ("logits_to_keep", lambda: model(**batch, logits_to_keep=1)),
    ]:
        with pytest.raises(yk.UnsupportedError, match=words):
            call()


def test_accumulating_by_hand_on_two_ranks(tmp_path):
    """Nothing tells yoke which backward is a step's last, and logits are read in between."""
    rows, figures = zoo.rows_for("gpt2", "clm", 8), []
    runs = both(reference.make(tmp_path, "gpt2"), "clm", num_processes=2)
    for model, optimizer in runs:
        for step in reference.in_order(rows, 4):
            for part in reference.in_order(step, 2):
                output = model(**zoo.collate(part))
                output.loss.backward()
                figures.append(output.logits[0, 0, 0].item())
            optimizer.step()
            optimizer.zero_grad()
    assert figures[:4] == approx(figures[4:], abs=2e-5)
    assert_same_weights(runs[0][0].state_dict(), runs[1][0].state_dict(), 1e-4)
