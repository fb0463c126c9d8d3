"""The package's models, beside those of `transformers`."""

import copy
import json
import os
import pickle
import subprocess
import sys

import pytest
import surface
import torch
import transformers as hf
import zoo
from pytest import approx
from reference import assert_same_weights

import yoke as yk


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return zoo.make(tmp_path_factory.mktemp("gpt2"), "gpt2")


@pytest.mark.parametrize("family", zoo.FAMILIES)
def test_the_concrete_class_gives_the_same_loss_and_logits(tmp_path, family):
    folder, task = zoo.make(tmp_path, family), zoo.own_task(family)
    theirs = zoo.load(folder, task)
    batch = zoo.collate(zoo.rows_for(family, task, 3), theirs.config.pad_token_id or 0)
    ours = getattr(yk, type(theirs).__name__).from_pretrained(folder).to("cpu")
    with torch.no_grad():
        found, wanted = ours(**batch), theirs(**batch)
    assert found.loss.item() == approx(wanted.loss.item(), rel=1e-5)
    real = batch["labels"] != -100 if task == "seq2seq" else batch["attention_mask"] > 0
    assert found.logits[real].numpy() == approx(wanted.logits[real].numpy(), abs=2e-5)
    assert ours.num_parameters() == theirs.num_parameters()
    assert ours.config.hidden_size == theirs.config.hidden_size


@pytest.mark.parametrize("family", ["gpt2", "llama", "t5"])
@pytest.mark.parametrize(
    "how", [{"max_new_tokens": 6}, {"max_length": 9, "num_beams": 3, "no_repeat_ngram_size": 2}]
)
def test_generate(tmp_path, family, how):
    folder = zoo.make(tmp_path, family)
    ids = torch.tensor([[0, 0, 5, 6], [7, 8, 9, 10]]).flip(1 if family == "t5" else [])
    wanted = zoo.load(folder, zoo.own_task(family)).generate(ids, attention_mask=ids > 0, **how)
    found = yk.AutoModel.from_pretrained(folder).generate(ids, attention_mask=ids > 0, **how)
    assert found.tolist() == wanted.tolist()


def test_sampling_follows_the_seed(gpt2):
    model, texts = yk.AutoModel.from_pretrained(gpt2), []
    for seed in (1, 1, 2):
        yk.set_seed(seed)
        texts.append(model.generate([[5]], do_sample=True, num_return_sequences=2).tolist())
    assert texts[0] == texts[1] != texts[2] and texts[0][0] != texts[0][1]
    with pytest.raises(yk.UnsupportedError, match="force_words_ids"):
        model.generate([[5]], force_words_ids=[[1]])


@pytest.mark.parametrize("family", ["gpt2", "llama", "bert", "t5"])
@pytest.mark.parametrize("is_trained", [False, True])
def test_new_tokens_start_at_the_mean(tmp_path, family, is_trained):
    task = zoo.own_task(family)
    model = yk.AutoModel.from_pretrained(zoo.make(tmp_path / "model", family))
    if is_trained:
        args = yk.TrainingArguments(tmp_path / "out", max_steps=1, save_strategy="no")
        yk.Trainer(model, args, None, zoo.rows_for(family, task, 4)).train()
    model.save_pretrained(tmp_path / "old")
    model.resize_token_embeddings(259, pad_to_multiple_of=8)
    model.resize_token_embeddings(100)
    model.save_pretrained(tmp_path / "new")
    old, new = (zoo.load(tmp_path / n, task).get_input_embeddings().weight for n in ("old", "new"))
    assert new[:257].equal(old) and len(new) == model.config.vocab_size == 264
    assert torch.allclose(new[257:], old.mean(0), atol=1e-6)
    assert model([[263, 5]], labels=[[263, 5]]).logits.shape == (1, 2, 264)


def test_a_new_head_and_a_changed_config(tmp_path, capfd):
    folder = zoo.make(tmp_path / "model", "bert")
    names = {0: "no", 1: "maybe", 2: "yes"}
    model = yk.AutoModelForSequenceClassification.from_pretrained(
        folder, id2label=names, hidden_dropout_prob=0.3
    )
    assert "classifier.weight" in capfd.readouterr().err
    model.save_pretrained(tmp_path / "out", safe_serialization=False)
    saved = zoo.load(tmp_path / "out", "classification")
    assert (saved.config.id2label, saved.config.hidden_dropout_prob) == (names, 0.3)
    assert_same_weights(model.state_dict(), saved.state_dict(), 0)


@pytest.mark.parametrize("kind", [hf, yk], ids=["transformers", "yoke"])
def test_a_model_from_a_config(tmp_path, kind):
    config = kind.GPT2Config(n_embd=16, n_head=2, n_layer=1, vocab_size=50)
    yk.set_seed(3)
    (model := yk.GPT2LMHeadModel(config)).save_pretrained(tmp_path)
    saved = zoo.load(tmp_path, "clm").state_dict()
    assert saved["transformer.wpe.weight"].std().item() == approx(0.02, rel=0.05)
    assert_same_weights(copy.deepcopy(model).state_dict(), saved, 0)


def test_files_that_change_under_a_model_are_noticed(tmp_path):
    model = yk.AutoModel.from_pretrained(zoo.make(tmp_path, "gpt2"))
    model.save_pretrained(tmp_path)
    model.save_pretrained(tmp_path)
    os.utime(tmp_path / "model.safetensors", (0, 0))
    with pytest.raises(OSError, match="load the model again"):
        model([[1]])


@pytest.mark.parametrize(
    "change", ["nothing", "trained", "new head", "new labels", "new tokens", "16 bits", "shards"]
)
def test_saving_onto_the_source_loses_nothing(tmp_path, change):
    """Neither in the folder nor in the model, which reads its weights from there."""
    task = "classification" if change == "new labels" else "mlm"
    folder = zoo.make(tmp_path, "bert", task, zoo.word_tokenizer())
    (folder / "notes.txt").write_text("mine")
    kind, settings = yk.AutoModel, {}
    if change in ("new head", "new labels"):
        kind, settings, task = (
            yk.AutoModelForSequenceClassification,
            {"num_labels": 5},
            "classification",
        )
    model = kind.from_pretrained(folder, **settings)
    if change == "trained":
        optimizer = yk.AdamW(model.cls.parameters())
        model.bert.requires_grad_(False)
        model([[5, 6]], labels=[[7, 8]]).loss.backward()
        optimizer.step()
    if change == "new tokens":
        model.resize_token_embeddings(300)
    wanted = copy.deepcopy(model).state_dict()
    how = {"16 bits": {"save_dtype": "bfloat16"}, "shards": {"max_shard_size": 20_000}}
    model.save_pretrained(folder, **how.get(change, {}))
    model.save_pretrained(folder)
    assert_same_weights(wanted, zoo.load(folder, task).state_dict(), 0)
    assert_same_weights(wanted, copy.deepcopy(model).state_dict(), 0)
    assert (folder / "notes.txt").read_text() == "mine"
    assert hf.AutoTokenizer.from_pretrained(folder).get_vocab() == zoo.word_tokenizer().get_vocab()


def test_an_explicit_float32_holds_on_a_gpu(emulated_python, gpt2):
    script = """if 1:
        import sys, yoke
        for settings in {}, {"dtype": "float32"}:
            model = yoke.AutoModel.from_pretrained(sys.argv[1], **settings)
            print(model([[5, 6, 7]]).logits[0, -1].tolist())
    """
    env = emulated_python.environment({"YOKE_SELF_TEST": 0})
    lines = subprocess.check_output([sys.executable, "-c", script, gpt2], env=env).splitlines()
    usual, exact = map(json.loads, lines)
    wanted = zoo.load(gpt2, "clm")(torch.tensor([[5, 6, 7]])).logits[0, -1].tolist()
    assert exact == approx(wanted, abs=2e-5) and usual != approx(wanted, abs=2e-5)


def test_the_classes_are_those_of_transformers():
    for family in zoo.FAMILIES:
        config = hf.AutoConfig.for_model(family)
        ours = getattr(yk, type(config).__name__)(hidden_size=48)
        assert ours.to_dict().keys() == {
            "model_type",
            config.attribute_map.get("hidden_size", "hidden_size"),
        }
        assert (ours.model_type, ours.is_encoder_decoder) == (family, config.is_encoder_decoder)
        for own in zoo.tasks_of(family):
            name = zoo.CLASSES[own]._model_mapping[type(config)].__name__
            assert issubclass(getattr(yk, name), getattr(yk, zoo.CLASSES[own].__name__))
            assert pickle.loads(pickle.dumps(getattr(yk, name))) is getattr(yk, name)


def test_a_member_of_transformers_is_there_or_refused_by_name(gpt2):
    real, own = zoo.load(gpt2, "clm"), yk.AutoModel.from_pretrained(gpt2)
    assert not surface.missing_members(real, own)
    assert not surface.missing_members(real.transformer.wte.weight, own.transformer.wte.weight)
    assert not hasattr(own, "module")
    with pytest.raises(yk.UnsupportedError, match="named_modules"):
        own.named_modules()
    assert own.get_output_embeddings().weight.size() == real.get_output_embeddings().weight.size()
    assert own.get_memory_footprint() == real.get_memory_footprint(return_buffers=False)
    assert own.half().dtype == real.half().dtype
    with pytest.raises(yk.UnsupportedError, match=r"torch\.compile"):
        yk.Trainer(torch.compile(own, backend="eager"))


def test_a_state_dict_is_loaded_and_saved(tmp_path):
    folder = zoo.make(tmp_path, "gpt2")
    real, own = zoo.load(folder, "clm"), yk.AutoModel.from_pretrained(folder)
    ids, first = torch.tensor([[5, 6, 7]]), own.state_dict()
    other = {name: 2 * values for name, values in real.state_dict().items()}
    own.save_pretrained(folder, state_dict=other)
    assert_same_weights(copy.deepcopy(own).state_dict(), first, 0)
    real = zoo.load(folder, "clm")
    assert_same_weights(real.state_dict(), other, 0)
    assert own.load_state_dict(other) == ([], [])
    assert own(ids, labels=ids).loss.item() == approx(real(ids, labels=ids).loss.item(), rel=1e-5)
    with pytest.raises(RuntimeError, match="another model"):
        own.load_state_dict({})
