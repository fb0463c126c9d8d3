"""Large files: they are read in windows, kept outside the heap, and tokenized once."""

import os
import random
import resource
import shutil
import subprocess

import pytest
import zoo
from support import END, byte_tokenizer, write_jsonl

CACHED = "come from the cache"


def some_lines(size):
    rng = random.Random(0)
    lines = [
        " ".join("abcdeé"[: rng.randrange(7)] for _ in range(rng.randrange(30))) for _ in range(500)
    ]
    return lines * (size // len("".join(lines)) + 1)


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "corpus.txt").write_text("\n".join(some_lines(1 << 20)))
    return tmp_path / "corpus.txt"


def test_only_the_same_rows_come_from_the_cache(yoke, tiny, corpus, tmp_path):
    def read(model=tiny, path=corpus, **options):
        process = yoke("tokenize", model_name_or_path=model, train_file=path, **options)
        return CACHED in process.stderr, process.stdout

    _, rows = read()
    assert read() == read(path=shutil.copy(corpus, tmp_path / "copy.txt")) == (True, rows)
    assert read(overwrite_cache=True) == (False, rows)

    other = shutil.copytree(tiny, tmp_path / "other")
    tokenizer = byte_tokenizer(pad_token=END, add_prefix_space=True)
    tokenizer.save_pretrained(other)
    for changes in (
        {"block_size": 50},
        {"line_by_line": True},
        {"keep_linebreaks": False},
        {"model": other},
    ):
        is_cached, changed = read(**changes)
        assert not is_cached and changed != rows

    times = corpus.stat()
    corpus.write_bytes(b"x" + corpus.read_bytes()[1:])
    os.utime(corpus, ns=(times.st_atime_ns, times.st_mtime_ns))
    is_cached, changed = read()
    assert not is_cached and changed != rows


@pytest.mark.parametrize("label", [lambda i: "ab"[i % 2], lambda i: [i % 3, 5], lambda i: i / 7])
def test_labels_and_warnings_survive(yoke, tmp_path, label):
    model = zoo.make(tmp_path / "model", "bert", tokenizer=zoo.word_tokenizer())
    records = [{"text": text, "label": label(i)} for i, text in enumerate(some_lines(1 << 20))]
    options = {"max_steps": 3, "max_seq_length": 20, "do_eval": True, "max_eval_samples": 9}
    path = write_jsonl(tmp_path / "rows.jsonl", records)
    first, second = (yoke.train(model, path, **options) for _ in range(2))
    assert CACHED not in first.stderr and CACHED in second.stderr
    assert "rows.jsonl: rows cut short" in second.stderr
    assert first.history() == second.history() and first.weight_bytes() == second.weight_bytes()
    assert (first.folder / "config.json").read_text() == (second.folder / "config.json").read_text()


def test_trouble_with_the_cache_is_only_a_warning(yoke, tiny, corpus, token_cache):
    options = {"model_name_or_path": tiny, "train_file": corpus}
    rows = yoke("tokenize", **options).stdout
    (entry,) = token_cache.iterdir()
    whole = entry.read_bytes()
    for damaged in (
        b"",
        whole[:-9],
        whole[:16] + b"\xff" * 8 + whole[24:],
        whole[:-999] + bytes(999),
    ):
        entry.write_bytes(damaged)
        process = yoke("tokenize", **options)
        assert "is damaged" in process.stderr and process.stdout == rows
        assert entry.read_bytes() == whole
    process = yoke("tokenize", env={"YOKE_CACHE": corpus / "below a file"}, **options)
    assert "set YOKE_CACHE" in process.stderr and process.stdout == rows

    mine = token_cache / "notes.rows"
    mine.touch()
    for path in (entry, mine):
        os.utime(path, (0, 0))
    yoke("tokenize", block_size=9, **options)
    assert mine.exists() and not entry.exists()


def test_line_ends_across_windows(yoke, tiny, tmp_path):
    """The first window of 4 MiB ends between a CR and its LF."""
    text = "a" * ((4 << 20) - 1) + "\n\nb\n" + "c" * (9 << 20) + "\nlast"
    options = {
        "model_name_or_path": tiny,
        "train_file": tmp_path / "ends.txt",
        "line_by_line": True,
    }
    for ending in ("\n", "\r\n", "\r"):
        options["train_file"].write_bytes(text.replace("\n", ending).encode() + b"\xff")
        assert "line 5" in yoke.error("tokenize", **options)


def test_a_corpus_larger_than_the_heap_trains(yoke, tiny, tmp_path):
    (tmp_path / "large.txt").write_text("\n".join(some_lines(60 << 20)))
    limit = 200 << 20  # for 250 MiB of ids, and the threads' stacks too
    options = {"model_name_or_path": tiny, "train_file": "large.txt", "max_steps": 2}
    command = yoke.command("train", do_eval=True, max_eval_samples=8, use_cpu=True, **options)
    for words in ("saved", CACHED):
        process = subprocess.run(
            command,
            cwd=tmp_path,
            env=yoke.environment({"OMP_NUM_THREADS": 2}),
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit)),
            capture_output=True,
            text=True,
            check=False,
        )
        assert process.returncode == 0 and words in process.stderr, process.stderr
