"""The package's tokenizers and collators, beside those of `transformers`."""

import pickle

import numpy as np
import pytest
import torch
import transformers as hf
import zoo
from chats import TEMPLATES
from pytest import approx
from support import END, byte_tokenizer, read_json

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


def llama_tokenizer(kind=hf.LlamaTokenizer, **settings):
    tokens = ["<unk>", "<s>", "</s>", "▁", *"abcdefghijklmnopqrstuvwxyz"]
    return kind(vocab={token: i for i, token in enumerate(tokens)}, merges=[], **settings)


@pytest.mark.parametrize("way", ["argument", "attribute"])
@pytest.mark.parametrize("make", [MAKERS["bytes"], lambda: llama_tokenizer(add_bos_token=True)])
def test_settings_change_the_ids_as_in_transformers(tmp_path, make, way):
    make().save_pretrained(tmp_path)

    def ids_of(tokenizer):
        text = f"a b{tokenizer.eos_token}c"
        return [tokenizer(text)["input_ids"], tokenizer("a", "b")["input_ids"]]

    for settings in [
        {"add_eos_token": True},
        {"add_bos_token": False},
        {"add_bos_token": True, "add_eos_token": True},
        {"split_special_tokens": True},
    ]:
        arguments, attributes = (settings, {}) if way == "argument" else ({}, settings)
        pair = [kind.AutoTokenizer.from_pretrained(tmp_path, **arguments) for kind in (yk, hf)]
        for tokenizer in pair:
            for name, value in attributes.items():
                setattr(tokenizer, name, value)
            tokenizer.add_tokens(hf.AddedToken("b", lstrip=True))
        ours, theirs = pair
        assert ids_of(ours) == ids_of(pickle.loads(pickle.dumps(ours))) == ids_of(theirs), settings
        assert ours.add_eos_token == theirs.add_eos_token


def test_ends_that_a_class_fixes_are_refused(tmp_path):
    llama_tokenizer(hf.CodeLlamaTokenizer).save_pretrained(tmp_path / "code")
    zoo.word_tokenizer().save_pretrained(tmp_path / "bert")
    with pytest.raises(yk.UnsupportedError, match="add_eos_token=True"):
        yk.AutoTokenizer.from_pretrained(tmp_path / "code", add_eos_token=True)
    with pytest.raises(yk.UnsupportedError, match="add_special_tokens=False"):
        yk.AutoTokenizer.from_pretrained(tmp_path / "bert").add_eos_token = True


@pytest.mark.parametrize("adds_bos", [False, True])
def test_an_adopted_model_is_saved_with_the_keys_that_transformers_4_reads(tmp_path, adds_bos):
    """Version 4 knows no rope_parameters, and its Llama adds BOS unless the config says not to."""
    rope = {"rope_type": "linear", "factor": 2.0, "rope_theta": 500.0}
    model = zoo.load(zoo.make(tmp_path / "model", "llama", rope_parameters=rope), "clm")
    tokenizer, out = llama_tokenizer(add_bos_token=adds_bos), tmp_path / "out"
    yk.Trainer(model, yk.TrainingArguments(out), processing_class=tokenizer).save_model()
    config, settings = read_json(out / "config.json"), read_json(out / "tokenizer_config.json")
    assert (config["rope_theta"], config["rope_scaling"]["factor"]) == (500, 2)
    assert (settings["add_bos_token"], settings["add_eos_token"]) == (adds_bos, False)
    ids = tokenizer("a b", return_tensors="pt")["input_ids"]
    assert hf.AutoTokenizer.from_pretrained(out)("a b")["input_ids"] == ids[0].tolist()
    assert zoo.load(out, "clm")(ids).logits.equal(model(ids).logits)
