"""From users' records to rows, labels, metrics and predictions."""

import json
import random

import pytest
import torch
import zoo
from pytest import approx
from rouge_score.rouge_scorer import RougeScorer
from seqeval import metrics as spans
from sklearn import metrics
from support import read_json
from transformers import AutoTokenizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
WORDS = ["the", "a", "Sing", "bed", "c.", "zing"]


def sentences(count, seed=0):
    rng = random.Random(seed)
    return [rng.choices(WORDS, k=rng.randint(1, 7)) for _ in range(count)]


TEXTS = [" ".join(words) for words in sentences(60)]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return zoo.make(tmp_path_factory.mktemp("bert"), "bert", tokenizer=zoo.word_tokenizer())


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    tokenizer = zoo.word_tokenizer("t5")
    settings = {"vocab_size": len(tokenizer), "eos_token_id": 1}
    return zoo.make(tmp_path_factory.mktemp("t5"), "t5", tokenizer=tokenizer, **settings)


def fit(yoke, model, records, **options):
    """Trains a little, so that some predictions are right, and scores the same records."""
    options = {"learning_rate": 4e-3, "max_steps": 25} | options
    run = yoke.train(model, records, validation_file=yoke.file_for(records), **options)
    return run, read_json(run.folder / "eval_results.json")


@torch.no_grad()
def logits_of(folder, task, *texts, **settings):
    batch = AutoTokenizer.from_pretrained(folder)(
        *texts, padding=True, return_tensors="pt", **settings
    )
    return zoo.load(folder, task)(**batch).logits, batch


@pytest.mark.parametrize("names", [["no", "yes"], ["b", "é", "a"], [0, 1, 2], [False, True]])
def test_classes(yoke, bert, names):
    records = [{"text": text, "label": names[len(text) % len(names)]} for text in TEXTS]
    run, results = fit(yoke, bert, records)
    ordered = sorted(names)
    shown = [
        f"LABEL_{n}"
        if names[0] is not False and n in range(3)
        else json.dumps(n, ensure_ascii=False).strip('"')
        for n in ordered
    ]
    assert read_json(run.folder / "config.json")["id2label"] == {
        str(i): n for i, n in enumerate(shown)
    }

    logits, _ = logits_of(run.folder, "classification", TEXTS)
    actual, predicted = [ordered.index(r["label"]) for r in records], logits.argmax(-1).tolist()
    assert results["eval_loss"] == approx(
        torch.nn.functional.cross_entropy(logits, torch.tensor(actual)).item(), rel=1e-5
    )
    assert results["eval_accuracy"] == approx(metrics.accuracy_score(actual, predicted))
    average = "binary" if len(names) == 2 else "macro"
    assert results["eval_f1"] == approx(metrics.f1_score(actual, predicted, average=average))
    assert yoke.evaluate(run.folder, records, micro_batch_tokens=9)["eval_f1"] == results["eval_f1"]
    assert "eval_f1" not in yoke.evaluate(run.folder, records, prediction_loss_only=True)

    lines = yoke.predict(run.folder, [{"text": text} for text in TEXTS], micro_batch_tokens=40)
    assert [line["prediction"] for line in lines] == [shown[i] for i in predicted]
    assert [line["score"] for line in lines] == approx(
        logits.softmax(-1).max(-1).values.tolist(), rel=1e-4
    )


def test_pairs_and_regression(yoke, bert):
    first, second = TEXTS[:30], TEXTS[30:]
    records = [
        {"id": 1, "sentence1": a, "sentence2": b, "label": len(a) / 10}
        for a, b in zip(first, second, strict=True)
    ]
    run, results = fit(yoke, bert, records, max_seq_length=16)
    logits, _ = logits_of(
        run.folder, "classification", first, second, truncation=True, max_length=16
    )
    cut = sum(len(ids) > 16 for ids in zoo.word_tokenizer()(first, second).input_ids)
    assert f"rows cut short {cut}," in run.stderr and cut
    both = torch.stack([logits[:, 0], torch.tensor([record["label"] for record in records])])
    assert (
        results["eval_mse"]
        == approx(results["eval_loss"])
        == approx((both[0] - both[1]).square().mean().item(), rel=1e-4)
    )
    assert results["eval_pearson"] == approx(both.corrcoef()[0, 1].item(), rel=1e-4)
    lines = yoke.predict(run.folder, records, max_seq_length=16)
    assert [line["prediction"] for line in lines] == approx(both[0].tolist(), abs=1e-5)


@pytest.mark.parametrize("form", ["names", "numbers", "multi-hot"])
def test_several_labels(yoke, bert, form):
    names = ["a", "bed", "the"]
    actual = [[int(name in text.split()) for name in names] for text in TEXTS]
    spell = {
        "names": lambda hot: [name for name, on in zip(names, hot, strict=True) if on],
        "numbers": lambda hot: [i for i, on in enumerate(hot) if on],
        "multi-hot": list,
    }[form]
    run, results = fit(
        yoke,
        bert,
        [{"text": text, "labels": spell(hot)} for text, hot in zip(TEXTS, actual, strict=True)],
        max_steps=60,
    )
    assert read_json(run.folder / "config.json")["problem_type"] == "multi_label_classification"
    logits, _ = logits_of(run.folder, "classification", TEXTS)
    loss = torch.nn.functional.binary_cross_entropy_with_logits(
        logits, torch.tensor(actual).float()
    )
    assert results["eval_loss"] == approx(loss.item(), rel=1e-4)
    assert results["eval_f1"] == approx(metrics.f1_score(actual, logits > 0, average="micro"))
    assert results["eval_accuracy"] == approx(metrics.accuracy_score(actual, logits > 0))
    if form == "names":
        lines = yoke.predict(run.folder, [{"text": text} for text in TEXTS])
        assert [line["prediction"] for line in lines] == [spell(row > 0) for row in logits]


def test_a_models_own_labels(yoke, tmp_path):
    own = {"id2label": {0: "z", 1: "y", 2: "x"}}
    model = zoo.make(tmp_path / "model", "bert", "classification", zoo.word_tokenizer(), **own)
    named, numbered = (
        [{"text": "a", "label": a}, {"text": "b", "label": b}] for a, b in ("xz", (2, 0))
    )
    assert yoke.evaluate(model, named)["eval_loss"] == yoke.evaluate(model, numbered)["eval_loss"]
    kept = yoke.train(model, named, max_steps=1)
    assert (
        "warning" not in kept.stderr
        and zoo.load(kept.folder, "classification").config.id2label[2] == "x"
    )

    other = yoke.file_for([*named, {"text": "c", "label": "w"}])
    error = yoke.error("eval", model_name_or_path=model, validation_file=other)
    assert 'line 3: the label "w"' in error and '["z", "y", "x"]' in error
    error = yoke.error(
        "train", model_name_or_path=model, train_file=yoke.file_for(named), validation_file=other
    )
    assert 'line 3: the label "w"' in error
    assert "classifier.weight" in yoke.train(model, other, max_steps=1).stderr


@pytest.mark.parametrize("family", ["bert", "gpt2"])
@pytest.mark.parametrize(
    "tags", [["O", "B-X", "I-X", "E-X", "S-Y", "I-Y"], ["DET", "NOUN", "VERB"]]
)
def test_labels_of_words(yoke, bert, tiny, family, tags):
    rng, rows = random.Random(1), sentences(60)
    actual = [
        [rng.choice(tags) if rng.random() < 0.3 else tags[WORDS.index(w) % len(tags)] for w in row]
        for row in rows
    ]
    records = [
        {"tokens": row, "ner_tags": labels} for row, labels in zip(rows, actual, strict=True)
    ]
    run, results = fit(yoke, bert if family == "bert" else tiny, records)

    tokenizer, model = (
        AutoTokenizer.from_pretrained(run.folder),
        zoo.load(run.folder, "token-classification"),
    )
    encoded, predicted = [], []
    for row, labels in zip(rows, actual, strict=True):
        batch = tokenizer(row, is_split_into_words=True)
        firsts = [batch.word_ids().index(word) for word in range(len(row))]
        ids = dict(zip(firsts, (model.config.label2id[label] for label in labels), strict=True))
        encoded.append(
            {
                "input_ids": batch.input_ids,
                "labels": [ids.get(i, -100) for i in range(len(batch.input_ids))],
            }
        )
        best = model(torch.tensor([batch.input_ids])).logits[0, firsts].argmax(-1)
        predicted.append([model.config.id2label[i] for i in best.tolist()])
    assert results["eval_loss"] == approx(zoo.score(model, encoded), rel=1e-5)
    assert results["eval_accuracy"] == approx(spans.accuracy_score(actual, predicted))
    if "O" in tags:
        for name in ("f1", "precision", "recall"):
            assert (
                0
                < results[f"eval_{name}"]
                == approx(getattr(spans, f"{name}_score")(actual, predicted))
            )
    else:
        flat = ([tag for row in side for tag in row] for side in (actual, predicted))
        assert results["eval_f1"] == approx(metrics.f1_score(*flat, average="macro"))
    assert [line["prediction"] for line in yoke.predict(run.folder, records)] == predicted


def test_predicting_for_words_that_get_no_token(yoke, tmp_path):
    model = zoo.make(tmp_path / "model", "bert", "token-classification", zoo.word_tokenizer())
    line, empty = yoke.predict(
        model, [{"tokens": ["a", "", "b", "c", "d"]}, {"tokens": []}], max_seq_length=5
    )
    assert [label is None for label in line["prediction"]] == [False, True, False, False, True]
    assert empty["prediction"] == []
    (line,) = yoke.predict(model, [{"text": " The  Sïng."}])
    assert line["words"] == ["The", "Sïng", "."] and len(line["prediction"]) == 3


def test_rows_without_a_label_change_nothing(yoke, bert):
    records = [{"text": text, "label": "ab"[len(text) % 2]} for text in TEXTS[:8]]
    options = {"global_batch_size": 99, "dropout": 0, "train_sampling_strategy": "sequential"}
    run = yoke.train(bert, [*records, {"text": "a", "label": None}, {"text": "b"}], **options)
    assert "rows with no label 2" in run.stderr
    assert run.weight_bytes() == yoke.train(bert, records, **options).weight_bytes()


@pytest.mark.parametrize(
    ("records", "options", "words"),
    [
        (
            [{"text": "a", "kind": "x"}],
            {"task": "classification"},
            '["text", "kind"], and --label_column',
        ),
        ([{"text": "a", "label": None}], {}, "no row has a label"),
        ([{"text": "a", "label": "x"}], {}, "only one label"),
        ([{"text": "a", "label": 1}, {"text": "a", "label": "x"}], {}, "line 2: the labels mix"),
        (
            [{"text": "a", "label": 1}, {"text": "a", "label": [1]}],
            {},
            "line 2: some labels are lists",
        ),
        ([{"text": "a", "label": {}}], {}, "line 1: a label must be"),
        ([{"text": "a", "label": "x"}], {"do_regression": True}, "not a number"),
        (
            [{"text": "a", "label": [0.5]}, {"text": "a", "label": [0.5, 1]}],
            {},
            "line 2: the label must have 1",
        ),
        ([{"text": "a", "label": 1}, {"text": 5, "label": 1}], {}, 'line 2: no text under "text"'),
        ([{"tokens": ["a", "b"], "tags": ["O"]}], {}, "they have 2 and 1"),
        (
            [{"text": "a", "label": 1.5}],
            {"label_smoothing_factor": 0.1},
            "--label_smoothing_factor",
        ),
        (
            [{"text": "a", "label": 1}],
            {"mlm_probability": 0.3},
            "--mlm_probability does not apply to classification",
        ),
        ([{"text": "a", "label": 1}], {"max_seq_length": 2}, "no room"),
        ([{"text": "a"}], {"max_seq_length": 83}, "at most 82"),
        ([{"text": "a"}], {"task": "seq2seq"}, "--task can be mlm, classification"),
        ([{"input_ids": [5], "token_type_ids": [2], "label": 0}], {}, "line 1: token type 2"),
    ],
)
def test_bad_data(yoke, bert, records, options, words):
    assert words in yoke.error(
        "train", model_name_or_path=bert, train_file=yoke.file_for(records), **options
    )


def test_rows_of_mlm(yoke, bert, tmp_path):
    path, tokenizer = tmp_path / "text.txt", zoo.word_tokenizer()
    path.write_text("\n\n".join(TEXTS))
    cut = tokenizer(TEXTS, truncation=True, max_length=9).input_ids
    assert yoke.tokenize(bert, path, line_by_line=True, max_seq_length=9) == cut
    ids = [i for row in tokenizer(TEXTS).input_ids for i in row]
    assert yoke.tokenize(bert, path) == [ids[at : at + 82] for at in range(0, len(ids), 82)]


def test_masks_are_fresh_in_training_and_fixed_in_evaluation(yoke, bert):
    records = [{"text": text} for text in TEXTS]
    options = {
        "learning_rate": 0,
        "dropout": 0,
        "global_batch_size": 60,
        "train_sampling_strategy": "sequential",
    }
    options |= {"validation_file": yoke.file_for(records), "eval_strategy": "epoch"}
    run = yoke.train(bert, records, **options)
    assert len(set(run.logged("loss"))) == 3 and len(set(run.logged("eval_loss"))) == 1
    assert yoke.train(bert, records, micro_batch_tokens=20, **options).logged("loss") == approx(
        run.logged("loss"), rel=1e-6
    )
    score = yoke.evaluate(bert, records, seed=1, per_device_eval_batch_size=3)["eval_loss"]
    assert score == approx(run.logged("eval_loss")[0], rel=1e-6)
    assert yoke.evaluate(bert, records, mlm_probability=0.5)["eval_loss"] != approx(score, rel=1e-4)


def test_filling_masks(yoke, bert):
    texts = ["the [MASK] a [MASK]", "a b"]
    logits, batch = logits_of(bert, "mlm", texts)
    filled, unchanged = yoke.predict(bert, [{"text": text} for text in texts])
    assert filled["ids"] == logits[batch.input_ids == 4].argmax(-1).tolist()
    assert unchanged == {"prediction": "a b", "ids": [], "scores": []}
    assert "no row has a mask" in yoke.error(
        "predict", model_name_or_path=bert, test_file=yoke.file_for([{"text": "a"}])
    )


@pytest.mark.parametrize("beams", [1, 3])
def test_seq2seq(yoke, t5, beams):
    targets = [" ".join(text.lower().split()[:2]) for text in TEXTS]
    records = [
        {"pair": {"en": text.lower(), "de": target}}
        for text, target in zip(TEXTS, targets, strict=True)
    ]
    options = {
        "source_column": "pair.en",
        "target_column": "pair.de",
        "source_prefix": "do: ",
        "num_beams": beams,
    }
    options |= {"max_source_length": 14, "max_target_length": 8, "predict_with_generate": True}
    run, results = fit(
        yoke,
        t5,
        records,
        max_steps=150,
        test_file=yoke.file_for(records),
        eval_strategy="steps",
        eval_steps=100,
        **options,
    )
    assert "rows cut short to fit --max_source_length" in run.stderr

    tokenizer, model = AutoTokenizer.from_pretrained(run.folder), zoo.load(run.folder, "seq2seq")
    sources = tokenizer(
        [f"do: {text.lower()}" for text in TEXTS], truncation=True, max_length=14
    ).input_ids
    labels = tokenizer(targets, truncation=True, max_length=8).input_ids
    rows = [{"input_ids": a, "labels": b} for a, b in zip(sources, labels, strict=True)]
    assert results["eval_loss"] == approx(zoo.score(model, rows), rel=1e-5)
    generated = model.generate(
        **zoo.collate([{"input_ids": ids} for ids in sources]), num_beams=beams, max_length=8
    )
    predicted, actual = (
        tokenizer.batch_decode(ids, skip_special_tokens=True) for ids in (generated, labels)
    )
    lines = (run.folder / "predictions.jsonl").read_text().splitlines()
    assert [json.loads(line)["prediction"] for line in lines] == predicted

    pairs = list(zip(actual, predicted, strict=True))
    assert (
        0
        < results["eval_exact_match"]
        == approx(sum(a.strip() == b.strip() for a, b in pairs) / 60)
    )
    rouge = sum(RougeScorer(["rougeL"]).score(*pair)["rougeL"].fmeasure for pair in pairs) / 60
    assert results["eval_exact_match"] < results["eval_rougeL"] == approx(rouge)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("t5", {"num_beams": 1}),
        ("t5", {"num_beams": 4, "length_penalty": 2.0}),
        ("t5", {"num_beams": 2, "length_penalty": -0.5, "repetition_penalty": 1.3}),
        ("mistral", {"num_beams": 1, "no_repeat_ngram_size": 2}),
        ("qwen3", {"num_beams": 5, "no_repeat_ngram_size": 3}),
        ("gpt2", {"num_beams": 3}),
    ],
)
def test_generation_in_groups(yoke, tmp_path, family, options):
    """The vocabulary is small, so that texts end at all lengths."""
    stops = [1, 2] if family == "qwen3" else 1
    folder = zoo.make(tmp_path / "model", family, vocab_size=12, eos_token_id=stops, bos_token_id=3)
    model, rng = zoo.load(folder, zoo.own_task(family)), random.Random(0)
    prompts = [rng.choices(range(3, 12), k=rng.randint(1, 14)) for _ in range(20)]
    lines = yoke.predict(
        folder,
        [{"input_ids": ids} for ids in prompts],
        max_new_tokens=12,
        micro_batch_tokens=50,
        **options,
    )
    for prompt, line in zip(prompts, lines, strict=True):
        ids = model.generate(torch.tensor([prompt]), max_new_tokens=12, **options)[0].tolist()
        assert line["ids"] == ids[1 if family == "t5" else len(prompt) :]


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_added_tokens(yoke, tmp_path, family):
    tokenizer, task = zoo.word_tokenizer(), zoo.own_task(family)
    tokenizer.add_tokens(["listed"])
    model = zoo.make(tmp_path / "model", family, tokenizer=tokenizer, vocab_size=len(tokenizer) - 1)
    records = [{"text": "Yoked listed <a,b> the"}] * 20
    options = {
        "model_name_or_path": model,
        "train_file": yoke.file_for(records),
        "learning_rate": 0,
    }
    yoke(
        "train",
        "--add_tokens",
        "yoked",
        "the",
        "--add_special_tokens",
        "<a,b>",
        "[X]",
        output_dir="grown",
        **options,
    )

    tokenizer.add_tokens(["yoked", "the"])
    tokenizer.add_tokens(["<a,b>", "[X]"], special_tokens=True)
    wanted = tokenizer(records[0]["text"]).input_ids
    assert AutoTokenizer.from_pretrained(tmp_path / "grown")(records[0]["text"]).input_ids == wanted
    before, after = (zoo.load(folder, task).state_dict() for folder in (model, tmp_path / "grown"))
    grown = [name for name in before if before[name].shape != after[name].shape]
    assert len(grown) >= 2
    for name in grown:
        mean = before[name].mean(0, keepdim=True)
        torch.testing.assert_close(after[name], torch.cat([before[name], *[mean] * 4]))


def test_the_embedding_never_shrinks(yoke, bert):
    run = yoke.train(bert, [{"text": text} for text in TEXTS], add_tokens="yoked", max_steps=1)
    assert read_json(run.folder / "config.json")["vocab_size"] == zoo.VOCAB_SIZE
