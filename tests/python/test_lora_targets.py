"""An adapter on some blocks alone: which layers get one, and what the frozen rest takes."""

import json

import peft
import pytest
import zoo
from safetensors import safe_open

LAST_BLOCK = r".*\.1\.self_attn\.(q|v)_proj"


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    return {name: zoo.make(tmp_path_factory.mktemp(name), name) for name in ("llama", "t5")}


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
