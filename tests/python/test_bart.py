"""BART, Marian and M2M100: their configs' options, their tables, and generation."""

import json

import peft
import pytest
import reference
import torch
import transformers as hf
import zoo
from pytest import approx
from safetensors.torch import load_file, save_file
from support import EOS, VOCAB_SIZE, byte_tokenizer, read_json
from test_families import check_training, edit_config

import yoke as yk

QUIET = {"dropout": 0.0, "attention_dropout": 0.0, "encoder_layerdrop": 0.0}
QUIET |= {"decoder_layerdrop": 0.0}
SPLIT = {"share_encoder_decoder_embeddings": False, "decoder_vocab_size": 300}
ODD = {"d_model": 27, "encoder_attention_heads": 3, "decoder_attention_heads": 1}
VARIANTS = {
    "scaled bart": ("bart", {"scale_embedding": True, "decoder_layers": 1, "pad_token_id": 3}),
    "untied bart": ("bart", {"tie_word_embeddings": False, "activation_function": "relu"}),
    "split marian": ("marian", SPLIT | ODD),
    "split, untied marian": ("marian", SPLIT | {"tie_word_embeddings": False}),
    "odd m2m": ("m2m_100", ODD | {"scale_embedding": False, "pad_token_id": 0}),
}


def edit_weights(folder, edit):
    weights = load_file(folder / "model.safetensors")
    edit(weights)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize("case", VARIANTS)
def test_variants(yoke, tmp_path, case):
    family, changes = VARIANTS[case]
    rows = zoo.rows_for(family, "seq2seq")
    if "decoder_vocab_size" in changes:
        rows[0]["labels"][0] = changes["decoder_vocab_size"] - 1
    check_training(yoke, zoo.make(tmp_path / "model", family, **changes), family, "seq2seq", rows)


def test_tables_that_differ_in_the_files_stay_apart(yoke, tmp_path):
    def add_tables(weights):
        shared = weights["model.shared.weight"]
        weights["model.encoder.embed_tokens.weight"] = shared.clone()
        weights["model.decoder.embed_tokens.weight"] = shared.flip(0)
        weights["lm_head.weight"] = shared.flip(1)
        weights["model.encoder.embed_positions.weight"] = torch.randn(200, 32)

    folder = zoo.make(tmp_path / "model", "marian")
    edit_weights(folder, add_tables)
    check_training(yoke, folder, "marian", "seq2seq")


def test_files_of_a_model_without_a_head(yoke, tmp_path):
    """As those of facebook/bart-base are."""
    whole = zoo.load(zoo.make(tmp_path / "whole", "bart"), "seq2seq")
    whole.model.save_pretrained(tmp_path / "model")
    edit_config(tmp_path / "model", {"num_hidden_layers": 2, "normalize_before": False})
    check_training(yoke, tmp_path / "model", "bart", "seq2seq")


def with_shifted_labels(rows):
    """A decoder that stands alone takes, in `transformers`, each token's next one as its label."""
    return [row | {"labels": [*row["labels"][1:], -100]} for row in rows]


@pytest.mark.parametrize("family", ["bart", "marian"])
def test_a_decoder_alone(yoke, tmp_path, family):
    folder, rows = zoo.make(tmp_path / "model", family, "clm"), zoo.rows_for(family, "clm")
    run = yoke.train(folder, rows, **zoo.SETTINGS)
    assert "warning" not in run.stderr
    model, saved = zoo.load(folder, "clm"), zoo.load(run.folder, "clm")
    zoo.assert_follows(run, model, with_shifted_labels(rows), saved)
    ids, how = torch.tensor([[5, 6, 7]]), {"max_new_tokens": 8, "repetition_penalty": 3.0}
    found = yk.AutoModel.from_pretrained(run.folder).generate(ids, **how)
    assert found.tolist() == saved.generate(ids, **how).tolist()


def test_a_decoder_alone_takes_a_scripts_labels_as_transformers_does(tmp_path):
    real = zoo.load(zoo.make(tmp_path, "bart", "clm"), "clm")
    model = zoo.load(tmp_path, "clm")
    model, optimizer = yk.Accelerator(cpu=True).prepare(
        model, torch.optim.SGD(model.parameters(), lr=0.1)
    )
    real_optimizer = torch.optim.SGD(real.parameters(), lr=0.1)
    rows = [{"input_ids": ids[:-1], "labels": ids[1:]} for ids in ([4, 5, 6, 7, 8], [9, 3, 20])]
    for batch in map(zoo.collate, (rows, with_shifted_labels(rows), rows)):
        ours, wanted = model(**batch), real(**batch)
        assert ours.loss.item() == approx(wanted.loss.item(), rel=1e-5)
        assert ours.logits.detach().numpy() == approx(wanted.logits.detach().numpy(), abs=2e-5)
        for output, own in ((ours, optimizer), (wanted, real_optimizer)):
            (output.loss + output.logits.square().mean()).backward()
            own.step()
            own.zero_grad()


def test_the_trainers_teach_a_decoder_alone_the_next_token(tmp_path):
    folder = zoo.make(tmp_path / "model", "bart", "clm", byte_tokenizer(), **QUIET)
    ids = [4, 5, 6, 7, EOS]
    rows = with_shifted_labels([{"input_ids": ids, "labels": ids}])
    settings = {"output_dir": tmp_path, "max_steps": 1, "save_strategy": "no", "bf16": False}
    trainers = [
        yk.Trainer(zoo.load(folder, "clm"), yk.TrainingArguments(**settings), None, rows),
        yk.SFTTrainer(str(folder), yk.SFTConfig(**settings), train_dataset=[{"input_ids": ids}]),
    ]
    wanted = zoo.score(zoo.load(folder, "clm"), rows)
    assert [trainer.train().training_loss for trainer in trainers] == approx([wanted] * 2, rel=1e-5)


def test_barts_three_default_labels(yoke, tmp_path):
    """They hold for a new classifier, but not against the data's."""
    config = yk.BartConfig(**zoo.BART, vocab_size=VOCAB_SIZE)
    yk.BartForSequenceClassification(config).save_pretrained(tmp_path / "new")
    assert config.num_labels == zoo.load(tmp_path / "new", "classification").config.num_labels == 3
    rows = [{"input_ids": [5, i, EOS], "label": i % 2} for i in range(4)]
    run = yoke.train(zoo.make(tmp_path / "model", "bart"), rows, max_steps=1)
    assert zoo.load(run.folder, "classification").config.num_labels == 2


@pytest.mark.parametrize("library", [hf, yk])
def test_a_script_adds_tokens_to_marian(tmp_path, library):
    model = library.AutoModelForSeq2SeqLM.from_pretrained(zoo.make(tmp_path / "model", "marian"))
    model.resize_token_embeddings(300)
    rows = [{"input_ids": [5, 280, EOS], "labels": [299, EOS]}]
    args = yk.TrainingArguments(tmp_path / "out", max_steps=1, save_strategy="no")
    trainer = yk.Trainer(model, args, zoo.collate, rows)
    trainer.train()
    trainer.save_model()
    wanted = zoo.score(zoo.load(tmp_path / "out", "seq2seq"), rows)
    assert trainer.evaluate(rows)["eval_loss"] == approx(wanted, rel=1e-5)


def test_an_adapted_bart_keeps_an_output_layer_of_its_own(tmp_path):
    """Resizing makes both stacks share their table, whatever the config says."""
    model = zoo.load(zoo.make(tmp_path, "bart", tie_word_embeddings=False), "seq2seq")
    model.resize_token_embeddings(300, mean_resizing=False)
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_2_SEQ_LM")).eval()
    rows = zoo.rows_for("bart", "seq2seq", 2)
    wanted = zoo.score(model, rows)
    assert zoo.score(yk.Accelerator(cpu=True).prepare(model), rows) == approx(wanted, rel=1e-5)


def test_threads_share_a_batchs_searches(yoke, tmp_path):
    real = zoo.load(zoo.make(tmp_path / "model", "bart", vocab_size=20001), "seq2seq")
    rows = [{"input_ids": [5, 6 + i, EOS]} for i in range(5)]
    how = {"num_beams": 3, "max_new_tokens": 4, "repetition_penalty": 9.0}
    lines = yoke.predict(tmp_path / "model", rows, env={"OMP_NUM_THREADS": 3}, **how)
    wanted = real.generate(**zoo.collate(rows), **how)
    assert [line["ids"] for line in lines] == wanted[:, 1:].tolist()


def test_a_seq2seq_checkpoint_gives_its_decoder_to_clm(yoke, tmp_path):
    folder = zoo.make(tmp_path / "model", "bart", tokenizer=byte_tokenizer())
    records = [{"text": "a few words"}] * 4
    first = yoke.train(folder, records, task="clm", max_steps=1)
    assert "lacks" not in first.stderr and "does not use" in first.stderr
    assert not zoo.load(first.folder, "clm").config.is_encoder_decoder
    second = yoke.train(first.folder, [{"content": "other words"}] * 4, max_steps=1)
    assert read_json(second.folder / "config.json")["architectures"] == ["BartForCausalLM"]


def test_bart_without_labels_decodes_its_input(tmp_path):
    real = zoo.load(zoo.make(tmp_path, "bart"), "seq2seq")
    batch = zoo.collate([{"input_ids": [0, 5, 6, 7, EOS]}, {"input_ids": [0, 9, EOS]}], pad=1)
    with torch.no_grad():
        found = yk.AutoModel.from_pretrained(tmp_path)(**batch).logits
        assert found.numpy() == approx(real(**batch).logits.numpy(), abs=2e-5)


# As in the generation configs of bart-large-cnn, opus-mt and m2m100_418M. The stop id is low, so
# that it is the first of the banned tokens after a forced one.
SEARCHES = [
    {"max_new_tokens": 9, "repetition_penalty": 4.0},
    {"num_beams": 4, "forced_bos_token_id": 0, "forced_eos_token_id": 2, "early_stopping": True}
    | {"eos_token_id": 2, "sequence_bias": [[[2], 2.5]], "length_penalty": 2.0}
    | {"min_length": 5, "max_length": 30, "no_repeat_ngram_size": 3},
    {"num_beams": 4, "bad_words_ids": [[255], [213]], "renormalize_logits": True, "max_length": 12},
]


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("bart", {}),
        ("marian", {"pad_token_id": 255, "decoder_start_token_id": 255}),
        ("marian", SPLIT),
        ("m2m_100", {"init_std": 0.2}),
    ],
)
def test_generation(tmp_path, family, changes):
    real = zoo.load(zoo.make(tmp_path, family, **changes), "seq2seq")
    ours = yk.AutoModel.from_pretrained(tmp_path)
    rows = [{"input_ids": row["input_ids"]} for row in zoo.rows_for(family, "seq2seq", 5)]
    rows[0]["input_ids"] = [5] * real.config.max_position_embeddings
    batch = zoo.collate(rows, real.config.pad_token_id)
    # Beam search in `transformers` fails on two vocabularies of different sizes.
    for how in SEARCHES[:1] if changes is SPLIT else SEARCHES:
        assert ours.generate(**batch, **how).tolist() == real.generate(**batch, **how).tolist()


def test_an_old_config_holds_the_generation_settings(yoke, tmp_path):
    folder = zoo.make(tmp_path / "model", "bart")
    (folder / "generation_config.json").unlink()
    settings = {key: value for key, value in SEARCHES[1].items() if key != "sequence_bias"}
    edit_config(folder, settings | {"max_length": 9})
    rows = zoo.rows_for("bart", "seq2seq", 2)
    saved = yoke.train(folder, rows[:1], learning_rate=0, max_steps=1).folder
    assert settings.keys() <= read_json(saved / "generation_config.json").keys()
    ids = torch.tensor([rows[1]["input_ids"]])
    wanted = zoo.load(folder, "seq2seq").generate(ids)
    assert yk.AutoModel.from_pretrained(folder).generate(ids).tolist() == wanted.tolist()


@pytest.mark.parametrize("options", [{}, {"use_peft": True}])
def test_new_tokens_get_no_bias(yoke, tmp_path, options):
    folder = zoo.make(tmp_path / "model", "marian", tokenizer=byte_tokenizer())
    records = [{"source": "a <new>", "target": "<new> b"}] * 4
    run = yoke.train(folder, records, add_tokens="<new>", max_steps=2, **options)
    saved = run.folder
    if options:
        yoke("merge", model_name_or_path=run.folder, output_dir=(saved := tmp_path / "merged"))
    model, before = zoo.load(saved, "seq2seq"), zoo.load(folder, "seq2seq").final_logits_bias
    assert model.config.decoder_vocab_size == VOCAB_SIZE + 1
    assert model.final_logits_bias.tolist() == [[*before[0].tolist(), 0]]
    tokenizer = hf.AutoTokenizer.from_pretrained(saved)
    row = dict(tokenizer(records[0]["source"], text_target=records[0]["target"]))
    loss = yoke.evaluate(run.folder, records)["eval_loss"]
    assert loss == approx(zoo.score(model, [row]), rel=1e-5)


@pytest.mark.parametrize(
    ("family", "task", "changes"),
    [("bart", "classification", {}), ("marian", "seq2seq", SPLIT), ("bart", "seq2seq", {})],
)
def test_a_trained_model_outlives_its_files(tmp_path, family, task, changes):
    folder = zoo.make(tmp_path / "model", family, task, **QUIET | changes)
    rows, real = zoo.rows_for(family, task, 4), zoo.load(folder, task)
    args = yk.TrainingArguments(tmp_path / "out", max_steps=1, save_strategy="no")
    for model in (zoo.load(folder, task), yk.AutoModel.from_pretrained(folder)):
        trainer = yk.Trainer(model, args, zoo.collate, rows)
        trainer.train()
    model.release()
    (folder / "model.safetensors").unlink()
    model.save_pretrained(tmp_path / "saved")
    reference.losses_of(real, [rows])
    saved = zoo.load(tmp_path / "saved", task)
    reference.assert_same_weights(saved.state_dict(), real.state_dict(), 1e-4)


def test_activation_dropout_varies_the_loss_as_the_oracles_does(yoke, tmp_path):
    changes = QUIET | {"activation_dropout": 0.5, "init_std": 0.3}
    folder, rows = (
        zoo.make(tmp_path / "model", "bart", **changes),
        zoo.rows_for("bart", "seq2seq", 1),
    )
    ours = torch.tensor(yoke.train(folder, rows, learning_rate=0, max_steps=200).logged("loss"))
    model = zoo.load(folder, "seq2seq").train()
    with torch.no_grad():
        losses = torch.tensor([zoo.loss_of(model, rows) for _ in range(200)])
    assert abs(ours.mean() - losses.mean()) < 4 * losses.std() * (2 / 200) ** 0.5
    assert ours.std() / losses.std() == approx(1, abs=0.25)


@pytest.mark.parametrize("family", ["bart", "marian", "m2m_100"])
def test_random_weights_and_16_bits(yoke, tmp_path, family):
    folder, rows = zoo.make(tmp_path / "model", family), zoo.rows_for(family, "seq2seq", 4)
    run = yoke.train(None, rows, config_name=folder, learning_rate=0, max_steps=1, dropout=0)
    model = zoo.load(run.folder, "seq2seq")
    for name, wanted in zoo.CLASSES["seq2seq"].from_config(model.config).state_dict().items():
        if family == "marian" and "embed_positions" in name:
            assert torch.equal(model.state_dict()[name], wanted)
        else:
            assert model.state_dict()[name].std().item() == approx(wanted.std().item(), rel=0.2)
    wanted = yoke.train(folder, rows, **zoo.SETTINGS).logged("loss")
    for precision in ("bf16", "fp16"):
        run = yoke.train(folder, rows, **zoo.SETTINGS, **{precision: True})
        assert run.logged("loss")[0] == approx(wanted[0], rel=5e-3)
        assert run.logged("loss")[-1] < wanted[0]


def test_a_target_is_cut_at_the_decoders_last_position(yoke, tmp_path):
    folder = zoo.make(tmp_path / "model", "bart", tokenizer=byte_tokenizer())
    run = yoke.train(folder, [{"source": "a", "target": "b" * 300}], max_steps=1)
    assert read_json(run.folder / "config.json")["yoke_inputs"]["longest_target"] == 200


ROW = {"input_ids": [5, 6], "labels": [7]}


@pytest.mark.parametrize(
    ("family", "changes", "row", "options", "words"),
    [
        ("bart", {}, ROW, {"task": "mlm"}, "which is seq2seq"),
        ("m2m_100", {}, ROW, {"task": "classification"}, "--task can be seq2seq"),
        ("marian", SPLIT, ROW, {"task": "clm"}, '"decoder_vocab_size" equal'),
        ("marian", {"pad_token_id": ...}, ROW, {}, '"pad_token_id"'),
        ("marian", SPLIT, ROW | {"labels": [300]}, {}, "from 0 to 299"),
        ("marian", SPLIT, ROW | {"input_ids": [280]}, {}, "from 0 to 256"),
        ("bart", {}, ROW | {"labels": [7] * 201}, {}, "decoder takes at most 200"),
        ("bart", {}, ROW, {"max_target_length": 201}, "at most 200 tokens"),
        ("bart", {"encoder_layerdrop": 2}, ROW, {}, "encoder_layerdrop"),
        ("m2m_100", {"max_position_embeddings": 4194304}, ROW, {}, "lower"),
    ],
)
def test_refusals(yoke, tmp_path, family, changes, row, options, words):
    config = zoo.FAMILIES[family][0] | {"model_type": family, "vocab_size": VOCAB_SIZE}
    (tmp_path / "config.json").write_text(json.dumps(config))
    edit_config(tmp_path, changes)
    error = yoke.error("train", config_name=tmp_path, train_file=yoke.file_for([row]), **options)
    assert words in error
