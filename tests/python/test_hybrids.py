"""Qwen3.5 and LFM2, whose layers carry a state along a row, beside `transformers`."""

import pytest
import torch
import transformers as hf
import zoo
from pytest import approx
from safetensors.torch import load_file, save_file
from test_families import check_training, edit_config
from test_self_test import faulty  # noqa: F401

import yoke as yk

QWEN, LFM2 = "qwen3_5_text", "lfm2"
HYBRIDS = [QWEN, LFM2]
MROPE = {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.5}
MROPE |= {"mrope_interleaved": True, "mrope_section": [2, 1, 1]}

# name: the family, its settings, and edits of the saved config, where ... removes a key
VARIANTS = {
    "qwen as on the hub": (
        QWEN,
        {"num_hidden_layers": 3, "layer_types": None, "full_attention_interval": 2}
        | {"rope_parameters": MROPE, "tie_word_embeddings": True, "linear_num_value_heads": 2},
        {"layer_types": ..., "full_attention_interval": 2, "partial_rotary_factor": ...}
        | {"attn_output_gate": True, "mamba_ssm_dtype": "float32", "mtp_num_hidden_layers": 1},
    ),
    "qwen with other options": (
        QWEN,
        {"layer_types": ["full_attention", "linear_attention"], "attention_bias": True}
        | {"hidden_act": "gelu", "rms_norm_eps": 1e-3, "linear_conv_kernel_dim": 6}
        | {"linear_num_key_heads": 1, "linear_num_value_heads": 3, "linear_key_head_dim": 20},
        {"rope_parameters": ..., "partial_rotary_factor": ...},
    ),
    "lfm2 as on the hub": (
        LFM2,
        {"num_hidden_layers": 3, "layer_types": None, "full_attn_idxs": [1]}
        | {"intermediate_size": 75, "block_ffn_dim_multiplier": 1.3, "block_multiple_of": 16},
        {"layer_types": ..., "intermediate_size": ..., "block_ff_dim": 75}
        | {"rope_parameters": ..., "tie_word_embeddings": ..., "tie_embedding": True},
    ),
    "lfm2 with other options": (
        LFM2,
        {"conv_bias": True, "conv_L_cache": 5, "norm_eps": 1e-2, "tie_word_embeddings": False}
        | {"block_ffn_dim_multiplier": 1.0, "block_auto_adjust_ff_dim": False, "head_dim": 12},
        {"tie_word_embeddings": ..., "tie_embedding": False, "hidden_act": "relu"},
    ),
}


def make_variant(folder, name):
    family, settings, edits = VARIANTS[name]
    edit_config(zoo.make(folder, family, **settings), edits)
    return family, folder


def change_weights(folder, change):
    weights = load_file(folder / "model.safetensors")
    weights = {name: change(name, weight) for name, weight in weights.items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_on_rows_of_several_chunks(yoke, tmp_path, name):
    family, folder = make_variant(tmp_path / "model", name)
    check_training(yoke, folder, family, "clm", zoo.rows_for(family, "clm", longest=150))


def test_heads_that_forget_at_once(yoke, tmp_path):
    """Their decay has almost no true gradient, so only the losses and the norms are compared."""
    folder = zoo.make(tmp_path / "model", QWEN)
    change_weights(folder, lambda name, weight: weight + 6 * name.endswith("A_log"))
    rows = zoo.rows_for(QWEN, "clm", longest=100)
    run = yoke.train(folder, rows, **zoo.SETTINGS)
    losses, norms = zoo.train(zoo.load(folder, "clm"), rows)
    assert run.logged("loss") == approx(losses, rel=1e-4)
    assert run.logged("grad_norm") == approx(norms, rel=1e-3)


@pytest.mark.parametrize("family", HYBRIDS)
def test_a_row_does_not_depend_on_its_neighbours(yoke, tmp_path, family):
    folder = zoo.make(tmp_path / "model", family, attention_dropout=0.1)
    rows = zoo.rows_for(family, "clm", 12, longest=150)
    options = {"max_steps": 2, "global_batch_size": 6}
    together = yoke.train(folder, rows, **options)
    for cut in ({"micro_batch_tokens": 1}, {"num_processes": 3, "use_cpu": True}):
        apart = yoke.train(folder, rows, **options, **cut)
        assert apart.logged("loss") == approx(together.logged("loss"), rel=1e-6)
        assert apart.logged("grad_norm") == approx(together.logged("grad_norm"), rel=1e-5)


def test_a_convolution_with_biases_sees_the_padding(tmp_path):
    _, folder = make_variant(tmp_path, "lfm2 with other options")
    ids = torch.tensor([[0, 0, 0, 5, 6, 7, 8], [9, 40, 3, 100, 0, 0, 0]])
    batch = {"input_ids": ids, "attention_mask": (ids > 0).long()}
    with torch.no_grad():
        found = yk.AutoModelForCausalLM.from_pretrained(folder)(**batch).logits
        assert found.numpy() == approx(zoo.load(folder, "clm")(**batch).logits.numpy(), abs=1e-4)


@pytest.mark.parametrize("family", HYBRIDS)
def test_adafactor_takes_a_convolution_for_a_stack_of_rows(yoke, tmp_path, family):
    def adafactor(groups, rate, weight_decay):
        how = {"scale_parameter": False, "relative_step": False, "weight_decay": weight_decay}
        return hf.Adafactor(groups, rate, **how)

    folder, rows = zoo.make(tmp_path / "model", family), zoo.rows_for(family, "clm")
    run = yoke.train(folder, rows, optim="adafactor", **zoo.SETTINGS)
    saved = zoo.load(run.folder, "clm")
    zoo.assert_follows(run, zoo.load(folder, "clm"), rows, saved, optimizer=adafactor)


def test_adafactors_state_has_the_shapes_of_transformers(tmp_path):
    folder, rows = zoo.make(tmp_path, LFM2), zoo.rows_for(LFM2, "clm", 4)
    states = []
    for prepare in (yk.Accelerator(cpu=True).prepare, lambda *both: both):
        model = zoo.load(folder, "clm")
        how = {"scale_parameter": False, "relative_step": False}
        model, optimizer = prepare(model, hf.Adafactor(model.parameters(), 1e-3, **how))
        zoo.loss_of(model, rows).backward()
        optimizer.step()
        number = [weight.ndim for weight in model.parameters()].index(3)
        states.append(optimizer.state_dict()["state"][number])
    for key in ("exp_avg_sq_row", "exp_avg_sq_col"):
        assert states[0][key].numpy() == approx(states[1][key].numpy(), rel=1e-2)


def test_a_new_model_starts_as_in_transformers(yoke, tmp_path):
    folder = zoo.make(tmp_path / "model", QWEN, linear_num_value_heads=200, linear_value_head_dim=2)
    rows = zoo.rows_for(QWEN, "clm", 2)
    run = yoke.train(None, rows, config_name=folder, max_steps=1, learning_rate=1e-12)
    model = zoo.load(run.folder, "clm").model
    mixer = model.layers[0].linear_attn
    rates = mixer.A_log.exp()
    assert 0.01 <= rates.min() < 1 and 15 < rates.max() <= 16 and 7 < rates.mean() < 9
    assert mixer.conv1d.weight.std().item() == approx(0.02, rel=0.1)
    for ones in (mixer.dt_bias, mixer.norm.weight, 1 + model.norm.weight):
        assert ones.allclose(torch.ones_like(ones))


@pytest.mark.parametrize(
    ("where", "factors"),
    [("mlp", {"gate_proj": 300, "up_proj": 300, "down_proj": 0.01}), ("norm", {"conv1d": 0.02})],
)
def test_qwen_stays_finite_where_fp16_overflows(yoke, tmp_path, where, factors):
    """In the MLP's products, or in the scaled gradient of the delta rule's small results."""
    folder = zoo.make(tmp_path / "model", QWEN)
    change_weights(folder, lambda name, weight: weight * factors.get(name.split(".")[-2], 1))
    rows, model, largest = zoo.rows_for(QWEN, "clm"), zoo.load(folder, "clm"), {}
    block = model.model.layers[0]
    block.mlp.down_proj.register_forward_pre_hook(lambda _, x: largest.update(mlp=x[0].max()))
    block.linear_attn.norm.register_full_backward_hook(
        lambda _, x, __: largest.update(norm=x[0].max() * 2**16)
    )
    loss = zoo.loss_of(model, rows[:12])
    loss.backward()
    assert largest[where] > torch.finfo(torch.float16).max

    options = zoo.SETTINGS | {"use_peft": True, "lora_target_modules": "in_proj_qkv"}
    options |= {"global_batch_size": 12, "max_steps": 2}
    run, wanted = (yoke.train(folder, rows, fp16=fp16, **options) for fp16 in (True, False))
    assert run.logged("loss")[0] == approx(loss.item(), rel=2e-3)
    assert run.logged("grad_norm") == approx(wanted.logged("grad_norm"), rel=2e-2)


OFTEN = list(range(100, 140))  # as EOS ids, they end the texts at all lengths
SEARCHES = [{}, {"eos_token_id": OFTEN}, {"num_beams": 4, "eos_token_id": OFTEN}]


@pytest.mark.parametrize("name", ["qwen as on the hub", "qwen with other options", LFM2])
def test_generation_keeps_each_rows_state(tmp_path, name):
    folder = make_variant(tmp_path, name)[1] if name in VARIANTS else zoo.make(tmp_path, name)
    change_weights(folder, lambda name, weight: weight * (4 if "conv" in name else 1))
    models = yk.AutoModelForCausalLM.from_pretrained(folder), zoo.load(folder, "clm")
    prompts = [[5], [9, 40], [200, 31, 31, 17, 8], list(range(3, 73))]
    ids = torch.tensor([[0] * (70 - len(prompt)) + prompt for prompt in prompts])
    batch = {"input_ids": ids, "attention_mask": (ids > 0).long(), "max_new_tokens": 12}
    for how in SEARCHES:
        found, wanted = (model.generate(**batch, **how, pad_token_id=1) for model in models)
        assert found.tolist() == wanted.tolist()

    how = {"do_sample": True, "return_dict_in_generate": True, "output_logits": True}
    drawn = models[0].generate(**batch, **how, eos_token_id=None)
    with torch.no_grad():
        wanted = models[1](drawn.sequences[-1:]).logits[0, 69:-1]
    assert torch.stack(drawn.logits)[:, -1].numpy() == approx(wanted.numpy(), abs=1e-4)


@pytest.mark.parametrize(
    ("family", "gpu", "precision", "bound"),
    [(QWEN, "h100", "bf16", 5e-3), (QWEN, "t4", "fp16", 1e-3), (LFM2, "t4", "fp16", 1e-3)],
)
def test_a_gpu_follows_the_cpu(yoke, emulated, tmp_path, family, gpu, precision, bound):
    folder, env = zoo.make(tmp_path / "model", family), {"YOKE_EMULATED_GPU": gpu}
    rows = zoo.rows_for(family, "clm", 2, longest=78)
    options = {"max_steps": 2, "learning_rate": 1e-3}
    wanted = yoke.train(folder, rows, use_cpu=True, **options)
    run = emulated.train(folder, rows, env=env, **options, **{precision: True})
    assert "cuda:0" in run.stderr and "warning" not in run.stderr
    assert run.logged("loss") == approx(wanted.logged("loss"), rel=bound)
    assert run.logged("grad_norm") == approx(wanted.logged("grad_norm"), rel=10 * bound)


@pytest.mark.parametrize("kernel", ["delta_rule", "delta_rule_backward"])
def test_a_wrong_delta_rule_steps_down_to_the_fp32_cores(yoke, faulty, tmp_path, kernel):  # noqa: F811
    folder, rows = zoo.make(tmp_path / "model", QWEN), zoo.rows_for(QWEN, "clm", 1, longest=12)
    run = faulty(kernel).train(folder, rows, bf16=True, max_steps=1)
    assert f"kernel {kernel} (" in run.stderr and "without tensor cores" in run.stderr
    wanted = yoke.train(folder, rows, use_cpu=True, max_steps=1)
    assert run.logged("grad_norm") == approx(wanted.logged("grad_norm"), rel=5e-2)


@pytest.mark.parametrize("family", HYBRIDS)
def test_beams_on_a_gpu_and_in_a_pipeline(yoke, emulated, tmp_path, family):
    folder, rows = zoo.make(tmp_path / "model", family), zoo.rows_for(family, "clm", 2, longest=9)
    options = {"num_beams": 3, "max_new_tokens": 4}
    wanted = yoke.predict(folder, rows, use_cpu=True, **options)
    assert emulated.predict(folder, rows, **options) == wanted
    split = {"num_processes": 2, "device_map": "balanced", "use_cpu": True}
    assert yoke.predict(folder, rows, **split, **options) == wanted


@pytest.mark.parametrize(
    ("family", "edits", "words"),
    [
        (QWEN, {"linear_key_head_dim": 256}, '"linear_key_head_dim" is 256'),
        (QWEN, {"linear_num_value_heads": 3}, "must be a multiple of linear_num_key_heads"),
        (QWEN, {"layer_types": ["conv", "conv"]}, "it takes full_attention or linear_attention"),
        (LFM2, {"conv_L_cache": 9}, "span at most 8 tokens"),
        (LFM2, {"conv_L_cache": 4}, "is [32, 1, 3], but"),
        (LFM2, {"block_ffn_dim_multiplier": 0}, "makes the MLP 0 wide"),
        (LFM2, {"layer_types": ..., "full_attn_idxs": 1}, '"full_attn_idxs" must be a list'),
    ],
)
def test_refusals(yoke, tmp_path, family, edits, words):
    edit_config(zoo.make(tmp_path, family), edits)
    assert words in yoke.error("generate", model_name_or_path=tmp_path, prompt="a")


def test_lora_refuses_a_pattern_that_matches_a_convolution(yoke, tmp_path):
    folder, rows = zoo.make(tmp_path / "model", LFM2), yoke.file_for(zoo.rows_for(LFM2, "clm", 2))
    options = {"use_peft": True, "lora_target_modules": r".*conv\..*", "train_file": rows}
    error = yoke.error("train", model_name_or_path=folder, **options)
    assert "matches the convolution model.layers.1.conv.conv" in error
