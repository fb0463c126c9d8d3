"""LoRA's settings: which layers get an adapter, of what rank, and what the frozen rest takes."""

import json

import peft
import pytest
import reference
import surface
import torch
import zoo
from pytest import approx
from safetensors import safe_open

import yoke as yk
from yoke._models import lora_config

LAST_BLOCK = r".*\.1\.self_attn\.(q|v)_proj"


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    families = ("llama", "t5", "gpt2", "bert")
    return {name: zoo.make(tmp_path_factory.mktemp(name), name) for name in families}


def factors_of(model):
    return set(peft.get_peft_model_state_dict(model, save_embedding_layers=False))


@pytest.mark.filterwarnings("ignore:.*(save_embedding_layers|tie_word_embeddings)")
@pytest.mark.parametrize(
    ("family", "targets", "layers"),
    [
        ("llama", LAST_BLOCK, None),
        ("llama", r".*\.\d{1,2}\.mlp\.(?!gate).*_proj|lm_head", None),
        ("llama", None, [1]),
        ("llama", ["up_proj", "lm_head"], [0]),
        ("t5", ["q", "wo"], [1]),
    ],
)
def test_the_layers_are_those_that_peft_adapts(yoke, bases, family, targets, layers):
    task, options = zoo.own_task(family), {"use_peft": True, "max_steps": 1}
    if targets:
        options["lora_target_modules"] = json.dumps([targets] if type(targets) is str else targets)
    if layers:
        options["lora_layers_to_transform"] = json.dumps(layers)
    run = yoke.train(bases[family], zoo.rows_for(family, task), **options)

    config = peft.LoraConfig(target_modules=targets, layers_to_transform=layers)
    expected = factors_of(peft.get_peft_model(zoo.load(bases[family], task), config))
    with safe_open(run.folder / "adapter_model.safetensors", "pt") as saved:
        assert set(saved.keys()) == expected
    reloaded = peft.PeftModel.from_pretrained(zoo.load(bases[family], task), run.folder)
    assert factors_of(reloaded) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lora_target_modules": "(q|v"}, "nor a regular expression: missing closing"),
        ({"lora_target_modules": "(q|v)_proj"}, "matches the whole name of no linear layer"),
        ({"lora_target_modules": ".*(q_proj|tokens)"}, "the embedding model.embed_tokens"),
        ({"lora_layers_to_transform": "1,7"}, "no block 7"),
        ({"lora_layers_to_transform": "last"}, 'not "last"'),
        ({"lora_layers_pattern": "layers"}, "needs --lora_layers_to_transform"),
        ({"lora_rank_pattern": '{"q_proj": 1.5}'}, "must be a whole number"),
        ({"lora_alpha_pattern": '{"(": 2}'}, "nor a regular expression"),
        ({"init_lora_weights": "pissa"}, "yoke has true, false and gaussian"),
    ],
)
def test_targets_that_cannot_be_met_are_refused(yoke, bases, options, message):
    rows = yoke.file_for(zoo.rows_for("llama", "clm"))
    assert message in yoke.error(
        "train", model_name_or_path=bases["llama"], train_file=rows, use_peft=True, **options
    )


@pytest.mark.parametrize(
    "way", [*({"zero_stage": stage} for stage in range(4)), {"device_map": "auto"}], ids=str
)
def test_frozen_weights_have_no_gradient_or_state(yoke, bases, tmp_path, way):
    """The plan for the same adapter, on a model with far more frozen weights."""
    rows = yoke.file_for(zoo.rows_for("llama", "clm"))
    options = {"use_peft": True, "lora_target_modules": LAST_BLOCK, "use_cpu": True}
    options |= {"num_processes": 2} | way
    larger = zoo.make(tmp_path, "llama", intermediate_size=1024)
    small, large = (
        json.loads(yoke("plan", model_name_or_path=base, train_file=rows, **options).stdout)
        for base in (bases["llama"], larger)
    )
    assert large["weight_bytes"] > 2 * small["weight_bytes"]
    for key in ("gradient_bytes", "optimizer_bytes"):
        assert 0 < large[key] == small[key]


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"target_modules": "ALL-linear", "exclude_modules": ["o_proj", "1.mlp.up_proj"]}),
        ("llama", {"target_modules": r".*_proj", "exclude_modules": r".*\.0\..*"}),
        (
            "t5",
            {"target_modules": ["q", "wo"], "layers_to_transform": 1, "layers_pattern": "layer"},
        ),
        ("llama", {"rank_pattern": {r"1\..*": 2, "q_proj": 4}, "alpha_pattern": {"v_proj": 3}}),
        ("t5", {"alpha_pattern": {"v": 1.5, "^encoder.*": 20}, "use_rslora": True}),
        ("gpt2", {"bias": "lora_only", "fan_in_fan_out": True}),
        ("bert", {"bias": "all"}),
    ],
)
@pytest.mark.parametrize("kind", [yk, peft], ids=["yoke", "peft"])
def test_a_config_trains_and_saves_what_pefts_does(bases, tmp_path, family, settings, kind):
    task, settings = zoo.own_task(family), settings | {"init_lora_weights": False}

    def adapted():
        return peft.get_peft_model(zoo.load(bases[family], task), peft.LoraConfig(**settings))

    if kind is yk:
        model = yk.AutoModel.from_pretrained(bases[family])
        model = yk.get_peft_model(model, yk.LoraConfig(**settings))
    else:
        model = adapted()
    rows = zoo.rows_for(family, task, 4, longest=10)
    args = yk.TrainingArguments(tmp_path, max_steps=2, learning_rate=0.01, save_strategy="no")
    trainer = yk.Trainer(model, args, zoo.collate, rows)
    trainer.train()
    trainer.save_model()
    assert model.get_nb_trainable_parameters()[0] == adapted().get_nb_trainable_parameters()[0]

    batch = zoo.collate(rows)
    reloaded = peft.PeftModel.from_pretrained(zoo.load(bases[family], task), tmp_path)
    assert factors_of(reloaded) == factors_of(adapted())
    reloaded.save_pretrained(tmp_path / "peft")
    again = yk.AutoModel.from_pretrained(tmp_path / "peft")
    with torch.no_grad():
        wanted = reloaded(**batch).loss.item()
        for own in (model, again, again.merge_and_unload()):
            assert own.eval()(**batch).loss.item() == approx(wanted, rel=1e-5)


@pytest.mark.parametrize("method", [True, False, "gaussian"])
def test_an_adapter_starts_as_pefts_does(bases, method):
    settings = {"r": 16, "target_modules": ["up_proj"], "init_lora_weights": method}
    ours = yk.AutoModel.from_pretrained(bases["llama"])
    ours = yk.get_peft_model(ours, yk.LoraConfig(**settings)).state_dict()
    theirs = peft.get_peft_model(zoo.load(bases["llama"], "clm"), peft.LoraConfig(**settings))
    for factor in ("lora_A", "lora_B"):
        found, wanted = (
            torch.cat([values for name, values in tensors.items() if factor in name])
            for tensors in (ours, theirs.state_dict())
        )
        assert found.std().item() == approx(wanted.std().item(), rel=0.1)


@pytest.mark.parametrize("method", ["pissa", "olora", "orthogonal"])
def test_first_values_from_peft_are_trained_resumed_and_saved(bases, tmp_path, method):
    def adapted():
        torch.manual_seed(0)
        config = peft.LoraConfig(init_lora_weights=method)
        return peft.get_peft_model(zoo.load(bases["llama"], "clm"), config)

    rows = zoo.rows_for("llama", "clm", 4, longest=10)
    args = yk.TrainingArguments(tmp_path, max_steps=2, save_steps=1, learning_rate=0.01)
    yk.Trainer(adapted(), args, zoo.collate, rows).train()
    trainer = yk.Trainer(adapted(), args, zoo.collate, rows)
    trainer.train(resume_from_checkpoint=tmp_path / "checkpoint-1")
    trainer.save_model()
    wanted = adapted()
    reference.losses_of(wanted, [rows] * 2, rate=0.01)
    saved = peft.PeftModel.from_pretrained(zoo.load(bases["llama"], "clm"), tmp_path)
    assert zoo.loss_of(saved, rows).item() == approx(zoo.loss_of(wanted, rows).item(), rel=1e-4)
    with pytest.raises(yk.UnsupportedError, match="init_lora_weights"):
        own = yk.AutoModel.from_pretrained(bases["llama"])
        yk.get_peft_model(own, yk.LoraConfig(init_lora_weights=method))


def test_the_config_has_pefts_members_and_files(tmp_path):
    real, own = (kind.LoraConfig(r=3, target_modules=LAST_BLOCK) for kind in (peft, yk))
    assert not surface.missing_members(real, own) and not surface.signature_gaps(real, own)
    assert own.to_dict() | {"peft_version": real.peft_version} == real.to_dict()
    own.save_pretrained(tmp_path)
    assert peft.LoraConfig.from_pretrained(tmp_path).to_dict() == real.to_dict()
    real.save_pretrained(tmp_path)
    assert yk.LoraConfig.from_pretrained(tmp_path).to_dict() == real.to_dict()
    for name in real.to_dict().keys() - lora_config._OPTIONS - lora_config._WITHOUT_EFFECT:
        with pytest.raises(yk.UnsupportedError, match=name):
            yk.LoraConfig(**{name: True})
