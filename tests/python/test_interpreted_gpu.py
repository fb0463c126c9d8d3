"""Whole runs on the PTX that nvcc made, as an H100 in bf16 and as a T4 in fp16."""

import re
import shutil
import subprocess

import pytest
import zoo
from pytest import approx
from reference import in_order
from support import ROOT, make_tiny_model
from transformers import AutoModelForCausalLM, AutoTokenizer

DISTILGPT2, RECIPES = "distilbert/distilgpt2", ROOT / "examples/recipes.txt"

# Each GPU's architecture, its default precision, and how far that may take a loss from fp32's.
GPUS = {"h100": ("sm_90", "bf16", 5e-3), "t4": ("sm_75", "fp16", 1e-3)}

# Between them, heads of each width that the tensor cores have kernels for. The small initial
# weights of T5 and mT5, and the large ones before Gemma's norms of the branches, keep
# their gradients within fp16 from the first step.
CHANGES = {
    "gpt2": {"n_embd": 128, "n_head": 2},
    "llama": {"head_dim": 64},
    "qwen3": {"head_dim": 128},
    "gemma2": {"initializer_range": 0.2},
    "gemma3_text": {"initializer_range": 0.2},
    "gemma4_text": {"initializer_range": 0.2, "hidden_size_per_layer_input": 32},
    "t5": {"d_kv": 64, "initializer_factor": 0.2},
    "mt5": {"d_kv": 16, "initializer_factor": 0.2},
}


def train_on(gpu, interpreted, model, data, reference, **options):
    """Every step must be taken, and must follow the reference's."""
    architecture, precision, bound = GPUS[gpu]
    env = {"YOKE_EMULATED_GPU": gpu, "YOKE_EMULATED_MEBIBYTES": 4096}
    run = interpreted.train(model, data, env=env, fp32=None, **options)
    assert architecture in run.stderr and f"precision  {precision}" in run.stderr
    assert "warning" not in run.stderr, run.stderr
    assert len(run.logged("loss")) == options["max_steps"]
    assert run.logged("loss") == approx(reference.logged("loss"), rel=bound)
    assert run.logged("grad_norm") == approx(reference.logged("grad_norm"), rel=10 * bound)
    return run


@pytest.mark.parametrize("family", [zoo.swept(family) for family in zoo.FAMILIES])
def test_each_family_follows_the_cpu(yoke, interpreted, tmp_path, family):
    model = zoo.make(tmp_path / "model", family, **CHANGES.get(family, {}))
    rows = zoo.rows_for(family, zoo.own_task(family), 3, longest=78)
    options = {"global_batch_size": 3, "max_steps": 2, "learning_rate": 1e-3, "weight_decay": 0.1}
    reference = yoke.train(model, rows, use_cpu=True, **options)
    for gpu in GPUS:
        train_on(gpu, interpreted, model, rows, reference, **options)


@pytest.mark.parametrize("width", ["load_in_4bit", "load_in_8bit"])
def test_a_quantized_model_follows_the_cpu(yoke, interpreted, tmp_path, width):
    model, rows = zoo.make(tmp_path / "model", "llama"), zoo.rows_for("llama", "clm", 3)
    options = {"global_batch_size": 3, "max_steps": 2, "learning_rate": 1e-3}
    options |= {"use_peft": True, width: True, "use_bnb_nested_quant": width == "load_in_4bit"}
    reference = yoke.train(model, rows, use_cpu=True, **options)
    for gpu in GPUS:
        train_on(gpu, interpreted, model, rows, reference, **options)


def test_an_adapter_on_quantized_experts_follows_the_cpu(yoke, interpreted, tmp_path):
    model, rows = zoo.make(tmp_path / "model", "qwen3_moe"), zoo.rows_for("qwen3_moe", "clm", 3)
    options = {"global_batch_size": 3, "max_steps": 2, "learning_rate": 1e-3, "load_in_4bit": True}
    options |= {"use_peft": True, "lora_target_modules": "all-linear"}
    reference = yoke.train(model, rows, use_cpu=True, **options)
    for gpu in GPUS:
        train_on(gpu, interpreted, model, rows, reference, **options)


def test_a_block_of_distilgpt2_follows_the_cpu_on_real_text(yoke, interpreted, tmp_path):
    """Real widths and weights, with only the part of the vocabulary that the text uses."""
    ids = AutoTokenizer.from_pretrained(DISTILGPT2)(RECIPES.read_text()[:2000]).input_ids[:192]
    used = sorted(set(ids))
    model = AutoModelForCausalLM.from_pretrained(DISTILGPT2, n_layer=1)
    model.transformer.wte.weight.data[: len(used)] = model.transformer.wte.weight.data[used]
    model.resize_token_embeddings(len(used))
    model.save_pretrained(folder := tmp_path / "model")
    rows = [{"input_ids": block} for block in in_order([used.index(i) for i in ids], 48)]
    options = {"global_batch_size": 2, "max_steps": 2, "learning_rate": 2e-4}
    reference = yoke.train(folder, rows, use_cpu=True, **options)
    for gpu in GPUS:
        train_on(gpu, interpreted, folder, rows, reference, **options)


def test_gpt2s_vocabulary_follows_the_cpu(yoke, interpreted, tmp_path):
    """Its size is odd, and a token's logits do not fit a T4's shared memory."""
    model = make_tiny_model(tmp_path / "model", vocab_size=50257, n_embd=16, n_head=1, n_layer=1)
    rows = [{"input_ids": [*range(start, 50257, 2513), 50256]} for start in range(2)]
    options = {"global_batch_size": 2, "max_steps": 2, "learning_rate": 1e-3}
    reference = yoke.train(model, rows, use_cpu=True, **options)
    for gpu in GPUS:
        train_on(gpu, interpreted, model, rows, reference, **options)


@pytest.mark.slow
@pytest.mark.timeout(900)  # it takes four minutes beside the other tests
def test_distilgpt2_follows_the_cpu_on_real_text(yoke, interpreted):
    """Its logits lie near -55, where bf16 is coarse, so a step needs hundreds of tokens."""
    options = {"block_size": 48, "global_batch_size": 8, "max_steps": 3, "learning_rate": 2e-4}
    reference = yoke.train(DISTILGPT2, RECIPES, use_cpu=True, **options)
    print("cpu", reference.logged("loss"), reference.logged("grad_norm"))
    shutil.rmtree(reference.folder)
    for gpu in GPUS:
        run = train_on(gpu, interpreted, DISTILGPT2, RECIPES, reference, **options)
        print(gpu, run.logged("loss"), run.logged("grad_norm"))
        shutil.rmtree(run.folder)


@pytest.mark.parametrize(
    ("gpu", "right", "wrong"),
    [
        pytest.param("t4", rb"bar\.sync\s+0;", b"", id="no barriers"),
        pytest.param("h100", rb"cp\.async\.wait_[^;]*;", b"", id="no wait for copies"),
        pytest.param("h100", rb"\.trans\.shared\.b16", b".shared.b16", id="no transposition"),
    ],
)
def test_a_fault_planted_in_the_ptx_fails_the_conformance_suite(
    interpreted, build_dir, tmp_path, gpu, right, wrong
):
    sound = interpreted.env["YOKE_CUDA_MODULE"].read_bytes()
    faulty, count = re.subn(right, lambda found: wrong.ljust(len(found[0])), sound)
    assert count > 0
    (module := tmp_path / "faulty.so").write_bytes(faulty)
    env = {"YOKE_CUDA_MODULE": module, "YOKE_EMULATED_GPU": gpu}
    env["LD_LIBRARY_PATH"] = build_dir / "tests/emulation/lib"
    with subprocess.Popen(
        [build_dir / "conformance", "cuda"],
        env=interpreted.environment(env),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as suite:
        has_failed = any(re.search("FAILED|out of bounds", line) for line in suite.stdout)
        suite.kill()
    assert has_failed
