"""Models with towers: the text model is trained, and the whole is saved."""

import json
import shutil

import peft
import pytest
import torch
import transformers as hf
import wrapped
import zoo
from pytest import approx
from safetensors.torch import load_file, save_file
from support import VOCAB_SIZE, read_json

ROWS = zoo.rows_for("llama", "clm", longest=20)
SHORT = zoo.SETTINGS | {"max_steps": 4}
LORA = {"use_peft": True, "lora_r": 2, "lora_dropout": 0, "learning_rate": 0.02}
each_wrapper = pytest.mark.parametrize("wrapper", wrapped.WRAPPERS)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    made = {}

    def get(wrapper):
        if wrapper not in made:
            made[wrapper] = wrapped.hub_like(tmp_path_factory.mktemp(wrapper), wrapper)
        return made[wrapper]

    return get


def loss_of(model, rows=ROWS):
    return zoo.score(model, rows)


def edit_config(folder, **changes):
    config = read_json(folder / "config.json") | changes
    kept = {key: value for key, value in config.items() if value is not None}
    (folder / "config.json").write_text(json.dumps(kept))


@each_wrapper
def test_training_follows_pytorch_and_saves_the_whole(yoke, models, wrapper):
    source = models(wrapper)
    run = yoke.train(source, ROWS, **zoo.SETTINGS)
    assert "warning" not in run.stderr
    zoo.assert_follows(run, wrapped.load(source), ROWS, wrapped.load(run.folder))
    wrapped.assert_whole(run.folder, source)


@each_wrapper
def test_generation(yoke, models, wrapper):
    source, prompt = models(wrapper), "Once"
    tokenizer = hf.AutoTokenizer.from_pretrained(source)
    ids = tokenizer(prompt, return_tensors="pt")
    wanted = wrapped.load(source).generate(**ids, max_new_tokens=12, do_sample=False)
    (found,) = yoke.predict(source, [{"input_ids": ids.input_ids[0].tolist()}], max_new_tokens=12)
    new = wanted[0, ids.input_ids.shape[1] :]
    assert found["prediction"] == tokenizer.decode(new, skip_special_tokens=True)


@pytest.mark.parametrize("older", [False, True])
def test_either_naming_with_an_output_layer_of_its_own(yoke, tmp_path, older):
    """As in Mistral Small, the config leaves the layers tied by default, and the tensors differ."""
    text = {"model_type": "mistral"}
    source = wrapped.make(
        tmp_path / "model", "mistral3", text=text, older=older, tie_word_embeddings=False
    )
    wanted = loss_of(wrapped.load(source))
    edit_config(source, tie_word_embeddings=None)
    assert yoke.evaluate(source, ROWS)["eval_loss"] == approx(wanted, rel=1e-5)
    run = yoke.train(source, ROWS, **SHORT)
    wrapped.assert_whole(run.folder, source)
    config = read_json(run.folder / "config.json")
    assert config["tie_word_embeddings"] is config["text_config"]["tie_word_embeddings"] is False
    assert yoke.evaluate(run.folder, ROWS)["eval_loss"] == approx(
        loss_of(wrapped.load(run.folder)), rel=1e-5
    )


def test_gemma3s_wrapper_does_not_cap_the_logits(yoke, tmp_path):
    source = wrapped.make(tmp_path / "model", "gemma3", text={"final_logit_softcapping": 0.5})
    wanted = loss_of(wrapped.load(source))
    assert yoke.evaluate(source, ROWS)["eval_loss"] == approx(wanted, rel=1e-5)


def test_checkpoints_resuming_and_ranks(yoke, models):
    source = models("gemma3")
    whole = yoke.train(source, ROWS, **SHORT | {"dropout": 0.1}, save_steps=2)
    wrapped.assert_whole(whole.folder / "checkpoint-2", source)
    options = SHORT | {"resume_from_checkpoint": whole.folder / "checkpoint-2", "dropout": 0.1}
    resumed = yoke.train(source, ROWS, **options, num_processes=2, use_cpu=True, zero_stage=3)
    assert resumed.logged("loss") == approx(whole.logged("loss"), rel=1e-5)
    wrapped.assert_whole(resumed.folder, source)


@pytest.mark.parametrize(
    "options",
    [{"save_safetensors": False}, {"max_shard_size": "20KB", "save_dtype": "float16"}],
    ids=["torch", "shards"],
)
def test_towers_keep_their_types_in_any_save(yoke, models, tmp_path, options):
    source = shutil.copytree(models("gemma3"), tmp_path / "model")
    tensors = load_file(source / "model.safetensors")
    tensors["vision_tower.position_ids"] = torch.arange(3) + 2**40
    tensors["vision_tower.odd"] = torch.tensor([True, False, True])
    tensors["vision_tower.limit"] = torch.tensor(-torch.inf)
    if "save_dtype" in options:
        (source / "model.safetensors").unlink()
        tensors["vision_tower.strided"] = torch.randn(3, 5).bfloat16().T
        torch.save(tensors, source / "pytorch_model.bin")
    else:
        save_file(tensors, source / "model.safetensors")
    wrapped.assert_whole(yoke.train(source, ROWS, **SHORT | options).folder, source)


@each_wrapper
def test_new_tokens(yoke, models, wrapper):
    source = models(wrapper)
    run = yoke.train(source, ROWS, **SHORT, add_special_tokens="<one>,<two>")
    model = wrapped.load(run.folder)
    assert model.config.text_config.vocab_size == VOCAB_SIZE + 2
    assert "vocab_size" not in read_json(run.folder / "config.json")
    assert yoke.evaluate(run.folder, ROWS)["eval_loss"] == approx(loss_of(model), rel=1e-5)
    wrapped.assert_whole(run.folder, source)


@pytest.mark.parametrize(
    ("wrapper", "task"),
    [(w, task) for w in wrapped.WRAPPERS for task in wrapped.CLASSIFIERS.get(w, ())],
)
def test_classifiers(yoke, tmp_path, wrapper, task):
    source = wrapped.make(tmp_path / "model", wrapper, task, older=wrapper == "gemma3")
    rows = zoo.rows_for("llama", task, longest=20)
    run = yoke.train(source, rows, **zoo.SETTINGS)
    zoo.assert_follows(run, wrapped.load(source, task), rows, wrapped.load(run.folder, task))
    wrapped.assert_whole(run.folder, source)


def test_a_new_classifier_and_its_padding_id(yoke, tmp_path):
    source = wrapped.make(tmp_path / "model", "gemma3", text={"pad_token_id": None}, older=True)
    records = [{"text": text, "label": text[0]} for text in ("ab", "b", "abc", "bcde")]
    run = yoke.train(source, records, **SHORT, task="classification")
    model = wrapped.load(run.folder, "classification")
    assert model.config.id2label == {0: "a", 1: "b"}
    assert model.config.text_config.pad_token_id == VOCAB_SIZE - 1


@each_wrapper
@pytest.mark.filterwarnings("error:Found missing adapter keys")
def test_an_adapter_fits_each_class_and_merges(yoke, models, tmp_path, wrapper):
    source = models(wrapper)
    options = {"lora_target_modules": "all-linear", "lora_modules_to_save": "norm"}
    options["lora_rank_pattern"] = '{"down_proj": 3}'
    run = yoke.train(source, ROWS, **SHORT | LORA | options)
    loss = yoke.evaluate(run.folder, ROWS)["eval_loss"]
    assert loss < loss_of(wrapped.load(source)) - 0.01
    adapted = [peft.PeftModel.from_pretrained(wrapped.load(source), run.folder)]
    if wrapper != "mistral3":  # which AutoModelForCausalLM does not take
        adapted.append(peft.AutoPeftModelForCausalLM.from_pretrained(run.folder))
    for model in adapted:
        assert loss_of(model) == approx(loss, rel=1e-5)
    assert (run.folder / "processor_config.json").exists()
    yoke("merge", model_name_or_path=run.folder, output_dir=tmp_path / "merged")
    assert loss_of(wrapped.load(tmp_path / "merged")) == approx(loss, rel=1e-5)
    wrapped.assert_whole(tmp_path / "merged", source)


def test_pefts_adapters_in_either_naming_and_on_the_towers(yoke, models, tmp_path):
    source, folder = models("gemma3"), tmp_path / "adapter"
    alphas = {"model.language_model.layers.0.self_attn.v_proj": 40}
    settings = peft.LoraConfig(target_modules=["q_proj", "v_proj"], r=2, alpha_pattern=alphas)
    model = peft.get_peft_model(wrapped.load(source), settings)
    for name, weight in model.named_parameters():
        if "lora_B" in name and wrapped.is_text(name):
            weight.data.normal_()
    model.save_pretrained(folder)
    assert yoke.evaluate(folder, ROWS)["eval_loss"] == approx(loss_of(model), rel=1e-5)

    path, prefix = folder / "adapter_model.safetensors", "base_model.model."
    older = {
        prefix + wrapped.older_name(name.removeprefix(prefix)): tensor
        for name, tensor in load_file(path).items()
    }
    save_file(older, path)
    config = (folder / "adapter_config.json").read_text()
    config = config.replace("model.language_model.", "language_model.model.")
    (folder / "adapter_config.json").write_text(config)
    assert yoke.evaluate(folder, ROWS)["eval_loss"] == approx(loss_of(model), rel=1e-5)

    save_file({name: tensor + 1 for name, tensor in older.items()}, path)
    message = yoke.error("eval", model_name_or_path=folder, validation_file=yoke.file_for(ROWS))
    assert "no place for" in message and "vision_tower" in message


def test_what_was_saved_from_qwens_text_model_alone(yoke, models, tmp_path):
    """AutoModelForCausalLM gives that. Its files have the wrapper's names, and its adapter not."""
    model = hf.AutoModelForCausalLM.from_pretrained(models("qwen3_5"), dtype=torch.float32)
    model.save_pretrained(tmp_path / "text")
    assert read_json(tmp_path / "text/config.json")["model_type"] == "qwen3_5_text"
    assert yoke.evaluate(tmp_path / "text", ROWS)["eval_loss"] == approx(loss_of(model), rel=1e-5)

    settings = {"target_modules": "all-linear", "modules_to_save": ["model.norm"], "r": 2}
    settings |= {"init_lora_weights": False, "task_type": "CAUSAL_LM"}
    model = peft.get_peft_model(model, peft.LoraConfig(**settings))
    model.save_pretrained(tmp_path / "adapter")
    run = yoke.train(tmp_path / "adapter", ROWS, **zoo.SETTINGS)
    assert run.logged("loss") == approx(zoo.train(model, ROWS)[0], rel=1e-4)
    whole = peft.PeftModel.from_pretrained(wrapped.load(models("qwen3_5")), run.folder)
    assert loss_of(whole) == approx(loss_of(model), rel=1e-4)


@pytest.mark.parametrize("bits", [4, 8])
def test_a_quantized_tower_is_merged_as_plain_weights(yoke, models, tmp_path, bits):
    import bitsandbytes as bnb

    settings = hf.BitsAndBytesConfig(**{f"load_in_{bits}bit": True}, bnb_4bit_quant_type="nf4")
    model = hf.AutoModelForImageTextToText.from_pretrained(
        models("mistral3"), quantization_config=settings, device_map="cpu", dtype=torch.float32
    )
    model.save_pretrained(source := tmp_path / "quantized")
    run = yoke.train(source, ROWS, **SHORT | LORA)
    yoke("merge", model_name_or_path=run.folder, output_dir=tmp_path / "merged")
    merged = wrapped.load(tmp_path / "merged")
    layers = [(n, m) for n, m in model.named_modules() if "vision" in n and n.endswith("_proj")]
    assert layers
    for name, layer in layers:
        weight = layer.weight
        wanted = (
            bnb.functional.dequantize_4bit(weight.data, weight.quant_state)
            if bits == 4
            else weight.data * weight.SCB[:, None] / 127
        )
        torch.testing.assert_close(merged.get_submodule(name).weight, wanted, rtol=2**-8, atol=0)


def test_trainers_checkpoint_is_resumed(yoke, models, tmp_path):
    """Its optimizer also lists the towers."""
    source = models("gemma3")
    settings = hf.TrainingArguments(
        tmp_path / "theirs",
        **{key: SHORT[key] for key in SHORT.keys() - {"global_batch_size", "dropout"}},
        per_device_train_batch_size=4,
        save_steps=2,
        logging_steps=1,
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = hf.Trainer(wrapped.load(source), settings, zoo.collate, ROWS)
    trainer.model_accepts_loss_kwargs = False
    trainer.train()
    wanted = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    checkpoint = tmp_path / "theirs/checkpoint-2"
    run = yoke.train(source, ROWS, **SHORT, resume_from_checkpoint=checkpoint)
    assert run.logged("loss") == approx(wanted, rel=1e-4)


def test_the_towers_take_no_memory(yoke, models, tmp_path):
    bare = zoo.make(tmp_path / "bare", "gemma3_text")
    plans = [yoke.plan(model, ROWS) for model in (models("gemma3"), bare)]
    for plan in plans:  # the peak adds the process's own size, which varies from run to run
        del plan["peak_bytes"]
    assert plans[0] == plans[1] and plans[0]["weight_bytes"] > 0


def test_gemma4_refuses_the_token_of_an_image(yoke, models, tmp_path):
    """`transformers` would put the padding token in its place."""
    source = shutil.copytree(models("gemma4"), tmp_path / "model")
    edit_config(source, audio_token_id=7)
    files = {"model_name_or_path": source, "train_file": yoke.file_for([{"input_ids": [5, 7, 6]}])}
    assert "token 7 stands for an image or a sound" in yoke.error("plan", **files)


def test_what_is_refused(yoke, models, tmp_path):
    source = shutil.copytree(models("mistral3"), tmp_path / "model")

    def error(records=ROWS, **options):
        files = {"model_name_or_path": source, "train_file": yoke.file_for(records)}
        return yoke.error("plan", **files | options)

    assert 'the column "image"' in error([{"text": "A cat", "image": "cat.png"}])
    assert 'the column "pixel_values"' in error([ROWS[0] | {"pixel_values": [[0.5]]}])
    assert "mistral3 model cannot do classification" in error(task="classification")
    edit_config(source, text_config={"model_type": "llama"})
    assert 'type "llama" is not supported within mistral3' in error()
    edit_config(source, text_config=None)
    assert 'has no "text_config"' in error()
