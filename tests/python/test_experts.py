"""Mixtures of experts: their configs, the two layouts of their weights, LoRA and quantization."""

import json
import re

import peft
import pytest
import quantized
import torch
import transformers as hf
import wrapped
import zoo
from pytest import approx
from reference import assert_same_weights, logged
from safetensors.torch import load_file, save_file
from support import read_json
from test_families import check_training, edit_config
from test_lora import adapted, assert_merges, written_by_peft
from test_trainer_checkpoints import Case, assert_command_follows, assert_python_follows

import yoke as yk

MOE = "qwen3_moe"
ROWS = zoo.rows_for(MOE, "clm", longest=20)
BATCH = zoo.collate(ROWS[:3])
PIECE = "model.layers.1.mlp.experts.3.up_proj.weight"
pytestmark = pytest.mark.filterwarnings("ignore:.*config file")


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """Its first block is dense."""
    folder = tmp_path_factory.mktemp("experts")
    return zoo.make(folder, MOE, num_hidden_layers=3, mlp_only_layers=[0], norm_topk_prob=True)


AS_ON_THE_HUB = {"num_local_experts": ..., "num_experts": 5, "rope_parameters": ...}
AS_ON_THE_HUB |= {"rope_theta": 1e6, "rope_scaling": None, "max_window_layers": 48}
VARIANTS = {
    "the Hub's": ({"head_dim": 12, "norm_topk_prob": True}, AS_ON_THE_HUB),
    "sparse step": ({"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]}, {}),
    "idle experts": ({"num_experts": 70, "num_experts_per_tok": 1, "hidden_act": "gelu"}, {}),
    "all experts": ({"num_experts_per_tok": 5, "attention_bias": True}, {}),
    "no experts": ({"num_experts": 0}, {}),
    "window": ({"use_sliding_window": True, "sliding_window": 5}, {"max_window_layers": 1}),
    "no weight": ({}, {"output_router_logits": True, "router_aux_loss_coef": 0.0}),
}


@pytest.mark.parametrize("case", VARIANTS)
def test_variants(yoke, tmp_path, case):
    changes, edits = VARIANTS[case]
    folder = zoo.make(tmp_path / "model", MOE, **changes)
    edit_config(folder, edits)
    check_training(yoke, folder, MOE, "clm", ROWS)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_experts_per_tok": 6}, '"num_experts_per_tok" must be at most'),
        ({"mlp_only_layers": 1}, '"mlp_only_layers" must be a list'),
        ({"decoder_sparse_step": 0}, '"decoder_sparse_step" must be a whole number'),
        ({"num_local_experts": 6}, "[5, 32], but"),
        ({"moe_intermediate_size": 8}, 'gate_up_proj" is [5, 32, 32], but'),
    ],
)
def test_refused_configs(yoke, tmp_path, changes, message):
    edit_config(folder := zoo.make(tmp_path / "model", MOE), changes)
    files = {"model_name_or_path": folder, "validation_file": yoke.file_for(ROWS)}
    assert message in yoke.error("eval", **files)


def test_either_layout_is_read_and_the_hubs_is_saved(yoke, base, tmp_path):
    model, options = zoo.load(base, "clm"), {"max_steps": 2, "max_shard_size": "20KB"}
    model.save_pretrained(tmp_path / "stacked", save_original_format=False)
    model.save_pretrained(tmp_path / "shards", max_shard_size="5KB")
    assert PIECE not in load_file(tmp_path / "stacked/model.safetensors")
    runs = [yoke.train(tmp_path / name, ROWS, **options) for name in ("stacked", "shards")]
    assert runs[0].logged("loss") == runs[1].logged("loss")
    saved = read_json(runs[0].folder / "model.safetensors.index.json")["weight_map"]
    assert set(saved) == set(load_file(base / "model.safetensors"))
    assert_same_weights(*(zoo.load(run.folder, "clm").state_dict() for run in runs), 0)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda piece: None, "the weights lack"),
        (lambda piece: piece[1:], "fellow experts"),
        (lambda piece: piece.to(torch.uint8), "is quantized"),
    ],
)
def test_a_damaged_expert_is_named(yoke, tmp_path, damage, message):
    tensors = load_file(path := zoo.make(tmp_path / "model", MOE) / "model.safetensors")
    tensors[PIECE] = damage(tensors[PIECE])
    save_file({name: t for name, t in tensors.items() if t is not None}, path)
    error = yoke.error("eval", model_name_or_path=path.parent, validation_file=yoke.file_for(ROWS))
    assert message in error and PIECE in error


def test_new_weights_have_the_configs_spread(yoke, base):
    run = yoke.train(None, ROWS, config_name=base, max_steps=1, learning_rate=0)
    for name, weight in zoo.load(run.folder, "clm").named_parameters():
        if re.search("experts|gate.weight", name):
            assert weight.std().item() == approx(0.02, rel=0.2), name


def test_cuts_ranks_and_recomputation_change_nothing(yoke, base):
    """Each of the adapter's micro-batches leaves some experts idle."""
    options = {"use_peft": True, "lora_target_modules": "all-linear", "init_lora_weights": False}
    options |= zoo.SETTINGS | {"max_steps": 3, "load_in_4bit": True}
    alone = yoke.train(base, ROWS, **options)
    for way in (
        {"micro_batch_tokens": 2, "gradient_checkpointing": True},
        {"num_processes": 3, "zero_stage": 3},
        {"num_processes": 3, "device_map": "auto"},
    ):
        run = yoke.train(base, ROWS, use_cpu=True, **options, **way)
        for key in ("loss", "grad_norm"):
            assert run.logged(key) == approx(alone.logged(key), rel=1e-5), way
    assert yoke.train(base, ROWS, **options).logged("grad_norm") == alone.logged("grad_norm")


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_16_bits_follow_fp32(yoke, base, precision):
    wanted = yoke.train(base, ROWS, **zoo.SETTINGS)
    run = yoke.train(base, ROWS, **zoo.SETTINGS, fp32=None, **{precision: True})
    assert run.logged("loss") == approx(wanted.logged("loss"), rel=5e-3)


def test_adafactor_factors_each_expert(yoke, base):
    def optimizer(groups, rate, weight_decay):
        fixed = {"relative_step": False, "scale_parameter": False}
        return hf.optimization.Adafactor(groups, rate, weight_decay=weight_decay, **fixed)

    run = yoke.train(base, ROWS, optim="adafactor", **zoo.SETTINGS)
    saved = zoo.load(run.folder, "clm")
    zoo.assert_follows(run, zoo.load(base, "clm"), ROWS, saved, optimizer=optimizer)


def test_greedy_output(base):
    ids, how = torch.tensor([[0, 0, 5, 6], [7, 8, 9, 10]]), {"max_new_tokens": 12}
    wanted = zoo.load(base, "clm").generate(ids, attention_mask=ids > 0, **how)
    found = yk.AutoModel.from_pretrained(base).generate(ids, attention_mask=ids > 0, **how)
    assert found.tolist() == wanted.tolist()


PROJECTIONS = ["q_proj", "gate_proj", "up_proj", "down_proj"]
TARGETS = {
    "projections": {"target_modules": PROJECTIONS, "use_rslora": True},
    "one stack": {"target_parameters": ["mlp.experts.gate_up_proj"]},
    "the other": {"target_modules": ["down_proj"], "modules_to_save": ["gate"]},
    "patterns": {
        "target_modules": ["v_proj"],
        "target_parameters": ["gate_up_proj", "down_proj", "gate.weight"],
        "rank_pattern": {"down_proj": 1, "gate.weight": 2},
        "alpha_pattern": {"gate_up_proj": 3},
    },
    "whole experts": {"target_modules": ["v_proj"], "modules_to_save": ["experts"]},
}


def shapes_and_scales(model):
    shapes = {name: w.shape for name, w in model.named_parameters() if w.requires_grad}
    return shapes, {name: m.scaling for name, m in model.named_modules() if hasattr(m, "lora_A")}


@pytest.mark.parametrize("case", TARGETS)
def test_adapters_are_those_of_peft(yoke, base, tmp_path, case):
    settings = {"r": 4, "lora_alpha": 6} | TARGETS[case]
    theirs = written_by_peft(base, tmp_path / "adapter", "clm", **settings)
    options = {
        key if key in ("lora_alpha", "use_rslora") else f"lora_{key}": json.dumps(value)
        for key, value in settings.items()
    }
    new = yoke.train(base, ROWS, use_peft=True, max_steps=1, **options).folder
    assert shapes_and_scales(adapted(base, new, "clm")) == shapes_and_scales(theirs)

    assert_merges(yoke, tmp_path / "adapter", theirs, "clm", ROWS)
    run = yoke.train(tmp_path / "adapter", ROWS, **zoo.SETTINGS)
    assert "warning" not in run.stderr
    zoo.assert_follows(run, theirs, ROWS, adapted(base, run.folder, "clm"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lora_target_modules": "up_proj"}, "adapt both, or neither"),
        ({"lora_target_modules": "down_proj", "lora_dropout": 0.1}, "cannot have dropout"),
        ({"lora_target_parameters": "q_proj.weight"}, "no experts or router with a weight called"),
    ],
)
def test_refused_adapters(yoke, base, options, message):
    files = {"model_name_or_path": base, "train_file": yoke.file_for(ROWS)}
    assert message in yoke.error("train", use_peft=True, **files, **options)


def test_an_adapter_resumes_exactly(yoke, base):
    options = {"use_peft": True, "lora_target_modules": "all-linear", "max_steps": 4}
    whole = yoke.train(base, ROWS, save_steps=2, **options)
    again = yoke.train(base, ROWS, resume_from_checkpoint=whole.folder / "checkpoint-2", **options)
    assert_same_weights(
        *(load_file(run.folder / "adapter_model.safetensors") for run in (whole, again)), 0
    )


@pytest.mark.parametrize("kind", ["nested", "int8"])
def test_the_experts_are_quantized_and_the_router_is_not(yoke, base, kind):
    options = quantized.FORMATS[kind]
    wanted = quantized.dequantized(base, "clm", options)
    quantized.assert_loads_as(base, wanted, options)
    loss = yoke.evaluate(base, ROWS, **options)["eval_loss"]
    assert loss == approx(zoo.score(wanted, ROWS), rel=1e-5)


def train_in_python(library, model, folder):
    settings = {"use_cpu": True, "max_steps": 3, "logging_steps": 1, "learning_rate": 1e-3}
    settings |= {"train_sampling_strategy": "sequential", "save_strategy": "no"}
    args = library.TrainingArguments(folder, per_device_train_batch_size=4, **settings)
    trainer = library.Trainer(model, args, zoo.collate, ROWS)
    trainer.model_accepts_loss_kwargs = False
    trainer.train()
    return trainer


@pytest.mark.parametrize("case", ["projections", "one stack", "patterns"])
def test_a_model_of_pefts_is_trained_in_place(base, tmp_path, case):
    def trained(library):
        torch.manual_seed(0)
        model = written_by_peft(base, tmp_path / "first", "clm", **TARGETS[case])
        return train_in_python(library, model, tmp_path / library.__name__)

    ours, theirs = trained(yk), trained(hf)
    assert logged(ours.state) == approx(logged(theirs.state), rel=2e-5)
    assert_same_weights(ours.model.state_dict(), theirs.model.state_dict(), 1e-4)
    ours.save_model()
    assert_same_weights(
        adapted(base, tmp_path / "yoke", "clm").state_dict(), ours.model.state_dict(), 0
    )


def test_a_router_that_differs_from_the_config_is_refused(base, tmp_path):
    model = zoo.load(base, "clm")
    model.config.num_experts_per_tok = 1  # which PyTorch's model no longer reads
    with pytest.raises(yk.UnsupportedError, match=r"mlp\.gate is not what its config calls for"):
        train_in_python(yk, model, tmp_path)


def test_a_quantized_model_of_transformers_keeps_its_experts(base, tmp_path):
    model = quantized.load(base, "clm", quantized.FORMATS["nf4"])
    wanted = quantized.dequantized(base, "clm", quantized.FORMATS["nf4"], but=["experts"])
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))
    trainer = train_in_python(yk, model, tmp_path)
    assert logged(trainer.state)[0] == approx(zoo.score(wanted, ROWS[:4]), rel=1e-5)


def test_yokes_own_model_takes_an_adapter(base, tmp_path):
    config = yk.LoraConfig(r=2, init_lora_weights=False, **TARGETS["patterns"])
    model = yk.get_peft_model(yk.AutoModelForCausalLM.from_pretrained(base), config)
    train_in_python(yk, model, tmp_path / "out").save_model()
    with torch.no_grad():
        wanted = adapted(base, tmp_path / "out", "clm")(**BATCH).loss.item()
        assert model(**BATCH).loss.item() == approx(wanted, rel=1e-5)
        assert model.merge_and_unload()(**BATCH).loss.item() == approx(wanted, rel=1e-5)
    with pytest.raises(yk.UnsupportedError, match="output_router_logits"):
        model(**BATCH, output_router_logits=True)


GEMMA = {
    "enable_moe_block": True,
    "num_experts": 5,
    "top_k_experts": 2,
    "moe_intermediate_size": 16,
}
GEMMA |= {"num_hidden_layers": 2, "num_kv_shared_layers": 0}
GEMMA |= {"layer_types": ["sliding_attention", "full_attention"]}


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    return zoo.make(tmp_path_factory.mktemp("gemma"), "gemma4_text", **GEMMA)


def test_gemma_4_follows_pytorch(yoke, gemma):
    run = check_training(yoke, gemma, "gemma4_text", "clm", ROWS)
    assert set(load_file(run.folder / "model.safetensors")) == set(
        load_file(gemma / "model.safetensors")
    )
    ways = {"num_processes": 3, "zero_stage": 3, "gradient_checkpointing": True, "use_cpu": True}
    split = yoke.train(gemma, ROWS, **zoo.SETTINGS, **ways)
    assert split.logged("loss") == approx(run.logged("loss"), rel=1e-5)
    halved = yoke.evaluate(gemma, ROWS, fp32=None, fp16=True)["eval_loss"]
    assert halved == approx(zoo.score(zoo.load(gemma, "clm"), ROWS), rel=1e-3)


@pytest.mark.parametrize("parameters", [[], ["experts.gate_up_proj", "experts.down_proj"]])
def test_gemma_4s_experts_are_adapted_only_as_parameters(yoke, gemma, tmp_path, parameters):
    settings = {"target_modules": "all-linear", "target_parameters": parameters}
    theirs = written_by_peft(gemma, tmp_path / "adapter", "clm", **settings)
    options = {"lora_target_modules": "all-linear", "lora_r": 4, "lora_alpha": 6}
    options |= {"lora_target_parameters": ",".join(parameters) or None, "load_in_4bit": True}
    new = yoke.train(gemma, ROWS, use_peft=True, max_steps=1, **options).folder
    assert shapes_and_scales(adapted(gemma, new, "clm")) == shapes_and_scales(theirs)
    run = yoke.train(tmp_path / "adapter", ROWS, **zoo.SETTINGS)
    zoo.assert_follows(run, theirs, ROWS, adapted(gemma, run.folder, "clm"))


def test_gemma_4s_experts_beside_its_towers(yoke, tmp_path):
    source = wrapped.make(tmp_path / "model", "gemma4", text=GEMMA)
    options = {"lora_target_parameters": "gate_up_proj,down_proj", "init_lora_weights": False}
    run = yoke.train(source, ROWS, use_peft=True, max_steps=2, **options)
    wanted = zoo.score(peft.PeftModel.from_pretrained(wrapped.load(source), run.folder), ROWS)
    assert yoke.evaluate(run.folder, ROWS)["eval_loss"] == approx(wanted, rel=1e-5)
    yoke("merge", model_name_or_path=run.folder, output_dir="merged")
    wrapped.assert_whole(tmp_path / "merged", source)
    assert zoo.score(wrapped.load(tmp_path / "merged"), ROWS) == approx(wanted, rel=1e-5)


def test_gemma_4_resumes_trainers_checkpoint(yoke, tmp_path):
    case = Case(tmp_path, "gemma4_text", config=GEMMA).save()
    assert_command_follows(yoke, case, 4)
    assert_python_follows(case, 3)
