"""WordPiece, Unigram and byte fallback against AutoTokenizer, with pairs and offsets."""

import json
import random
import shutil
from pathlib import Path

import pytest
import transformers
import zoo
from huggingface_hub import hf_hub_download
from support import HUB, hub_model, slow_but
from token_texts import SENTENCES, TEXTS, assert_same_pairs, assert_same_tokens, prose
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from tokenizing import CODE_POINTS, assert_same, assert_same_ids
from transformers import AutoTokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

import yoke as yk


@pytest.mark.parametrize("short_name", slow_but(["bert", "xlm-roberta", "t5", "smollm2"], HUB))
def test_real_tokenizers(load, tmp_path, short_name):
    name = hub_model(short_name)
    ours, oracle = load(name), AutoTokenizer.from_pretrained(name)
    assert_same(ours, oracle, TEXTS + prose())
    assert_same_pairs(ours, oracle)
    ours.save(tmp_path)
    assert_same(ours, AutoTokenizer.from_pretrained(tmp_path), TEXTS[:100])
    assert_same_ids(load(tmp_path), oracle, TEXTS[:100])


@pytest.mark.parametrize("name", ["bert", "t5"])
def test_every_character(load, name):
    assigned = CODE_POINTS[:0x1F800] + CODE_POINTS[0x1F800::97]
    texts = ["a".join(assigned[at : at + 8]) for at in range(0, len(assigned), 8)]
    assert_same_ids(load(HUB[name]), AutoTokenizer.from_pretrained(HUB[name]), texts)


@pytest.mark.parametrize(
    ("name", "file"),
    [("bert", "vocab.txt"), ("t5", "spiece.model"), ("xlm-roberta", "sentencepiece.bpe.model")],
)
def test_an_older_file_alone(load, tmp_path, name, file):
    for needed in (file, "config.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download(HUB[name], needed), tmp_path)
    ours, oracle = load(tmp_path), AutoTokenizer.from_pretrained(HUB[name])
    texts = [text for text in TEXTS[:300] if "<mask>" not in text]
    assert_same(ours, oracle, [*texts, "a<mask>b"])
    if name == "bert":
        (tmp_path / "config.json").unlink()
        assert_same(load(tmp_path), oracle, texts)


@pytest.fixture(scope="module")
def learned():
    """A vocabulary and merges in SentencePiece's spelling, with every byte."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    reserved = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokenizer.train_from_iterator(
        prose(), trainers.BpeTrainer(vocab_size=900, special_tokens=reserved)
    )
    model = json.loads(tokenizer.to_str())["model"]
    return {"vocab": model["vocab"], "merges": [tuple(merge) for merge in model["merges"]]}


@pytest.mark.parametrize(
    ("class_name", "model_type", "settings"),
    [
        ("LlamaTokenizer", "llama", {"add_bos_token": True}),
        ("LlamaTokenizer", "llama", {"legacy": True, "add_eos_token": True}),
        ("LlamaTokenizer", "llama", {"add_prefix_space": False, "truncation_side": "left"}),
        ("LlamaTokenizer", "mistral", {"add_bos_token": True}),
        ("CodeLlamaTokenizer", "llama", {}),
    ],
)
def test_byte_fallback(load, tmp_path, learned, class_name, model_type, settings):
    getattr(transformers, class_name)(**learned, **settings).save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    ours, oracle = load(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    assert_same(ours, oracle, [*TEXTS, "a ▁<PRE> b"])
    assert_same_tokens(ours, oracle, ["naïve 日本語 The quick"], max_length=7)
    for ids in (random.Random(i).choices(range(300), k=6) for i in range(500)):
        assert ours.decode(ids) == oracle.decode(ids)


@pytest.mark.parametrize("model_type", ["qwen2", "qwen3"])
def test_qwen(load, tmp_path, model_type):
    model = json.loads(Path(hf_hub_download(HUB["roberta"], "tokenizer.json")).read_text())["model"]
    merges = [tuple(merge.split()) for merge in model["merges"]]
    transformers.Qwen2Tokenizer(vocab=model["vocab"], merges=merges).save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    ours, oracle = load(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    assert_same(ours, oracle, TEXTS + prose())
    assert_same_pairs(ours, oracle)


BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
STAGES = {
    "old llama": {
        "normalizer": normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
    },
    "tidy": {
        "normalizer": normalizers.Sequence(
            [
                normalizers.Strip(),
                normalizers.Lowercase(),
                normalizers.Replace(Regex(r"\s{2,}"), " "),
            ]
        ),
        "pre_tokenizer": pre_tokenizers.Whitespace(),
        "decoder": decoders.Sequence([decoders.Strip("e", 1, 0), decoders.Metaspace()]),
    },
    "digits": {"pre_tokenizer": pre_tokenizers.Digits(individual_digits=True)},
    "numbers": {"pre_tokenizer": pre_tokenizers.Digits()},
    "punctuation": {"pre_tokenizer": pre_tokenizers.Punctuation("contiguous")},
    **{
        f"{behavior} {invert}": {
            "pre_tokenizer": pre_tokenizers.Split(Regex(r"[aeiou\s]|\p{N}{1,3}"), behavior, invert)
        }
        for behavior in BEHAVIORS
        for invert in (False, True)
    },
}


@pytest.mark.parametrize("case", STAGES)
def test_stages_of_a_tokenizer_json(load, tmp_path, learned, case):
    scored = [(token, -1 - number % 7 / 3) for token, number in learned["vocab"].items()]
    unigram = models.Unigram(scored, unk_id=0, byte_fallback=True)
    tokenizer = Tokenizer(unigram if case == "tidy" else models.BPE(**learned, byte_fallback=True))
    for step, stage in STAGES[case].items():
        setattr(tokenizer, step, stage)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    ours, oracle = load(tmp_path), transformers.TokenizersBackend.from_pretrained(tmp_path)
    assert_same(ours, oracle, TEXTS[:200] + TEXTS[600:700])
    for text in SENTENCES:
        assert_same_tokens(ours, oracle, [text], offsets=case != "tidy")


def test_a_byte_level_model_that_names_llamas_class(load, tmp_path):
    """As DeepSeek-Coder does. Rebuilding it as that class would lose its spaces."""
    shutil.copy(hf_hub_download(HUB["roberta"], "tokenizer.json"), tmp_path)
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizerFast"}')
    oracle = transformers.TokenizersBackend.from_pretrained(tmp_path)
    assert_same_ids(load(tmp_path), oracle, TEXTS[:200])


@pytest.mark.parametrize("name", ["BertTokenizer", "PreTrainedTokenizerFast"])
@pytest.mark.parametrize("configured", [{}, {"truncation_side": "right"}])
def test_the_sides_in_tokenizer_json(load, tmp_path, name, configured):
    backend = zoo.word_tokenizer().backend_tokenizer
    backend.enable_truncation(99, direction="left")
    backend.enable_padding(direction="left")
    backend.save(str(tmp_path / "tokenizer.json"))
    config = {"tokenizer_class": name, "pad_token": "[PAD]"} | configured
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    oracle = AutoTokenizer.from_pretrained(tmp_path)
    assert oracle.truncation_side == configured.get("truncation_side", "left")
    assert_same_tokens(load(tmp_path), oracle, ["a b c d e", "f g h i"], max_length=7)
    texts, how = ["a b c d e f", "g"], {"truncation": True, "max_length": 5, "padding": True}
    ours = yk.AutoTokenizer.from_pretrained(tmp_path)
    assert ours(texts, **how)["input_ids"] == oracle(texts, **how)["input_ids"]


def test_bytes_that_form_no_character_decode_as_in_tokenizers(load, tiny):
    ours, oracle, rng = load(tiny), AutoTokenizer.from_pretrained(tiny), random.Random(0)
    edges = b"a\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5\xff"
    ids = oracle.convert_tokens_to_ids([bytes_to_unicode()[byte] for byte in edges])
    for _ in range(3000):
        row = rng.choices(ids, k=rng.randint(1, 6))
        assert ours.decode(row) == oracle.decode(row)
