"""Data files as people save them: each gives the clean file's rows, or a message with the cause."""

import bz2
import codecs
import csv
import gzip
import io
import json
import lzma
import random
import shutil
import subprocess
import tarfile
import zipfile

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zoo
from support import ROOT, byte_tokenizer, read_json

TEXTS = ['Größe, "fein"; gut', "two\nlines\tand a tab", "null", "NA", "007", "a\u2028b\u2029c"]
LABELS = ["007", "NA", "null", "NA", "007", "null"]
RECORDS = [{"text": text, "label": label} for text, label in zip(TEXTS, LABELS, strict=True)]
ROWS = [[record["text"], record["label"]] for record in RECORDS]
HEADER = ["text", "label"]


def table(rows, **dialect):
    csv.writer(out := io.StringIO(), lineterminator="\n", **dialect).writerows(rows)
    return out.getvalue()


CLEAN = {
    "csv": table([HEADER, *ROWS]),
    "tsv": table([HEADER, *ROWS], delimiter="\t"),
    "jsonl": "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS),
    "json": json.dumps(RECORDS, ensure_ascii=False, indent=2) + "\n",
    "txt": "".join(text + "\n" for text in TEXTS),
}


@pytest.fixture
def read(yoke, sanitized_dir, tiny, tmp_path):
    """Returns the texts of a file's rows. `read.said` has the messages."""

    def read(name, content=None, *more, **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        run = yoke("tokenize", "--train_file", name, *more, model_name_or_path=tiny, **options)
        read.said = run.stderr
        return [tokenizer.decode(json.loads(line)) for line in run.stdout.splitlines()]

    yoke.program, tokenizer = sanitized_dir / "yoke", byte_tokenizer()
    return read


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


def in_halves(compress):
    """As `cat` joins two files, or a parallel compressor writes one."""
    return lambda text: compress(text.encode()[:9]) + compress(text.encode()[9:])


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(out := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return out.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as archive:
        for name, text in files.items():
            (member := tarfile.TarInfo(name)).size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return out.getvalue()


SAVED = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16BE": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last newline": lambda text: text[:-1],
    "blank lines": lambda text: f"\n \n{text}\n\n",
    ".GZ": in_halves(gzip.compress),
    ".zst": in_halves(zstd),
    ".xz": in_halves(lzma.compress),
    ".bz2": in_halves(bz2.compress),
    ".zip": lambda text: zipped({"my données [1]": text}),
}


@pytest.mark.parametrize("kind", CLEAN)
def test_ways_to_save_a_file(read, kind):
    options = {"line_by_line": True} if kind == "txt" else {}
    wanted = read(f"clean.{kind}", CLEAN[kind], **options)
    assert wanted == TEXTS or kind == "txt"
    for way, save in SAVED.items():
        name = f"my données [1].{kind.upper()}" + way * way.startswith(".")
        assert read(name, save(CLEAN[kind]), **options) == wanted, way
        assert "warning" not in read.said, way
    assert read("nameless", CLEAN[kind], **options) == wanted
    assert read("a", CLEAN[kind].encode("gb18030"), encoding="gb18030", **options) == wanted


SHAPES = {
    "semicolons.csv": table([HEADER, *ROWS], delimiter=";"),
    "tabs.csv": CLEAN["tsv"],
    "declared.csv": "sep=;\n" + table([HEADER, *ROWS], delimiter=";"),
    "all quoted.csv": table([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "title.csv": "My export, 2024; final\n\n" + CLEAN["csv"],
    "padded title.csv": "Reviews,\nby me,\n,\n" + CLEAN["csv"],
    "empty rows.csv": table([HEADER, ["", ""], *ROWS[:2], [], *ROWS[2:], ["", " "]]),
    "names.csv": table([[" TEXT\u00a0", "Label "], *ROWS]),
    "index.csv": table([["", *HEADER[::-1]], *([i, *row[::-1]] for i, row in enumerate(ROWS))]),
    "last separator.csv": table([*row, ""] for row in [HEADER, *ROWS]),
    "one column.csv": table([row[0]] for row in [HEADER, *ROWS]),
    "other names.csv": "Title\n" + table([["review", "kind"], *ROWS], delimiter=";"),
    "joined.csv": table([HEADER, *ROWS[:2]]) + "\ufeff" + table([HEADER, *ROWS[2:]]),
    "one line.json": json.dumps(RECORDS),
    "array.jsonl": CLEAN["json"],
    "strings.json": json.dumps(TEXTS),
    "objects.json": "".join(json.dumps(record, indent=1) for record in RECORDS),
    "wrapped.json": json.dumps({"version": "1", "data": RECORDS}, indent=1),
    "joined.jsonl": CLEAN["jsonl"].replace("\n", "\n\ufeff"),
}


@pytest.mark.parametrize("name", SHAPES)
def test_ways_to_lay_records_out(read, name):
    assert read(name, SHAPES[name]) == TEXTS
    assert (" left out\n" in read.said) == name.endswith(
        ("title.csv", "other names.csv", "joined.csv")
    )


def test_files_that_know_nothing_of_quoting(read):
    texts = ['"Hi", she said', '"open', 'closed"', '5" disk']
    assert read("a.tsv", "text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts)) == texts
    assert read("a.csv", "text\none, two\nthree, four\n") == ["one, two", "three, four"]
    assert read("a.csv", 'id, text\n1, "a, b"\n') == ["a, b"]


@pytest.mark.parametrize("seed", range(6))
def test_what_python_writes_is_read_back(read, seed):
    """Long enough for quotes, line ends and characters to lie across reads."""
    rng = random.Random(seed)
    texts = [
        "x" + "".join(rng.choices('a,;\t"\n é😀\\{]', k=rng.randrange(20))) for _ in range(2000)
    ]
    rows = [(text, "y" * rng.randrange(2000)) for text in texts]
    content = table([("text", "other"), *rows], delimiter=",;\t"[seed % 3])
    if seed > 3:
        content = json.dumps([{"text": a, "other": b} for a, b in rows], ensure_ascii=False)
    encoded = content.replace("\n", "\r\n").encode(["utf-8", "utf-16"][seed % 2])
    assert read("a.json" if seed > 3 else "a.csv", encoded) == texts


def test_several_files(read, yoke, tiny, tmp_path):
    (tmp_path / "parts/more").mkdir(parents=True)
    (tmp_path / "parts/2.csv").write_text(table([HEADER, *ROWS[:2]]))
    (tmp_path / "parts/10.json").write_text(json.dumps(RECORDS[2]))
    (tmp_path / "parts/more/1.tsv").write_text(table([HEADER, *ROWS[3:]], delimiter="\t"))
    for name in ("parts/README.md", "parts/.hidden.csv"):
        (tmp_path / name).write_text("other")
    assert read("parts") == TEXTS and "the first being parts/README.md" in read.said
    assert read("parts/[0-9]*", None, "parts/more") == TEXTS
    (tmp_path / "options.json").write_text('{"max_train_samples": 2}')
    assert (
        read(
            "parts/10.json",
            None,
            "parts/10.json",
            "parts/2.csv",
            "--overwrite_cache",
            "options.json",
        )
        == TEXTS[2:3] * 2
    )
    assert read("a.txt", "end", "a.txt") == ["end\nend"]
    read("a.txt", None, "parts", status=2)
    assert "parts/2.csv holds records, and a.txt does not" in read.said
    read("*.none", status=2)
    assert "no file matches *.none" in read.said


@pytest.mark.parametrize(
    ("data", "output"), [("d", "d/out"), ("d", "d"), ("d/*", "d/out"), ("d/*.json*", "d")]
)
def test_what_yoke_wrote_is_never_data(yoke, tiny, tmp_path, data, output):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/a.jsonl").write_text(json.dumps({"text": "one more", "other": "x" * 2**20}))
    yoke.env["YOKE_CACHE"] = tmp_path / "d/cache"
    options = {"output_dir": tmp_path / output, "save_steps": 1, "lr_scheduler_type": "constant"}
    first = yoke.train(tiny, data, max_steps=1, test_file=data, max_new_tokens=1, **options)
    assert (first.folder / "predictions.jsonl").exists() and any(tmp_path.glob("d/cache/*.rows"))
    second = yoke.train(tiny, data, max_steps=2, resume_from_checkpoint=True, **options)
    whole = yoke.train(tiny, "d/a.jsonl", max_steps=2, lr_scheduler_type="constant")
    assert second.weight_bytes() == whole.weight_bytes()
    run = yoke("tokenize", model_name_or_path=tiny, train_file=data)
    assert len(run.stdout.splitlines()) == 1 and "left out for" not in run.stderr


def test_released_outputs_and_the_hubs_cache_are_not_data(read, tmp_path):
    for name in ("run", "classifier", "accelerator"):
        shutil.copytree(ROOT / "tests/released/67f7d8e" / name, tmp_path / "d" / name)
    shutil.copytree(ROOT / "tests/released/67f7d8e/bert", tmp_path / "d/models--a--b")
    assert read("d/classifier/mine.csv", CLEAN["csv"]) == read("d") == TEXTS
    read("d/classifier/predictions.jsonl", CLEAN["jsonl"])
    assert read("d") == read("*/classifier/predictions.jsonl") == TEXTS
    read("d/classifier/*.json", status=2)
    assert "matches only empty folders and what yoke wrote" in read.said


def test_the_cache_follows_every_file(read):
    other = {"text": "a", "other": "x" * 2**20}
    read("1.jsonl", json.dumps(other))
    for text, is_cached in [("b", False), ("b", True), ("c", False)]:
        assert read("2.csv", f"text\n{text}", "1.jsonl") == [text, "a"]
        assert ("cache" in read.said) == is_cached


@pytest.mark.parametrize("kind", CLEAN)
def test_standard_input(yoke, tiny, tmp_path, kind):
    (path := tmp_path / f"a.{kind}").write_text(CLEAN[kind])
    command = yoke.command("tokenize", "--train_file", "-", model_name_or_path=tiny)
    piped = subprocess.check_output(command, input=gzip.compress(path.read_bytes()))
    assert list(map(json.loads, piped.splitlines())) == yoke.tokenize(tiny, path)


def test_a_table_named_txt(read):
    assert read("a.txt", CLEAN["tsv"])[0].startswith("text\t") and "--file_format csv" in read.said
    assert read("a.txt", file_format="csv") == TEXTS
    assert read("a.txt", table([["Größe"], ["b"]]), text_column="GRÖSSE") == ["b"]


def test_named_encodings(read):
    assert read("a.txt", "é".encode("latin1"), encoding="latin1") == ["é"]
    assert read("a.txt", "é".encode("utf-8-sig"), encoding="latin1") == ["é"]
    assert read("a.txt", "да\nнет".encode("utf-16-be"), encoding="utf-16be") == ["да\nнет"]
    assert read("a.txt", "ab\0c\nd\0") == ["ab\0c\nd\0"]
    assert read("a.txt", "\0a", encoding="utf-8") == ["\0a"]
    for name in ("latin-1", "ascii//IGNORE"):
        read("a.txt", encoding=name, status=2)
        assert f"--encoding {name} is unknown" in read.said


PARTS = {
    "data/": "",
    "data/première.csv": table([HEADER, *ROWS[:2]]),
    "__MACOSX/data/._première.csv": "\0\5\26\7",
    "data/README.md": "other",
    "data/.hidden.csv": "other",
    "data/a.jsonl": "".join(json.dumps(record) + "\n" for record in RECORDS[2:]),
}
ARCHIVES = {
    "stored.zip": zipped(PARTS, zipfile.ZIP_STORED),
    "deflated.zip": zipped(PARTS),
    "lzma.zip": zipped(PARTS, zipfile.ZIP_LZMA),
    "a.tar.gz": gzip.compress(tarred(PARTS)),
    "a.tar.zst": zstd(tarred(PARTS)),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_gives_its_data_files_in_order(read, yoke, tiny, name):
    assert read(name, ARCHIVES[name]) == TEXTS
    assert f"extensions: 1, the first being {name}/data/README.md" in read.said
    command = yoke.command("tokenize", "--train_file", "-", model_name_or_path=tiny)
    piped = subprocess.check_output(command, input=ARCHIVES[name])
    assert list(map(json.loads, piped.splitlines())) == yoke.tokenize(tiny, name)


def test_packed_files_beside_others(read, tmp_path):
    assert read("a.zip", zipped({"1.txt": "a", "2.txt": "", "3.txt": "b"})) == ["a\nb"]
    (tmp_path / "d").mkdir()
    (tmp_path / "d/1.txt").write_text("a")
    (tmp_path / "d/1.txt.zip").write_bytes(zipped({"1.txt": "a"}))
    (tmp_path / "d/2.txt.xz").write_bytes(lzma.compress(b"b"))
    (tmp_path / "d/0.txt.zst").write_bytes(zstd(b""))
    assert read("d") == ["a\nb"] and "the first being d/1.txt.zip" in read.said


FRAME = pd.DataFrame(RECORDS).assign(
    uid=[2**63 + i for i in range(6)], stars=[np.nan, np.inf, -np.inf, 1, 2, 3]
)
WRITERS = {
    "index.csv": FRAME.to_csv,
    "lone.csv": FRAME.rename(columns={"text": "content"})[["content"]].to_csv,
    "two indexes.csv": FRAME.set_index([FRAME.index, FRAME.index])["text"].rename("body").to_csv,
    "index.tsv": lambda path: FRAME.to_csv(path, sep="\t"),
    "a.csv.zip": FRAME.to_csv,
    "a.zip": FRAME.to_csv,
    "a.csv.tar.xz": FRAME.to_csv,
    "default.json.bz2": FRAME.to_json,
    "series.json": FRAME["text"].to_json,
    "lines.json": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "no index.json": lambda path: FRAME.to_json(path, orient="split", index=False, indent=1),
    "dumps.json": lambda path: path.write_text(json.dumps(FRAME.to_dict("records"))),
    "datasets.csv": lambda path: datasets.Dataset.from_pandas(FRAME).to_csv(path),
    "datasets.json": lambda path: datasets.Dataset.from_pandas(FRAME).to_json(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_what_pandas_and_datasets_write(read, tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert read(name) == TEXTS and "warning" not in read.said


GOOD = "text,label\n\na,1\n"
BAD = [
    ("a.csv", GOOD + "b\n", "line 4: the row has 1 cell, and the header 2"),
    ("a.csv", GOOD + "b, c,1\n", "line 4: the row has 3 cells"),
    ("a.csv", GOOD + '"b,1\nc,0\n', "line 4: a quote is never closed"),
    ("a.csv", GOOD + '"b" c,1\n', "line 4: text follows a closing quote"),
    ("a.csv", GOOD.encode() + b'"b\n\xe9",1\n', "line 5: byte 1 (0xE9) is not valid UTF-8"),
    ("a.tsv", 'text\tlabel\n"a\t1\nb"\t0\n', "line 2: a quote may enclose a line break"),
    ("a.jsonl", '{"text": null, "label": 1}\n', 'line 1: "text" is null'),
    ("a.csv", "text,Text\na,b\n", 'line 1: two columns are named "text"'),
    ("a.csv", "great film,1\nbad film,0\n", 'line 1: "1" looks like data'),
    ("a.csv", "text,label\n", "has no text"),
    ("a.csv", GOOD + "," * 200_000, "line 4: the row has over 100,000 cells"),
    ("a.txt", "a\nb".encode("utf-16") + b"\0\xd8", "line 2: not valid UTF-16LE"),
    ("a.txt.gz", gzip.compress(b"text" * 99)[:-9], "cut short"),
    ("a.txt.gz", gzip.compress(b"text" * 99)[:-8] + bytes(8), "damaged"),
    ("a.txt.gz", gzip.compress(b"text", 0).replace(b"text", b"next"), "gzip file that is damaged"),
    ("a.tgz", gzip.compress(tarred({"a.txt": "a"}) + bytes(2**17))[:-8] + bytes(8), "is damaged;"),
    ("a.txt.zst", zstd(b"text" * 99)[:-2], "cannot be unpacked (Truncated zstd"),
    ("a.txt.xz", lzma.compress(b"text" * 99)[:-9], "a.txt.xz cannot be unpacked"),
    ("a.txt.bz2", bz2.compress(b"text" * 99)[:-9], "a.txt.bz2 cannot be unpacked"),
    ("a.zip", zipped({"a.txt": "text" * 99})[:40], "a.zip cannot be unpacked"),
    ("a.zip", zipped({"a.txt": "text"})[:-9], "cannot be unpacked (it ends early)"),
    ("a.zip", zipped({"a.txt": "text"}, zipfile.ZIP_STORED).replace(b"text", b"next"), "CRC"),
    ("a.zip", zipped({"a.md": "text"}), "an archive with no .txt"),
    ("a.zip", zipped({"b.csv": GOOD + "b\n"}), "a.zip/b.csv, line 4"),
    ("a.zip", zipped({"b.parquet": "PAR1"}), "a.zip/b.parquet is a Parquet file"),
    ("a.txt", gzip.compress(gzip.compress(b"a")), "or if it is binary"),
    ("a.txt", "да\nнет".encode("utf-16-le"), "add --encoding utf-16le"),
    ("a.txt", b"a\xed\xa0\x80", "byte 2 (0xED) is not valid UTF-8"),
    ("a.txt", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ("a.xlsx", b"PK\3\4", "save it as CSV"),
    ("a.json", '[{"text": "a"},\n{"text": "b"}', "line 2: the JSON array is cut short"),
    ("a.json", '[{"text": "a"},\n{"text":\n\nb}]', "line 4, record 2: not valid JSON"),
    ("a.json", '[{"text": "a"} {"text": "b"}]', "a comma is missing"),
    ("a.json", '[{"text": "a"}, 5]', "record 2: a record must be a JSON object"),
    ("a.json", '[{"text": "a"}]\n[{"text": "b"}]', "line 2: more follows the JSON array"),
    ("a.json", '{"text": ["a b", "c"], "label": [0, 1]}', "whole columns"),
    ("a.json", FRAME.to_json(orient="values"), "a list's values have no names"),
    ("a.json", '{"a": {"b": "c"}, "d": {"b": "e"}}', '"a" could name a row or a column'),
    ("a.json", '{"columns": ["text"], "data": [["a"], []]}', "record 2: the row has 0 cells"),
    ("a.json", '{"columns": [0], "data": [["a"]]}', "column 1 has no name"),
    ("a.jsonl", '{"text": "a"}\n{"text": NaN, "b": nan}', "line 2: not valid JSON"),
    ("a.conll", "a O\nb O\n\nc\n", "line 4: the line has 1 column, and the first word's has 2"),
    ("a.conll", "a " * 40, "line 1: the line has over 32 columns"),
    ("a.json", '{"train": [{}], "test": [{}]}', 'both "train" and "test"'),
    ("a.json", '[{"a":' * 10**5, "maximum parsing depth"),
    ("a.jsonl", '{"text": "a"\n{"text": "b"}', "line 1: not valid JSON"),
    ("a.csv", f'input_ids\n"{np.arange(1001)}"\n', 'line 2: the list under "input_ids" has "..."'),
    ("a.csv", "tokens,tags\n['a' 'b,['O' 'O']\n", 'the list under "tokens" is cut short'),
    ("a.csv", "tokens,tags\n['a' b],['O' 'O']\n", "is neither JSON nor as Python prints one"),
]


@pytest.mark.parametrize(("name", "content", "words"), BAD, ids=[case[2] for case in BAD])
def test_bad_files(read, name, content, words):
    read(name, content, status=2)
    assert read.said.splitlines()[-1].startswith(f"error: {name}") and words in read.said


def test_a_missing_column_lists_those_found(read):
    read("a.csv", CLEAN["csv"], text_column="review", status=2)
    assert 'no text under "review"' in read.said and '["text", "label"]' in read.said


def test_parquet_and_arrow_point_to_python(read, tmp_path):
    dataset = datasets.Dataset.from_list(RECORDS)
    dataset.to_parquet(tmp_path / "a.parquet")
    dataset.save_to_disk(tmp_path / "saved")
    for name, call in [("a.parquet", "from_parquet()"), ("saved", "load_from_disk()")]:
        read(name, status=2)
        assert call in read.said and "yoke.Trainer" in read.said


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return zoo.make(tmp_path_factory.mktemp("bert"), "bert", tokenizer=zoo.word_tokenizer())


def labelled(folder, cells, separator=",", name="a.csv"):
    rows = [HEADER, *zip("abcdef", cells, strict=False)]
    (folder / name).write_text(table(rows, delimiter=separator))
    return folder / name


@pytest.mark.parametrize(
    ("cells", "separator", "labels"),
    [
        (["0", " 2", "", "1"], ",", [0, 2, None, 1]),
        (["007", "NA", "null "], ",", ["007", "NA", "null"]),
        (["1", "2", "other"], ",", ["1", "2", "other"]),
        (["0,5", "-1,250", "2"], "\t", [0.5, -1.25, 2]),
        (["1,250", "\u22122"], ";", [1.25, -2]),
        (["[0, 1]", "[1, 1]"], ",", [[0, 1], [1, 1]]),
    ],
)
def test_labels_in_cells(yoke, bert, tmp_path, cells, separator, labels):
    records = [
        {"text": text, "label": label} for text, label in zip("abcdef", labels, strict=False)
    ]
    runs = [yoke.train(bert, data) for data in (labelled(tmp_path, cells, separator), records)]
    assert runs[0].weight_bytes() == runs[1].weight_bytes()
    assert read_json(runs[0].folder / "config.json") == read_json(runs[1].folder / "config.json")


@pytest.mark.parametrize(
    ("train", "validation", "words"),
    [
        (["0.5", "NA"], None, 'line 3: the label "NA" is not a number'),
        (["2", "1,234"], None, 'line 3: the label "1,234" may have a decimal comma'),
        (["0.5", "1,5"], None, 'line 3: the label "1,5" has a comma, and others have a point'),
        (["a", "b"], ["a", "c"], 'b.csv, line 3: the label "c" is not among'),
        (["1", "2", "x"], ["1", "0"], 'b.csv, line 3: the label "0" is not among'),
    ],
)
def test_doubtful_labels(yoke, bert, tmp_path, train, validation, words):
    files = {"train_file": labelled(tmp_path, train)}
    files["validation_file"] = validation and labelled(tmp_path, validation, name="b.csv")
    assert words in yoke.error("plan", model_name_or_path=bert, **files)


def test_an_archive_of_classes(yoke, bert, tmp_path):
    files = {f"all/reviews/{label}/{i}.txt": f"the {i}\n" for i, label in enumerate("aabb")}
    (tmp_path / "a.zip").write_bytes(zipped(files))
    records = [{"text": f"the {i}", "label": label} for i, label in enumerate("aabb")]
    options = {"model_name_or_path": bert, "task": "classification"}
    wanted = yoke("preview", train_file=yoke.file_for(records), **options).stdout
    assert yoke("preview", train_file="a.zip", **options).stdout == wanted


def test_weights_in_cells(yoke, tiny, tmp_path):
    (path := tmp_path / "a.csv").write_text("text;Share\nab;0,0\ncd;1,500\n")
    options = {"train_sampling_strategy": "weighted", "weight_column": "share"}
    yoke.plan(tiny, path, dump_order=(order := tmp_path / "order"), **options)
    assert {json.loads(line)["row"] for line in order.read_text().splitlines()} == {1}
