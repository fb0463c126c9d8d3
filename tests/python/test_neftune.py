"""NEFTune: PyTorch gives the same steps with the same noise, which no cut of a step changes."""

import shutil

import numpy as np
import pytest
import torch
import zoo
from pytest import approx
from reference import fold, logged
from transformers import default_data_collator
from transformers.integrations.neftune import neftune_post_forward_hook

import yoke as yk

ALPHA = 8
NOISE_STREAM = 5


def uniform(step, is_decoder, shape, first_position=0, seed=42):
    """The engine's numbers from -1 to 1, for a step's padded batch."""
    rows, length, width = shape
    key = fold(seed, NOISE_STREAM, step, is_decoder)
    positions = range(first_position, first_position + length)
    lines = [[fold(key, place << 32, i) % 2**32 for i in positions] for place in range(rows)]
    columns = np.arange(width, dtype=np.uint32)
    bits = columns // 2 * np.uint32(0x9E3779B9) + np.array(lines, np.uint32)[..., None]
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        bits = (bits ^ bits >> shift) * np.uint32(factor)
    return torch.tensor((np.where(columns % 2, bits & 0xFFFF, bits >> 16) + 0.5) / 2**15 - 1)


def add_noise(embedding, monkeypatch, is_decoder=False, first_position=0):
    """The hook of `transformers` sets the magnitude, and the engine's numbers replace its draws."""
    steps = iter(range(zoo.SETTINGS["max_steps"]))

    def draw(tensor, low, high):
        assert low == -high
        return (high * uniform(next(steps), is_decoder, tensor.shape, first_position)).float()

    def hook(module, inputs, output):
        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "uniform_", draw)
            return neftune_post_forward_hook(module.train(), inputs, output)

    embedding.neftune_noise_alpha = ALPHA
    return embedding.register_forward_hook(hook)


@pytest.mark.parametrize(
    ("family", "task"),
    [
        *[
            (name, None)
            for name in ("gpt2", "llama", "bert", "t5", "gemma4_text", "granite", "marian")
        ],
        ("bart", "classification"),
    ],
)
def test_steps_follow_pytorch_given_the_same_noise(yoke, tmp_path, monkeypatch, family, task):
    task = task or zoo.own_task(family)
    folder, rows = zoo.make(tmp_path / "model", family, task), zoo.rows_for(family, task)
    options = zoo.SETTINGS | {"validation_file": yoke.file_for(rows[:6])}
    run = yoke.train(folder, rows, neftune_noise_alpha=ALPHA, **options)

    model = zoo.load(folder, task)
    assert run.logged("loss")[0] != approx(zoo.score(model, rows[:4]), rel=1e-3)
    if model.config.is_encoder_decoder:
        offset = 2 if family == "bart" else 0
        hooks = [add_noise(model.get_encoder().embed_tokens, monkeypatch, first_position=offset)]
        hooks += [add_noise(model.get_decoder().embed_tokens, monkeypatch, True, offset)]
    else:
        hooks = [add_noise(model.get_input_embeddings(), monkeypatch)]
    zoo.assert_follows(run, model, rows, zoo.load(run.folder, task))
    for hook in hooks:
        hook.remove()
    assert run.logged("eval_loss") == approx([zoo.score(model, rows[:6])], rel=1e-4)


def test_the_noise_is_uniform_and_independent():
    """Of the numbers that the test above shows the engine to use."""
    noise = torch.stack([uniform(*key, (8, 40, 128)) for key in ((0, 0), (1, 0), (0, 1))])
    counts, wanted = torch.histc(noise, 32, -1, 1), noise.numel() / 32
    assert noise.abs().max() < 1
    assert ((counts - wanted) ** 2 / wanted).sum() < 61  # chi-squared's 99.9th percentile
    for axis in range(4):  # steps and stacks, rows, positions, columns
        correlation = 3 * (noise * noise.roll(1, axis)).mean()
        assert abs(correlation) < 4 / noise.numel() ** 0.5


@pytest.mark.parametrize(
    ("family", "training"),
    [("mt5", {}), ("llama", {"use_peft": True, "lora_layers_to_transform": 1})],
)
def test_no_cut_changes_the_noise(yoke, tmp_path, family, training):
    """Under that adapter, the embedding and the first block have no backward pass."""
    task = zoo.own_task(family)
    folder, rows = zoo.make(tmp_path / "model", family), zoo.rows_for(family, task, count=16)
    options = {"max_steps": 6, "global_batch_size": 6, "learning_rate": 1e-3} | training
    options |= {"train_file": yoke.file_for(rows), "use_cpu": True}
    quiet = yoke.train(folder, None, **options)
    options["neftune_noise_alpha"] = ALPHA
    run = yoke.train(folder, None, save_steps=4, **options)
    assert run.logged("loss") != approx(quiet.logged("loss"), rel=1e-4)
    for cut in (
        {"micro_batch_tokens": 1, "gradient_checkpointing": True},
        {"num_processes": 3, "zero_stage": 3},
        {"num_processes": 2, "device_map": "auto", "micro_batch_tokens": 60},
    ):
        other = yoke.train(folder, None, **options | cut)
        assert other.logged("loss") == approx(run.logged("loss"), rel=1e-5), cut
        assert other.logged("grad_norm") == approx(run.logged("grad_norm"), rel=1e-4), cut

    start = shutil.copytree(run.folder / "checkpoint-4", tmp_path / "start")
    resumed = yoke.train(folder, None, resume_from_checkpoint=start, **options)
    assert resumed.weight_bytes() == run.weight_bytes()


def test_a_gpu_draws_the_same_noise(yoke, emulated, tmp_path):
    folder, rows = zoo.make(tmp_path / "model", "llama"), zoo.rows_for("llama", "clm", 4, longest=9)
    options = {"max_steps": 2, "neftune_noise_alpha": ALPHA}
    on_gpu = emulated.train(folder, rows, **options)
    on_cpu = yoke.train(folder, rows, use_cpu=True, **options)
    assert "self-test  passed" in on_gpu.stderr
    assert on_gpu.logged("loss") == approx(on_cpu.logged("loss"), rel=1e-5)


def own_loss(outputs, labels, num_items_in_batch):
    logits = outputs.logits[:, :-1].flatten(0, 1)
    return torch.nn.functional.cross_entropy(logits, labels[:, 1:].flatten())


@pytest.mark.parametrize("way", ["collator", "own loss", "padded rows"])
def test_a_script_gets_the_noise_of_its_padded_step(tmp_path, monkeypatch, way):
    """A step has two batches here, and one in PyTorch."""
    folder, rows = zoo.make(tmp_path / "model", "llama"), zoo.rows_for("llama", "clm")
    given = {"data_collator": zoo.collate, "train_dataset": rows}
    if way == "own loss":
        given["compute_loss_func"] = own_loss
    if way == "padded rows":
        all_rows = zoo.collate(rows)
        padded = [{key: all_rows[key][i].tolist() for key in all_rows} for i in range(len(rows))]
        given = {"data_collator": default_data_collator, "train_dataset": padded}
        monkeypatch.setattr(zoo, "collate", lambda rows, pad: default_data_collator(rows))
    settings = zoo.SETTINGS | {"global_batch_size": None, "neftune_noise_alpha": ALPHA}
    settings |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    args = yk.TrainingArguments(tmp_path, use_cpu=True, logging_steps=1, **settings)
    trainer = yk.Trainer(zoo.load(folder, "clm"), args, **given)
    trainer.train()

    model = zoo.load(folder, "clm")
    add_noise(model.get_input_embeddings(), monkeypatch)
    assert logged(trainer.state) == approx(zoo.train(model, given["train_dataset"])[0], rel=1e-5)
