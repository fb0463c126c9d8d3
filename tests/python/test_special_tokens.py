"""A trained model takes its tokenizer's BOS, EOS and padding ids, as under Trainer."""

import json

import peft
import pytest
import torch
import transformers as hf
import zoo
from pytest import approx
from support import END, EOS, VOCAB_SIZE, byte_tokenizer, read_json
from transformers.trainer_utils import align_special_tokens

import yoke as yk

KEYS = ("bos_token_id", "eos_token_id", "pad_token_id")
LEARNS = {"learning_rate": 1e-2, "max_steps": 40, "save_steps": 40}
pytestmark = pytest.mark.filterwarnings("ignore:.*(fan_in_fan_out|config file)")


def special_ids(model):
    """With the ids at which it stops as a set."""
    stops = model.generation_config.eos_token_id
    generation = [getattr(model.generation_config, key) for key in KEYS[::2]]
    own = [getattr(model.config, key) for key in KEYS]
    return own, generation, set(stops if isinstance(stops, list) else [stops])


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """Its config has no padding, and ends texts with another token than its tokenizer does."""
    folder, tokenizer = tmp_path_factory.mktemp("llama"), byte_tokenizer(pad_token=END)
    return zoo.make(folder, "llama", tokenizer=tokenizer, eos_token_id=1, pad_token_id=None)


@pytest.fixture(scope="module")
def aligned_ids(llama):
    model = zoo.load(llama, "clm")
    align_special_tokens(model, hf.AutoTokenizer.from_pretrained(llama))
    return special_ids(model)


@pytest.mark.parametrize("lora", [{}, {"use_peft": True, "lora_modules_to_save": "lm_head"}])
def test_a_saved_model_stops_where_it_was_taught_to(yoke, llama, aligned_ids, tmp_path, lora):
    ids = byte_tokenizer()(f"abc{END}xyz").input_ids
    run = yoke.train(llama, [{"input_ids": ids}], **LEARNS | lora)
    folders = [run.folder, run.folder / "checkpoint-40"]
    if lora:
        yoke("merge", model_name_or_path=run.folder, output_dir=tmp_path / "merged")
        folders.append(tmp_path / "merged")
    for folder in folders:
        assert yoke("generate", model_name_or_path=folder, prompt="a").stdout == "abc\n"
        if (folder / "config.json").exists():
            model, how = zoo.load(folder, "clm"), {}
            assert special_ids(model) == aligned_ids
        else:
            model = peft.AutoPeftModelForCausalLM.from_pretrained(folder)
            how = {"generation_config": hf.GenerationConfig.from_pretrained(folder)}
        assert model.generate(input_ids=torch.tensor([ids[:1]]), **how).tolist() == [ids[:4]]


@pytest.mark.parametrize("library", [yk, hf])
def test_trainer_aligns_them_too(llama, aligned_ids, tmp_path, library, capsys):
    """The padding token is also a word here, whose embedding Trainer goes on training."""
    rows = [{"input_ids": [5, EOS, 6, 7], "labels": [5, EOS, 6, 7]}] * 2
    how = {"max_steps": 2, "save_steps": 1, "learning_rate": 1e-2, "use_cpu": True}
    model = library.AutoModelForCausalLM.from_pretrained(llama)
    trainer = yk.Trainer(
        model,
        yk.TrainingArguments(tmp_path, **how),
        train_dataset=rows,
        processing_class=library.AutoTokenizer.from_pretrained(llama),
    )
    trainer.train()
    trainer.save_model(tmp_path / "saved")
    assert special_ids(model) == aligned_ids
    for name in ("saved", "checkpoint-1"):
        saved = zoo.load(tmp_path / name, "clm")
        assert special_ids(saved) == aligned_ids
        rows_of = [m.get_input_embeddings().weight[EOS] for m in (saved, zoo.load(llama, "clm"))]
        assert (rows_of[0] - rows_of[1]).abs().max() > 5e-3
    if library is hf:  # it is still the model that the run began with
        trainer.train(resume_from_checkpoint=tmp_path / "checkpoint-1")
        assert "not resumed exactly" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("family", "configured", "pad_token", "options"),
    [
        ("gpt2", None, None, {}),
        ("gpt2", None, None, {"use_peft": True}),
        ("llama", None, None, {}),
        ("llama", EOS, None, {}),
        ("llama", 0, "<pad>", {}),
    ],
)
def test_a_decoders_classifier_takes_a_padded_batch(
    yoke, tmp_path, family, configured, pad_token, options
):
    tokenizer = byte_tokenizer(pad_token=pad_token)
    changes = {"pad_token_id": configured, "vocab_size": VOCAB_SIZE + 1}
    base = zoo.make(tmp_path / "base", family, tokenizer=tokenizer, **changes)
    texts = ["a", "a longer text", f"it ends{END}", "it is loud!"]  # "!" has the id 0
    rows = [{"text": text, "label": i % 2} for i, text in enumerate(texts)]
    run = yoke.train(
        base,
        rows,
        task="classification",
        learning_rate=0,
        max_steps=1,
        dropout=0,
        lora_dropout=0 if options else None,
        **options,
    )
    folder = run.folder
    if options:
        yoke("merge", model_name_or_path=run.folder, output_dir=(folder := tmp_path / "merged"))
    batch = hf.AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt")
    wanted = zoo.load(folder, "classification")(**batch, labels=torch.tensor([0, 1, 0, 1]))
    found = [line["logits"] for line in yoke.predict(run.folder, rows)]
    assert torch.tensor(found).numpy() == approx(wanted.logits.detach().numpy(), abs=1e-5)
    assert run.logged("loss") == approx([wanted.loss.item()], rel=1e-5)


def test_an_encoder_keeps_its_ids(yoke, tmp_path):
    """RoBERTa's positions follow its padding id."""
    base = zoo.make(tmp_path / "base", "roberta", tokenizer=zoo.word_tokenizer())
    run = yoke.train(base, zoo.rows_for("roberta", "mlm", 2), max_steps=1)
    assert read_json(run.folder / "config.json")["pad_token_id"] == 1


@pytest.mark.parametrize(("family", "saved_id"), [("bart", 0), ("m2m_100", 1)])
def test_a_decoder_is_saved_with_the_padding_that_it_read(yoke, tmp_path, family, saved_id):
    """It stands in for a label of -100, and M2M100's positions follow it."""
    base = zoo.make(tmp_path / "base", family, tokenizer=zoo.word_tokenizer("t5"), pad_token_id=1)
    rows = [{"input_ids": [5, 6, 7], "labels": [8, -100, 9, 10]}]
    run = yoke.train(base, rows, max_steps=1, learning_rate=0, dropout=0)
    saved = zoo.load(run.folder, "seq2seq")
    assert saved.config.pad_token_id == saved_id
    assert run.logged("loss") == approx([zoo.score(saved, rows)], rel=1e-5)


def test_training_raises_a_limit_that_would_cut_its_targets(yoke, tmp_path):
    tokenizer = zoo.word_tokenizer("t5")
    base = zoo.make(tmp_path / "base", "t5", tokenizer=tokenizer)
    (base / "generation_config.json").write_text(json.dumps({"max_length": 4}))
    run = yoke.train(base, [{"source": "a", "target": "abcdefgh"}], max_steps=1)
    saved = read_json(run.folder / "generation_config.json")
    assert saved["max_length"] == 1 + len(tokenizer("abcdefgh").input_ids)
    assert saved["eos_token_id"] == [EOS, tokenizer.eos_token_id]
