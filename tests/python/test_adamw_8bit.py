"""8-bit AdamW from the command, and the rows of a table that an update passes over."""

import json

import pytest
import torch
import xxhash
import zoo
from jobs import SETTINGS, WAYS, tensors_in
from pytest import approx
from safetensors.torch import load_file
from support import read_json, slow_but

EIGHT_BITS = SETTINGS | {"optim": "adamw_8bit"}
# Packed matrices then end within blocks and keep fp32 moments, beside others in 8 bits.
NARROW = {"hidden_size": 36, "num_attention_heads": 3, "num_key_value_heads": 1}


def distance(ours, wanted, start):
    """Between two runs' weights, as a share of the way that they have come."""
    ours, wanted, start = (zoo.comparable(tensors_in(f)) for f in (ours, wanted, start))
    apart = sum((ours[name] - tensor).square().sum() for name, tensor in wanted.items())
    return (apart / sum((start[name] - t).square().sum() for name, t in wanted.items())).sqrt()


def state_in(run, step):
    return load_file(run.folder / f"checkpoint-{step}/optimizer.safetensors")


@pytest.mark.parametrize("family", ["gpt2", "qwen3", "bert", "t5"])
def test_it_stays_close_to_adamw(yoke, tmp_path, family):
    model = zoo.make(tmp_path / "model", family)
    rows, options = zoo.rows_for(family, zoo.own_task(family)), EIGHT_BITS | {"max_steps": 20}
    ours, exact = (
        yoke.train(model, rows, **options),
        yoke.train(model, rows, **options | {"optim": None}),
    )
    assert ours.logged("loss") == approx(exact.logged("loss"), rel=1e-3)
    assert 0 < distance(ours.folder, exact.folder, model) < 0.05


def test_its_names_are_one_optimizer(yoke, tiny):
    names = ("adamw_8bit", "adamw_bnb_8bit", "paged_adamw_8bit", "adamw_torch_8bit", "adamw_torch")
    rows = zoo.rows_for("gpt2", "clm")
    runs = [yoke.train(tiny, rows, **SETTINGS, optim=name).weight_bytes() for name in names]
    assert [run == runs[0] for run in runs] == [True, True, True, True, False]


@pytest.mark.parametrize("options", [{}, {"use_peft": True}], ids=str)
def test_it_keeps_two_bytes_a_weight_in_memory_and_on_disk(yoke, tmp_path, options):
    model = zoo.make(tmp_path / "model", "llama", hidden_size=128, vocab_size=1024)
    rows, options = zoo.rows_for("llama", "clm"), EIGHT_BITS | options
    run, plan = yoke.train(model, rows, **options, save_steps=5), yoke.plan(model, rows, **options)
    weights = sum(tensor.numel() for tensor in tensors_in(run.folder).values())
    state = state_in(run, 5)
    saved = sum(tensor.nbytes for tensor in state.values())
    assert 2 * weights < saved < 2.1 * weights
    assert plan["optimizer_bytes"] == approx(saved, rel=0.02)
    assert plan["checkpoint_bytes"] == approx(4 * weights + saved, rel=0.01)
    for name, tensor in state.items():
        assert tensor.dtype == (torch.float32 if "norm" in name else torch.uint8)


def test_the_saved_moments_decode_as_the_manual_says(yoke, tiny):
    rows, options = zoo.rows_for("gpt2", "clm"), EIGHT_BITS | {"max_steps": 1, "save_steps": 1}
    ours, exact = (
        state_in(yoke.train(tiny, rows, **options | {"optim": optim}), 1)
        for optim in ("adamw_8bit", "adamw_torch")
    )
    name = "transformer.h.0.mlp.c_fc.weight"
    blocks = ours[f"{name}.moments_8bit"]
    scales, codes = blocks[:, :8].contiguous().view(torch.float32), blocks[:, 8:].int()
    rank = codes[:, 0::2] + 1
    root = scales[:, :1] * (1 + rank % 16 / 16) * 2.0 ** (rank // 16 - 16)
    mean = scales[:, 1:] * (codes[:, 1::2] - 128) * root
    for found, key in ((root.square(), "exp_avg_sq"), (mean, "exp_avg")):
        wanted = exact[f"{name}.{key}"].view(-1, 128)
        assert (found - wanted).norm() < 0.08 * wanted.norm()


@pytest.mark.parametrize("family", slow_but(["qwen2"], ["qwen2", "bert", "t5"]))
def test_any_ranks_give_the_same_result_and_resume_each_other(yoke, tmp_path, family):
    model = zoo.make(tmp_path / "model", family, **NARROW if family == "qwen2" else {})
    rows = yoke.file_for(zoo.rows_for(family, zoo.own_task(family)))
    options = EIGHT_BITS | {"save_steps": 2}
    alone = yoke.train(model, rows, **options)
    checkpoint = alone.folder / "checkpoint-2"
    resumed = yoke.train(model, rows, **options, resume_from_checkpoint=checkpoint)
    assert resumed.weight_bytes() == alone.weight_bytes()
    for way in WAYS.values():
        # Each saves the moments of a run on other ranks, and its own.
        run = yoke.train(model, rows, **options, **way, num_processes=3)
        later = yoke.train(
            model,
            rows,
            **options,
            **way,
            num_processes=2,
            resume_from_checkpoint=run.folder / "checkpoint-2",
        )
        for other in (run, later):
            assert other.logged("loss") == approx(alone.logged("loss"), rel=1e-5)
            assert distance(other.folder, alone.folder, model) < 2e-3
            found, wanted = state_in(other, 4), state_in(alone, 4)
            assert {n: t.shape for n, t in found.items()} == {n: t.shape for n, t in wanted.items()}
            codes = [n for n in wanted if n.endswith("_8bit")]
            same = torch.cat([(found[n] == wanted[n])[:, 8:].flatten() for n in codes])
            assert same.float().mean() > 0.98


def test_another_optimizer_or_format_is_refused(yoke, tiny, tmp_path):
    rows = yoke.file_for(zoo.rows_for("gpt2", "clm"))
    options = SETTINGS | {"model_name_or_path": tiny, "train_file": rows}
    options |= {"output_dir": tmp_path / "resumed"}
    for before, now in (("adamw_torch", "adamw_8bit"), ("adamw_8bit", "adamw_torch")):
        checkpoint = (
            yoke.train(tiny, rows, **SETTINGS, optim=before, save_steps=2).folder / "checkpoint-2"
        )
        error = yoke.error("train", **options, optim=now, resume_from_checkpoint=checkpoint)
        assert "optim" in error and "adamw_8bit" in error
    yoke("train", **options, optim="paged_adamw_8bit", resume_from_checkpoint=checkpoint)

    record = read_json(checkpoint / "yoke_run.json") | {"moments_8bit_version": 2}
    (checkpoint / "yoke_run.json").write_text(json.dumps(record))
    manifest = read_json(checkpoint / "yoke_checkpoint.json")
    manifest["xxh128"]["yoke_run.json"] = xxhash.xxh128_hexdigest(json.dumps(record).encode())
    (checkpoint / "yoke_checkpoint.json").write_text(json.dumps(manifest))
    options["output_dir"] = tmp_path / "newer"
    error = yoke.error("train", **options, optim="adamw_8bit", resume_from_checkpoint=checkpoint)
    assert "have format 2" in error


@pytest.mark.parametrize("weight_decay", [0, 0.1])
@pytest.mark.parametrize("optim", ["adamw_torch", "adamw_8bit"])
def test_rows_that_get_their_first_gradient_late(yoke, tmp_path, optim, weight_decay):
    """Each step looks up tokens that no earlier one has, and most tokens are never looked up."""
    model = zoo.make(tmp_path / "model", "bert", "classification", hidden_size=48)
    rows = [{"input_ids": [1, 5 + 4 * i, 6 + 4 * i], "labels": i % 3} for i in range(40)]
    options = zoo.SETTINGS | {"optim": optim, "weight_decay": weight_decay, "save_steps": 5}
    file = yoke.file_for(rows)
    run = yoke.train(model, file, **options, use_cpu=True)
    resumed = yoke.train(
        model, file, **options, use_cpu=True, resume_from_checkpoint=run.folder / "checkpoint-5"
    )
    assert resumed.weight_bytes() == run.weight_bytes()

    def optimizer(groups, rate, **_):
        return torch.optim.AdamW(groups, rate, weight_decay=weight_decay)

    exact, name = zoo.load(model, "classification"), "bert.embeddings.word_embeddings.weight"
    _, norms = zoo.train(exact, rows, optimizer=optimizer)
    start, found, wanted = (
        tensors_in(model)[name],
        tensors_in(run.folder)[name],
        exact.state_dict()[name],
    )
    assert run.logged("grad_norm") == approx(norms, rel=1e-4 if optim == "adamw_torch" else 1e-2)
    assert ((found - wanted).norm(dim=1) <= 0.05 * (start - wanted).norm(dim=1)).all()
