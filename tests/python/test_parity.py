"""Training follows Trainer, step by step."""

import json

import oracle
import pytest
import torch
import zoo
from pytest import approx
from support import FORTUNES, GPT2, VOCAB_SIZE, make_tiny_model, random_rows, read_json
from transformers import AutoTokenizer, TrainerState


def assert_follows(run, trainer):
    assert run.logged("step") == oracle.logged(trainer, "step")
    assert run.logged("loss") == approx(oracle.logged(trainer, "loss"), rel=1e-4)
    assert run.logged("grad_norm") == approx(oracle.logged(trainer, "grad_norm"), rel=1e-3)
    for key in ("learning_rate", "epoch"):
        assert run.logged(key) == approx(oracle.logged(trainer, key), rel=1e-12, abs=1e-20)
    assert run.logged("train_loss") == approx(oracle.logged(trainer, "train_loss"), rel=1e-4)


def assert_same_update(run, trainer, start):
    """Each tensor moved as the oracle's did, to a small share of how far that was."""
    ours = zoo.comparable(oracle.load_strictly(run.folder).state_dict())
    before = zoo.comparable(oracle.load(start).state_dict())
    for name, wanted in zoo.comparable(trainer.model.state_dict()).items():
        assert (ours[name] - wanted).norm() <= 0.01 * (before[name] - wanted).norm(), name


@pytest.mark.parametrize(
    ("order", "steps"),
    [
        ("random", 4),
        *(pytest.param(o, 20, marks=pytest.mark.slow) for o in ("sequential", "random")),
    ],
)
def test_real_gpt2_on_real_text(yoke, tmp_path, order, steps):
    english, german = (FORTUNES / name for name in ("literature", "de/sprichworte"))
    text = tmp_path / "fortunes.txt"
    text.write_text("".join(f.read_text()[:1100] for f in (english, german)))
    tokenizer = AutoTokenizer.from_pretrained(GPT2)
    ids = [i for line in text.read_text().splitlines(True) for i in tokenizer(line).input_ids]
    blocks = [ids[at : at + 32] for at in range(0, len(ids), 32)]
    assert yoke.tokenize(GPT2, text, block_size=32) == blocks

    rows = [{"input_ids": block} for block in blocks]
    arguments = {
        "max_steps": steps,
        "per_device_train_batch_size": 2,
        "warmup_steps": 3,
        "weight_decay": 0.01,
        "train_sampling_strategy": order,
    }
    run = yoke.train(GPT2, text, block_size=32, dropout=0, **arguments)
    assert_follows(run, oracle.train(GPT2, rows, **arguments))

    saved = AutoTokenizer.from_pretrained(run.folder)
    assert saved(text.read_text()).input_ids == tokenizer(text.read_text()).input_ids
    results = yoke.evaluate(run.folder, text, block_size=32, max_eval_samples=8)
    wanted = oracle.score(oracle.load_strictly(run.folder), rows[:8])
    assert results["eval_loss"] == approx(wanted, rel=1e-5)


ARGUMENTS = {
    "defaults": {},
    "file order": {"train_sampling_strategy": "sequential"},
    "seeds": {"seed": 7},
    "data seed": {"seed": 7, "data_seed": 4294967290},
    "decay and warm-up": {"weight_decay": 0.3, "warmup_steps": 4},
    "warm-up as a share": {"warmup_steps": 0.21, "lr_scheduler_type": "cosine"},
    "constant": {"lr_scheduler_type": "constant", "max_grad_norm": 0.05},
    "constant after warm-up": {"lr_scheduler_type": "constant_with_warmup", "warmup_steps": 3},
    "adam": {"adam_beta1": 0.7, "adam_beta2": 0.9, "adam_epsilon": 1e-4, "max_grad_norm": 0},
    "part of an epoch": {"num_train_epochs": 2.3},
    "steps past the epochs": {"num_train_epochs": 1, "max_steps": 17},
    "log every third": {"logging_steps": 3, "logging_first_step": True},
    "log a share": {"logging_steps": 0.26},
    "log each epoch": {"logging_strategy": "epoch", "num_train_epochs": 2.5},
}


@pytest.mark.parametrize("case", ARGUMENTS)
def test_arguments(yoke, tiny, case):
    rows = random_rows(26, masked=case != "defaults")
    arguments = {"learning_rate": 2e-3, "per_device_train_batch_size": 4} | ARGUMENTS[case]
    run = yoke.train(tiny, rows, dropout=0, **arguments)
    trainer = oracle.train(tiny, rows, **arguments)
    assert_follows(run, trainer)
    assert_same_update(run, trainer, tiny)
    state = TrainerState.load_from_json(run.folder / "trainer_state.json")
    for key in ("global_step", "max_steps", "num_train_epochs", "logging_steps"):
        assert getattr(state, key) == getattr(trainer.state, key), key


CONFIGS = {
    "large vocabulary": {"vocab_size": 5000},
    "untied": {"tie_word_embeddings": False},
    "odd sizes": {"n_embd": 35, "n_head": 5, "n_inner": 23, "n_layer": 3},
    "one wide head": {"n_embd": 136, "n_head": 1, "n_layer": 1},
    "unscaled": {"scale_attn_weights": False, "layer_norm_epsilon": 0.01},
    "scaled by depth": {"scale_attn_by_inverse_layer_idx": True, "reorder_and_upcast_attn": True},
    **{name: {"activation_function": name} for name in ("gelu", "gelu_fast", "relu", "silu")},
}


@pytest.mark.parametrize("case", CONFIGS)
def test_configs(yoke, tmp_path, case):
    model = make_tiny_model(tmp_path / "model", **CONFIGS[case])
    spread = CONFIGS[case].get("vocab_size", VOCAB_SIZE) // VOCAB_SIZE
    rows = [{"input_ids": [i * spread for i in row["input_ids"]]} for row in random_rows(40)]
    arguments = {"learning_rate": 1e-3, "max_steps": 10, "weight_decay": 0.1}
    run = yoke.train(model, rows, dropout=0, **arguments)
    trainer = oracle.train(model, rows, **arguments)
    assert_follows(run, trainer)
    assert_same_update(run, trainer, model)


def test_more_labels_than_one_chunk_of_the_head(yoke, tiny):
    rows, arguments = random_rows(240), {"per_device_train_batch_size": 120, "max_steps": 2}
    run = yoke.train(tiny, rows, dropout=0, micro_batch_tokens=10000, **arguments)
    assert_follows(run, oracle.train(tiny, rows, **arguments))


@pytest.mark.parametrize("site", ["embd_pdrop", "attn_pdrop", "resid_pdrop"])
def test_each_dropout_hurts_as_much_as_the_oracles(yoke, tmp_path, site):
    """The masks differ from PyTorch's, so only their average effect can be compared."""
    rows = [{"input_ids": [(7 * i + 3 * j) % 50 for j in range(20)]} for i in range(50)]
    model = make_tiny_model(tmp_path / "model", **oracle.NO_DROPOUT | {site: 0.4})
    trained = yoke.train(model, rows, dropout=0, learning_rate=5e-3, max_steps=40).folder
    run = yoke.train(trained, rows, learning_rate=0, global_batch_size=50, max_steps=40)

    reference = oracle.load_strictly(trained).train()
    with torch.no_grad():
        losses = torch.tensor([reference(**oracle.collate(rows)).loss for _ in range(40)])
    ours = torch.tensor(run.logged("loss"))
    error = losses.std() * (2 / len(losses)) ** 0.5
    assert losses.mean() - oracle.score(reference, rows) > 10 * error, "dropout must matter here"
    assert abs(ours.mean() - losses.mean()) < 4 * error
    assert 0.5 < ours.std() / losses.std() < 2


def test_evaluation(yoke, tiny, tmp_path):
    rows = random_rows(50, seed=1, masked=True)
    wanted = oracle.score(oracle.load(tiny), rows)
    for options in ({}, {"per_device_eval_batch_size": 3}, {"micro_batch_tokens": 1}):
        results = yoke.evaluate(tiny, rows, output_dir=tmp_path / "scores", **options)
        assert results == read_json(tmp_path / "scores/eval_results.json")
        assert results["eval_loss"] == approx(wanted, rel=1e-5)
        assert results["perplexity"] == approx(torch.tensor(wanted).exp().item(), rel=1e-4)
        assert results["eval_samples"] == 50


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({}, [7]),
        ({"eval_strategy": "steps", "eval_steps": 3, "eval_on_start": True}, [0, 3, 6, 7]),
        ({"evaluation_strategy": "steps", "logging_steps": 4}, [4, 7]),
        ({"eval_strategy": "epoch"}, [5, 7]),
    ],
)
def test_evaluation_during_training(yoke, tiny, options, steps):
    rows, held = random_rows(40, longest=20), random_rows(9, seed=1)
    run = yoke.train(tiny, rows, validation_file=yoke.file_for(held), max_steps=7, **options)
    assert [entry["step"] for entry in run.state["log_history"] if "eval_loss" in entry] == steps
    results = read_json(run.folder / "eval_results.json")
    wanted = oracle.score(oracle.load_strictly(run.folder), held)
    assert results["eval_loss"] == approx(wanted, rel=1e-5)
    assert json.loads(run.stdout) == read_json(run.folder / "train_results.json") | results
    assert run.weight_bytes() == yoke.train(tiny, rows, max_steps=7).weight_bytes()
