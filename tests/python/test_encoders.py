"""The options of ELECTRA, MPNet, ModernBERT and DeBERTa, beside `transformers`."""

import json
import random

import peft
import pytest
import torch
import transformers as hf
import zoo
from jobs import SETTINGS, WAYS, assert_same
from pytest import approx
from support import read_json
from test_families import check_training, edit_config
from test_python_padding import LOSSES, padded_batch

import yoke as yk

CLASSIFY, TAG = "classification", "token-classification"
BIASES = dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True)
CONV = {"conv_kernel_size": 3, "conv_act": "gelu"}
UNSHARED = {"share_att_key": False}
VARIANTS = {
    "electra without a projection": ("electra", CLASSIFY, {"embedding_size": 32}),
    "untied electra": ("electra", "mlm", {"tie_word_embeddings": False, "hidden_act": "relu"}),
    "mpnet ignores these": (
        "mpnet",
        "mlm",
        {"pad_token_id": 0, "relative_attention_num_buckets": 40, "tie_word_embeddings": False},
    ),
    "modernbert with biases": ("modernbert", TAG, BIASES | {"classifier_activation": "silu"}),
    "modernbert pools cls": (
        "modernbert",
        CLASSIFY,
        {"classifier_pooling": "cls", "layer_types": ["sliding_attention", "full_attention"]},
    ),
    "untied modernbert": (
        "modernbert",
        "mlm",
        {"tie_word_embeddings": False, "decoder_bias": False, "sparse_prediction": True},
    ),
    "deberta v2": ("deberta-v2", CLASSIFY, CONV | {"pooler_hidden_act": "tanh"}),
    "deberta of one block": (
        "deberta-v2",
        CLASSIFY,
        {"conv_kernel_size": 5, "num_hidden_layers": 1},
    ),
    "deberta's new head": ("deberta-v2", "mlm", {"legacy": False, "tie_word_embeddings": False}),
    "deberta's own position layers": (
        "deberta-v2",
        "mlm",
        UNSHARED | {"position_buckets": -1, "max_relative_positions": 9, "embedding_size": 24},
    ),
    "deberta with c2p": ("deberta-v2", TAG, {"pos_att_type": ["c2p"], "norm_rel_ebd": "none"}),
    "deberta with p2c": (
        "deberta-v2",
        TAG,
        UNSHARED | {"pos_att_type": " P2C | p2p", "max_relative_positions": 20},
    ),
    "deberta as bert": (
        "deberta-v2",
        TAG,
        {"relative_attention": False, "position_biased_input": True, "type_vocab_size": 2},
    ),
}


@pytest.mark.parametrize("case", VARIANTS)
def test_variants(yoke, tmp_path, case):
    family, task, changes = VARIANTS[case]
    rows = zoo.rows_for("bert" if "type_vocab_size" in changes else family, task)
    check_training(yoke, zoo.make(tmp_path / "model", family, task, **changes), family, task, rows)


def assert_scores_alike(yoke, folder, family, task="mlm", longest=50):
    rows = zoo.rows_for(family, task, 6, longest=longest)
    wanted = zoo.score(zoo.load(folder, task), rows)
    assert yoke.evaluate(folder, rows)["eval_loss"] == approx(wanted, rel=1e-6)


def test_mpnets_far_distances_share_a_bucket(yoke, tmp_path):
    folder = zoo.make(
        tmp_path / "model", "mpnet", max_position_embeddings=300, initializer_range=0.3
    )
    assert_scores_alike(yoke, folder, "mpnet", longest=290)


def test_deberta_v3_takes_rows_beyond_its_positions(yoke, tmp_path):
    folder = zoo.make(tmp_path / "model", "deberta-v2", initializer_range=0.3)
    assert_scores_alike(yoke, folder, "deberta-v2", longest=200)


@pytest.mark.parametrize("way", ["zero3", "split"])
def test_debertas_other_layers_on_ranks(yoke, tmp_path, way):
    changes = CONV | UNSHARED | {"embedding_size": 24}
    folder = zoo.make(tmp_path / "model", "deberta-v2", CLASSIFY, **changes)
    rows = zoo.rows_for("deberta-v2", CLASSIFY)
    options = SETTINGS | {"max_steps": 3, "validation_file": yoke.file_for(rows[:5])}
    shared = yoke.train(
        folder, rows, num_processes=3, gradient_checkpointing=True, **WAYS[way], **options
    )
    assert_same(shared, yoke.train(folder, rows, **options))


VERSION_4 = {"layer_types": ..., "rope_parameters": ...}
LINEAR = {"rope_type": "linear", "factor": 3.0}


@pytest.mark.parametrize(
    "changes",
    [
        VERSION_4,
        VERSION_4
        | {"global_attn_every_n_layers": 2, "global_rope_theta": 30, "local_rope_theta": 9.0},
        VERSION_4 | {"global_attn_every_n_layers": 1, "local_attention": -1},
        VERSION_4
        | {"rope_scaling": LINEAR, "local_attention": 7, "position_embedding_type": "rope"},
        {"rope_parameters": {"full_attention": LINEAR | {"rope_theta": 50.0}}, "sliding_window": 2},
    ],
)
def test_modernberts_spellings(yoke, tmp_path, changes):
    folder = zoo.make(tmp_path / "model", "modernbert", num_hidden_layers=4, initializer_range=0.3)
    edit_config(folder, changes)
    assert_scores_alike(yoke, folder, "modernbert")


def test_a_discriminator_becomes_a_classifier(yoke, tmp_path):
    config = hf.ElectraConfig(**zoo.FAMILIES["electra"][0], vocab_size=zoo.VOCAB_SIZE)
    (base := hf.ElectraForPreTraining(config)).save_pretrained(tmp_path / "model")
    rows = zoo.rows_for("electra", CLASSIFY, 8)
    run = yoke.train(tmp_path / "model", rows, task=CLASSIFY, learning_rate=0, max_steps=1)
    assert "classifier.out_proj" in run.stderr and "discriminator_predictions.dense" in run.stderr
    saved = zoo.load(run.folder, CLASSIFY).electra.state_dict()
    assert all(torch.equal(saved[name], w) for name, w in base.electra.state_dict().items())


@pytest.mark.parametrize("task", ["mlm", CLASSIFY])
def test_modernberts_new_weights_are_truncated(yoke, tmp_path, task):
    folder = zoo.make(tmp_path / "model", "modernbert", task, num_labels=40)
    rows = zoo.rows_for("modernbert", task, 4)
    run = yoke.train(None, rows, config_name=folder, learning_rate=0, max_steps=1)
    ours = zoo.load(run.folder, task)
    for name, wanted in zoo.CLASSES[task].from_config(ours.config).state_dict().items():
        found = ours.state_dict()[name]
        if wanted.dim() == 1:
            assert torch.equal(found, wanted), name
        else:
            assert found.std().item() == approx(wanted.std().item(), rel=0.1), name
            assert found.abs().max().item() == approx(wanted.abs().max().item(), rel=0.05), name


@pytest.mark.parametrize(
    ("family", "task", "changes"),
    [
        ("modernbert", CLASSIFY, {"embedding_dropout": 0.2, "classifier_dropout": 0.1}),
        ("modernbert", TAG, {"attention_dropout": 0.2}),
        ("modernbert", TAG, {"mlp_dropout": 0.3}),
        ("deberta-v2", CLASSIFY, CONV | {"pooler_dropout": 0.2, "cls_dropout": 0.0}),
    ],
)
def test_dropout_varies_the_loss_as_the_oracles_does(yoke, tmp_path, family, task, changes):
    folder = zoo.make(tmp_path / "model", family, task, **changes)
    rows = zoo.rows_for(family, task, 1, longest=20)
    ours = torch.tensor(yoke.train(folder, rows, learning_rate=0, max_steps=1000).logged("loss"))
    batch = zoo.collate(rows * 1000)
    with torch.no_grad():
        logits = zoo.load(folder, task).train()(**batch).logits
    losses = torch.stack(list(map(torch.nn.functional.cross_entropy, logits, batch["labels"])))
    assert abs(ours.mean() - losses.mean()) < 4 * losses.std() * (2 / 1000) ** 0.5
    assert ours.std() / losses.std() == approx(1, abs=0.12)


@pytest.mark.parametrize(
    ("family", "changes", "gpu", "precision", "bound"),
    [
        ("electra", {}, "t4", "fp16", 1e-3),
        ("modernbert", {}, "h100", "bf16", 5e-3),
        ("deberta-v2", CONV | {"embedding_size": 24}, "h100", "bf16", 5e-3),
    ],
)
def test_a_gpu_matches_the_cpu(yoke, emulated, tmp_path, family, changes, gpu, precision, bound):
    folder = zoo.make(tmp_path / "model", family, CLASSIFY, **changes)
    rows, env = zoo.rows_for(family, CLASSIFY, 3, longest=20), {"YOKE_EMULATED_GPU": gpu}
    options = {"max_steps": 1, "dropout": 0.1}
    run = emulated.train(folder, rows, env=env, **options, **{precision: True})
    reference = yoke.train(folder, rows, use_cpu=True, **options)
    assert "cuda:0" in run.stderr and "warning" not in run.stderr
    assert run.logged("loss") == approx(reference.logged("loss"), rel=bound)
    assert run.logged("grad_norm") == approx(reference.logged("grad_norm"), rel=10 * bound)


def prepared(model):
    return yk.Accelerator(cpu=True).prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))


def assert_same_state(model, real):
    """After SGD, even the keys' bias compares. DeBERTa's has a gradient."""
    ours = model.state_dict()
    for name, wanted in real.state_dict().items():
        assert (ours[name] - wanted).abs().max() < 1e-6, name


def test_a_mean_leaves_out_the_padding(tmp_path):
    folder = zoo.make(tmp_path, "modernbert", CLASSIFY)
    batch = zoo.collate(zoo.rows_for("modernbert", CLASSIFY, 4)) | {"output_hidden_states": True}
    found = prepared(zoo.load(folder, CLASSIFY))[0](**batch)
    wanted = zoo.load(folder, CLASSIFY)(**batch)
    for ours, theirs in (
        (found.logits, wanted.logits),
        (found.hidden_states[-1], wanted.hidden_states[-1]),
    ):
        assert ours.detach().numpy() == approx(theirs.detach().numpy(), abs=2e-5)


@pytest.mark.parametrize(("family", "changes"), [("deberta-v2", CONV), ("modernbert", {})])
def test_padding_that_has_labels(tmp_path, family, changes):
    """Large weights make the scores, and so the padding's positions, matter."""
    folder, rng = (
        zoo.make(tmp_path, family, TAG, initializer_range=0.2, **changes),
        random.Random(1),
    )
    (model, optimizer), real = prepared(zoo.load(folder, TAG)), zoo.load(folder, TAG)
    for loss_of in LOSSES.values():
        batch = padded_batch(rng, family, TAG)
        loss, wanted = loss_of(model, batch), loss_of(real, batch)
        assert loss.item() == approx(wanted.item(), rel=2e-5)
        loss.backward()
        wanted.backward()
    optimizer.step()
    torch.optim.SGD(real.parameters(), lr=0.1).step()
    assert_same_state(model, real)


def test_debertas_labels_without_a_problem_type(tmp_path):
    folder = zoo.make(tmp_path, "deberta-v2", CLASSIFY)
    batch = zoo.collate(zoo.rows_for("deberta-v2", CLASSIFY, 4))
    model, _ = prepared(zoo.load(folder, CLASSIFY))
    with pytest.raises(yk.UnsupportedError, match="probabilities"):
        model.train()(**batch | {"labels": torch.full((4, zoo.LABELS), 1 / zoo.LABELS)})
    batch["labels"] = batch["labels"].float()
    wanted = zoo.load(folder, CLASSIFY)(**batch).loss
    assert model.eval()(**batch).loss.item() == approx(wanted.item(), rel=1e-5)


def test_modernberts_loss_is_divided_by_the_given_count(tmp_path):
    folder = zoo.make(tmp_path, "modernbert")
    batch = zoo.collate(zoo.rows_for("modernbert", "mlm", 3)) | {"num_items_in_batch": 500}
    found = prepared(zoo.load(folder, "mlm"))[0](**batch).loss
    assert found.item() == approx(zoo.load(folder, "mlm")(**batch).loss.item(), rel=1e-5)


@pytest.mark.parametrize(
    ("family", "targets"),
    [("modernbert", ["Wqkv"]), ("modernbert", "all-linear"), ("deberta-v2", "all-linear")],
)
def test_lora_trains_of_a_head_what_peft_does(tmp_path, family, targets):
    folder, rows = zoo.make(tmp_path, family, CLASSIFY), zoo.rows_for(family, CLASSIFY, 4)

    def adapted():
        torch.manual_seed(0)
        config = peft.LoraConfig("SEQ_CLS", target_modules=targets, init_lora_weights=False)
        return peft.get_peft_model(zoo.load(folder, CLASSIFY), config).eval()

    (model, optimizer), real = prepared(adapted()), adapted()
    for own, own_optimizer in ((model, optimizer), (real, torch.optim.SGD(real.parameters(), 0.1))):
        zoo.loss_of(own, rows).backward()
        own_optimizer.step()
    assert_same_state(model, real)


@pytest.mark.parametrize(
    ("family", "whole"), [("modernbert", ["classifier"]), ("deberta-v2", ["pooler", "classifier"])]
)
def test_an_adapter_holds_the_layers_that_a_masked_lm_lacks(yoke, tmp_path, family, whole):
    base, rows = zoo.make(tmp_path / "base", family), zoo.rows_for(family, CLASSIFY)
    options = {"use_peft": True, "lora_target_modules": "all-linear", "task": CLASSIFY}
    run = yoke.train(base, rows, validation_file=yoke.file_for(rows), **options, **zoo.SETTINGS)
    assert read_json(run.folder / "adapter_config.json")["modules_to_save"] == whole
    model = zoo.CLASSES[CLASSIFY].from_pretrained(base, num_labels=zoo.LABELS)
    score = zoo.score(peft.PeftModel.from_pretrained(model, run.folder), rows)
    assert run.logged("eval_loss") == approx([score], rel=1e-5)


@pytest.mark.parametrize(
    ("family", "changes", "words"),
    [
        ("deberta-v2", CONV | {"conv_groups": 2}, "conv_groups"),
        ("deberta-v2", {"conv_kernel_size": 2}, "conv_kernel_size"),
        ("deberta-v2", {"position_buckets": 7}, "position_buckets"),
        ("deberta-v2", {"attention_head_size": 8}, "attention_head_size"),
        ("electra", {"is_decoder": True}, "is_decoder"),
        ("mpnet", {"relative_attention_num_buckets": 8}, "relative_attention_num_buckets"),
        ("modernbert", {"classifier_pooling": "max"}, '"classifier_pooling" is "max"'),
        ("modernbert", {"layer_types": ["full_attention"]}, '"layer_types" has "" for layer 1'),
        ("modernbert", {"initializer_cutoff_factor": 0}, "initializer_cutoff_factor"),
    ],
)
def test_other_math_is_refused_by_name(yoke, tmp_path, family, changes, words):
    config = zoo.FAMILIES[family][0] | {"model_type": family} | changes
    (tmp_path / "config.json").write_text(json.dumps(config))
    rows = yoke.file_for(zoo.rows_for(family, CLASSIFY, 4))
    error = yoke.error("train", config_name=tmp_path, train_file=rows, task=CLASSIFY)
    assert "config.json" in error and words in error
