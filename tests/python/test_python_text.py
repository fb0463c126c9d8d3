"""The package's tokenizers and collators, beside those of `transformers`."""

import pickle

import numpy as np
import pytest
import torch
import transformers as hf
import zoo
from chats import TEMPLATES
from pytest import approx
from support import END, byte_tokenizer

import yoke as yk

TEXTS = ["the reading thing.", "so", "a naïve Zebra 🦓 is singing"]
MAKERS = {
    "bytes": lambda: byte_tokenizer(pad_token=END, chat_template=TEMPLATES["marked turns"]),
    "bert": zoo.word_tokenizer,
    "t5": lambda: zoo.word_tokenizer("t5"),
}


@pytest.fixture(params=MAKERS)
def both(request, tmp_path):
    MAKERS[request.param]().save_pretrained(tmp_path / "tokenizer")
    return [kind.AutoTokenizer.from_pretrained(tmp_path / "tokenizer") for kind in (yk, hf)]


def plain(batch):
    return {key: getattr(value, "tolist", lambda v=value: v)() for key, value in batch.items()}


@pytest.mark.parametrize(
    "how",
    [
        {"text": TEXTS[0], "return_length": True},
        {"text": TEXTS[0], "return_tensors": "pt", "add_special_tokens": False},
        {"text": TEXTS, "padding": True, "pad_to_multiple_of": 8, "return_tensors": "np"},
        {"text": TEXTS, "padding": "max_length", "truncation": True, "max_length": 9},
        {"text": TEXTS, "padding": True, "padding_side": "left", "return_offsets_mapping": True},
        {"text": TEXTS, "text_pair": TEXTS[::-1], "truncation": True, "max_length": 12},
        {"text": ["so"] * 3, "text_pair": TEXTS, "truncation": "only_second", "max_length": 12},
        {"text": TEXTS, "text_target": TEXTS[::-1], "return_special_tokens_mask": True},
        {"text": [text.split() for text in TEXTS], "is_split_into_words": True},
        {"text": TEXTS, "max_length": 8, "stride": 2, "truncation": True}
        | {"return_overflowing_tokens": True},
    ],
    ids=lambda how: " ".join(how),
)
def test_a_call(both, how):
    ours, wanted = (tokenizer(**how) for tokenizer in both)
    assert plain(ours) == plain(wanted)
    assert (ours.word_ids(), ours.sequence_ids()) == (wanted.word_ids(), wanted.sequence_ids())


def assert_alike(ours, theirs):
    text = f"{TEXTS[0]} <new> shiny[PAD2]"
    for name in ("vocab_size", "pad_token_id", "eos_token", "padding_side", "model_max_length"):
        assert getattr(ours, name) == getattr(theirs, name), name
    assert ours.get_vocab() == theirs.get_vocab() and len(ours) == len(theirs)
    assert set(ours.all_special_ids) == set(theirs.all_special_ids)
    assert ours.tokenize(text) == theirs.convert_ids_to_tokens(
        theirs.encode(text, add_special_tokens=False)
    )
    for skips in (False, True):
        ids = theirs.encode(text)
        assert ours.decode(ids, skips) == theirs.decode(ids, skips)


def test_changes_are_saved_and_pickled(both, tmp_path):
    assert_alike(*both)
    for tokenizer in both:
        assert tokenizer.add_tokens(["shiny"]) == 1
        tokens = {"pad_token": "[PAD2]", "additional_special_tokens": ["<new>"]}
        assert tokenizer.add_special_tokens(tokens) == 2
        tokenizer.model_max_length = 77
    both[0].save_pretrained(tmp_path / "saved")
    assert_alike(pickle.loads(pickle.dumps(both[0])), both[1])
    assert_alike(hf.AutoTokenizer.from_pretrained(tmp_path / "saved"), both[1])


@pytest.mark.parametrize("both", ["bytes"], indirect=True)
@pytest.mark.parametrize("how", [{"tokenize": False}, {"add_generation_prompt": True}])
def test_a_chat(both, how):
    turns = [{"role": "user", "content": TEXTS[2]}]
    assert both[0].apply_chat_template(turns, **how) == both[1].apply_chat_template(turns, **how)


@pytest.mark.parametrize(
    ("name", "settings", "labels"),
    [
        ("DataCollatorWithPadding", {"pad_to_multiple_of": 4}, lambda ids: {"label": len(ids)}),
        ("DataCollatorForTokenClassification", {}, lambda ids: {"labels": [1] * len(ids)}),
        ("DataCollatorForSeq2Seq", {"pad_to_multiple_of": 4}, lambda ids: {"labels": ids[::2]}),
        ("DataCollatorForLanguageModeling", {"mlm": False}, lambda ids: {}),
    ],
)
@pytest.mark.parametrize("side", ["left", "right"])
def test_collators(both, name, settings, labels, side):
    batches = []
    for kind, tokenizer in zip((yk, hf), both, strict=True):
        tokenizer.padding_side = side
        rows = [dict(row := tokenizer(text), **labels(row["input_ids"])) for text in TEXTS]
        batches.append(getattr(kind, name)(tokenizer, **settings)(rows))
    assert plain(batches[0]) == plain(batches[1])
    assert {value.dtype for value in batches[0].values()} == {torch.int64}


@pytest.mark.parametrize("both", ["bert"], indirect=True)
def test_masks(both):
    tokenizer = both[0]
    rows = [tokenizer("a b " * 100), tokenizer("c")] * 200
    batch = yk.DataCollatorForLanguageModeling(tokenizer, seed=0, return_tensors="np")(rows)
    chosen = batch["labels"] != -100
    assert not np.isin(batch["labels"], tokenizer.all_special_ids).any()
    assert chosen.sum() / (201 * 200) == approx(0.15, abs=0.01)
    assert (batch["input_ids"][chosen] == tokenizer.mask_token_id).mean() == approx(0.8, abs=0.03)
    assert (batch["input_ids"] == batch["labels"])[chosen].mean() == approx(0.1, abs=0.02)


@pytest.mark.parametrize("both", ["bytes"], indirect=True)
def test_mistakes_are_named(both):
    for words, call in [
        ("filter such rows", lambda: both[0](["a", None])),
        ("padding=True", lambda: both[0](TEXTS, return_tensors="pt")),
        ("replace -100", lambda: both[0].decode([-100])),
        ("mlm=False", lambda: yk.DataCollatorForLanguageModeling(both[0])),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
