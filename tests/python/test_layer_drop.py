"""LayerDrop follows PyTorch when that is given the engine's draws, and is the same on any ranks."""

import jobs
import pytest
import reference
import torch
import zoo
from pytest import approx

QUIET = {"dropout": 0.0, "attention_dropout": 0.0}
RATES = {"encoder_layerdrop": 0.4, "decoder_layerdrop": 0.6}
SETTINGS = {key: value for key, value in zoo.SETTINGS.items() if key != "dropout"}
STEPS = range(SETTINGS["max_steps"])


def draw(step, block, seed=42):
    return (reference.fold(seed, 6, step, block) >> 11) / 2**53


def drop_as_the_engine_does(model, monkeypatch, blocks):
    """Keeps the model in training mode, in which it draws a number for each block."""
    draws = iter([draw(step, block) for step in STEPS for block in range(blocks)])
    monkeypatch.setattr(torch, "rand", lambda _: torch.tensor(next(draws)))
    monkeypatch.setattr(model, "eval", model.train)
    return model


def test_the_draws_cover_the_edges():
    dropped = [[draw(step, block) < (0.4, 0.6)[block // 2] for block in range(4)] for step in STEPS]
    assert any(dropped[0]), "a block's first update comes late"
    assert any(all(step[2:]) for step in dropped), "the encoder gets no gradient"
    assert {tuple(step[2:]) for step in dropped} >= {(True, False), (False, True)}


@pytest.mark.parametrize(
    ("family", "task", "options"),
    [
        ("bart", "seq2seq", {"micro_batch_tokens": 60}),
        ("bart", "classification", {"gradient_checkpointing": True}),
        ("m2m_100", "seq2seq", {}),
    ],
)
def test_a_dropped_block_keeps_its_weights_and_state(
    yoke, tmp_path, monkeypatch, family, task, options
):
    folder = zoo.make(tmp_path / "model", family, task, **QUIET | RATES)
    rows = zoo.rows_for(family, task)
    run = yoke.train(folder, rows, validation_file=yoke.file_for(rows[:9]), **SETTINGS | options)
    saved = zoo.load(run.folder, task)
    assert run.logged("eval_loss") == approx([zoo.score(saved, rows[:9])], rel=1e-5)
    model = drop_as_the_engine_does(zoo.load(folder, task), monkeypatch, blocks=4)
    zoo.assert_follows(run, model, rows, saved)


@pytest.fixture(scope="module")
def m2m(tmp_path_factory):
    return zoo.make(tmp_path_factory.mktemp("m2m"), "m2m_100", activation_dropout=0.1, **RATES)


def test_any_ranks_drop_the_same_blocks(yoke, m2m):
    rows = zoo.rows_for("m2m_100", "seq2seq")
    options = {key: value for key, value in jobs.SETTINGS.items() if key != "dropout"}
    alone = yoke.train(m2m, rows, **options)
    for way in jobs.WAYS.values():
        jobs.assert_same(yoke.train(m2m, rows, num_processes=3, **way, **options), alone)


def test_a_resumed_run_knows_the_missed_updates(yoke, m2m):
    rows = zoo.rows_for("m2m_100", "seq2seq")
    whole = yoke.train(m2m, rows, save_steps=5, **SETTINGS)
    checkpoint = whole.folder / "checkpoint-5"
    assert "missed_updates" in (checkpoint / "yoke_run.json").read_text()
    resumed = yoke.train(m2m, rows, resume_from_checkpoint=checkpoint, **SETTINGS)
    assert resumed.weight_bytes() == whole.weight_bytes()


@pytest.mark.parametrize(
    ("family", "options", "bound"),
    [("m2m_100", {"gradient_checkpointing": True}, 1e-5), ("bart", {"bf16": True}, 5e-3)],
)
def test_a_gpu_matches_the_cpu(yoke, emulated, tmp_path, family, options, bound):
    folder = zoo.make(tmp_path / "model", family, decoder_attention_heads=2, **RATES)
    rows, shared = zoo.rows_for(family, "seq2seq", 3, longest=14), {"max_steps": 4}
    run = emulated.train(folder, rows, **shared, **options)
    wanted = yoke.train(folder, rows, use_cpu=True, **shared)
    assert "cuda:0" in run.stderr
    assert run.logged("loss") == approx(wanted.logged("loss"), rel=bound)
    assert run.logged("grad_norm") == approx(wanted.logged("grad_norm"), rel=10 * bound)
    search = {"num_beams": 2, "max_new_tokens": 3}
    assert emulated.predict(folder, rows, **search) == yoke.predict(folder, rows, **search)
