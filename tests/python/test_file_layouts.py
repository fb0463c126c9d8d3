"""Lists in tables, pandas' orients, CoNLL and odd numbers give the same rows as JSON Lines."""

import json

import datasets
import numpy as np
import pandas as pd
import pytest
import zoo
from support import END, byte_tokenizer


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return zoo.make(tmp_path_factory.mktemp("bert"), "bert", tokenizer=zoo.word_tokenizer())


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    """Its template prints all that it is given."""
    template = (
        "{{ tools | tojson if tools }}{{ documents | tojson if documents }}{{ mood }}"
        "{% for m in messages %}<{{ m.role }}>{{ m.content }}"
        "{{ m.tool_calls | tojson if m.tool_calls }}{{ eos_token }}{% endfor %}"
        "{{ '<assistant>' if add_generation_prompt }}"
    )
    tokenizer = byte_tokenizer(pad_token=END, chat_template=template)
    folder = tmp_path_factory.mktemp("chat")
    return zoo.make(folder, "llama", tokenizer=tokenizer, max_position_embeddings=1024)


@pytest.fixture
def rows(yoke, sanitized_dir, tmp_path):
    """Returns what `yoke preview` shows of a list of records, or of a file."""

    def rows(model, data, content=None, **options):
        if content is not None:
            (tmp_path / data).write_text(content)
        run = yoke("preview", model_name_or_path=model, train_file=yoke.file_for(data), **options)
        return [json.loads(line) for line in run.stdout.splitlines()]

    yoke.program = sanitized_dir / "yoke"
    return rows


def tables_of(records, folder):
    frame = pd.DataFrame(records)
    frame.to_csv(folder / "pandas.csv")
    frame.to_csv(folder / "pandas.tsv", sep="\t", index=False)
    frame.map(lambda cell: json.dumps(cell) if isinstance(cell, list | dict) else cell).to_csv(
        folder / "json.csv", index=False
    )
    datasets.Dataset.from_list(records).to_csv(folder / "datasets.csv")
    return ["pandas.csv", "pandas.tsv", "json.csv", "datasets.csv"]


WORDS = [["the", "thing", "it's", '"', "#", "é"] * 4, ["#", "a", "]"]]
TAGS = [["B-PER", "I-PER", "O", "O", "O", "B-LOC"] * 4, ["O", "B-LOC", "O"]]
TAGGED = [{"tokens": words, "ner_tags": tags} for words, tags in zip(WORDS, TAGS, strict=True)]
ASKED = {"role": "user", "content": 'it\'s "x"\\\n\t\u200b\x7f\U000e0001😀, [...]'}
ANSWERED = {"role": "assistant", "content": "None"}
CALL = {"name": "f", "arguments": {"a": [1.5, -2.0, 1e-07], "b": True, "c": [[1], [2, 3]]}}
LISTS = {
    "tags": ("bert", TAGGED, {}),
    "named": (
        "bert",
        [{"t": r["tokens"], "l": r["ner_tags"]} for r in TAGGED],
        {"text_column": "t", "label_column": "l"},
    ),
    "ids": (
        "chat",
        [{"input_ids": [*range(60)], "labels": [-100, 7] * 30, "attention_mask": [1] * 59 + [0]}],
        {},
    ),
    "messages": (
        "chat",
        [
            {
                "messages": [ASKED, ANSWERED | {"tool_calls": [CALL]}],
                "tools": [{"name": "f", "required": ["a"]}],
                "documents": [{"title": "a", "text": "b"}],
                "chat_template_kwargs": {"mood": "glad"},
            },
            {"messages": [ASKED, ANSWERED]},
        ],
        {},
    ),
    "prompt": ("chat", [{"prompt": [ASKED], "completion": [ANSWERED]}], {}),
    "brackets": (
        "chat",
        [
            {"prompt": "[INST] a", "completion": text, "conversation": "[a]: b", "tags": "[1] c"}
            for text in ("[1, 2]", "['a', 'b']", "[1, ..., 9]", '[{"a": 1}]', "['Tis", "[]")
        ],
        {"source_column": "prompt", "target_column": "completion"},
    ),
}


@pytest.mark.parametrize("case", LISTS)
def test_lists_in_tables(rows, request, tmp_path, case):
    model, records, options = LISTS[case]
    model = request.getfixturevalue(model)
    wanted = rows(model, records, **options)
    assert len(wanted) == len(records)
    for name in tables_of(records, tmp_path):
        assert rows(model, name, **options) == wanted, name


@pytest.mark.parametrize("convert", [tuple, lambda cell: list(np.array(cell))])
def test_tuples_and_lists_of_numpy_scalars(rows, bert, tmp_path, convert):
    pd.DataFrame(TAGGED).map(convert).to_csv(tmp_path / "a.csv")
    assert rows(bert, "a.csv") == rows(bert, TAGGED)


def test_classes_in_brackets_are_not_lists(rows, bert):
    shown = rows(bert, "a.csv", 'text,label\na,"[0, 10)"\nb,[18-25]\nc,[none]\n')
    assert sorted(row["label"] for row in shown) == [0, 1, 2]


LABELLED = [{"text": f"the thing {'a ' * i}", "label": i % 2} for i in range(12)]


@pytest.mark.parametrize("orient", ["columns", "split", "index", "table", "records"])
def test_orients(rows, bert, tmp_path, orient):
    wanted = rows(bert, LABELLED)
    for index in (range(12), range(50, 2, -4), [f"row {i}" for i in range(12)]):
        pd.DataFrame(LABELLED, index=index).to_json(tmp_path / "a.json", orient=orient)
        assert rows(bert, "a.json") == wanted


def test_a_table_of_conversations_by_columns(rows, chat, tmp_path):
    records = [{"messages": [ASKED, ANSWERED]}] * 2
    pd.DataFrame(records).to_json(tmp_path / "a.json")
    assert rows(chat, "a.json") == rows(chat, records)


@pytest.mark.parametrize("value", [2**63, -(2**63) - 1, 10**40, np.nan, [np.inf, -np.inf]], ids=str)
def test_odd_numbers_in_another_column(yoke, bert, value):
    records = [{"text": f'a " NaN {2**70}', "label": i % 2} for i in range(4)]
    runs = [
        yoke.train(bert, [other | record for record in records]) for other in ({}, {"uid": value})
    ]
    assert runs[0].weight_bytes() == runs[1].weight_bytes()


def test_nan_is_no_label(rows, bert):
    wanted = rows(bert, [*LABELLED, {"text": "a", "label": None}])
    assert rows(bert, [*LABELLED, {"text": "a", "label": np.nan}]) == wanted


def conll(line, before="", tags=TAGS):
    sentences = [
        "".join(line.format(i=i + 1, word=w, tag=t) + "\n" for i, (w, t) in enumerate(pairs))
        for pairs in map(zip, WORDS, tags)
    ]
    return "\n".join(before + sentence for sentence in sentences)


CONLL = {
    "spaces.conll": conll("{word} {tag}"),
    "tabs.iob": "\n\n" + conll("{word}\t{tag} ").replace("\n\n", "\n \t\n\n")[:-1],
    "tag first.bio": conll("{tag}\t{word}"),
    "2003.txt": conll("{word} NN B-NP  {tag}", "-DOCSTART- -X- -X- O\n\n"),
    "comments.conll": conll("{word} _ _ {tag}", "# id 7 domain=en\n"),
    "numbered.tsv": conll("{i}\t{word}\t{tag}\tO", "#\ta source\n"),
    "header.tsv": "word\ttag\n" + conll("{word}\t{tag}"),
    "nameless": conll("{word} NN {tag}").replace("\n", "\r\n"),
}
PARTS_OF_SPEECH = [["DET", "NOUN", "PRON", "X", "X", "X"] * 4, ["X", "DET", "X"]]
CONLL_U = conll(
    "{i}\t{word}\t_\t{tag}\t_\t_\t0\troot\t_\t_",
    "# text = a b\n1-2\tab" + "\t_" * 8 + "\n0.1\tc" + "\t_" * 8 + "\n",
    PARTS_OF_SPEECH,
)


def test_conll(rows, bert):
    wanted = rows(bert, TAGGED)
    for name, content in CONLL.items():
        assert rows(bert, name, content) == wanted, name
    assert rows(bert, "a.csv", CONLL["spaces.conll"], file_format="conll") == wanted


def test_conll_with_other_tags(rows, bert):
    records = [{"tokens": a, "ner_tags": b} for a, b in zip(WORDS, PARTS_OF_SPEECH, strict=True)]
    wanted, task = rows(bert, records), "token-classification"
    assert rows(bert, "a.conllu", CONLL_U, label_column="upos") == wanted
    content = conll("{word} {tag} B-NP O", tags=PARTS_OF_SPEECH)
    assert rows(bert, "a.conll", content, label_column="pos_tags") == wanted
    for name, line in [("a.txt", "{word} {tag}"), ("a.tsv", "{word}\t{tag}")]:
        assert rows(bert, name, conll(line, tags=PARTS_OF_SPEECH), task=task) == wanted


def test_other_files_of_words_are_not_conll(rows, yoke, bert, tmp_path):
    task = "token-classification"
    tables_of(TAGGED, tmp_path)
    assert rows(bert, "pandas.tsv", task=task) == rows(bert, TAGGED)
    (tmp_path / "a.txt").write_text("the thing\na thing\n")
    tagger = yoke.train(bert, TAGGED).folder
    assert len(yoke.predict(tagger, "a.txt", task=task)) == 2
    (tmp_path / "a.conll").write_text(conll("{word}"))
    assert yoke.predict(tagger, "a.conll") == yoke.predict(tagger, [{"tokens": w} for w in WORDS])
