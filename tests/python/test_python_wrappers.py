"""Models with towers in the Python package: yoke's own, and adopted ones of `transformers`."""

import pickle
import shutil
import subprocess
import sys

import peft
import pytest
import torch
import transformers as hf
import wrapped
import zoo
from pytest import approx
from support import EOS, VOCAB_SIZE

import yoke as yk
from yoke._native.registry import FAMILIES

ROWS = zoo.rows_for("llama", "clm", longest=20)
BATCH = zoo.collate(ROWS[:4])
each_wrapper = pytest.mark.parametrize("wrapper", wrapped.WRAPPERS)


@pytest.fixture
def trainer_for(tmp_path):
    def make(model, rows=ROWS, collator=zoo.collate, tokenizer=None, **changes):
        settings = zoo.SETTINGS | {"logging_steps": 1, "save_strategy": "no", "fp32": True}
        arguments = yk.TrainingArguments(tmp_path / "out", num_processes=1, **settings | changes)
        return yk.Trainer(model, arguments, collator, rows, processing_class=tokenizer)

    return make


def losses_of(trainer):
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def test_the_registry_has_what_transformers_has():
    described = {name: family for name, family in FAMILIES.items() if family.towers}
    assert described.keys() == wrapped.WRAPPERS.keys()
    for name, family in described.items():
        config = hf.AutoConfig.for_model(name)
        assert family.config_class == type(config).__name__
        assert family.text_types[0] == config.text_config.model_type
        assert family.classes == {
            task: auto._model_mapping[type(config)].__name__
            for task, auto in wrapped.CLASSES.items()
            if task != "sft" and type(config) in auto._model_mapping
        }


@each_wrapper
def test_yokes_own_model(trainer_for, tmp_path, wrapper):
    source = wrapped.hub_like(tmp_path / "model", wrapper)
    model = yk.AutoModelForImageTextToText.from_pretrained(source)
    oracle = wrapped.load(source)
    names = {name for name, _ in oracle.named_parameters() if wrapped.is_text(name)}
    assert {name for name, _ in model.named_parameters()} == names
    assert model.config.get_text_config() is model.config.text_config
    assert model.config.text_config.hidden_size == oracle.config.text_config.hidden_size

    trainer = trainer_for(model)
    trainer.train()
    assert losses_of(trainer) == approx(zoo.train(oracle, ROWS)[0], rel=1e-4)
    settings = {"input_ids": BATCH["input_ids"][:1, :3], "max_new_tokens": 5, "do_sample": False}
    types = torch.zeros_like(settings["input_ids"])
    assert model.generate(**settings, token_type_ids=types).equal(oracle.generate(**settings))

    model.resize_token_embeddings(VOCAB_SIZE + 3)
    pickle.loads(pickle.dumps(model)).save_pretrained(tmp_path / "saved")
    saved = wrapped.load(tmp_path / "saved")
    assert saved.config.text_config.vocab_size == VOCAB_SIZE + 3
    assert zoo.score(saved, ROWS[:4]) == approx(model(**BATCH).loss.item(), rel=1e-5)
    wrapped.assert_whole(tmp_path / "saved", source)


def test_saving_over_the_files_that_hold_the_towers(trainer_for, tmp_path):
    source = wrapped.hub_like(tmp_path / "model", "gemma3")
    original = shutil.copytree(source, tmp_path / "original")
    model = yk.AutoModelForCausalLM.from_pretrained(source)
    trainer = trainer_for(model, max_steps=2)
    for _ in range(2):
        trainer.train()
        trainer.save_model(source)
        model.save_pretrained(source)
    wrapped.assert_whole(source, original)
    assert zoo.score(wrapped.load(source), ROWS[:4]) == approx(model(**BATCH).loss.item())


def test_changes_to_the_config_reach_the_text_model(tmp_path):
    source = wrapped.hub_like(tmp_path / "model", "gemma3")
    config = hf.AutoConfig.from_pretrained(source)
    config.text_config.rms_norm_eps = 0.5
    wanted = zoo.score(wrapped.CLASSES["clm"].from_pretrained(source, config=config), ROWS[:4])
    models = [
        yk.AutoModelForCausalLM.from_pretrained(source, config=config),
        yk.Gemma3ForConditionalGeneration.from_pretrained(source, rms_norm_eps=0.5),
        yk.Gemma3ForCausalLM.from_pretrained(source),
    ]
    models[-1].config.text_config.rms_norm_eps = 0.5
    assert [model(**BATCH).loss.item() for model in models] == approx([wanted] * 3, rel=1e-5)


def test_yokes_own_adapter(trainer_for, tmp_path):
    source = wrapped.hub_like(tmp_path / "model", "mistral3")
    base = yk.AutoModelForCausalLM.from_pretrained(source)
    base.resize_token_embeddings(VOCAB_SIZE + 1)
    model = yk.get_peft_model(base, yk.LoraConfig(r=2, task_type="CAUSAL_LM"))
    trainer_for(model, learning_rate=0.02, max_steps=3).train()
    loss = float(model.eval()(**BATCH).loss)
    model.save_pretrained(tmp_path / "adapter")
    again = yk.PeftModel.from_pretrained(
        yk.AutoModelForCausalLM.from_pretrained(source), tmp_path / "adapter"
    )
    again.merge_and_unload().save_pretrained(tmp_path / "merged")
    assert zoo.score(wrapped.load(tmp_path / "merged"), ROWS[:4]) == approx(loss, rel=1e-5)
    wrapped.assert_whole(tmp_path / "merged", source)


@each_wrapper
def test_an_adopted_model(trainer_for, tmp_path, wrapper):
    source = wrapped.hub_like(tmp_path / "model", wrapper)
    model, oracle = wrapped.load(source), wrapped.load(source)
    trainer = trainer_for(model, save_strategy="steps", save_steps=5)
    trainer.train()
    assert losses_of(trainer) == approx(zoo.train(oracle, ROWS)[0], rel=1e-4)
    trainer.save_model(tmp_path / "saved")
    for folder in (tmp_path / "saved", tmp_path / "out/checkpoint-10"):
        saved = wrapped.load(folder).state_dict()
        for name, tensor in model.state_dict().items():
            assert tensor.equal(saved[name]), name
            assert wrapped.is_text(name) or tensor.equal(oracle.state_dict()[name])
        assert (folder / "preprocessor_config.json").exists()

    resumed = trainer_for(wrapped.load(source), save_strategy="steps", save_steps=5)
    resumed.train(str(tmp_path / "out/checkpoint-5"))
    assert losses_of(resumed) == approx(losses_of(trainer), rel=1e-5)


@pytest.mark.filterwarnings("error:Found missing adapter keys")
def test_pefts_adapter_that_also_lies_on_the_tower(trainer_for, tmp_path):
    source = wrapped.hub_like(tmp_path / "model", "gemma3")

    def adapted(**changes):
        torch.manual_seed(0)
        settings = {"target_modules": "all-linear", "r": 2, "task_type": "CAUSAL_LM"}
        return peft.get_peft_model(wrapped.load(source), peft.LoraConfig(**settings | changes))

    trainer = trainer_for(model := adapted())
    trainer.train()
    assert losses_of(trainer) == approx(zoo.train(adapted(), ROWS)[0], rel=1e-4)
    trainer.save_model(tmp_path / "saved")
    saved = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "saved")
    assert zoo.score(saved, ROWS) == approx(zoo.score(model, ROWS), rel=1e-5)
    with pytest.raises(yk.UnsupportedError, match=r"the adapter changes model\.vision_tower"):
        trainer_for(adapted(init_lora_weights=False))


@pytest.mark.parametrize("library", [yk, hf], ids=["own", "adopted"])
def test_a_classifier_reads_the_text_models_padding_id(trainer_for, tmp_path, library):
    source = wrapped.make(tmp_path / "model", "gemma3", text={"pad_token_id": None})
    model = library.AutoModelForSequenceClassification.from_pretrained(source, num_labels=3)
    tokenizer = library.AutoTokenizer.from_pretrained(source, pad_token="<|endoftext|>")
    rows = zoo.rows_for("llama", "classification", longest=20)
    trainer = trainer_for(model, rows, None, tokenizer, max_steps=2)
    trainer.train()
    trainer.save_model(tmp_path / "saved")
    saved = wrapped.load(tmp_path / "saved", "classification")
    assert saved.config.text_config.pad_token_id == model.config.text_config.pad_token_id == EOS
    assert trainer.evaluate(rows[:8])["eval_loss"] == approx(zoo.score(saved, rows[:8]), rel=1e-5)


def test_an_accelerators_loop(tmp_path):
    source = wrapped.hub_like(tmp_path / "model", "mistral3")
    losses = []
    for accelerator in (None, yk.Accelerator(num_processes=1)):
        model = wrapped.load(source)
        optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
        if accelerator:
            model, optimizer = accelerator.prepare(model, optimizer)
        for _ in range(3):
            loss = model(**BATCH).loss
            accelerator.backward(loss) if accelerator else loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
    assert losses[3:] == approx(losses[:3], rel=1e-4)
    accelerator.save_state(tmp_path / "state")
    assert zoo.score(wrapped.load(tmp_path / "state"), ROWS) == approx(zoo.score(model, ROWS))


@pytest.mark.parametrize("library", [yk, hf], ids=["own", "adopted"])
def test_images_are_refused(trainer_for, tmp_path, library):
    source = wrapped.hub_like(tmp_path / "model", "gemma3")
    row = {"input_ids": [1, 2, 3], "labels": [1, 2, 3], "token_type_ids": [0, 0, 0]}
    for key, value in {"pixel_values": [[0.5]], "token_type_ids": [0, 1, 0]}.items():
        model = library.AutoModelForImageTextToText.from_pretrained(source)
        with pytest.raises(yk.UnsupportedError, match=key):
            trainer_for(model, [row | {key: value}] * 4, None).train()


def test_a_processor_serves_for_text(tmp_path):
    source = wrapped.hub_like(tmp_path / "model", "gemma3")
    marks = dict.fromkeys(("image_token", "boi_token", "eoi_token"), "<|endoftext|>")
    processor = hf.Gemma3Processor(
        hf.Gemma3ImageProcessorPil(do_normalize=False),
        hf.AutoTokenizer.from_pretrained(source, extra_special_tokens=marks),
        chat_template="{% for m in messages %}{{ m.content + eos_token }}{% endfor %}",
    )
    turns = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]
    settings = yk.SFTConfig(tmp_path / "out", num_processes=1, max_steps=1, save_strategy="no")
    trainer = yk.SFTTrainer(
        wrapped.load(source),
        settings,
        train_dataset=[{"messages": turns}],
        processing_class=processor,
    )
    assert trainer.processing_class is processor
    wanted = processor.tokenizer("Q<|endoftext|>A<|endoftext|>").input_ids
    assert trainer.train_dataset[0]["input_ids"] == wanted
    trainer.train()
    trainer.save_model(tmp_path / "saved")
    saved = hf.AutoProcessor.from_pretrained(tmp_path / "saved")
    assert saved.chat_template == processor.chat_template
    assert saved.image_processor.to_dict() == processor.image_processor.to_dict()


@pytest.mark.parametrize("is_stock", [False, True], ids=["own", "adopted"])
def test_unsloths_names_on_a_quantized_base(monkeypatch, tmp_path, is_stock):
    source = wrapped.hub_like(tmp_path / "model", "gemma3")
    monkeypatch.setattr("yoke._refusals.is_patched", is_stock)
    model, tokenizer = yk.FastLanguageModel.from_pretrained(source, max_seq_length=64)
    model = yk.FastLanguageModel.get_peft_model(model, r=2)
    assert isinstance(model, torch.nn.Module) == is_stock
    model.save_pretrained_merged(tmp_path / "merged", tokenizer)
    merged = wrapped.load(tmp_path / "merged").state_dict()
    for name, tensor in wrapped.load(source).state_dict().items():
        assert (merged[name] - tensor).norm() <= 0.15 * tensor.norm(), name


@pytest.mark.slow
def test_a_script_for_trl_under_yoke_run(tmp_path):
    source = wrapped.hub_like(tmp_path / "model", "mistral3")
    (script := tmp_path / "script.py").write_text(
        "import sys, datasets, trl\n"
        "data = datasets.Dataset.from_list([{'text': 'Some text'}] * 4)\n"
        "settings = trl.SFTConfig('out', max_steps=2, use_cpu=True, bf16=False)\n"
        "trainer = trl.SFTTrainer(sys.argv[1], settings, train_dataset=data)\n"
        "assert type(trainer).__module__.startswith('yoke')\n"
        "assert type(trainer.model).__module__.startswith('transformers')\n"
        "trainer.train()\n"
        "trainer.save_model('saved')\n"
    )
    subprocess.run([sys.executable, "-m", "yoke", "run", script, source], cwd=tmp_path, check=True)
    saved, original = wrapped.load(tmp_path / "saved").state_dict(), wrapped.load(source)
    for name, tensor in original.state_dict().items():
        assert tensor.equal(saved[name]) != wrapped.is_text(name), name
