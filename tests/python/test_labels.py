"""What a classifier's labels mean, how much each class weighs, and how each one is scored."""

import random
import unicodedata

import pytest
import torch
import zoo
from pytest import approx
from sklearn import metrics
from sklearn.utils.class_weight import compute_class_weight
from support import read_json, write_csv

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return zoo.make(tmp_path_factory.mktemp("bert"), "bert", tokenizer=zoo.word_tokenizer())


def labelled(labels):
    rng = random.Random(0)
    return [{"text": " ".join(rng.choices("abcdef", k=5)), "label": label} for label in labels]


@pytest.mark.parametrize(
    ("labels", "classes", "names"),
    [
        ([1.0, 0.0, None, 1, -100.0], [1, 0, None, 1, None], ["LABEL_0", "LABEL_1"]),
        ([5, 1, 4, 2, 3], [4, 0, 3, 1, 2], ["1", "2", "3", "4", "5"]),
        ([4, 0, 4.0], [1, 0, 1], ["0", "4"]),
        ([1, -1], [1, 0], ["-1", "1"]),
        ([1, -1, 0], [2, 0, 1], ["-1", "0", "1"]),
        ([10, 2, 1], [2, 1, 0], ["1", "2", "10"]),
        (["pos", "pos ", "neg", " ", "\u00a0neg"], [1, 1, 0, None, 0], ["neg", "pos"]),
        (["é", unicodedata.normalize("NFD", "é"), "a"], [1, 1, 0], ["a", "é"]),
    ],
)
def test_the_values_that_occur_are_the_classes(yoke, bert, tmp_path, labels, classes, names):
    for data in (labelled(labels), write_csv(tmp_path / "labels.csv", labelled(labels))):
        assert [row["label"] for row in yoke.preview(bert, data)] == classes
        counts = ", ".join(f'"{name}" {classes.count(i)}' for i, name in enumerate(names))
        assert f"{len(names)} classes, one for each row: {counts}" in yoke.banner
    run = yoke.train(bert, labelled(labels), max_steps=1)
    assert list(read_json(run.folder / "config.json")["id2label"].values()) == names
    by_class = yoke.evaluate(run.folder, data)["eval_per_class"]
    assert [by_class[name]["support"] for name in names] == [
        classes.count(i) for i in range(len(names))
    ]


def test_quantities(yoke, bert):
    assert [row["label"] for row in yoke.preview(bert, labelled([0.5, 1]))] == [0.5, 1]
    assert "quantities from 0.5 to 1" in yoke.banner
    yoke.preview(bert, labelled([0.0, 1.0]), do_regression=True)
    assert "quantities from 0 to 1" in yoke.banner
    rows = yoke.preview(bert, labelled([1.5, 0.5]), do_regression=False)
    assert [row["label_name"] for row in rows] == ["1.5", "0.5"]


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ([float(i * i) for i in range(12)] * 3, "--do_regression true for quantities"),
        (list(range(100, 400, 20)), "--do_regression true for quantities"),
        ([0, 1, 2, -1], "line 4: the label -1 beside classes that count from 0"),
        (["joy", "fear", "joy, fear"], 'line 3: the label "joy, fear" joins other labels'),
        (["O", "B-PER"], 'line 2: the label "B-PER" tags words'),
        (["O O B-LOC", "B-PER O"], "tags words"),
        ([f"summary {i}" for i in range(20)], "occurs once"),
    ],
)
def test_labels_that_may_not_be_classes(yoke, bert, labels, words):
    data = yoke.file_for(labelled(labels))
    assert words in yoke.error("train", model_name_or_path=bert, train_file=data)
    yoke.preview(bert, data, do_regression=False)
    assert f"{len(set(labels))} classes" in yoke.banner


def test_a_comma_in_a_label_may_part_classes(yoke, bert, tmp_path):
    data = write_csv(tmp_path / "emotions.csv", labelled(["27", "8,20"]))
    error = yoke.error("preview", model_name_or_path=bert, train_file=data)
    assert 'line 3: the label "8,20" may be several classes or a decimal' in error
    assert [row["label"] for row in yoke.preview(bert, data, do_regression=True)] == [27, 8.2]


def test_a_run_is_never_resumed_with_other_classes(yoke, bert):
    run = yoke.train(bert, labelled(["bad", "good"]), max_steps=1, save_steps=1)
    options = {"model_name_or_path": bert, "train_file": yoke.file_for(labelled(["spam", "ham"]))}
    error = yoke.error("train", output_dir=run.folder, resume_from_checkpoint=True, **options)
    assert 'classes was ["bad", "good"] and is ["ham", "spam"]' in error


def test_a_models_own_classes_keep_their_numbers(yoke, tmp_path):
    def classifier(name, *labels):
        own = {"id2label": dict(enumerate(labels))}
        return zoo.make(tmp_path / name, "bert", "classification", zoo.word_tokenizer(), **own)

    rows = yoke.preview(classifier("words", *"abcde"), labelled([4, 0.0]))
    assert [(row["label"], row["label_name"]) for row in rows] == [(4, "e"), (0, "a")]
    stars = classifier("stars", *"12345")
    assert [row["label"] for row in yoke.preview(stars, labelled([4, 1.0]))] == [3, 0]
    error = yoke.error(
        "eval", model_name_or_path=stars, validation_file=yoke.file_for(labelled([1, 0]))
    )
    assert "line 2: the label 0 is not among the model's" in error


FRAUD = labelled(["fraud"] * 2 + ["legit"] * 38)


def test_the_f1_is_the_rarer_class_s_and_says_so(yoke, bert):
    data = yoke.file_for(FRAUD)
    run = yoke.train(
        bert, data, validation_file=data, max_steps=5, learning_rate=1e-2, max_grad_norm=0
    )
    results = read_json(run.folder / "eval_results.json")
    assert (results["eval_f1"], results["eval_positive_label"]) == (0, "fraud")
    assert results["eval_per_class"] == {
        "fraud": {"precision": 0, "recall": 0, "f1": 0, "support": 2},
        "legit": {"precision": 0.95, "recall": 1, "f1": approx(76 / 78), "support": 38},
    }
    assert 'F1 is that of "fraud"' in run.stderr
    # The model remembers it, whichever class is the rarer in later data.
    assert yoke.evaluate(run.folder, FRAUD[:3])["eval_positive_label"] == "fraud"
    assert yoke.evaluate(run.folder, data, positive_label="legit")["eval_f1"] == approx(76 / 78)
    error = yoke.error(
        "eval", model_name_or_path=run.folder, validation_file=data, positive_label="x"
    )
    assert '"x" is not a class; they are ["fraud", "legit"]' in error
    yoke.preview(bert, labelled([0, 1, 1]))
    assert 'F1 is that of "LABEL_1"' in yoke.banner


def test_each_class_is_scored_and_predictions_keep_the_other_columns(yoke, bert):
    names = ["x", "y", "z"]
    records = [
        {"text": r["text"], "label": names[ord(r["text"][0]) % 3]} for r in labelled([0] * 40)
    ]
    records = [{"id": 2**62 + i, "score": i / 7, **record} for i, record in enumerate(records)]
    data = yoke.file_for(records)
    run = yoke.train(bert, data, validation_file=data, max_steps=60, learning_rate=1e-2)
    lines = yoke.predict(run.folder, data)
    assert [(line["id"], line["input_score"], line["label"]) for line in lines] == [
        (record["id"], record["score"], record["label"]) for record in records
    ]
    (line,) = yoke.predict(run.folder, [{"text": "a", "score": 0.1, "input_score": 2}])
    assert (line["input_input_score"], line["input_score"]) == (0.1, 2)
    actual, predicted = ([line[key] for line in lines] for key in ("label", "prediction"))
    report = metrics.classification_report(actual, predicted, output_dict=True)
    assert len(set(predicted)) > 1
    for results in (
        read_json(run.folder / "eval_results.json"),
        yoke.evaluate(run.folder, data, num_processes=2, use_cpu=True),
    ):
        for name in names:
            wanted = {key.removesuffix("-score"): value for key, value in report[name].items()}
            assert results["eval_per_class"][name] == approx(wanted)


@pytest.mark.parametrize(
    ("task", "given", "options"),
    [
        ("classification", "balanced", {}),
        ("classification", "LABEL_2=5,0=0.5", {"num_processes": 2, "use_cpu": True}),
        ("token-classification", "[0.5, 1, 5]", {"micro_batch_tokens": 60}),
    ],
)
def test_class_weights_follow_pytorch(yoke, tmp_path, monkeypatch, task, given, options):
    folder, rows = zoo.make(tmp_path / "model", "bert", task), zoo.rows_for("bert", task)
    weights = [0.5, 1, 5]
    if given == "balanced":
        labels = [row["labels"] for row in rows]
        weights = compute_class_weight("balanced", classes=torch.arange(3).numpy(), y=labels)

    def weighted_loss(model, batch, _smoothing):
        batch = zoo.collate(batch)
        logits, labels = model(**batch).logits.flatten(0, -2), batch["labels"].flatten()
        return torch.nn.functional.cross_entropy(logits, labels, torch.tensor(weights).float())

    monkeypatch.setattr(zoo, "loss_of", weighted_loss)
    options |= {"class_weights": given, "validation_file": yoke.file_for(rows[:9])}
    run = yoke.train(folder, rows, **zoo.SETTINGS, **options)
    saved = zoo.load(run.folder, task)
    zoo.assert_follows(run, zoo.load(folder, task), rows, saved)
    assert run.logged("eval_loss") == [approx(zoo.score(saved, rows[:9]), rel=1e-4)]


@pytest.mark.parametrize(
    ("labels", "options", "words"),
    [
        ("ab", {"class_weights": "1,2,3"}, 'each of the 2 classes ["a", "b"]'),
        ("ab", {"class_weights": "1,0"}, '"0" is not a weight'),
        ("ab", {"class_weights": "c=2"}, '"c" is not a class'),
        ("ab", {"class_weights": "1,2", "label_smoothing_factor": 0.1}, "give only one"),
        ([0.5, 1], {"class_weights": "balanced"}, "is for a classifier that"),
        ("abc", {"positive_label": "a"}, "of two classes"),
    ],
)
def test_options_for_classes_are_refused_where_they_mean_nothing(
    yoke, bert, labels, options, words
):
    data = yoke.file_for(labelled(labels))
    assert words in yoke.error("train", model_name_or_path=bert, train_file=data, **options)
