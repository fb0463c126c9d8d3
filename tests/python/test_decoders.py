"""The options of the decoders that came after Llama, as their configs spell them."""

import json

import pytest
import torch
import transformers as hf
import zoo
from jobs import SETTINGS, WAYS, assert_same
from pytest import approx
from safetensors.torch import load_file, save_file
from support import byte_tokenizer
from test_families import check_training, edit_config

import yoke as yk
from yoke._loop.prepared_model import PreparedModel

SLIDING, FULL = "sliding_attention", "full_attention"
LONG_ROPE = {"short_factor": [1.0, 1.5, 2.0], "long_factor": [2.0, 9.0, 30.0]}
# name: the family, changes to its model, and then to its config.json, where ... removes a key
VARIANTS = {
    "gemma with biases": ("gemma", {"attention_bias": True, "tie_word_embeddings": False}, {}),
    "gemma as released": ("gemma", {}, {"hidden_act": "gelu", "hidden_activation": None}),
    "gemma2 without caps": ("gemma2", {"final_logit_softcapping": None}, {"layer_types": ...}),
    "gemma3 of version 4": (
        "gemma3_text",
        {"final_logit_softcapping": 1.0},
        {"rope_parameters": ..., "rope_theta": 300, "rope_local_base_freq": 7}
        | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}
        | {"layer_types": ..., "sliding_window_pattern": 2, "attn_logit_softcapping": 1.0},
    ),
    "gemma3 by default": ("gemma3_text", {}, {"rope_parameters": ..., "sliding_window": ...}),
    "gemma3 with wide heads": (
        "gemma3_text",
        {"head_dim": 256, "query_pre_attn_scalar": 256, "num_key_value_heads": 1},
        {},
    ),
    "gemma4 like the large ones": (
        "gemma4_text",
        {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "attention_bias": True}
        | {"hidden_size_per_layer_input": 0, "num_kv_shared_layers": 0},
        {},
    ),
    "gemma4 as released": (
        "gemma4_text",
        {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "global_head_dim": 512},
        {"per_layer_config": ..., "num_global_key_value_heads": 1, "rope_parameters": ...},
    ),
    "gemma4 ends in full attention": (
        "gemma4_text",
        {"num_kv_shared_layers": 0},
        {"per_layer_config": ..., "global_head_dim": 16}
        | {"layer_types": [SLIDING, FULL, SLIDING, SLIDING]},
    ),
    "phi3 with a window": ("phi3", {"sliding_window": 6, "partial_rotary_factor": 1.0}, {}),
    "smollm3 with windows": (
        "smollm3",
        {"use_sliding_window": True, "sliding_window": 5, "mlp_bias": True},
        {"layer_types": ..., "no_rope_layers": [0, 1], "rope_parameters": ...},
    ),
    "granite with biases": ("granite", {"attention_bias": True, "mlp_bias": True}, {}),
    "ministral3 by default": ("ministral3", {"sliding_window": 7}, {"rope_parameters": ...}),
    "neox in sequence": (
        "gpt_neox",
        {"use_parallel_residual": False, "attention_bias": False, "tie_word_embeddings": True},
        {"rope_parameters": ..., "rotary_pct": 0.5, "rotary_emb_base": 50},
    ),
    "opt like the 350m": ("opt", {"do_layer_norm_before": False, "word_embed_proj_dim": 24}, {}),
    "opt like galactica": (
        "opt",
        {"enable_bias": False, "layer_norm_elementwise_affine": False}
        | {"activation_function": "gelu", "tie_word_embeddings": False},
        {},
    ),
    "opt with no final norm": ("opt", {"_remove_final_layer_norm": True}, {}),
}


def change_weights(folder, change):
    weights = load_file(folder / "model.safetensors")
    weights = {name: change(name, weight) for name, weight in weights.items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def assert_same_greedy_ids(folder, model, prompts, **how):
    ours = yk.AutoModel.from_pretrained(folder)
    for prompt in prompts:
        ids = torch.tensor([prompt])
        assert ours.generate(ids, **how).tolist() == model.generate(ids, **how).tolist()


@pytest.mark.parametrize("case", VARIANTS)
def test_variants(yoke, tmp_path, case):
    family, changes, edits = VARIANTS[case]
    folder = zoo.make(tmp_path / "model", family, **changes)
    edit_config(folder, edits)
    check_training(yoke, folder, family, "clm")
    assert_same_greedy_ids(folder, zoo.load(folder, "clm"), [[5, 9, 7]], max_new_tokens=14)


def test_gemma2_caps_its_scores(yoke, tmp_path):
    """Of the oracle's kinds of attention, only the eager one does."""
    folder = zoo.make(tmp_path / "model", "gemma2", attn_logit_softcapping=0.5)
    rows, model = zoo.rows_for("gemma2", "clm"), zoo.load(folder, "clm")
    uncapped = zoo.score(model, rows[:4])
    model.set_attn_implementation("eager")
    assert_same_greedy_ids(folder, model, [[5, 9, 7]], max_new_tokens=14)
    run = yoke.train(folder, rows, **zoo.SETTINGS)
    zoo.assert_follows(run, model, rows, zoo.load(run.folder, "clm"))
    assert run.logged("loss")[0] != approx(uncapped, rel=1e-4)


def test_gemma4s_layer_scalars_are_applied_and_kept(yoke, tmp_path):
    folder = zoo.make(tmp_path / "model", "gemma4_text")
    change_weights(folder, lambda name, w: 0.6 * w if name.endswith("layer_scalar") else w)
    run = check_training(yoke, folder, "gemma4_text", "clm")
    assert zoo.load(run.folder, "clm").model.layers[1].layer_scalar.item() == approx(0.6)


@pytest.mark.parametrize("stages", [2, 3, 4])
def test_gemma4s_shared_tensors_cross_stages(yoke, tmp_path, stages):
    folder = zoo.make(tmp_path / "model", "gemma4_text", attention_dropout=0.2)
    rows = zoo.rows_for("gemma4_text", "clm")
    split = WAYS["split"] | {"num_processes": stages, "use_cpu": True}
    options = SETTINGS | {"max_steps": 3}
    run = yoke.train(folder, rows, gradient_checkpointing=True, **split | options)
    assert_same(run, yoke.train(folder, rows, **options))
    prompts = [{"input_ids": [5, 9, 7]}, {"input_ids": list(range(3, 20))}]
    assert yoke.predict(folder, prompts, max_new_tokens=9, num_beams=2, **split) == yoke.predict(
        folder, prompts, max_new_tokens=9, num_beams=2
    )


def test_gpt_neox_is_saved_under_the_hubs_names(yoke, tmp_path):
    """Its output layer's module has another name than its tensor has in the files."""
    folder = zoo.make(tmp_path / "model", "gpt_neox")
    run = yoke.train(folder, zoo.rows_for("gpt_neox", "clm"), max_steps=1)
    names = set(load_file(run.folder / "model.safetensors"))
    assert "embed_out.weight" in names and names == set(load_file(folder / "model.safetensors"))


def test_gemma4s_second_table_grows_with_the_vocabulary(tmp_path):
    model = yk.AutoModel.from_pretrained(zoo.make(tmp_path / "model", "gemma4_text"))
    model.resize_token_embeddings(300)
    model.save_pretrained(tmp_path / "grown")
    assert zoo.load(tmp_path / "grown", "clm").model.embed_tokens_per_layer.num_embeddings == 300


@pytest.mark.parametrize(
    ("family", "change"),
    [
        ("gemma3_text", lambda config: config.rope_parameters[SLIDING].update(rope_theta=9.0)),
        ("gemma3_text", lambda config: setattr(config, "query_pre_attn_scalar", 3)),
        ("granite", lambda config: setattr(config, "residual_multiplier", 0.1)),
        ("gpt_neox", lambda config: setattr(config, "use_parallel_residual", False)),
    ],
)
def test_a_setting_that_is_changed_too_late_is_refused(tmp_path, family, change):
    """The oracle's modules keep what they were built with."""
    model = zoo.load(zoo.make(tmp_path, family), "clm")
    PreparedModel.of(model)
    change(model.config)
    with pytest.raises(yk.UnsupportedError, match="is not what its config calls for"):
        PreparedModel.of(model)


@pytest.fixture(params=["longrope", "su"])
def long_phi3(tmp_path, request):
    folder = zoo.make(tmp_path / "model", "phi3")
    edits = {"rope_parameters": ..., "rope_scaling": LONG_ROPE | {"type": "longrope"}}
    edit_config(folder, edits | {"original_max_position_embeddings": 20})
    model = zoo.load(folder, "clm")
    edit_config(folder, {"rope_scaling": LONG_ROPE | {"type": request.param}})
    return folder, model


def test_longrope_goes_by_each_rows_own_length(yoke, long_phi3):
    """Padding would change the oracle's choice, so it takes the rows singly."""
    folder, model = long_phi3
    rows = [{"input_ids": list(range(3, 3 + n))} for n in (5, 20, 21, 40, 45)]
    rows = [row | {"labels": row["input_ids"]} for row in rows]
    rows[-1]["labels"] = rows[-1]["labels"][:9] + [-100] * 36
    counts = [sum(label >= 0 for label in row["labels"][1:]) for row in rows]
    loss = sum(n * zoo.loss_of(model, [row]) for n, row in zip(counts, rows, strict=True))
    (loss / sum(counts)).backward()
    run = yoke.train(folder, rows, **zoo.SETTINGS | {"global_batch_size": 5, "max_steps": 1})
    assert run.logged("loss") == approx([loss.item() / sum(counts)], rel=1e-5)
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1).item()
    assert run.logged("grad_norm") == approx([norm], rel=1e-4)


@pytest.mark.parametrize("beams", [1, 3])
def test_longrope_starts_anew_when_a_text_grows_long(yoke, long_phi3, beams):
    folder, model = long_phi3
    prompts = [list(range(3, 3 + n)) for n in (2, 16, 16, 20, 25)]
    how = {"max_new_tokens": 12, "num_beams": beams, "repetition_penalty": 1.5}
    lines = yoke.predict(folder, [{"input_ids": prompt} for prompt in prompts], **how)
    for prompt, line in zip(prompts, lines, strict=True):
        (wanted,) = model.generate(torch.tensor([prompt]), use_cache=False, **how).tolist()
        assert line["ids"] == wanted[len(prompt) :]


@pytest.mark.parametrize("family", ["gemma3_text", "gemma4_text"])
def test_gemma_stays_finite_where_fp16_overflows(yoke, tmp_path, family):
    folder = zoo.make(tmp_path / "model", family)
    factors = {"mlp.gate_proj": 250, "mlp.up_proj": 250, "mlp.down_proj": 10}
    factors |= {"post_attention_layernorm": 2e5, "post_feedforward_layernorm": 2e5}
    if family == "gemma4_text":  # whose norms' weights are near 1, and not near 0
        factors |= {"post_attention_layernorm": 1e4, "post_feedforward_layernorm": 3e4}
    change_weights(
        folder, lambda name, w: w * next((f for part, f in factors.items() if part in name), 1)
    )
    rows, model, largest = zoo.rows_for(family, "clm"), zoo.load(folder, "clm"), []
    block = model.model.layers[0]
    block.mlp.down_proj.register_forward_hook(lambda _, x, y: largest.append(x[0].abs().max()))
    block.register_forward_hook(lambda _, x, y: largest.append(y.abs().max()))
    wanted = zoo.score(model, rows[:4])
    assert min(largest) > torch.finfo(torch.float16).max

    run = yoke.train(folder, rows, fp16=True, **zoo.SETTINGS)
    assert run.logged("loss")[0] == approx(wanted, rel=2e-3)
    assert None not in run.logged("loss") and run.logged("grad_norm")[-1] > 0


@pytest.mark.parametrize(
    ("family", "changes", "words"),
    [
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3_text", {"sliding_window": None}, "no window"),
        ("gemma2", {"final_logit_softcapping": 0}, "above 0"),
        ("gemma4_text", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4_text", {"num_kv_shared_layers": 3}, "num_kv_shared_layers"),
        ("gemma4_text", {"per_layer_config": {"1": {"rms_norm_eps": 1}}}, "rms_norm_eps"),
        ("gemma4_text", {"per_layer_config": {"1": {"head_dim": 4}}}, "the same heads"),
        ("gemma4_text", {"vocab_size_per_layer_input": 9}, "vocab_size_per_layer_input"),
        ("phi3", {"rope_scaling": LONG_ROPE | {"type": "su", "long_factor": [1]}}, "list of 3"),
        ("phi3", {"partial_rotary_factor": 0.4}, "must be even"),
        ("smollm3", {"no_rope_layers": [1]}, "no_rope_layers"),
    ],
)
def test_other_math_is_refused_by_name(yoke, tmp_path, family, changes, words):
    config = zoo.FAMILIES[family][0] | {"model_type": family, "vocab_size": zoo.VOCAB_SIZE}
    (tmp_path / "config.json").write_text(json.dumps(config | changes))
    rows = yoke.file_for(zoo.rows_for(family, "clm"))
    error = yoke.error("train", config_name=tmp_path, train_file=rows)
    assert "config.json" in error and words in error


def test_gemma3_does_not_grow_for_its_image_token(yoke, tmp_path):
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(["<image_soft_token>"], special_tokens=True)
    size = len(tokenizer) - 1
    folder = zoo.make(tmp_path / "model", "gemma3_text", tokenizer=tokenizer, vocab_size=size)
    rows = [{"text": "Some text"}] * 4
    run = yoke.train(folder, rows, use_peft=True, max_steps=1)
    assert all(".lora_" in name for name in load_file(run.folder / "adapter_model.safetensors"))
    grown = yoke.train(folder, rows, add_tokens="<new>", max_steps=1)
    assert zoo.load(grown.folder, "clm").config.vocab_size == size + 2


def test_gemma4_passes_over_the_keys_of_blocks_that_borrow_theirs(yoke, tmp_path):
    folder, rows = zoo.make(tmp_path / "model", "gemma4_text"), zoo.rows_for("gemma4_text", "clm")
    tensors = load_file(folder / "model.safetensors")
    for layer in ("k_proj", "v_proj", "k_norm"):
        name = f"model.layers.%d.self_attn.{layer}.weight"
        tensors[name % 2] = -tensors[name % 0]
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    run = yoke.train(folder, rows, **zoo.SETTINGS | {"max_steps": 1})
    assert "warning" not in run.stderr
    assert run.logged("loss") == approx([zoo.score(zoo.load(folder, "clm"), rows[:4])], rel=1e-4)


def test_a_saved_phi3_names_no_code_that_it_lacks(yoke, tmp_path):
    folder = zoo.make(tmp_path / "model", "phi3")
    edit_config(folder, {"auto_map": {"AutoConfig": "configuration_phi3.Phi3Config"}})
    run = yoke.train(folder, zoo.rows_for("phi3", "clm"), max_steps=1)
    config = hf.AutoConfig.from_pretrained(run.folder, trust_remote_code=True)
    assert isinstance(config, hf.Phi3Config)


def test_gradients_hold_under_scores_as_large_as_pythias(yoke, tmp_path):
    """Its queries and keys have huge biases, which add about the same to each score."""
    folder, rows = zoo.make(tmp_path / "model", "gpt_neox"), zoo.rows_for("gpt_neox", "clm")
    bias = torch.zeros(2, 3, 16)
    bias[:, :2, -1] = 500
    change_weights(folder, lambda name, w: w + bias.flatten() if "value.bias" in name else w)
    model = zoo.load(folder, "clm").double()
    zoo.loss_of(model, rows[:4]).backward()
    before = load_file(folder / "model.safetensors")
    settings = zoo.SETTINGS | {"optim": "sgd", "learning_rate": 1, "max_steps": 1}
    run = yoke.train(folder, rows, **settings | {"weight_decay": 0, "max_grad_norm": 0})
    name = "gpt_neox.layers.0.attention.query_key_value.weight"
    found = before[name] - load_file(run.folder / "model.safetensors")[name]
    found, wanted = (g.view(2, 3, -1)[:, 0] for g in (found, model.get_parameter(name).grad))
    assert (found - wanted).norm() < 0.02 * wanted.norm()
