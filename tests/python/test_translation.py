"""Languages, from the command's options to the rows, the saved model and its translations."""

import pytest
import sentencepieces
import torch
import transformers as hf
import zoo
from pytest import approx
from support import read_json

import yoke as yk

PAIRS = [
    ("The house is old.", "Das Haus ist alt."),
    ("A word is enough for the wise.", "Dem Weisen reicht ein Wort."),
    ("Good morning", "Guten Morgen, Welt"),
]
KINDS = {  # the family, its tokenizer, the two languages' codes, and their keys in the file
    "marian": ("marian", sentencepieces.marian, ("en", "de"), ("en", "de")),
    "m2m100": ("m2m_100", sentencepieces.m2m100, ("fr", "de"), ("fr", "de")),
    "nllb": ("m2m_100", sentencepieces.nllb, ("fra_Latn", "deu_Latn"), ("fra", "deu_Latn")),
}
SEARCH = {"max_new_tokens": 6, "repetition_penalty": 5.0}


def make(folder, kind, config=(), **changes):
    family, write, *_ = KINDS[kind]
    tokenizer = hf.AutoTokenizer.from_pretrained(write(folder, config))
    pad, eos = tokenizer.pad_token_id, tokenizer.eos_token_id
    changes |= {"vocab_size": max(tokenizer.get_vocab().values()) + 1, "eos_token_id": eos}
    changes |= {"pad_token_id": pad, "decoder_start_token_id": pad if kind == "marian" else eos}
    return zoo.make(folder, family, **changes)


def records_for(kind):
    return [{"translation": dict(zip(KINDS[kind][3], pair, strict=True))} for pair in PAIRS]


def languages_of(kind):
    return dict(zip(("source_lang", "target_lang"), KINDS[kind][2], strict=True))


def translations(folder, tokenizer, texts, **how):
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    ids = zoo.load(folder, "seq2seq").generate(**inputs, **SEARCH, **how)
    return tokenizer.batch_decode(ids, skip_special_tokens=True)


@pytest.fixture(scope="module")
def m2m100(tmp_path_factory):
    return make(tmp_path_factory.mktemp("m2m100"), "m2m100")


@pytest.mark.parametrize("kind", [*KINDS, "two vocabularies"])
def test_training_and_the_saved_model(yoke, tmp_path, kind):
    if kind in KINDS:
        folder = make(tmp_path / "model", kind)
    else:
        split = {"share_encoder_decoder_embeddings": False, "decoder_vocab_size": 300}
        folder = make(tmp_path / "model", kind := "marian", {"separate_vocabs": True}, **split)
    records, (source, target) = records_for(kind), KINDS[kind][2]
    run = yoke.train(folder, records, max_steps=1, dropout=0, **languages_of(kind))
    codes = {} if kind == "marian" else {"src_lang": source, "tgt_lang": target}
    tokenizer = hf.AutoTokenizer.from_pretrained(folder, **codes)
    rows = [dict(tokenizer(first, text_target=second)) for first, second in PAIRS]
    assert run.logged("loss") == approx([zoo.score(zoo.load(folder, "seq2seq"), rows)], rel=1e-5)

    # Neither yoke nor `transformers` needs to be told the languages again.
    saved, tokenizer = zoo.load(run.folder, "seq2seq"), hf.AutoTokenizer.from_pretrained(run.folder)
    assert yoke.evaluate(run.folder, records)["eval_loss"] == approx(zoo.score(saved, rows), 1e-5)
    assert saved.generation_config.forced_bos_token_id == (rows[0]["labels"][0] if codes else None)
    wanted = translations(run.folder, tokenizer, [first for first, _ in PAIRS])
    assert [line["prediction"] for line in yoke.predict(run.folder, records, **SEARCH)] == wanted
    process = yoke("generate", model_name_or_path=run.folder, prompt=PAIRS[0][0], **SEARCH)
    assert process.stdout == wanted[0] + "\n"


def test_options_choose_the_direction(yoke, m2m100):
    records = records_for("m2m100")
    saved = yoke.train(m2m100, records, max_steps=1, **languages_of("m2m100")).folder
    tokenizer = hf.AutoTokenizer.from_pretrained(saved, src_lang="de")
    for options, code in (({}, "fr"), ({"forced_bos_token": "it"}, "it")):
        lines = yoke.predict(
            saved, records, source_lang="de", target_lang="fr", **options, **SEARCH
        )
        first = tokenizer.get_lang_id(code)
        assert [line["ids"][0] for line in lines] == [first] * len(PAIRS)
        assert [line["prediction"] for line in lines] == translations(
            saved, tokenizer, [second for _, second in PAIRS], forced_bos_token_id=first
        )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"source_column": "translation.fr"}, "give --source_lang and --target_lang"),
        ({"source_lang": "fr", "target_lang": "xx"}, 'no language "xx"'),
        ({"source_lang": "fr", "target_lang": "it"}, "no column for --target_lang it"),
        (languages_of("m2m100") | {"forced_bos_token": "__xx__"}, "--forced_bos_token"),
    ],
)
def test_wrong_languages(yoke, m2m100, options, words):
    if "source_column" in options:
        options = options | {"target_column": "translation.de"}
    file = yoke.file_for(records_for("m2m100"))
    assert words in yoke.error("train", model_name_or_path=m2m100, train_file=file, **options)


def test_a_decoder_has_no_languages(yoke, tiny):
    error = yoke.error("generate", model_name_or_path=tiny, prompt="a", target_lang="de")
    assert "--target_lang is for seq2seq" in error


@pytest.mark.parametrize("library", [hf, yk])
def test_a_script_may_force_the_language_in_the_config(m2m100, tmp_path, library):
    """As run_translation.py does."""
    model = library.AutoModelForSeq2SeqLM.from_pretrained(m2m100)
    model.config.forced_bos_token_id = 300
    rows = [{"input_ids": [5, 6, 2], "labels": [7, 2]}]
    args = yk.Seq2SeqTrainingArguments(tmp_path, max_steps=1, predict_with_generate=True)
    trainer = yk.Seq2SeqTrainer(model, args, zoo.collate, rows)
    trainer.train()
    assert torch.tensor(trainer.predict(rows, max_length=4).predictions)[0, 1] == 300
    trainer.save_model()
    assert read_json(tmp_path / "generation_config.json")["forced_bos_token_id"] == 300


def test_a_preview_reads_each_side_with_its_own_vocabulary(yoke, tmp_path):
    split = {"share_encoder_decoder_embeddings": False, "decoder_vocab_size": 2000}
    folder = make(tmp_path / "model", "marian", {"separate_vocabs": True}, **split)
    (row,) = yoke.preview(folder, [{"source": "the house", "target": "das Haus"}])
    assert row["text"].startswith("the house") and row["target"].startswith("das Haus")
