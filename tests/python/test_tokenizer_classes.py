"""The classes of the newer model types, and the choice among them, against AutoTokenizer."""

import json
import pickle
import random
import shutil

import pytest
import transformers as hf
import zoo
from huggingface_hub import hf_hub_download
from sentencepieces import VERBATIM, nllb, train, write
from support import byte_tokenizer, read_json
from token_texts import SENTENCES, TEXTS, WORDS, assert_same_pairs, assert_same_tokens, prose
from tokenizers import Tokenizer, models
from tokenizing import SPACES, assert_same, assert_same_ids, mixtures
from transformers.models.auto import tokenization_auto as auto

import yoke as yk
from yoke._text.vocabulary import native_tokenizer

MARKERS = ["<bos>", "<eos>", "<mask>", " <mask>", "[MASK]", "[CLS]", "<s>", "</s>", "<s>NOTUSED"]
MARKERS += ["<start_of_turn>", "<b>", "<|endoftext|>", "<|padding|>", "deu_Latn", "<0x41>", "<unk>"]
SOME = [
    *TEXTS[:60],
    *TEXTS[600:630],
    *mixtures([*WORDS, *SPACES, *" " * 30, "  ", "    ", "▁▁", *MARKERS], 100),
    prose()[0][:3000],
]


def assert_same_folder(load, folder, saved, texts=SOME):
    """Also as the Python class, and as each library reads what the other saves."""
    ours, oracle = load(folder), hf.AutoTokenizer.from_pretrained(folder)
    assert_same(ours, oracle, texts)
    for ids in (random.Random(i).choices(range(len(oracle)), k=6) for i in range(50)):
        assert ours.decode(ids) == oracle.decode(ids)

    wrapped, how = yk.AutoTokenizer.from_pretrained(folder), {"padding": bool(oracle.pad_token)}
    pairs = SENTENCES[:9], SENTENCES[9:18]
    assert dict(wrapped(*pairs, **how)) == dict(oracle(*pairs, **how))
    assert set(wrapped.all_special_tokens) == set(oracle.all_special_tokens)
    for name in ("special_tokens_map", "padding_side", "vocab_size", "model_max_length"):
        assert getattr(wrapped, name) == getattr(oracle, name), name

    ours.save(saved / "ours")
    assert_same(ours, hf.AutoTokenizer.from_pretrained(saved / "ours"), texts[-60:])
    assert_same(load(saved / "ours"), oracle, texts[-60:])
    return ours, oracle


@pytest.mark.parametrize(
    "name",
    [
        "answerdotai/ModernBERT-base",
        "EleutherAI/pythia-70m",
        "sentence-transformers/all-mpnet-base-v2",
        pytest.param("facebook/bart-large-cnn", marks=pytest.mark.slow),
        pytest.param("facebook/bart-large-mnli", marks=pytest.mark.slow),
    ],
)
def test_real_tokenizers(load, tmp_path, name):
    ours, oracle = assert_same_folder(load, name, tmp_path)
    assert_same_pairs(ours, oracle)
    assert_same_tokens(ours, oracle, ["a <mask> b  [MASK] c"])


GEMMA = VERBATIM | {"add_dummy_prefix": False, "pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3}
GEMMA |= {"bos_piece": "<bos>", "eos_piece": "<eos>"}
GEMMA |= {"user_defined_symbols": ("<mask>", "<start_of_turn>", "<b>", "\n", "\n\n", "▁▁▁")}
DEBERTA = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3, "pad_piece": "[PAD]"}
DEBERTA |= {"bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
LLAMA = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}
RENAMED = {"added_tokens_decoder": {"690": {"content": "<b>", "special": True}}}

# The model type, the file's name, how it was trained, and tokenizer_config.json.
MODELS = {
    "gemma": ("gemma", "tokenizer.model", GEMMA, {"add_bos_token": True}),
    "gemma with a list": (
        "gemma3_text",
        "tokenizer.model",
        GEMMA,
        {"additional_special_tokens": ["<start_of_turn>"], "boi_token": "<start_of_image>"},
    ),
    "gemma with roles": (
        "gemma4",
        "tokenizer.model",
        GEMMA,
        {"tokenizer_class": "GemmaTokenizer", "extra_special_tokens": {"image_token": "<image>"}},
    ),
    "gemma as version 5 saves roles": (
        "gemma2",
        "tokenizer.model",
        GEMMA,
        {"model_specific_special_tokens": {"image_token": "<image>"}},
    ),
    "llama": ("llama", "tokenizer.model", VERBATIM, LLAMA),
    "llama across spaces": (
        "llama",
        "tokenizer.model",
        VERBATIM | {"split_by_whitespace": False},
        LLAMA | {"legacy": True},
    ),
    "phi3": ("phi3", "tokenizer.model", VERBATIM, LLAMA | RENAMED),
    "generic bpe": ("granite", "tokenizer.model", {"model_type": "bpe"}, {}),
    "generic unigram": ("lfm2", "tokenizer.model", {"bos_id": -1}, {}),
    "deberta": ("deberta-v2", "spm.model", DEBERTA, {"vocab_type": "spm"}),
    "deberta varied": (
        "deberta-v2",
        "spm.model",
        DEBERTA,
        {"do_lower_case": True, "split_by_punct": True, "add_prefix_space": False},
    ),
    "camembert": ("camembert", "sentencepiece.bpe.model", {}, {}),
    "camembert varied": (
        "camembert",
        "sentencepiece.bpe.model",
        {"user_defined_symbols": ("<b>",)},
        {"add_prefix_space": False, "mask_token": "[MASK]"},
    ),
}


@pytest.mark.parametrize("case", MODELS)
def test_a_sentencepiece_model_alone(load, tmp_path, case):
    model_type, name, settings, config = MODELS[case]
    files = {name: train(**settings), "tokenizer_config.json": config}
    folder = write(tmp_path / "model", files | {"config.json": {"model_type": model_type}})
    ours, oracle = assert_same_folder(load, folder, tmp_path)
    assert_same_pairs(ours, oracle)

    oracle.save_pretrained(folder)
    (folder / name).unlink()
    assert_same(load(folder), hf.AutoTokenizer.from_pretrained(folder), SOME[-60:])


def test_debertas_settings_from_a_script(tmp_path):
    write(tmp_path, {"spm.model": train(**DEBERTA), "config.json": {"model_type": "deberta-v2"}})
    how = {"do_lower_case": True, "split_by_punct": True}
    ours, oracle = (each.AutoTokenizer.from_pretrained(tmp_path, **how) for each in (yk, hf))
    assert ours(SOME).input_ids == oracle(SOME).input_ids


@pytest.mark.parametrize("config", [{}, {"legacy_behaviour": True, "src_lang": "deu_Latn"}])
def test_nllb(load, tmp_path, config):
    folder = write(nllb(tmp_path / "model", config), {"config.json": {"model_type": "m2m_100"}})
    ours, oracle = assert_same_folder(load, folder, tmp_path)
    assert_same_pairs(ours, oracle)


@pytest.mark.parametrize(
    ("model_type", "config"),
    [
        ("qwen3_5", {}),
        ("gpt_neox", {"add_bos_token": True, "add_prefix_space": True}),
        ("opt", {"add_bos_token": True, "bos_token": "</s>"}),
        ("bart", {"tokenizer_class": "BartTokenizerFast"}),
    ],
)
def test_vocab_and_merges(load, tmp_path, model_type, config):
    """Its merges join letters to marks, which only Qwen3.5's words keep together."""
    alphabet = [*byte_tokenizer().get_vocab()]
    merges = [("e", "Ì"), ("à", "¤"), ("¹", "à"), ("Ġ", "T"), ("h", "e"), ("Ã", "©"), ("¤", "¹")]
    merges.append(("x", "Ì"))
    vocabulary = {t: i for i, t in enumerate([*sorted(alphabet), *map("".join, merges)])}
    files = {"vocab.json": vocabulary, "merges.txt": "\n".join(map(" ".join, merges)).encode()}
    files |= {"config.json": {"model_type": model_type}, "tokenizer_config.json": config}
    folder = write(tmp_path, files)
    if model_type == "qwen3_5":  # AutoTokenizer reads only its tokenizer.json
        hf.Qwen2Tokenizer(vocabulary, merges).backend_tokenizer.save(str(folder / "tokenizer.json"))
    ours, oracle = load(folder), hf.AutoTokenizer.from_pretrained(folder)
    assert_same(ours, oracle, [*SOME, "x\u0301 !\u0301x"])
    assert_same_pairs(ours, oracle)


@pytest.mark.parametrize(
    ("model_type", "config"),
    [("mpnet", {"do_lower_case": False}), ("electra", {"tokenizer_class": "ElectraTokenizer"})],
)
def test_vocab_txt(load, tmp_path, model_type, config):
    files = {"config.json": {"model_type": model_type}, "tokenizer_config.json": config}
    folder = write(tmp_path / "model", files)
    shutil.copy(hf_hub_download("sentence-transformers/all-mpnet-base-v2", "vocab.txt"), folder)
    ours, oracle = load(folder), hf.AutoTokenizer.from_pretrained(folder)
    assert_same(ours, oracle, SOME)
    assert_same_tokens(ours, oracle, ["a <mask> b", "c [MASK]"])


def test_gpt_neox_has_only_the_template_that_a_script_asks_for(tmp_path):
    byte_tokenizer(add_bos_token=True).save_pretrained(tmp_path)
    write(tmp_path, {"tokenizer_config.json": {"tokenizer_class": "GPTNeoXTokenizer"}})
    for how in ({}, {"add_eos_token": True}):
        ours, oracle = (each.AutoTokenizer.from_pretrained(tmp_path, **how) for each in (yk, hf))
        ours.padding_side = "left"
        assert pickle.loads(pickle.dumps(ours))("ab").input_ids == oracle("ab").input_ids
        assert ours("ab").input_ids == oracle("ab").input_ids
        adopted = yk.AutoTokenizer(native_tokenizer(oracle))
        assert adopted("ab").input_ids == oracle("ab").input_ids


@pytest.mark.parametrize(
    ("model_type", "version", "is_fixed"),
    [("mistral3", "5.0.0.dev0", True), ("mistral3", "5.1.0", False), ("qwen3", "4.57.0", False)],
)
def test_fix_mistral_regex(tmp_path, model_type, version, is_fixed):
    """The right pattern ends a word before a capital."""
    tokens = [*sorted(byte_tokenizer().get_vocab()), "aB", *(f"#{i}" for i in range(100000))]
    vocabulary = {token: i for i, token in enumerate(tokens)}
    hf.Qwen2Tokenizer(vocabulary, [("a", "B")]).save_pretrained(tmp_path)
    write(tmp_path, {"config.json": {"model_type": model_type, "transformers_version": version}})
    for library in (yk, hf):
        tokenizer = library.AutoTokenizer.from_pretrained(tmp_path, fix_mistral_regex=True)
        assert tokenizer.tokenize("aB") == (["a", "B"] if is_fixed else ["aB"])


CUTS = {
    "a merge spans the space": ({}, [("a", "▁")]),
    "a byte's token does": ({"byte_fallback": True}, [("<0x78>", "▁")]),
    "the unknown token does": ({"unk_token": "<unk>"}, [("<unk>", "▁")]),
    "a character is dropped before it": ({"unk_token": None}, [("a", "▁")]),
    "merges are ignored": ({"ignore_merges": True}, []),
}


@pytest.mark.parametrize("case", CUTS)
def test_a_line_is_cut_at_spaces_only_where_that_changes_nothing(load, tmp_path, case):
    settings, merges = CUTS[case]
    tokens = ["<unk>", "<0x78>", "▁", "a", "b", "▁b", "b▁b", *map("".join, merges)]
    vocabulary = {token: i for i, token in enumerate(tokens)}
    model = models.BPE(vocabulary, [*merges, ("▁", "b")], **{"unk_token": "<unk>"} | settings)
    Tokenizer(model).save(str(tmp_path / "tokenizer.json"))
    oracle = hf.TokenizersBackend.from_pretrained(tmp_path)
    assert_same_ids(load(tmp_path), oracle, ["b▁b", *mixtures("▁▁abx", 300)])


def chosen_class(folder, model_type, named=None):
    config = {"tokenizer_class": named, "additional_special_tokens": ["eng_Latn"]}
    write(folder, {"config.json": {"model_type": model_type}, "tokenizer_config.json": config})
    return yk.AutoTokenizer.from_pretrained(folder)._class.name


def test_each_model_type_gets_the_class_that_autotokenizer_takes(tmp_path):
    """A type whose class yoke lacks takes its tokenizer.json as it is."""
    tokens = ["<unk>", "[UNK]", "a", "b"]
    by_id, scored = dict(zip(tokens, range(4), strict=True)), [[token, 0] for token in tokens]
    generic, unigrams = "PreTrainedTokenizerFast", ("T5", "XLMRoberta", "Camembert", "DebertaV2")
    for model_type in {*auto.TOKENIZER_MAPPING_NAMES, *zoo.FAMILIES, "new"}:
        mapped = auto.TOKENIZER_MAPPING_NAMES.get(model_type)
        if model_type in ("marian", "m2m_100"):
            continue  # they have no tokenizer.json
        name = (mapped or "").removesuffix("Fast")
        if name.removesuffix("Tokenizer") in ("Bart", "LED", "Mvp", "Lxmert", "MobileBert"):
            name = auto.tokenizer_class_from_name(name).__name__
        wanted = name if name.endswith("Tokenizer") and hasattr(yk, name) else generic
        model = {"vocab": scored} if wanted.startswith(unigrams) else {"vocab": by_id, "merges": []}
        write(tmp_path, {"tokenizer.json": {"model": model}})
        assert chosen_class(tmp_path, model_type) == wanted, model_type

        overrules = mapped == "TokenizersBackend"
        overrules |= model_type in auto.MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS
        write(tmp_path, {"tokenizer.json": {"model": {"vocab": by_id, "merges": []}}})
        named = chosen_class(tmp_path, model_type, "GemmaTokenizerFast")
        assert named == (wanted if overrules else "GemmaTokenizer"), model_type


def test_a_class_that_yoke_lacks_is_refused_by_its_name(tmp_path):
    byte_tokenizer().save_pretrained(tmp_path)
    with pytest.raises(yk.UnsupportedError, match='tokenizer class "AlbertTokenizer"'):
        chosen_class(tmp_path, "albert", "AlbertTokenizer")


@pytest.mark.parametrize(
    ("model_type", "name", "make", "message"),
    [
        ("gemma", "tokenizer.model", lambda: b"", "not a whole SentencePiece model"),
        ("gemma", "tokenizer.model", lambda: b"version https://git-lfs", "not a whole"),
        ("gemma", "tokenizer.model", lambda: train(**GEMMA)[:5001], "not a whole"),
        ("gemma", "tokenizer.model", lambda: train(**GEMMA)[:16], "not a whole"),
        ("gemma", "tokenizer.model", train, "not the unigram model tokenizer.model"),
        ("deberta-v2", "spm.model", lambda: train(**GEMMA), "not the BPE model spm.model"),
        ("albert", "spiece.model", train, "needs a tokenizer.json"),
        ("gemma", "tokenizer.model", lambda: train(model_type="char"), "unigram and BPE"),
    ],
)
def test_an_unusable_model_file(tmp_path, model_type, name, make, message):
    write(tmp_path, {name: make(), "config.json": {"model_type": model_type}})
    with pytest.raises(ValueError, match=message):
        yk.AutoTokenizer.from_pretrained(tmp_path)


def test_more_special_tokens_beside_a_models_own_roles(tmp_path):
    """Gemma 3 has roles under the key that otherwise holds the list."""
    byte_tokenizer().save_pretrained(tmp_path)
    config = read_json(tmp_path / "tokenizer_config.json")
    config["extra_special_tokens"] = {"image_token": "<image>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    ours, oracle = (each.AutoTokenizer.from_pretrained(tmp_path) for each in (yk, hf))
    for each in (ours, oracle):
        assert each.add_special_tokens({"additional_special_tokens": ["<tool>"]}) == 1
    assert ours("a<tool><image>").input_ids == oracle("a<tool><image>").input_ids
