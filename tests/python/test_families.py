"""Every family, under every head, follows a plain PyTorch loop."""

import json

import pytest
import torch
import zoo
from pytest import approx
from safetensors.torch import load_file, save_file
from support import read_json


def check_training(yoke, folder, family, task, rows=None, smoothing=0):
    rows = rows or zoo.rows_for(family, task)
    run = yoke.train(
        folder,
        rows,
        label_smoothing_factor=smoothing,
        validation_file=yoke.file_for(rows[:9]),
        **zoo.SETTINGS,
    )
    assert "warning" not in run.stderr
    saved = zoo.load(run.folder, task)
    zoo.assert_follows(run, zoo.load(folder, task), rows, saved, smoothing)
    assert run.logged("eval_loss") == approx([zoo.score(saved, rows[:9], smoothing)], rel=1e-5)
    return run


def edit_config(folder, changes):
    config = read_json(folder / "config.json") | changes
    kept = {key: value for key, value in config.items() if changes.get(key) is not ...}
    (folder / "config.json").write_text(json.dumps(kept))


@pytest.mark.parametrize(
    ("family", "task"), [(family, task) for family in zoo.FAMILIES for task in zoo.tasks_of(family)]
)
def test_training(yoke, tmp_path, family, task):
    check_training(yoke, zoo.make(tmp_path / "model", family, task), family, task)


@pytest.mark.parametrize("family", [name for name in zoo.FAMILIES if zoo.own_task(name) != "mlm"])
def test_greedy_ids(yoke, tmp_path, family):
    """The prompts run together here, and singly in the oracle."""
    folder, task = zoo.make(tmp_path / "model", family), zoo.own_task(family)
    prompts = [[5, 6, 7], list(range(30, 3, -2)), [200]]
    how = {"max_new_tokens": 12, "repetition_penalty": 1.5}
    lines = yoke.predict(folder, [{"input_ids": prompt} for prompt in prompts], **how)
    model = zoo.load(folder, task)
    for prompt, line in zip(prompts, lines, strict=True):
        (wanted,) = model.generate(torch.tensor([prompt]), **how).tolist()
        assert line["ids"] == wanted[len(prompt) if task == "clm" else 1 :]


@pytest.mark.parametrize("family", zoo.FAMILIES)
def test_a_rows_loss_does_not_depend_on_its_neighbours(yoke, tmp_path, family):
    folder, task = zoo.make(tmp_path / "model", family), zoo.own_task(family)
    rows = zoo.rows_for(family, task, 3)
    counts = [sum(label >= 0 for label in row["labels"][task == "clm" :]) for row in rows]
    alone = [yoke.evaluate(folder, [row])["eval_loss"] for row in rows]
    wanted = sum(count * loss for count, loss in zip(counts, alone, strict=True)) / sum(counts)
    assert yoke.evaluate(folder, rows)["eval_loss"] == approx(wanted, rel=2e-6)


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **settings}}


SHORT = {"original_max_position_embeddings": 25, "factor": 8.0}
WINDOW = {"use_sliding_window": True, "sliding_window": 5}
VARIANTS = {
    "biases": (
        "llama",
        {"attention_bias": True, "mlp_bias": True, "head_dim": 20, "hidden_act": "gelu"},
    ),
    "linear rope": ("llama", rope("linear", factor=4.0)),
    "dynamic rope": ("llama", rope("dynamic", factor=4.0)),
    "llama3 rope": ("llama", rope("llama3", low_freq_factor=0.5, high_freq_factor=4.0, **SHORT)),
    "yarn": ("qwen2", rope("yarn", **SHORT)),
    "tuned yarn": (
        "llama",
        rope(
            "yarn",
            beta_fast=2,
            beta_slow=0.1,
            mscale=2.0,
            mscale_all_dim=0.5,
            truncate=False,
            **SHORT,
        ),
    ),
    "no window": ("mistral", {"sliding_window": None, "num_key_value_heads": 1}),
    "later windows": ("qwen2", WINDOW | {"max_window_layers": 1}),
    "chosen windows": ("qwen3", WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}),
    "untied bert": ("bert", {"tie_word_embeddings": False, "hidden_act": "relu"}),
    "untied roberta": ("roberta", {"tie_word_embeddings": False, "hidden_act": "silu"}),
    "sines": ("distilbert", {"sinusoidal_pos_embds": True}),
    "flan": ("t5", {"tie_word_embeddings": False, "feed_forward_proj": "gated-gelu"}),
    "untied mt5": ("mt5", {"tie_word_embeddings": False, "feed_forward_proj": "gated-silu"}),
    "usual buckets": (
        "t5",
        {"relative_attention_num_buckets": 32, "relative_attention_max_distance": 128},
    ),
}


@pytest.mark.parametrize("case", VARIANTS)
def test_variants(yoke, tmp_path, case):
    family, changes = VARIANTS[case]
    task = zoo.own_task(family)
    rows = zoo.rows_for(family, task, longest=300 if case == "usual buckets" else 50)
    check_training(yoke, zoo.make(tmp_path / "model", family, **changes), family, task, rows)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        (
            "llama",
            {
                "rope_parameters": ...,
                "rope_theta": 70,
                "rope_scaling": {"type": "linear", "factor": 3.0},
            },
        ),
        (
            "llama",
            {"rope_parameters": ..., "rope_scaling": None, "head_dim": ..., "rms_norm_eps": ...},
        ),
        ("mistral", {"sliding_window": ..., "head_dim": None}),
        ("qwen2", {"layer_types": ..., "sliding_window": 5}),
        ("t5", {"scale_decoder_outputs": ..., "tie_word_embeddings": False, "dense_act_fn": ...}),
        ("t5", {"scale_decoder_outputs": ..., "tie_word_embeddings": ..., "is_gated_act": ...}),
    ],
)
def test_older_configs(yoke, tmp_path, family, changes):
    folder = zoo.make(tmp_path / "model", family)
    edit_config(folder, changes)
    check_training(yoke, folder, family, zoo.own_task(family))


@pytest.mark.parametrize(("family", "task"), [("t5", "seq2seq"), ("bert", "classification")])
def test_label_smoothing(yoke, tmp_path, family, task):
    check_training(yoke, zoo.make(tmp_path / "model", family, task), family, task, smoothing=0.2)


@pytest.mark.parametrize(
    ("family", "problem", "label"),
    [
        ("bert", "regression", lambda i: i / 7),
        ("llama", "regression", lambda i: [i / 7, -1.5, i % 3]),
        (
            "roberta",
            "multi_label_classification",
            lambda i: [float(i >> bit & 1) for bit in range(3)],
        ),
    ],
)
def test_quantities_as_labels(yoke, tmp_path, family, problem, label):
    count = 1 if isinstance(label(0), float) else 3
    folder = zoo.make(
        tmp_path / "model", family, "classification", num_labels=count, problem_type=problem
    )
    rows = [
        row | {"labels": label(i)} for i, row in enumerate(zoo.rows_for(family, "classification"))
    ]
    check_training(yoke, folder, family, "classification", rows)


@pytest.mark.parametrize(
    ("family", "task"),
    [
        ("bert", "mlm"),
        ("roberta", "classification"),
        ("t5", "seq2seq"),
        ("qwen3", "token-classification"),
    ],
)
def test_passes_change_nothing_with_dropout_on(yoke, tmp_path, family, task):
    folder, rows = zoo.make(tmp_path / "model", family, task), zoo.rows_for(family, task)
    options = zoo.SETTINGS | {"dropout": 0.2}
    whole = yoke.train(folder, rows, **options)
    assert yoke.train(folder, rows, **options).weight_bytes() == whole.weight_bytes()
    cut = yoke.train(folder, rows, micro_batch_tokens=30, **options)
    for key in ("loss", "grad_norm"):
        assert cut.logged(key) == approx(whole.logged(key), rel=1e-5)
    assert whole.logged("loss") != approx(
        yoke.train(folder, rows, **zoo.SETTINGS).logged("loss"), rel=1e-3
    )


@pytest.mark.parametrize(
    ("family", "task"),
    [
        ("roberta", "classification"),
        ("distilbert", "classification"),
        ("bert", "token-classification"),
        ("t5", "seq2seq"),
    ],
)
def test_dropout_varies_the_loss_as_the_oracles_does(yoke, tmp_path, family, task):
    """The masks differ from PyTorch's, so only their effect can be compared."""
    folder, rows = zoo.make(tmp_path / "model", family, task), zoo.rows_for(family, task, 1)
    ours = torch.tensor(yoke.train(folder, rows, learning_rate=0, max_steps=300).logged("loss"))
    model = zoo.load(folder, task).train()
    with torch.no_grad():
        losses = torch.tensor([zoo.loss_of(model, rows) for _ in range(300)])
    assert abs(ours.mean() - losses.mean()) < 4 * losses.std() * (2 / 300) ** 0.5
    assert ours.std() / losses.std() == approx(1, abs=0.2)


def test_t5_stays_finite_where_fp16_overflows(yoke, tmp_path):
    folder = zoo.make(tmp_path / "model", "t5", feed_forward_proj="gated-gelu")
    weights = load_file(folder / "model.safetensors")
    for name, weight in weights.items():
        weight *= 150 if ".wi_" in name else 10 if ".wo." in name else 1
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    rows, model, largest = zoo.rows_for("t5", "seq2seq"), zoo.load(folder, "seq2seq"), []
    output = model.encoder.block[0].layer[1].DenseReluDense.wo
    output.register_forward_hook(lambda _, x, y: largest.append(min(x[0].max(), y.max())))
    losses, _ = zoo.train(model, rows)
    assert min(largest) > torch.finfo(torch.float16).max

    run = yoke.train(folder, rows, fp16=True, **zoo.SETTINGS)
    assert run.logged("loss")[0] == approx(losses[0], rel=2e-3)
    assert None not in run.logged("loss") and run.logged("grad_norm")[-1] > 0


def test_old_names_and_a_new_head(yoke, tmp_path):
    folder = zoo.make(tmp_path / "model", "bert")
    weights = load_file(folder / "model.safetensors")
    old = {
        name.replace("Norm.weight", "Norm.gamma")
        .replace("Norm.bias", "Norm.beta")
        .removeprefix("bert."): w
        for name, w in weights.items()
    }
    save_file(old, folder / "model.safetensors", {"format": "pt"})
    run = yoke.train(
        folder,
        zoo.rows_for("bert", "classification"),
        task="classification",
        learning_rate=0,
        max_steps=1,
    )
    new, unused = (line for line in run.stderr.splitlines() if line.startswith("warning"))
    assert "lacks 4" in new and "bert.pooler.dense.weight" in new and "classifier.bias" in new
    assert "5 of the tensors" in unused and "cls.predictions.bias" in unused
    saved = zoo.load(run.folder, "classification").state_dict()
    assert saved["classifier.weight"].std() == approx(0.02, rel=0.25)
    assert all(
        torch.equal(saved[name], w) for name, w in weights.items() if name.startswith("bert.")
    )


@pytest.mark.parametrize("family", ["llama", "xlm-roberta", "t5"])
def test_random_weights_are_drawn_as_the_oracle_draws_them(yoke, tmp_path, family):
    task, folder = zoo.own_task(family), zoo.make(tmp_path / "model", family)
    run = yoke.train(
        None, zoo.rows_for(family, task), config_name=folder, learning_rate=0, max_steps=1
    )
    ours = zoo.load(run.folder, task)
    for name, wanted in zoo.CLASSES[task].from_config(ours.config).state_dict().items():
        found = ours.state_dict()[name]
        if wanted.numel() > 500:
            assert found.std().item() == approx(wanted.std().item(), rel=0.15), name
        elif wanted.dim() == 1:
            assert torch.equal(found, wanted), name


@pytest.mark.parametrize(
    ("family", "changes", "words"),
    [
        ("llama", {"model_type": "falcon"}, '"falcon" is not supported; yoke has gpt2, llama'),
        ("llama", rope("other"), 'rope_type "other"'),
        ("llama", rope("linear"), 'positive "factor"'),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"hidden_act": "mish"}, '"hidden_act" is "mish"'),
        ("llama", {"num_key_value_heads": 3}, "multiple of num_key_value_heads"),
        ("llama", {"is_causal": False}, "is_causal"),
        ("qwen3", {"layer_types": ["full_attention", "linear_attention"]}, "linear_attention"),
        ("bert", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("bert", {"is_decoder": True}, "is_decoder"),
        ("roberta", {"pad_token_id": None}, "pad_token_id"),
        ("t5", {"dense_act_fn": "relu2"}, "relu2"),
    ],
)
def test_other_math_is_refused_by_name(yoke, tmp_path, family, changes, words):
    (tmp_path / "config.json").write_text(
        json.dumps(zoo.FAMILIES[family][0] | {"model_type": family} | changes)
    )
    rows = yoke.file_for(zoo.rows_for(family, zoo.own_task(family)))
    error = yoke.error("train", config_name=tmp_path, train_file=rows)
    assert "config.json" in error and words in error
