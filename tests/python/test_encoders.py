"""The options of ELECTRA, MPNet, ModernBERT and DeBERTa, beside `transformers`."""

import json

import peft
import pytest
import torch
import transformers as hf
import zoo
from pytest import approx
from test_families import check_training, edit_config

import yoke as yk

CLASSIFY, TAG = "classification", "token-classification"
BIASES = dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True)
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
}


@pytest.mark.parametrize("case", VARIANTS)
def test_variants(yoke, tmp_path, case):
    family, task, changes = VARIANTS[case]
    check_training(yoke, zoo.make(tmp_path / "model", family, task, **changes), family, task)


def assert_scores_alike(yoke, folder, family, task="mlm", longest=50):
    rows = zoo.rows_for(family, task, 6, longest=longest)
    wanted = zoo.score(zoo.load(folder, task), rows)
    assert yoke.evaluate(folder, rows)["eval_loss"] == approx(wanted, rel=1e-6)


def test_mpnets_far_distances_share_a_bucket(yoke, tmp_path):
    folder = zoo.make(
        tmp_path / "model", "mpnet", max_position_embeddings=300, initializer_range=0.3
    )
    assert_scores_alike(yoke, folder, "mpnet", longest=290)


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
    ],
)
def test_dropout_varies_the_loss_as_the_oracles_does(yoke, tmp_path, family, task, changes):
    folder = zoo.make(tmp_path / "model", family, task, **changes)
    (row,) = rows = zoo.rows_for(family, task, 1)
    ours = torch.tensor(yoke.train(folder, rows, learning_rate=0, max_steps=300).logged("loss"))
    model = zoo.load(folder, task).train()
    with torch.no_grad():
        losses = torch.tensor([zoo.loss_of(model, [row]) for _ in range(300)])
    assert abs(ours.mean() - losses.mean()) < 4 * losses.std() * (2 / 300) ** 0.5
    assert ours.std() / losses.std() == approx(1, abs=0.2)


def prepared(model):
    return yk.Accelerator(cpu=True).prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))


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


def test_modernberts_loss_is_divided_by_the_given_count(tmp_path):
    folder = zoo.make(tmp_path, "modernbert")
    batch = zoo.collate(zoo.rows_for("modernbert", "mlm", 3)) | {"num_items_in_batch": 500}
    found = prepared(zoo.load(folder, "mlm"))[0](**batch).loss
    assert found.item() == approx(zoo.load(folder, "mlm")(**batch).loss.item(), rel=1e-5)


@pytest.mark.parametrize("targets", [["Wqkv"], "all-linear"])
@pytest.mark.parametrize("family", ["modernbert"])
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
    for name, wanted in real.state_dict().items():
        assert model.state_dict()[name].numpy() == approx(wanted.numpy(), abs=1e-6), name


@pytest.mark.parametrize(
    ("family", "changes", "words"),
    [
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
