"""The real BART checkpoints give the ids and the outputs of `transformers`."""

import pytest
import torch
import zoo
from pytest import approx
from transformers import AutoTokenizer

import yoke as yk

pytestmark = pytest.mark.slow

ARTICLES = [
    "The town's only bridge closed on Monday, after inspectors found cracks in two of its piers. "
    "Repairs will take at least nine months and cost 4 million euros, the mayor said. Until then, "
    "a ferry will carry cars and schoolchildren across the river every twenty minutes. Shop owners "
    "on the east bank fear that they will lose half of their customers.",
    "Zoë Müller, 34, won Sunday's marathon in 2:21:09 🏃, a record for the course.",
]
SUMMARIES = ["A ferry replaces the cracked bridge for nine months.", "Müller sets a record."]


def test_the_summarizer(yoke):
    name = "facebook/bart-large-cnn"
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = zoo.CLASSES["seq2seq"].from_pretrained(name, dtype=torch.float32)
    records = [{"source": a, "target": b} for a, b in zip(ARTICLES, SUMMARIES, strict=True)]
    rows = [dict(tokenizer(r["source"], text_target=r["target"])) for r in records]
    assert yoke.tokenize(name, yoke.file_for(records)) == [row["input_ids"] for row in rows]
    assert yoke.evaluate(name, records)["eval_loss"] == approx(zoo.score(model, rows), rel=1e-5)

    ours, batch = yk.AutoModel.from_pretrained(name), zoo.collate(rows, tokenizer.pad_token_id)
    with torch.no_grad():
        assert (ours(**batch).logits - model(**batch).logits).abs().max() < 2e-4
    inputs = tokenizer(ARTICLES, padding=True, return_tensors="pt")
    greedy = {"num_beams": 1, "min_length": 0, "max_length": 30}
    assert ours.generate(**inputs, **greedy).tolist() == model.generate(**inputs, **greedy).tolist()
    ours.release()

    for line, ids in zip(yoke.predict(name, records), model.generate(**inputs), strict=True):
        assert line["ids"] == ids[ids != tokenizer.pad_token_id][1:].tolist()
        assert line["prediction"] == tokenizer.decode(ids, skip_special_tokens=True)


def test_the_classifier(yoke):
    name = "facebook/bart-large-mnli"
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = zoo.CLASSES["classification"].from_pretrained(name, dtype=torch.float32)
    hypotheses = ["This example is about sports.", "Nobody won.", "It rained on Sunday."]
    records = [{"premise": ARTICLES[1], "hypothesis": text} for text in hypotheses]
    inputs = tokenizer([ARTICLES[1]] * 3, hypotheses, padding=True, return_tensors="pt")
    with torch.no_grad():
        logits = model(**inputs).logits
    lines = yoke.predict(name, records)
    classes = [model.config.id2label[best] for best in logits.argmax(1).tolist()]
    assert [line["prediction"] for line in lines] == classes and len(set(classes)) > 1
    assert (torch.tensor([line["logits"] for line in lines]) - logits).abs().max() < 1e-4

    wrong = [record | {"label": "neutral"} for record in records[:2]]
    rows = [tokenizer(r["premise"], r["hypothesis"]).data | {"labels": 1} for r in wrong]
    run = yoke.train(name, wrong, use_peft=True, dropout=0, lora_dropout=0, max_steps=1)
    assert "lacks" not in run.stderr and "does not use" not in run.stderr
    assert run.logged("loss") == approx([zoo.score(model, rows)], rel=1e-4)
