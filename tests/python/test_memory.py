"""The plan beside the memory that a process really takes, and what happens when that is short."""

import json
import random
import re
import subprocess
import sys

import pytest
import quantized
import transformers as hf
import zoo
from pytest import approx
from support import byte_tokenizer, make_tiny_model, random_rows

MIB = 1 << 20

# A child's peak starts at its parent's size, so a small parent stands between.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def peak_of(yoke, name, **options):
    command = [sys.executable, "-c", MEASURE, *yoke.command(name, use_cpu=True, **options)]
    process = subprocess.run(command, cwd=yoke.folder, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    *results, kibibytes = process.stdout.splitlines()
    return 1024 * int(kibibytes), json.loads("".join(results))


def advice_in(error):
    found = re.search(r"it would fit, in .*, with (.*)", error)
    return found[1].split() if found else None


def test_the_plan_and_the_measured_peak(yoke, tmp_path):
    model = make_tiny_model(tmp_path / "model", n_embd=128, n_head=2, n_layer=24, n_positions=1024)
    rng = random.Random(0)
    rows = [{"input_ids": [rng.randrange(257) for _ in range(512)]} for _ in range(4)]
    options = {"model_name_or_path": model, "train_file": yoke.file_for(rows), "max_steps": 2}
    options |= {"global_batch_size": 2, "overwrite_output_dir": True}
    outcomes = []
    for changes in (
        {},
        {"save_steps": 1},
        {"gradient_checkpointing": True},
        {"max_memory": "250MiB"},
        {"max_memory": "140MiB"},
    ):
        plan = json.loads(yoke("plan", use_cpu=True, **options, **changes).stdout)
        peak, results = peak_of(yoke, "train", **options, **changes)
        assert plan["peak_bytes"] == approx(peak, rel=0.1), changes
        outcomes.append((peak / MIB, plan["recomputes"], results["train_loss"]))
    peaks, recomputes, losses = zip(*outcomes, strict=True)
    assert recomputes == (False, False, True, False, True)
    assert peaks[2] < 0.6 * peaks[0] and peaks[4] <= 140 < peaks[3] <= 250 < peaks[0]
    assert losses == approx([losses[0]] * 5, rel=1e-6)


@pytest.mark.parametrize("family", zoo.FAMILIES)
def test_recomputing_changes_no_bit(yoke, tmp_path, family):
    model, rows = (
        zoo.make(tmp_path / "model", family),
        zoo.rows_for(family, zoo.own_task(family), 8),
    )
    for options in ({}, {"use_peft": True, "lora_target_modules": "all-linear", "fp16": True}):
        options |= {"micro_batch_tokens": 100, "learning_rate": 1e-3}
        usual = yoke.train(model, rows, **options)
        lean = yoke.train(model, rows, gradient_checkpointing=True, **options)
        assert "recomputing" in lean.stderr and lean.weight_bytes() == usual.weight_bytes()


def test_what_cannot_fit_is_said_before_step_1(yoke, tmp_path):
    model = make_tiny_model(tmp_path / "model", n_embd=256, n_head=2, n_layer=8)
    options = {"model_name_or_path": model, "train_file": yoke.file_for(random_rows(4))}
    options |= {"use_cpu": True, "max_memory": "100MiB"}
    for command in ("plan", "train"):
        error = yoke.error(command, status=1, **options)
        assert re.search(r"1[1-9]\d MiB is needed and 100 MiB is free", error)
        assert "--max_memory" in error
    yoke("train", *advice_in(error), **options)
    assert "for the weights" in yoke.error("plan", status=1, **options | {"max_memory": "30MiB"})


LLAMA_8B = {"vocab_size": 128256, "hidden_size": 4096, "intermediate_size": 14336}
LLAMA_8B |= {"num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8}
QWEN3_14B = {"vocab_size": 151936, "hidden_size": 5120, "intermediate_size": 17408}
QWEN3_14B |= {"num_hidden_layers": 40, "num_attention_heads": 40, "num_key_value_heads": 8}
QLORA = {"use_peft": True, "load_in_4bit": True, "lora_target_modules": "all-linear"}


@pytest.fixture(scope="module")
def llama_8b(tmp_path_factory):
    return quantized.write_hollow_model(tmp_path_factory.mktemp("8b"), hf.LlamaConfig(**LLAMA_8B))


def test_llama_8b_in_4_bits_fits_7_gibibytes(emulated, llama_8b):
    """On a GPU, since a plan for the CPU depends on what this machine has free."""
    options = QLORA | {"max_memory": "7GiB", "env": {"YOKE_EMULATED_MEBIBYTES": 81920}}
    plan = emulated.plan(llama_8b, random_rows(1), **options)
    assert 5.5 * 2**30 < plan["weight_bytes"] < plan["peak_bytes"] <= 7 * 2**30


def test_qwen3_14b_in_4_bits_fits_a_t4(emulated, tmp_path):
    model = quantized.write_hollow_model(tmp_path / "model", hf.Qwen3Config(**QWEN3_14B))
    env = {"YOKE_EMULATED_GPU": "t4", "YOKE_EMULATED_MEBIBYTES": 14800}  # what a real one has free
    rows = [{"input_ids": list(range(2048))}] * 8
    plan = emulated.plan(model, rows, fp32=None, env=env, **QLORA)
    assert plan["precision"] == "fp16" and plan["cut_rows"] == 0 and plan["pass_tokens"] >= 2047


@pytest.mark.parametrize(
    ("gibibytes", "given", "advice"),
    [
        (110, "", "--optim adamw_8bit"),
        (80, "", "--optim adafactor"),
        (24, "", "--use_peft"),
        (12, "", "--use_peft --load_in_8bit"),
        (8, "--use_peft --load_in_8bit", "--load_in_8bit false --load_in_4bit"),
        (6.05, "--use_peft --load_in_4bit", "--use_bnb_nested_quant"),
        (4, "", None),
    ],
)
def test_the_error_names_the_options_that_fit(emulated, llama_8b, gibibytes, given, advice):
    options = {"model_name_or_path": llama_8b, "train_file": emulated.file_for(random_rows(1))}
    options |= {"fp32": None, "env": {"YOKE_EMULATED_MEBIBYTES": int(gibibytes * 1024)}}
    error = emulated.error("plan", *given.split(), status=1, **options)
    assert advice_in(error) == (advice and advice.split()), error
    if advice:
        emulated("plan", *given.split(), *advice.split(), **options)
    else:
        assert "No optimizer or quantization would make it fit" in error


@pytest.mark.parametrize("command", ["eval", "predict", "generate"])
def test_a_model_that_is_only_run_gets_advice_too(yoke, tmp_path, command):
    sizes = LLAMA_8B | {"vocab_size": 257, "hidden_size": 512, "intermediate_size": 2048}
    config = hf.LlamaConfig(**sizes | {"num_hidden_layers": 8})
    byte_tokenizer().save_pretrained(quantized.write_hollow_model(tmp_path / "model", config))
    data = {"eval": "validation_file", "predict": "test_file", "generate": "prompt"}[command]
    options = {data: "a" if command == "generate" else yoke.file_for(random_rows(1, longest=9))}
    options |= {"model_name_or_path": tmp_path / "model", "max_new_tokens": 1}
    options |= {"use_cpu": True, "max_memory": "110MiB"}
    advice = advice_in(yoke.error(command, status=1, **options))
    assert advice in (["--load_in_8bit"], ["--load_in_4bit"])
    yoke(command, *advice, **options)

    # Only `eval` reads its rows before the weights.
    start = "No" if command == "eval" else "With a row of 1,024 tokens, no"
    error = yoke.error(command, status=1, **options | {"max_memory": "32MiB"})
    assert f". {start} quantization would make it fit" in error


@pytest.mark.parametrize("name", ["memory.max", "memory/memory.limit_in_bytes"])
def test_a_cgroups_limit_holds(yoke, tiny, tmp_path, name):
    (tmp_path / "memory").mkdir()
    (tmp_path / name).write_text(f"{36 * MIB}\n")
    options = {"use_cpu": True, "global_batch_size": 40, "env": {"OMP_NUM_THREADS": 1}}
    free = yoke.plan(tiny, random_rows(40), **options)
    options["env"]["YOKE_CGROUP_ROOT"] = tmp_path
    held = yoke.plan(tiny, random_rows(40), **options)
    assert "36.0 MiB" in held["devices"][0] and held["pass_tokens"] < free["pass_tokens"]


def test_evaluation_does_not_grow_with_the_set(yoke, tmp_path):
    """Both sets fill the reader's buffers. Keeping the larger's logits would take 350 MiB."""
    model = zoo.make(
        tmp_path / "model",
        "bert",
        "token-classification",
        id2label={i: f"c{i}" for i in range(500)},
    )
    rows = zoo.rows_for("bert", "token-classification", 100)
    few, many = (
        peak_of(yoke, "eval", model_name_or_path=model, validation_file=yoke.file_for(rows * times))
        for times in (25, 100)
    )
    assert many[0] < few[0] + 16 * MIB and many[1]["eval_f1"] == approx(few[1]["eval_f1"])
