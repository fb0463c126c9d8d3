"""Lengths, validation rows and prompt formats when no option gives them, and a model's memory of
those that one did."""

import json
import random
import shutil
import stat
from collections import Counter

import pytest
import zoo
from support import END, EOS, Run, byte_tokenizer, read_json
from test_layouts import TEMPLATE


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    return zoo.make(folder, "bert", tokenizer=byte_tokenizer(), max_position_embeddings=300)


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("chat"), byte_tokenizer(chat_template=TEMPLATE)
    return zoo.make(folder, "llama", tokenizer=tokenizer, max_position_embeddings=3000)


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    tokenizer = zoo.word_tokenizer("t5")
    settings = {"vocab_size": len(tokenizer), "eos_token_id": 1}
    return zoo.make(tmp_path_factory.mktemp("t5"), "t5", tokenizer=tokenizer, **settings)


def lengths(rows, key="input_ids"):
    return [len(row[key]) for row in rows]


def test_nothing_is_cut_short_of_the_models_limit(yoke, bert, chat_model, t5, tmp_path):
    records = [{"text": "a" * size, "label": size} for size in (200, 301)]
    assert lengths(yoke.preview(bert, records)) == [200, 300]
    assert "rows cut short to fit --max_seq_length: 1, the first at line 2" in yoke.banner
    (row,) = yoke.preview(chat_model, [{"prompt": "a" * 1500, "completion": "b" * 1000}])
    assert len(row["labels"]) == 2501 and row["labels"][-1] == EOS
    assert lengths(yoke.preview(chat_model, [{"text": "a" * 3500}])) == [3000, 500]
    rows = yoke.preview(t5, [{"source": "a" * 1500, "target": "b" * 200}])
    assert (lengths(rows), lengths(rows, "labels")) == ([1502], [202])
    (tmp_path / "running.txt").write_text("a" * 1500)
    assert lengths(yoke.preview(chat_model, "running.txt")) == [1024, 476]


@pytest.mark.parametrize("options", [{}, {"use_peft": True}])
def test_a_classifier_remembers_its_length_and_its_columns(yoke, bert, options):
    rng = random.Random(0)
    records = [
        {"title": "x y", "body": "".join(rng.choices("abc ", k=250)), "kind": "pq"[i % 2]}
        for i in range(4)
    ]
    given = {"max_seq_length": 150, "text_column": "body", "label_column": "kind"}
    data = yoke.file_for(records)
    run = yoke.train(bert, data, validation_file=data, max_steps=1, **given, **options)
    lines = yoke.predict(run.folder, data)
    assert lines == yoke.predict(run.folder, data, **given)
    assert lines != yoke.predict(run.folder, data, max_seq_length=128)
    assert [yoke.evaluate(run.folder, data)["eval_loss"]] == run.logged("eval_loss")
    assert lengths(yoke.preview(run.folder, [{"text": "a" * 200, "label": "p"}])) == [200]


def test_seq2seq_remembers_its_prefix(yoke, t5):
    records = [{"source": letter * 3, "target": letter} for letter in "abcdef"]
    data, prefix = yoke.file_for(records), "take one: "
    run = yoke.train(
        t5, data, validation_file=data, source_prefix=prefix, max_steps=80, learning_rate=1e-2
    )
    assert [line["prediction"] for line in yoke.predict(run.folder, data)] == list("abcdef")
    assert [yoke.evaluate(run.folder, data)["eval_loss"]] == run.logged("eval_loss")
    assert [yoke.evaluate(run.folder, data, source_prefix="")["eval_loss"]] != run.logged(
        "eval_loss"
    )

    def draw(prompt, **options):
        options |= {"do_sample": True, "temperature": 5, "max_new_tokens": 30, "seed": 3}
        return yoke("generate", model_name_or_path=run.folder, prompt=prompt, **options).stdout

    assert draw("bbb") == draw(prefix + "bbb") == draw("bbb", source_prefix=prefix)
    assert draw("bbb") != draw("bbb", source_prefix="")


@pytest.mark.parametrize(
    ("names", "options", "printed"),
    [
        ("q a", {"source_column": "q", "target_column": "a"}, "Blue.\n"),
        ("prompt completion", {}, "Sky?Blue.\n"),
        ("question answer", {"chat": False}, "Sky?\nBlue.\n"),
    ],
)
def test_a_model_is_asked_as_it_was_taught(yoke, chat_model, names, options, printed):
    pairs = [("Sky?", "Blue."), ("Grass?", "Green.")]
    records = [dict(zip(names.split(), pair, strict=True)) for pair in pairs]
    run = yoke.train(chat_model, records, max_steps=60, learning_rate=1e-2, **options)
    assert yoke("generate", model_name_or_path=run.folder, prompt="Sky?").stdout == printed
    renamed = [{"prompt": prompt, "completion": answer} for prompt, answer in pairs]
    assert (
        yoke.evaluate(run.folder, renamed)["eval_loss"]
        == yoke.evaluate(run.folder, records)["eval_loss"]
    )
    (run.folder.parent / "prompts.txt").write_text("Sky?\nGrass?\n")
    for data in (records, "prompts.txt"):
        assert [line["prediction"] for line in yoke.predict(run.folder, data)] == [
            "Blue.",
            "Green.",
        ]


def test_a_later_version_of_what_is_remembered_is_refused(yoke, bert):
    records = [{"text": "a", "label": 0}]
    run = yoke.train(bert, records, max_steps=1)
    config = read_json(run.folder / "config.json")
    config["yoke_inputs"]["version"] += 1
    (run.folder / "config.json").write_text(json.dumps(config))
    options = {"model_name_or_path": run.folder, "test_file": yoke.file_for(records)}
    assert "use the release of yoke that wrote it" in yoke.error("predict", **options)


def test_targets_with_characters_that_the_tokenizer_lacks(yoke, t5):
    braces = {"source": "port oak", "target": "{at: oak}"}
    error = yoke.error("train", model_name_or_path=t5, train_file=yoke.file_for([braces]))
    assert "the first at line 1" in error and "--add_tokens '{' '}'" in error
    (row,) = yoke.preview(t5, [braces], add_tokens='["{", "}"]')
    assert "<unk>" not in row["target"] and "lacks" not in yoke.banner
    yoke.preview(t5, [braces] + [{"source": "a", "target": "the bed"}] * 20)
    assert "warning" in yoke.banner and "1 of 21 targets" in yoke.banner

    # A model that writes all that the tokenizer keeps of a target has not matched it.
    plain = braces | {"target": "at: oak"}
    run = yoke.train(t5, [plain], max_steps=60, learning_rate=1e-2)
    results = yoke.evaluate(run.folder, [plain, braces], predict_with_generate=True)
    assert results["eval_exact_match"] == 0.5
    yoke.preview(t5, [{"source": "日 本 語", "target": "a"}])
    assert "of its tokens are unknown" in yoke.banner
    yoke.preview(t5, [{"source": "a", "target": "a\n  b"}, {"source": "a", "target": "a\n"}])
    assert "drops the line breaks that 1 of 2 targets have" in yoke.banner


def held_out(yoke, model, records, **options):
    kept = {row["text"] for row in yoke.preview(model, records, do_eval=True, **options)}
    return [record for record in records if record["text"] not in kept]


def test_validation_rows_are_drawn_from_each_class_by_its_share(yoke, bert):
    rng = random.Random(0)
    for _ in range(12):
        sizes = [rng.choice([1, 2, 7, 20, 60, 200]) for _ in range(rng.randint(1, 5))] + [20]
        labels = [f"c{i}" for i, size in enumerate(sizes) for _ in range(size)]
        records = [{"text": f"t {i}", "label": label} for i, label in enumerate([*labels, None])]
        share = rng.choice([5, 10, 25])
        held = held_out(yoke, bert, records, validation_split_percentage=share)
        wanted = {f"c{i}": max(round(n * share / 100), 1) for i, n in enumerate(sizes) if n > 1}
        assert Counter(record["label"] for record in held) == wanted


def test_a_sorted_file_is_scored_on_both_classes(yoke, bert):
    records = [{"text": f"t {i}", "label": "neg" if i < 100 else "pos"} for i in range(200)]
    for options, support in (({}, 5), ({"max_eval_samples": 4}, 2)):
        run = yoke.train(bert, records, do_eval=True, max_steps=1, **options)
        by_class = read_json(run.folder / "eval_results.json")["eval_per_class"]
        assert [by_class[name]["support"] for name in ("neg", "pos")] == [support] * 2
    draws = [held_out(yoke, bert, records, **how) for how in ({}, {"seed": 1}, {"data_seed": 1})]
    assert draws[0] == held_out(yoke, bert, records) != draws[1] == draws[2]
    yoke.preview(bert, records, max_train_samples=50)
    assert "all the training rows have one class" in yoke.banner


def test_a_folder_does_not_give_its_validation_file_to_training(yoke, tiny, tmp_path):
    (tmp_path / "data").mkdir()
    for name in ("train", "valid"):
        (tmp_path / f"data/{name}.txt").write_text(name)
    options = {"model_name_or_path": tiny, "train_file": "data"}
    error = yoke.error("train", validation_file="./data/valid.txt", **options)
    assert "data/valid.txt, which is also the --validation_file" in error
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "data")
    for name in ("data", archive):
        error = yoke.error("train", model_name_or_path=tiny, train_file=name)
        assert "valid.txt, which look like splits" in error
    assert yoke.preview(tiny, "data/*.txt", validation_file="data")


def test_one_row_of_each_class_still_gives_a_validation_row(yoke, bert):
    assert len(held_out(yoke, bert, [{"text": name, "label": name} for name in "abc"])) == 1


def test_a_merged_model_is_not_replaced_by_resuming(yoke, tiny):
    data = yoke.file_for([{"text": "abc"}])
    run = yoke.train(tiny, data, max_steps=1, save_steps=1)
    adapter = yoke.train(tiny, data, max_steps=1, use_peft=True)
    yoke(
        "merge", model_name_or_path=adapter.folder, output_dir=run.folder, overwrite_output_dir=True
    )
    options = {"model_name_or_path": tiny, "train_file": data, "output_dir": run.folder}
    assert "holds a model already" in yoke.error("train", max_steps=1, **options)


def test_many_small_classes_keep_their_rows(yoke, bert):
    records = [{"text": f"t {i}", "label": f"c{i // 2}"} for i in range(200)]
    held = held_out(yoke, bert, records)
    assert len(held) == len({record["label"] for record in held}) == 10


def test_a_records_rows_are_held_out_together(yoke, tiny):
    records = [{"text": letter * 200} for letter in "abcdefghijklmnopqrst"]
    rows = yoke.preview(tiny, records, do_eval=True, validation_split_percentage=25)
    kept = Counter(row["text"][0] for row in rows)
    assert set(kept.values()) == {3} and len(kept) == 15 and min(kept) < "f"


def test_joined_documents_end_with_eos(yoke, tiny):
    rows = yoke.preview(tiny, [{"text": text} for text in ("ab", "", "c" + END, "d")], block_size=4)
    assert [row["input_ids"] for row in rows] == [[64, 65, EOS, 66], [EOS, 67, EOS]]


def test_a_run_keeps_the_day_that_its_template_prints(yoke, tmp_path):
    template = "{{ strftime_now('%d %b %Y') }}" + TEMPLATE
    model = zoo.make(tmp_path / "model", "llama", tokenizer=byte_tokenizer(chat_template=template))
    data = yoke.file_for([{"question": "Sky?", "answer": "Blue."}] * 4)
    options = {"model_name_or_path": model, "train_file": data, "max_steps": 4, "save_steps": 2}
    options |= {"logging_steps": 1, "output_dir": tmp_path / "out"}
    whole = Run(tmp_path / "out", yoke("train", env={"TZ": "WEST+12"}, **options))
    options |= {"output_dir": tmp_path / "again"}
    (tmp_path / "again").mkdir()
    (tmp_path / "out/checkpoint-2").rename(tmp_path / "again/checkpoint-2")
    next_day = Run(tmp_path / "again", yoke("train", env={"TZ": "EAST-12"}, **options))
    assert "after step 2" in next_day.stderr and next_day.history() == whole.history()
    days = [
        yoke("preview", env={"TZ": zone}, model_name_or_path=model, train_file=data).stdout
        for zone in ("WEST+12", "EAST-12")
    ]
    assert days[0] != days[1]


def test_cached_tokens_are_as_private_as_their_text(yoke, tiny, tmp_path):
    (tmp_path / "secret.txt").write_text("a secret\n" * 120_000)
    (tmp_path / "home/yoke").mkdir(0o755, parents=True)
    env = {"YOKE_CACHE": None, "XDG_CACHE_HOME": tmp_path / "home"}
    yoke("tokenize", model_name_or_path=tiny, train_file="secret.txt", max_train_samples=1, env=env)
    (entry,) = (tmp_path / "home/yoke").iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (entry, entry.parent)] == [0o600, 0o700]
