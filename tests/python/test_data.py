"""From files to rows."""

import json
import random

import pytest
from support import EOS, FORTUNES, GPT2, random_rows, write_jsonl
from transformers import AutoTokenizer

TEXT = "Erst die Größe,\n\n  \u3000\nthen a\u2028longer line of text\nend"


@pytest.fixture(scope="module")
def encode(tiny):
    tokenizer = AutoTokenizer.from_pretrained(tiny)
    return lambda text: tokenizer(text).input_ids


def blocks(ids, size):
    return [ids[at : at + size] for at in range(0, len(ids), size)]


def written(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def test_a_large_real_file_loses_no_token(yoke, tmp_path):
    """Large enough to be tokenized in several batches."""
    text = "".join((FORTUNES / name).read_text() for name in ("computers", "de/zitate"))
    lines = [line + "\n" for line in text.split("\n")[:-1]]
    ids = [i for row in AutoTokenizer.from_pretrained(GPT2)(lines).input_ids for i in row]
    copies = 9_000_000 // len(text) + 1
    path = written(tmp_path, "large.txt", text * copies)
    assert yoke.tokenize(GPT2, path) == blocks(ids * copies, 1024)


@pytest.mark.parametrize("size", [1, 7, len(TEXT.encode()), None])
def test_blocks(yoke, tiny, encode, tmp_path, size):
    path = written(tmp_path, "a.txt", TEXT)
    assert yoke.tokenize(tiny, path, block_size=size) == blocks(encode(TEXT), size or 80)
    joined = yoke.tokenize(tiny, path, block_size=size, keep_linebreaks=False)
    assert joined == blocks(encode(TEXT.replace("\n", "")), size or 80)


def test_line_by_line(yoke, tiny, encode, tmp_path):
    path = written(tmp_path, "a.txt", TEXT)
    lines = [[*encode(line), EOS] for line in TEXT.split("\n") if line.strip()]
    assert yoke.tokenize(tiny, path, line_by_line=True) == lines
    size = len(lines[0]) - 1
    assert yoke.tokenize(tiny, path, line_by_line=True, block_size=size) == [
        x[:size] for x in lines
    ]
    cut = yoke(
        "tokenize", model_name_or_path=tiny, train_file=path, line_by_line=1, block_size=size
    )
    assert f"rows cut short at {size} tokens: 2, the first at line 1" in cut.stderr


@pytest.mark.parametrize("name", ["a b é.TXT", "records.JSONL"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_files_as_windows_and_old_macs_save_them(yoke, tiny, tmp_path, name, newline):
    records = "\n\n".join(json.dumps({"text": line}, ensure_ascii=False) for line in ["ä", TEXT])
    content = TEXT if name.endswith("TXT") else records
    plain = yoke.tokenize(tiny, written(tmp_path, name.lower(), content))
    saved = written(tmp_path, name, "\ufeff" + content.replace("\n", newline))
    assert yoke.tokenize(tiny, saved) == plain


def test_records(yoke, tiny, encode, tmp_path):
    texts = ["one", "", "x" * 100, "two\nlines"]
    path = write_jsonl(
        tmp_path / "a.jsonl", [{"id": 10**30, "text": t, "body": "b"} for t in texts]
    )
    rows = [encode("one"), [], encode("x" * 100), encode("two\nlines")]
    assert yoke.tokenize(tiny, path) == rows
    assert yoke.tokenize(tiny, path, max_train_samples=2) == rows[:2]
    joined = [i for row in rows if row for i in [*row, EOS]]
    assert yoke.tokenize(tiny, path, block_size=9) == blocks(joined, 9)
    assert yoke.tokenize(tiny, path, line_by_line=True)[::2] == [[*r, EOS] for r in rows[::3]]
    assert yoke.tokenize(tiny, path, text_column="body") == [encode("b")] * 4
    assert yoke.tokenize(tiny, written(tmp_path, "piped", path.read_text())) == rows
    only_key = write_jsonl(tmp_path / "b.json", [{"body": "b"}, {"body": "d"}])
    assert yoke.tokenize(tiny, only_key) == [encode("b"), encode("d")]


def test_a_long_record_is_trained_on_in_whole(yoke, tiny, encode):
    text = "".join(random.Random(0).choices("abc ", k=190))
    parts = [{"input_ids": ids} for ids in blocks(encode(text), 80)]
    run = yoke.train(tiny, [{"text": text}])
    assert "several rows: 1, the first at line 1" in run.stderr
    assert run.weight_bytes() == yoke.train(tiny, parts).weight_bytes()


def test_ids_among_texts_and_without_padding(yoke, tiny, encode, tmp_path):
    padded = {"input_ids": [0, 8, 9, 0], "attention_mask": [0, 1, 1, 0], "labels": [0, 8, 9, 0]}
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": "a"}, padded, {"text": "b"}])
    for size, end in ((None, []), (5, [EOS])):
        rows = [encode("a") + end, [8, 9], encode("b") + end]
        assert yoke.tokenize(tiny, path, block_size=size) == rows


def test_validation_split(yoke, tiny):
    rows = random_rows(40)
    run = yoke.train(tiny, rows, max_steps=2, validation_split_percentage=10, max_train_samples=30)
    kept = [row["input_ids"] for row in yoke.preview(tiny, rows, validation_split_percentage=10)]
    held = yoke.file_for([row for row in rows if row["input_ids"] not in kept])
    trained = [{"input_ids": ids} for ids in kept[:30]]
    apart = yoke.train(tiny, trained, max_steps=2, validation_file=held)
    assert run.logged("eval_samples") == [4]
    assert run.logged("eval_loss") == pytest.approx(apart.logged("eval_loss"), rel=1e-6)
    assert run.weight_bytes() == apart.weight_bytes()
    assert yoke.train(tiny, rows, max_steps=1, do_eval=True).logged("eval_samples") == [2]
    assert yoke.train(tiny, rows, max_steps=1).logged("train_samples") == [40]


GOOD = '{"text": "a"}\n\n'
BAD_FILES = [
    ("a.txt", b"", "has no text"),
    ("a.txt", b"fine\ncaf\xe9\n", "line 2: byte 4 (0xE9) is not valid UTF-8"),
    ("a.txt", "text".encode("utf-16-le"), "is UTF-16 or binary"),
    ("a.jsonl", GOOD + '{"text": "b"', "line 3: not valid JSON"),
    (
        "a.jsonl",
        GOOD + '{"body": "b"}',
        'line 3: no text under "text"; the record\'s keys are ["body"]',
    ),
    ("a.jsonl", GOOD + '{"text": null}', 'line 3: "text" is null'),
    ("a.jsonl", GOOD + '{"input_ids": [1, 257]}', "line 3: token id 257 is outside"),
    ("a.jsonl", GOOD + '{"input_ids": [-100, 1]}', "line 3: token id -100 is outside"),
    ("a.jsonl", GOOD + '{"input_ids": [1, 4294967297]}', 'line 3: "input_ids"[1] must be a whole'),
    ("a.jsonl", GOOD + '{"input_ids": [1.5]}', 'line 3: "input_ids"[0] must be a whole'),
    ("a.jsonl", GOOD + '{"input_ids": "1 2"}', 'line 3: "input_ids" must be an array'),
    (
        "a.jsonl",
        GOOD + '{"input_ids": [1, 2], "labels": [1]}',
        "line 3: there are 2 input_ids and 1",
    ),
    ("a.jsonl", GOOD + '{"input_ids": [1, 2], "labels": [1, -1]}', "line 3: label -1 is outside"),
    ("a.jsonl", GOOD + '{"input_ids": [1], "attention_mask": []}', 'line 3: "input_ids" has 1'),
    ("a.jsonl", GOOD + json.dumps({"input_ids": [1] * 81}), "line 3: the row has 81 tokens"),
]


@pytest.mark.parametrize(("name", "content", "words"), BAD_FILES, ids=range(len(BAD_FILES)))
def test_bad_files(yoke, tiny, tmp_path, name, content, words):
    path = written(tmp_path, name, content)
    error = yoke.error("train", model_name_or_path=tiny, train_file=path, output_dir="out")
    assert str(path) in error and words in error
    assert not (tmp_path / "out").exists()


def test_damaged_files_never_crash(yoke, sanitized_dir, tiny, tmp_path):
    yoke.program, rng = sanitized_dir / "yoke", random.Random(0)
    records = [{"text": TEXT}, *random_rows(2, longest=6, masked=True), {"text": "a"}]
    whole = write_jsonl(tmp_path / "whole", records).read_bytes()
    for _ in range(40):
        damaged = bytearray(whole[: rng.randrange(len(whole) // 2, 2 * len(whole))])
        damaged[rng.randrange(len(damaged))] = rng.choice(b'\0\r\n",-9[]{}\xc3')
        path = written(tmp_path, rng.choice(["a.txt", "a.jsonl"]), bytes(damaged))
        options = {"train_file": path, "line_by_line": rng.random() < 0.5}
        yoke("tokenize", model_name_or_path=tiny, status=(0, 2), **options)
