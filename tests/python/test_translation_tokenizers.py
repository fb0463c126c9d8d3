"""Marian, M2M100 and NLLB against AutoTokenizer: targets, languages, and SentencePiece's ways."""

import ctypes
import gc
import pickle
import random

import pytest
import transformers as hf
import zoo
from sentencepieces import m2m100, marian, nllb, train, write
from token_texts import SENTENCES, TEXTS, WORDS, prose
from tokenizing import ROLES, SPACES, assert_same_ids, mixtures

import yoke as yk

pytestmark = pytest.mark.filterwarnings("ignore:Recommended. pip install sacremoses")

MARKERS = [">>de<<", ">>xx<<", ">>", "<<", "__de__", "</s>", "<s>", "<pad>", "<unk>", "<b>", "ﬁx"]
SOME = [
    *TEXTS[:80],
    *TEXTS[600:680],
    *mixtures([*WORDS, *SPACES, *" " * 30, "▁", "¨", *MARKERS * 2], 200),
    *mixtures([*"...--!!llsee  ", "The "], 200),  # several cuts of these have the same score
    *(text[:2000] for text in prose()),
]
OWN_WAYS = {
    "user_defined_symbols": ("<b>", "ﬁx", "e▁q", "--", "---", "-!"),
    "remove_extra_whitespaces": False,
    "split_by_whitespace": False,
}
BYTES = {"byte_fallback": True, "vocab_size": 500, "add_dummy_prefix": False}
FLAGGED = {"content": "<b>", "lstrip": True, "rstrip": True}
CASES = {
    "marian": (marian, {}, {}),
    "marian with two vocabularies": (marian, {"separate_vocabs": True}, {}),
    "marian's own ways": (marian, {"clean_up_tokenization_spaces": True}, OWN_WAYS),
    "marian with bytes": (marian, {"split_special_tokens": True}, BYTES),
    "marian with BPE": (marian, {"added_tokens_decoder": {"900": FLAGGED}}, {"model_type": "bpe"}),
    "m2m100": (m2m100, {"tgt_lang": "de"}, {}),
    "m2m100's own ways": (m2m100, {"src_lang": "zu", "tgt_lang": "af"}, OWN_WAYS),
    "m2m100 with bytes": (m2m100, {"tgt_lang": "en"}, BYTES | {"remove_extra_whitespaces": False}),
}


def assert_same_both_ways(ours, oracle, texts):
    known = [*oracle.decoder, *oracle.added_tokens_decoder]
    assert ours.size() == max(oracle.get_vocab().values()) + 1
    for role in ROLES:
        assert ours.special_id(role) == getattr(oracle, f"{role}_token_id", None), role
    sources = assert_same_ids(ours, oracle, texts)
    targets = oracle(text_target=texts, verbose=False).input_ids
    for text, expected in zip(texts, targets, strict=True):
        assert ours.encode(text, is_target=True) == expected, text
    drawn = [random.Random(i).choices(known[: 40 + 5 * i], k=5) for i in range(200)]
    rows = [*targets, *drawn, *([] if getattr(oracle, "separate_vocabs", False) else sources)]
    for i, ids in enumerate(rows):
        assert ours.decode(ids, i % 2) == oracle.decode(ids, skip_special_tokens=i % 2), ids


@pytest.mark.parametrize("case", CASES)
def test_ids_and_text(load, tmp_path, case):
    make, config, settings = CASES[case]
    folder = make(tmp_path / "model", config, **settings)
    ours, oracle = load(folder), hf.AutoTokenizer.from_pretrained(folder)
    assert_same_both_ways(ours, oracle, SOME)

    ours.save(tmp_path / "ours")
    assert_same_both_ways(ours, hf.AutoTokenizer.from_pretrained(tmp_path / "ours"), SOME[200:240])
    assert_same_both_ways(load(tmp_path / "ours"), oracle, SOME[200:240])
    oracle.save_pretrained(tmp_path / "theirs")
    assert_same_both_ways(load(tmp_path / "theirs"), oracle, SOME[200:240])


def test_a_text_so_long_that_its_score_would_lose_precision(load, tmp_path):
    text = " ".join(mixtures([*"...--!!llsee  ", "The "], 30000))
    assert_same_ids(load(marian(tmp_path)), hf.AutoTokenizer.from_pretrained(tmp_path), [text])


def both(folder, **settings):
    return [each.AutoTokenizer.from_pretrained(folder, **settings) for each in (yk, hf)]


@pytest.mark.parametrize(
    ("make", "settings", "changes"),
    [
        (marian, {}, {}),
        (m2m100, {"tgt_lang": "de"}, {"src_lang": "fr", "tgt_lang": "ru"}),
        (nllb, {}, {"src_lang": "fra_Latn", "tgt_lang": "eng_Latn"}),
        (nllb, {"tgt_lang": "deu_Latn"}, {"tgt_lang": "rus_Cyrl"}),
    ],
)
def test_the_python_classes(tmp_path, make, settings, changes):
    ours, oracle = both(make(tmp_path / "model"), **settings)
    assert type(ours) is getattr(yk, type(oracle).__name__)
    assert (len(ours), ours.vocab_size) == (len(oracle), oracle.vocab_size)
    assert ours.model_max_length == oracle.model_max_length
    assert ours.get_vocab() == oracle.get_vocab()
    first, second = SENTENCES[:20], SENTENCES[23:43]

    def assert_same_calls(ours, oracle):
        for texts, how in [
            ([first], {"text_target": second, "padding": True}),
            ([first], {"text_target": second, "truncation": True, "max_length": 9}),
            ([first], {"text_target": second, "max_length": 9, "max_target_length": 5}),
            ([], {"text_target": second[3]}),
            ([first, second], {"truncation": True, "max_length": 20}),
            ([first, second], {"truncation": True, "max_length": 21}),
        ]:
            assert dict(ours(*texts, **how)) == dict(oracle(*texts, **how)), how

    assert_same_calls(ours, oracle)
    for each in (ours, oracle):
        for name, value in changes.items():
            setattr(each, name, value)
        assert each.add_tokens(["naïve", "ΟΔΟΣ"]) == 2
        assert each.add_tokens(["café"], special_tokens=True) == 1
    assert_same_calls(ours, oracle)
    ids = oracle(first).input_ids
    assert ours.batch_decode(ids, True) == oracle.batch_decode(ids, skip_special_tokens=True)
    assert_same_calls(pickle.loads(pickle.dumps(ours)), oracle)
    ours.save_pretrained(tmp_path / "saved")
    assert_same_calls(ours, hf.AutoTokenizer.from_pretrained(tmp_path / "saved"))


@pytest.mark.parametrize("codes", ["m2m100", "wmt21"])
def test_m2m100s_languages(tmp_path, codes):
    (m2m100(tmp_path, {"language_codes": codes}) / "special_tokens_map.json").unlink()
    ours, oracle = both(tmp_path, src_lang="de")
    for name in ("lang_code_to_id", "lang_code_to_token", "lang_token_to_id", "src_lang"):
        assert getattr(ours, name) == getattr(oracle, name)
    assert ours.get_lang_id("ru") == oracle.get_lang_id("ru")
    ids = [*ours("The __ru__").input_ids, 5000]
    assert ids[:-1] == oracle("The __ru__").input_ids and ours.decode(ids) == oracle.decode(ids)
    with pytest.raises(ValueError, match="set the tokenizer's tgt_lang"):
        ours(text_target="a")
    with pytest.raises(ValueError, match=r'no language "deu_Latn".* such as de'):
        ours.tgt_lang = "deu_Latn"


def test_marians_codes_and_model_type(tmp_path):
    files = {"tokenizer_config.json": {}, "config.json": {"model_type": "marian"}}
    ours, oracle = both(write(marian(tmp_path), files))
    assert ours.supported_language_codes == oracle.supported_language_codes == [">>de<<", ">>fr<<"]
    assert not isinstance(ours, (yk.M2M100Tokenizer, yk.NllbTokenizer))
    text = ">>fr<< The  ﬁne 한국 end"
    found = ours(text, return_offsets_mapping=True)
    spans = [text[start:end] for start, end in found.offset_mapping]
    assert spans[0] == ">>fr<<" and spans[found.input_ids.index(ours.unk_token_id)] == "한국"


def test_a_language_that_a_script_adds_to_nllb(tmp_path):
    ours, oracle = both(nllb(tmp_path))
    with pytest.raises(ValueError, match=r'no language "de".* such as deu_Latn'):
        ours.src_lang = "de"
    for each in (ours, oracle):
        each.add_special_tokens({"additional_special_tokens": ["bar_Latn"]})
        each.src_lang, each.tgt_lang = "bar_Latn", "deu_Latn"
    assert dict(ours("a", text_target="b")) == dict(oracle("a", text_target="b"))


@pytest.mark.parametrize(("family", "make"), [("marian", marian), ("m2m_100", m2m100)])
def test_a_runs_folders_keep_the_original_files(yoke, load, tmp_path, family, make):
    """Other classes' saves clear vocab.json away as outdated."""
    model = make(zoo.make(tmp_path / "model", family, vocab_size=500), {"tgt_lang": "de"})
    rows = [{"source": "The end", "target": "Das Ende"}] * 4
    how = {"output_dir": tmp_path / "run", "save_steps": 1, "save_total_limit": 1}
    how |= {"source_lang": "en", "target_lang": "de"} if family == "m2m_100" else {}
    yoke.train(model, rows, max_steps=2, **how)
    yoke.train(model, rows, max_steps=3, overwrite_output_dir=True, **how)
    for folder in (tmp_path / "run", tmp_path / "run/checkpoint-3"):
        assert_same_both_ways(load(model), hf.AutoTokenizer.from_pretrained(folder), SOME[200:210])


def test_languages_in_c(load, tmp_path, tiny):
    def language_id(tokenizer, code):
        found = ctypes.c_int32()
        ask = tokenizer.library.yoke_tokenizer_language_id
        return None if ask(tokenizer.handle, code, ctypes.byref(found)) else found.value

    base, oracle = load(m2m100(tmp_path)), hf.AutoTokenizer.from_pretrained(tmp_path)
    assert language_id(base, None) == -1 and language_id(base, b"xx") is None
    derived = base.with_languages(b"fr", None).with_languages(None, b"de")
    del base
    gc.collect()  # the derived tokenizer shares its model, and must outlast it
    oracle.src_lang, oracle.tgt_lang = "fr", "de"
    assert derived.encode("The end") == oracle("The end").input_ids
    assert derived.encode("Ende", is_target=True) == oracle(text_target="Ende").input_ids
    assert language_id(derived, None) == language_id(derived, b"de") == oracle.get_lang_id("de")

    opus = load(marian(tmp_path / "marian"))
    assert language_id(opus, b"fr") == language_id(opus, b">>fr<<") == 3
    assert derived.library.yoke_tokenizer_has_languages(derived.handle) & 1
    for other in (opus, load(tiny)):
        assert not other.library.yoke_tokenizer_has_languages(other.handle) & 1
        assert other.with_languages(b"en", b"de") is None and language_id(other, b"xx") is None


@pytest.mark.parametrize(
    ("make", "files", "message"),
    [
        (marian, {"target.spm": None}, "target.spm is missing"),
        (marian, {"source.spm": b"\x0a\x7f"}, "source.spm: not a whole SentencePiece model"),
        (marian, {"vocab.json": {"a": 0}}, 'vocab.json: the unk_token "<unk>" is missing'),
        (marian, {"vocab.json": {"<unk>": -1}}, 'vocab.json: the id of "<unk>"'),
        (marian, {"source.spm": {"treat_whitespace_as_suffix": True}}, "whitespace_as_suffix"),
        (m2m100, {"vocab.json": b"[]"}, "vocab.json: expected a JSON object"),
        (m2m100, {"sentencepiece.bpe.model": None}, "sentencepiece.bpe.model is missing"),
    ],
)
def test_damaged_files(tmp_path, make, files, message):
    make(tmp_path)
    for name, content in files.items():
        (tmp_path / name).unlink()
        if content is not None:
            is_trained = name.endswith(".spm") and isinstance(content, dict)
            write(tmp_path, {name: train(**content) if is_trained else content})
    with pytest.raises(ValueError, match=message):
        yk.AutoTokenizer.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("make", "config", "message"),
    [
        (marian, {"sp_model_kwargs": {"enable_sampling": True}}, "sp_model_kwargs"),
        (marian, {"separate_vocabs": True}, "target_vocab.json is missing"),
        (m2m100, {"language_codes": "iso"}, "m2m100 or wmt21"),
        (m2m100, {"src_lang": 3}, '"src_lang" must be'),
        (nllb, {"additional_special_tokens": []}, 'no token for "eng_Latn"'),
    ],
)
def test_bad_settings(tmp_path, make, config, message):
    (make(tmp_path, config) / "target_vocab.json").unlink(missing_ok=True)
    with pytest.raises(ValueError, match=message):
        yk.AutoTokenizer.from_pretrained(tmp_path)
