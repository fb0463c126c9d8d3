"""Models that bitsandbytes has quantized already: in files, and in a caller's memory."""

import json
import shutil
from ctypes import byref, c_void_p

import peft
import pytest
import quantized
import torch
import zoo
from pytest import approx
from quantized import FORMATS
from safetensors.torch import load_file, save_file
from support import read_json

from yoke._native.library import lib
from yoke._native.structs import ModelSource, RawSupplier, Supplier

LORA = zoo.SETTINGS | {"use_peft": True, "lora_target_modules": "all-linear", "max_steps": 3}
ROWS = zoo.rows_for("llama", "clm")
LAYER = "model.layers.1.mlp.up_proj"
STATE = f"{LAYER}.weight.quant_state.bitsandbytes__nf4"
pytestmark = pytest.mark.filterwarnings("ignore:.*(fan_in_fan_out|config file)")


@pytest.mark.parametrize(
    ("family", "task", "kind", "skipped", "storage"),
    [
        ("llama", "clm", "nf4", None, "uint8"),
        ("llama", "clm", "nested", "lm_head,k_proj,model.layers.0.mlp", "bfloat16"),
        ("llama", "clm", "int8", "v_proj", "uint8"),
        ("gpt2", "clm", "fp4", None, "float32"),
        ("gpt2", "clm", "int8", None, "uint8"),
        ("t5", "seq2seq", "nested", None, "uint8"),
        ("bert", "classification", "nf4", None, "uint8"),
    ],
)
def test_sharded_files_are_read_as_they_are(yoke, tmp_path, family, task, kind, skipped, storage):
    base, rows = zoo.make(tmp_path / "base", family, task), zoo.rows_for(family, task)
    options = FORMATS[kind] | {"llm_int8_skip_modules": skipped}
    model = quantized.load(base, task, options, bnb_4bit_quant_storage=storage)
    model.save_pretrained(folder := tmp_path / "quantized", max_shard_size="20KB")
    assert (folder / "model.safetensors.index.json").exists()
    wanted = quantized.dequantized(base, task, options)
    quantized.assert_loads_as(folder, wanted)

    run = yoke.train(folder, rows, **LORA)
    assert "warning" not in run.stderr
    score = zoo.score(peft.PeftModel.from_pretrained(wanted, run.folder), rows)
    # The adapter's notes turn the plain base into the same model.
    for other in (None, base):
        results = yoke.evaluate(run.folder, rows, base_model_name_or_path=other)
        assert results["eval_loss"] == approx(score, rel=1e-5)
    yoke("merge", model_name_or_path=run.folder, output_dir="merged", save_dtype="float32")
    assert "quantization_config" not in read_json(tmp_path / "merged/config.json")
    assert zoo.score(zoo.load(tmp_path / "merged", task), rows) == approx(score, rel=1e-5)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Folders: a plain Llama under "base", and its quantized forms."""
    folder = tmp_path_factory.mktemp("saved")
    zoo.make(folder / "base", "llama")
    for kind in ("nested", "int8"):
        quantized.load(folder / "base", "clm", FORMATS[kind]).save_pretrained(folder / kind)
    return folder


def test_codes_that_no_quantizer_would_choose_are_kept(saved, tmp_path):
    folder = shutil.copytree(saved / "nested", tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    tensors[f"{LAYER}.weight"] = tensors[f"{LAYER}.weight"] & 0x33 | 0x44
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    wanted = zoo.load(saved / "base", "clm")
    for name, values in quantized.weights_of(quantized.load(folder, "clm")).items():
        wanted.get_submodule(name).weight.data = values
    quantized.assert_loads_as(folder, wanted)
    (folder / "model.safetensors").unlink()
    torch.save(tensors, folder / "pytorch_model.bin")
    quantized.assert_loads_as(folder, wanted)


@pytest.mark.parametrize(
    ("family", "kind", "is_raw"),
    [("llama", "nested", True), ("gpt2", "int8", True), ("gpt2", "nested", False)],
)
def test_a_caller_supplies_the_entries_or_the_floats(tmp_path, family, kind, is_raw):
    base = zoo.make(tmp_path / "base", family)
    live = quantized.load(base, "clm", FORMATS[kind]) if is_raw else zoo.load(base, "clm")
    entries = {name.encode(): values.contiguous() for name, values in live.state_dict().items()}

    def supply(name, count, values, _):
        values[0] = entries[name].data_ptr() if entries[name].numel() == count else None
        return 0 if values[0] else -1

    def supply_raw(name, data, size, _):
        if name in entries:
            data[0], size[0] = entries[name].data_ptr(), entries[name].nbytes
        return 0

    source = ModelSource(supply=Supplier(supply), supply_raw=RawSupplier(supply_raw))
    lib.yoke_config_load(byref(config := c_void_p()), str(base), None)
    lib.yoke_config_set_source(config, byref(source))
    wanted = quantized.dequantized(base, "clm", FORMATS[kind])
    quantized.assert_loads_as(None, wanted, {} if is_raw else FORMATS[kind], config)
    lib.yoke_config_free(config)


def with_state(**changes):
    def change(state):
        text = json.dumps(json.loads(bytes(state.tolist())) | changes)
        return torch.tensor(list(text.encode()), dtype=torch.uint8)

    return change


@pytest.mark.parametrize(
    ("kind", "entry", "change", "words"),
    [
        ("nested", f"{LAYER}.weight", lambda values: values[:-1], "has 639 bytes"),
        ("nested", f"{LAYER}.weight.absmax", None, 'weight.absmax" is missing'),
        ("nested", f"{LAYER}.weight.quant_map", lambda values: values.int(), "not hold floats"),
        ("nested", f"{LAYER}.weight.nested_absmax", lambda values: values / 0, "is not finite"),
        ("nested", STATE, None, "has no quant_state"),
        ("nested", STATE, lambda values: values[:-2], "is not the JSON"),
        ("nested", STATE, with_state(shape=[32, 40]), "is [32, 40], but"),
        ("nested", STATE, with_state(blocksize=128), "in blocks of 128"),
        ("int8", f"{LAYER}.SCB", lambda values: values[1:], 'SCB" has 156 bytes'),
        ("int8", f"{LAYER}.SCB", None, "is I8"),
        ("int8", f"{LAYER}.weight", lambda values: values.T.contiguous(), "is [32, 40], but"),
        ("int8", f"{LAYER}.weight_format", lambda values: values + 2, "stored in tiles"),
    ],
)
def test_damage_is_named(emulated, saved, tmp_path, kind, entry, change, words):
    folder = shutil.copytree(saved / kind, tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    values = tensors.pop(entry)
    tensors |= {entry: change(values)} if change else {}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    options = {"model_name_or_path": folder, "validation_file": emulated.file_for(ROWS[:1])}
    error = emulated.error("eval", use_cpu=True, **options)
    assert words in error and LAYER in error


def test_options_cannot_quantize_it_again(yoke, saved):
    options = {"model_name_or_path": saved / "nested", "validation_file": yoke.file_for(ROWS[:2])}
    assert "quantized already" in yoke.error("eval", load_in_8bit=True, **options)
    other = yoke("eval", load_in_4bit=True, bnb_4bit_quant_type="fp4", **options)
    assert "stays in nf4 with nested scales" in other.stderr
    losses = [json.loads(run.stdout)["eval_loss"] for run in (other, yoke("eval", **options))]
    assert losses[0] == losses[1]
    assert "for plain weights, use" in yoke("eval", load_in_4bit=False, **options).stderr
    error = yoke.error("train", model_name_or_path=saved / "int8", train_file=yoke.file_for(ROWS))
    assert "add --use_peft" in error


@pytest.mark.parametrize("method", ["gptq", "awq", "fp8"])
def test_other_methods_are_refused_by_name(yoke, saved, tmp_path, method):
    config = read_json(saved / "base/config.json")
    config["quantization_config"] = {"quant_method": method}
    (tmp_path / "config.json").write_text(json.dumps(config))
    error = yoke.error("generate", model_name_or_path=tmp_path, prompt="a")
    assert f"quantized by {method}" in error
