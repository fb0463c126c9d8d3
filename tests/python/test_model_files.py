"""Models as `transformers` writes them, and back."""

import json
import shutil
import struct

import oracle
import pytest
import torch
from pytest import approx
from safetensors.torch import load_file, save_file
from support import make_tiny_model, random_rows, read_json

ROWS = random_rows(4)
UNCHANGED = {"max_steps": 1, "learning_rate": 0}


@pytest.fixture
def model(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "model")


def change_tensors(folder, change):
    path = folder / "model.safetensors"
    save_file(change(load_file(path)), path, {"format": "pt"})


def change_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(read_json(folder / "config.json") | changes))


def assert_equal_weights(model, wanted):
    torch.testing.assert_close(model.state_dict(), wanted.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("shard_size", ["40KB", "1GB"])
def test_types_and_shards_both_ways(yoke, tiny, tmp_path, dtype, shard_size):
    rounded = oracle.load(tiny).to(getattr(torch, dtype))
    rounded.save_pretrained(tmp_path / "theirs", max_shard_size=shard_size)
    read = yoke.train(tmp_path / "theirs", ROWS, **UNCHANGED)
    assert read_json(read.folder / "config.json")["dtype"] == "float32"
    assert_equal_weights(oracle.load_strictly(read.folder), rounded.float())

    options = {"output_dir": read.folder, "overwrite_output_dir": True, **UNCHANGED}
    yoke.train(tiny, ROWS, save_dtype=dtype, max_shard_size=shard_size, **options)
    files = list(read.folder.glob("*.safetensors"))
    assert len(files) > 2 if shard_size == "40KB" else len(files) == 1
    assert not (shard_size == "40KB" and (read.folder / "model.safetensors").exists())
    assert {t.dtype for f in files for t in load_file(f).values()} == {getattr(torch, dtype)}
    assert_equal_weights(oracle.load_strictly(read.folder), rounded.float())


WTE = "transformer.wte.weight"
SPELLINGS = {
    "no prefix, with masks": lambda tensors: {
        **{name.removeprefix("transformer."): t for name, t in tensors.items()},
        "h.0.attn.bias": torch.ones(1, 1, 8, 8, dtype=torch.bool),
        "h.0.attn.masked_bias": torch.tensor(-1e4),
    },
    "tied under the head's name": lambda t: {"lm_head.weight": t.pop(WTE)} | t,
    "tied and stored twice": lambda t: t | {"lm_head.weight": t[WTE].clone()},
    "a head of its own": lambda t: t | {"lm_head.weight": t[WTE].flip(0)},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_of_the_weights(yoke, model, spelling):
    change_tensors(model, SPELLINGS[spelling])
    run = yoke.train(model, ROWS, **UNCHANGED)
    assert "warning" not in run.stderr
    assert_equal_weights(oracle.load_strictly(run.folder), oracle.load(model))
    tied = read_json(run.folder / "config.json")["tie_word_embeddings"]
    assert tied == (spelling != "a head of its own")


def test_missing_and_unused_tensors_are_named(yoke, model):
    change_tensors(model, lambda t: {"score.weight": t.pop("transformer.ln_f.bias")} | t)
    stderr = yoke.train(model, ROWS, **UNCHANGED).stderr
    assert "start untrained: transformer.ln_f.bias" in stderr
    assert "1 of the tensors in" in stderr and "score.weight" in stderr


def test_configs_with_other_names_and_without_defaults(yoke, model):
    wanted = yoke.evaluate(model, ROWS)["eval_loss"]
    config = {"model_type": "gpt2", "vocab_size": 257, "hidden_size": 48, "torch_dtype": "float16"}
    config |= {"num_attention_heads": 3, "num_hidden_layers": 2, "max_position_embeddings": 80}
    (model / "config.json").write_text(json.dumps(config | {"note": "kept"}))
    assert yoke.evaluate(model, ROWS)["eval_loss"] == wanted
    saved = read_json(yoke.train(model, ROWS, **UNCHANGED).folder / "config.json")
    assert (saved["note"], saved["torch_dtype"]) == ("kept", "float32")


def test_random_weights_are_drawn_as_the_oracles(yoke, tmp_path):
    source = make_tiny_model(tmp_path / "source", n_embd=192, initializer_range=0.05)
    run = yoke.train(None, ROWS, config_name=source / "config.json", **UNCHANGED)
    ours = oracle.load_strictly(run.folder)
    for name, wanted in type(ours)(ours.config).state_dict().items():
        found = ours.state_dict()[name]
        assert found.std().item() == approx(wanted.std().item(), rel=0.04), name
        assert found.mean().item() == approx(wanted.mean().item(), abs=0.003), name
    blocks = [block.mlp.c_fc.weight.flatten() for block in ours.transformer.h]
    assert abs(torch.corrcoef(torch.stack(blocks))[0, 1]) < 0.02


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "mamba"}, 'model type "mamba" is not supported'),
        ({"activation_function": "mish"}, '"activation_function" is "mish"'),
        ({"add_cross_attention": True}, "add_cross_attention"),
        ({"quantization_config": {}}, "quantized"),
        ({"n_head": 5}, "multiple of the number of heads"),
        ({"n_layer": -1}, '"n_layer" must be a whole number'),
        ({"attn_pdrop": "high"}, '"attn_pdrop" must be a number'),
        ({"n_positions": 90}, '"transformer.wpe.weight" is [80, 48], but'),
    ],
)
def test_bad_configs(yoke, model, changes, words):
    change_config(model, **changes)
    error = yoke.error("eval", model_name_or_path=model, validation_file=yoke.file_for(ROWS))
    assert words in error and "config.json" in error


def with_header(data, change):
    (length,) = struct.unpack("<Q", data[:8])
    header = json.loads(data[8 : 8 + length])
    change(header[WTE])
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data[8 + length :]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-1], "is truncated"),
        (lambda data: data[:40], "is truncated"),
        (lambda data: data + b"x", "follow its last tensor"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: b"\xff" * 64, "not a safetensors file"),
        (lambda data: with_header(data, lambda t: t.update(shape=[2**62, 4])), "no valid shape"),
        (lambda data: with_header(data, lambda t: t.update(shape=[1])), "disagrees with its shape"),
        (lambda data: with_header(data, lambda t: t.update(dtype="I32")), "is I32"),
    ],
)
def test_damaged_weights(yoke, model, damage, words):
    path = model / "model.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    error = yoke.error("eval", model_name_or_path=model, validation_file=yoke.file_for(ROWS))
    assert str(path) in error and words in error


def test_weights_that_cannot_be_used(yoke, model):
    options = {"model_name_or_path": model, "validation_file": yoke.file_for(ROWS)}
    change_tensors(model, lambda tensors: {"other": tensors[WTE]})
    assert "has none of the tensors of a gpt2 model" in yoke.error("eval", **options)
    (model / "model.safetensors").rename(model / "pytorch_model.bin")
    assert "pytorch_model.bin is not weights" in yoke.error("eval", **options)
    index = {"weight_map": {WTE: "../model.safetensors"}}
    (model / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "points outside its folder" in yoke.error("eval", **options)
