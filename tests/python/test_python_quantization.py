"""Quantized models in the package, beside `transformers` with bitsandbytes and `peft`."""

import copy
import pickle
import random

import accelerate
import bitsandbytes as bnb
import datasets
import peft
import pytest
import quantized
import reference
import torch
import transformers as hf
import trl
import zoo
from pytest import approx
from quantized import FORMATS
from reference import assert_same_weights, logged
from support import read_json
from trainers import USUAL

import yoke as yk
from yoke._models import quantized_layers
from yoke._models.adoption import adopt

ROWS = zoo.rows_for("llama", "clm", 16, longest=20)
BATCH = zoo.collate(ROWS[:3])
NF4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """bitsandbytes' kernels for a CPU need sizes that are multiples of its blocks."""
    folder = tmp_path_factory.mktemp("llama")
    return str(zoo.make(folder, "llama", hidden_size=64, intermediate_size=128))


def load(folder, name="nf4", task="clm", **more):
    return quantized.load(folder, task, FORMATS[name], **more)


def with_lora(model, **settings):
    torch.manual_seed(1)
    settings = {"target_modules": "all-linear", "init_lora_weights": False} | settings
    return peft.get_peft_model(model, peft.LoraConfig(r=4, **settings))


def trainer_of(library, model, folder, rows=ROWS, **settings):
    args = library.TrainingArguments(str(folder), **USUAL | settings)
    return library.Trainer(model, args, zoo.collate, rows, rows)


def adapter_of(model):
    return peft.get_peft_model_state_dict(model)


@torch.no_grad()
def loss_of(model):
    return model.eval()(**BATCH).loss.item()


# BitsAndBytesConfig, and yoke's own models.


def test_the_config_has_the_members_and_values_of_the_real_one():
    members = {name for name in dir(hf.BitsAndBytesConfig()) if not name.startswith("_")}
    assert members <= set(dir(yk.BitsAndBytesConfig()))
    rng = random.Random(0)
    choices = {"bnb_4bit_quant_type": ["nf4", "fp4"], "bnb_4bit_use_double_quant": [True, False]}
    choices |= {"bnb_4bit_compute_dtype": [None, "float16", torch.bfloat16]}
    choices |= {"llm_int8_skip_modules": [None, ["lm_head"]], "llm_int8_threshold": [0.0, 6.0]}
    for _ in range(30):
        given = {name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.6}
        given[rng.choice(["load_in_4bit", "load_in_8bit"])] = rng.random() < 0.8
        ours, real = yk.BitsAndBytesConfig(**given), hf.BitsAndBytesConfig(**given)
        assert ours.to_dict() == {k: v for k, v in real.to_dict().items() if k[0] != "_"}
        assert ours.bnb_4bit_compute_dtype == real.bnb_4bit_compute_dtype
        assert ours.quantization_method() == real.quantization_method()
        assert yk.BitsAndBytesConfig.from_dict(real.to_dict()) == ours


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("fp4", {"load_in_4bit": True, "device_map": "auto"}),
        ("int8", {"load_in_8bit": True, "load_in_4bit": False, "device_map": {"": 0}}),
        ("nf4", NF4),
        ("nf4", {"quantization_config": NF4, "load_in_4bit": True}),
        ("fp4", {"quantization_config": yk.BitsAndBytesConfig(load_in_4bit=True)}),
        ("nested", {"quantization_config": quantized.config_for(FORMATS["nested"])}),
    ],
)
def test_own_model_has_the_weights_of_bitsandbytes(llama, name, arguments):
    ours, real = yk.AutoModelForCausalLM.from_pretrained(llama, **arguments), load(llama, name)
    wanted = quantized.dequantized(llama, "clm", FORMATS[name]).state_dict()
    assert_same_weights(ours.state_dict(), wanted, 1e-6)
    for member in ("is_loaded_in_4bit", "is_loaded_in_8bit", "is_quantized", "quantization_method"):
        assert getattr(ours, member) == getattr(real, member, False)
    assert ours.get_memory_footprint() == real.get_memory_footprint(return_buffers=False)
    assert ours.num_parameters() == real.num_parameters()
    shown = pickle.loads(pickle.dumps(ours)).config.quantization_config
    assert shown.quantization_method() == real.config.quantization_config.quantization_method()


def test_loading_its_own_state_changes_no_quantized_weight(llama):
    """As a script does that keeps its best state. Values that it has changed are quantized."""
    config = quantized.config_for(FORMATS["nested"])
    model = yk.AutoModelForCausalLM.from_pretrained(llama, quantization_config=config)
    model = yk.get_peft_model(model, yk.LoraConfig())
    state = model.state_dict()
    state["model.layers.0.mlp.up_proj.weight"].zero_()
    model.load_state_dict(state)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


def test_the_compute_type_is_the_precision(llama):
    def model(compute=None, **more):
        config = yk.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype=compute)
        return yk.AutoModelForCausalLM.from_pretrained(llama, quantization_config=config, **more)

    assert model().dtype == torch.float32
    assert model(dtype="float16").dtype == torch.float16
    narrow = model(torch.bfloat16, torch_dtype=torch.float32)
    assert (
        narrow.dtype == narrow.config.quantization_config.bnb_4bit_compute_dtype == torch.bfloat16
    )
    assert 0 < abs(loss_of(narrow) - loss_of(model())) < 0.05


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"load_in_4bit": True, "load_in_8bit": True}, ValueError, "only one"),
        ({"load_in_8bit": True, "quantization_config": NF4}, ValueError, "contradicts"),
        ({"load_in_4bit": True, "bnb_4bit_quant_type": "int4"}, ValueError, "nf4"),
        ({"load_in_4bit": True, "bnb_4bit_compute_dtype": "float64"}, ValueError, "float64"),
        ({"load_in_8bit": True, "llm_int8_has_fp16_weight": True}, yk.UnsupportedError, "anew"),
        ({"quantization_config": {"quant_method": "gptq"}}, yk.UnsupportedError, "gptq"),
        ({"quantization_config": "nf4"}, TypeError, "BitsAndBytesConfig"),
    ],
)
def test_what_from_pretrained_refuses(llama, arguments, error, message):
    with pytest.raises(error, match=message):
        yk.AutoModelForCausalLM.from_pretrained(llama, **arguments)


def test_own_adapter_trains_loads_and_merges(llama, tmp_path):
    with_lora(load(llama)).save_pretrained(tmp_path / "start")

    def adapted(base, library, folder):
        base = library.prepare_model_for_kbit_training(base)
        assert base.is_gradient_checkpointing == bool(getattr(base, "is_quantized", False))
        return library.PeftModel.from_pretrained(base, tmp_path / folder, is_trainable=True)

    ours = adapted(yk.AutoModelForCausalLM.from_pretrained(llama, **NF4), yk, "start")
    real = adapted(load(llama), peft, "start")
    assert ours.get_nb_trainable_parameters() == real.get_nb_trainable_parameters()
    trainers = trainer_of(yk, ours, tmp_path / "a"), trainer_of(hf, real, tmp_path / "b")
    for trainer in trainers:
        trainer.train()
    assert logged(trainers[0].state) == approx(logged(trainers[1].state), abs=1e-4)

    ours.save_pretrained(tmp_path / "end")
    loss = loss_of(real)
    assert loss_of(adapted(load(llama), peft, "end")) == approx(loss, abs=1e-4)
    remembering = yk.AutoModelForCausalLM.from_pretrained(tmp_path / "end")
    assert loss_of(remembering) == approx(loss, abs=1e-4)
    with remembering.disable_adapter():
        assert loss_of(remembering) == approx(loss_of(load(llama)), abs=1e-4)
    merged = ours.merge_and_unload()
    assert not merged.is_quantized and not hasattr(merged.config, "quantization_config")
    assert loss_of(merged) == approx(loss, abs=5e-3)

    # A base that the script has loaded is taken as it is.
    plain = loss_of(adapted(zoo.load(llama, "clm"), peft, "end"))
    assert abs(plain - loss) > 1e-3
    base = yk.AutoModelForCausalLM.from_pretrained(llama)
    assert loss_of(adapted(base, yk, "end")) == approx(plain, abs=1e-4)
    switched_off = yk.AutoModelForCausalLM.from_pretrained(tmp_path / "end", load_in_4bit=False)
    assert loss_of(switched_off) == approx(plain, abs=1e-4)


def test_a_head_trains_beside_the_adapter_of_a_prepared_model(llama):
    counts = []
    for models, adapters in ((yk, yk), (hf, peft)):
        config = yk.BitsAndBytesConfig(**NF4)
        kind = models.AutoModelForSequenceClassification
        model = yk.prepare_model_for_kbit_training(
            kind.from_pretrained(llama, quantization_config=config)
        )
        assert not any(parameter.requires_grad for parameter in model.parameters())
        model = adapters.get_peft_model(model, adapters.LoraConfig(task_type="SEQ_CLS"))
        counts.append(model.get_nb_trainable_parameters()[0])
    assert counts[0] == counts[1]


def test_training_needs_an_adapter(llama, tmp_path):
    own = yk.AutoModelForCausalLM.from_pretrained(llama, **NF4)
    for library, model in ((hf, load(llama)), (yk, load(llama)), (yk, own)):
        with pytest.raises(ValueError, match="cannot perform fine-tuning") as caught:
            trainer_of(library, model, tmp_path)
        assert type(caught.value) is ValueError
    model = load(llama)
    with pytest.raises(yk.UnsupportedError, match="without an adapter"):
        yk.Accelerator(cpu=True).prepare(model, torch.optim.AdamW(model.parameters()))
    wanted = loss_of(model)
    assert loss_of(yk.Accelerator(cpu=True).prepare(model)) == approx(wanted, abs=1e-4)


# Models that bitsandbytes has quantized.


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("family", ["llama", "gpt2", "t5", "bert"])
def test_the_engine_has_the_very_weights(family, name, tmp_path):
    task = zoo.own_task(family)
    folder = reference.make(tmp_path, family)
    model = load(folder, name, task, bnb_4bit_quant_storage="bfloat16" if name == "fp4" else None)
    wanted = quantized.weights_of(model)
    if name == "int8":  # a call moves the scales
        zoo.score(model, zoo.rows_for(family, task, 1))
    quantized_layers.move(model, "cpu")
    adopted = adopt(model)
    tensors = adopted.weights.tensors
    assert {n for n, t in tensors.items() if t.quantized} == {f"{n}.weight" for n in wanted}
    for layer, values in wanted.items():
        found = torch.from_numpy(adopted.ready().read(tensors[f"{layer}.weight"]))
        bound = 2**-22 if name == "int8" else 0  # whose three factors are taken in another order
        assert torch.allclose(found.T if family == "gpt2" else found, values, bound, 0), layer


def test_weights_that_a_call_has_repacked(llama):
    """bitsandbytes does that on a CPU with AVX-512 BF16, and rounds the scales."""
    model = load(llama)
    layer = model.model.layers[0].mlp.up_proj
    wanted = quantized.weights_of(model)["model.layers.0.mlp.up_proj"]
    weight = layer.weight
    weight.data, _ = bnb.functional._convert_weight_packed_for_cpu(weight.data, weight.quant_state)
    adopted = adopt(model)
    found = adopted.ready().read(adopted.weights.tensors["model.layers.0.mlp.up_proj.weight"])
    assert found == approx(wanted.numpy(), rel=2**-8)


def test_an_ordinary_qlora_run(llama, tmp_path):
    def trained(library):
        model = load(llama, "nested")
        settings = {"gradient_checkpointing_kwargs": {"use_reentrant": True}}
        with pytest.warns(FutureWarning):
            model = peft.prepare_model_for_kbit_training(model, **settings)
        found = {n.split(".")[-1] for n, m in model.named_modules() if type(m) is bnb.nn.Linear4bit}
        model = with_lora(model, target_modules=sorted(found), task_type="CAUSAL_LM")
        folder = tmp_path / library.__name__
        trainer = trainer_of(library, model, folder, save_strategy="steps", save_steps=2)
        trainer.train()
        trainer.save_model()
        return trainer

    ours, real = trained(yk), trained(hf)
    assert logged(ours.state) == approx(logged(real.state), abs=1e-4)
    assert_same_weights(adapter_of(ours.model), adapter_of(real.model), 1e-4)
    assert ours.evaluate()["eval_loss"] == approx(zoo.score(real.model, ROWS), abs=1e-4)
    with ours.model.disable_adapter():
        base = zoo.score(load(llama, "nested"), ROWS)
        assert ours.evaluate()["eval_loss"] == approx(base, abs=1e-4)
    prompt = {"input_ids": BATCH["input_ids"][:1, :3], "max_new_tokens": 4}
    assert ours.model.generate(**prompt).equal(real.model.generate(**prompt))

    loss = loss_of(real.model)
    saved = peft.PeftModel.from_pretrained(load(llama, "nested"), tmp_path / "yoke")
    assert loss_of(saved) == approx(loss, abs=1e-4)
    own = yk.AutoModelForCausalLM.from_pretrained(tmp_path / "yoke")
    assert loss_of(own) == approx(loss, abs=1e-4)

    model = with_lora(load(llama, "nested"), task_type="CAUSAL_LM")
    trainer_of(yk, model, tmp_path / "again").train(tmp_path / "yoke/checkpoint-2")
    assert_same_weights(adapter_of(model), adapter_of(ours.model), 1e-6)
    merged = [trainer.model.merge_and_unload() for trainer in (ours, real)]
    assert loss_of(merged[0]) == approx(loss_of(merged[1]), abs=1e-2)


def test_an_8_bit_model_follows_its_dequantized_weights(llama, tmp_path):
    """Each library rounds the activations in its own way, and bitsandbytes the more."""
    model = with_lora(peft.prepare_model_for_kbit_training(load(llama, "int8")))
    plain = with_lora(quantized.dequantized(llama, "clm", FORMATS["int8"]))
    peft.set_peft_model_state_dict(plain, adapter_of(model))
    before = loss_of(model)
    trainer = trainer_of(yk, model, tmp_path)
    trainer.train()
    wanted = reference.losses_of(plain, reference.in_order(ROWS, 4), USUAL["learning_rate"])
    assert logged(trainer.state) == approx(wanted, abs=2e-3)
    assert abs(loss_of(model) - loss_of(plain)) < abs(before - loss_of(plain)) / 5


def test_a_cast_around_the_output_layer(llama, tmp_path):
    class CastOutputToFloat(torch.nn.Sequential):
        def forward(self, x):
            return super().forward(x).to(torch.float32)

    class Halved(torch.nn.Sequential):
        def forward(self, x):
            return super().forward(x).to(torch.float32) / 2

    def trained(library, kind):
        model = load(llama)
        model.lm_head = kind(model.lm_head)
        model = with_lora(model, target_modules=["q_proj"])
        trainer = trainer_of(library, model, tmp_path)
        trainer.train()
        return logged(trainer.state)

    assert trained(yk, CastOutputToFloat) == approx(trained(hf, CastOutputToFloat), abs=1e-4)
    with pytest.raises(yk.UnsupportedError, match="lm_head has a custom forward"):
        trained(yk, Halved)


def test_an_accelerate_loop(llama, tmp_path):
    def run(library):
        model = with_lora(peft.prepare_model_for_kbit_training(load(llama)))
        accelerator = library.Accelerator(cpu=True)
        optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
        model, optimizer = accelerator.prepare(model.train(), optimizer)
        losses = []
        for rows in reference.in_order(ROWS, 4):
            loss = model(**zoo.collate(rows)).loss
            accelerator.backward(loss)
            accelerator.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        with torch.no_grad():  # which PyTorch answers, with bitsandbytes' kernels
            losses.append(model(inputs_embeds=torch.ones(1, 2, 64)).logits.std().item())
        model.save_pretrained(tmp_path / library.__name__)
        saved = peft.PeftModel.from_pretrained(load(llama), tmp_path / library.__name__)
        return [*losses, loss_of(saved), loss_of(copy.deepcopy(model))]

    assert run(yk) == approx(run(accelerate), abs=1e-4)


def test_what_cannot_be_adopted(llama):
    with pytest.raises(yk.UnsupportedError, match="llm_int8_has_fp16_weight"):
        model = load(llama, "int8")
        model.model.layers[0].mlp.up_proj.state.has_fp16_weights = True
        adopt(model)
    with pytest.raises(yk.UnsupportedError, match="up_proj has no quantized weights"):
        model = load(llama)
        model.model.layers[0].mlp.up_proj = bnb.nn.Linear4bit(64, 128, bias=False)
        adopt(model)


@pytest.mark.parametrize("where", ["keyword", "model_init_kwargs"])
def test_sft_trainer_quantizes_a_named_model(llama, tmp_path, monkeypatch, where):
    records = datasets.Dataset.from_list([{"text": f"{i} and {i * i}"} for i in range(16)])

    def trained(library, config):
        given = {"quantization_config": config}
        more, inner = (given, {}) if where == "keyword" else ({}, given)
        args = library.SFTConfig(str(tmp_path), **USUAL, bf16=False, model_init_kwargs=inner)
        lora = peft.LoraConfig(task_type="CAUSAL_LM")
        hf.set_seed(args.seed)
        trainer = library.SFTTrainer(llama, args, train_dataset=records, peft_config=lora, **more)
        assert trainer.model.is_loaded_in_4bit and "nf4" in args.to_json_string() + str(more)
        trainer.train()
        return trainer

    wanted = logged(trained(trl, hf.BitsAndBytesConfig(**NF4)).state)
    own = trained(yk, hf.BitsAndBytesConfig(**NF4))
    assert isinstance(own.model, yk.PreTrainedModel)
    assert logged(own.state)[0] == approx(wanted[0], abs=1e-4)  # its adapter starts elsewhere
    own.save_model()
    assert read_json(tmp_path / "yoke_adapter.json")["quantization_config"]["load_in_4bit"]

    monkeypatch.setattr("yoke._refusals.is_patched", True)
    unchanged = trained(yk, yk.BitsAndBytesConfig(**NF4))
    assert isinstance(unchanged.model, peft.PeftModel)
    assert logged(unchanged.state) == approx(wanted, abs=1e-4)
