"""SFTTrainer beside TRL's."""

import datetime
import itertools

import datasets
import peft
import pytest
import torch
import transformers as hf
import trl
import zoo
from pytest import approx
from reference import assert_same_weights, logged
from support import END, EOS, byte_tokenizer, read_json

import yoke as yk

TURN_END = "<|im_end|>"
TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.function.name }};{% endfor %}"
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}"
)
TOOLS = [{"type": "function", "function": {"name": "tide", "description": "At a port."}}]
PAIRS = [{"prompt": f"{i} is", "completion": " odd." if i % 2 else " even."} for i in range(6)]
USUAL = {"use_cpu": True, "bf16": False, "save_strategy": "no", "report_to": "none"}
USUAL |= {"logging_steps": 1, "per_device_train_batch_size": 2, "disable_tqdm": True}


def chat(question, answer, **more):
    turns = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    return {"messages": turns} | more


CHATS = [chat("Sky?", "Blue."), chat("Grass?", "Green.")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    tokenizer = byte_tokenizer(chat_template=TEMPLATE)
    tokenizer.add_tokens([TURN_END], special_tokens=True)
    where = tmp_path_factory.mktemp("chat")
    return str(zoo.make(where, "llama", tokenizer=tokenizer, vocab_size=EOS + 2))


@pytest.fixture
def make(folder, tmp_path):
    """A trainer of `library`'s. Its arguments are that library's too, unless `kind` is given."""

    def make(library, records, kind=None, model=folder, more=None, **settings):
        args = (kind or library.SFTConfig)(str(tmp_path / library.__name__), **USUAL | settings)
        records = datasets.Dataset.from_list(records) if isinstance(records, list) else records
        return library.SFTTrainer(model, args, train_dataset=records, **more or {})

    return make


def rows(trainer):
    return [(row["input_ids"], row["labels"]) for row in trainer.train_dataset]


@pytest.mark.parametrize(
    ("kind", "theirs", "rate"),
    [
        (hf.TrainingArguments, hf.TrainingArguments, 5e-5),
        (yk.TrainingArguments, hf.TrainingArguments, 5e-5),
        (trl.SFTConfig, trl.SFTConfig, 2e-5),
    ],
    ids=["transformers", "yoke", "trl"],
)
def test_any_librarys_arguments_keep_their_values(make, kind, theirs, rate):
    ours, wanted = make(yk, PAIRS, kind, max_steps=2), make(trl, PAIRS, theirs, max_steps=2)
    ours.train()
    wanted.train()
    assert logged(ours.state, "learning_rate") == logged(wanted.state, "learning_rate")
    assert logged(ours.state, "learning_rate")[0] == rate
    assert logged(ours.state) == approx(logged(wanted.state), rel=1e-5)
    held_out = datasets.Dataset.from_list(PAIRS[:3])
    assert ours.evaluate(held_out)["eval_loss"] == approx(
        wanted.evaluate(held_out)["eval_loss"], rel=1e-5
    )


def test_every_field_of_trls_config_is_known():
    own = vars(trl.SFTConfig)["__annotations__"].keys()
    assert own <= yk.SFTConfig().to_dict().keys()
    for name, value in [("packing", True), ("loss_type", "dft"), ("truncation_mode", "keep_end")]:
        with pytest.raises(yk.UnsupportedError, match=name):
            yk.SFTConfig(**{name: value})
        with pytest.raises(yk.UnsupportedError, match=name):
            setattr(yk.SFTConfig(), name, value)


IDS = {"input_ids": [40, 41, 42, 43, 44, 45]}
ENDED = {"eos_token": TURN_END, "dataset_num_proc": 1, "dataset_kwargs": {"append_token": False}}


@pytest.mark.parametrize(
    ("records", "settings"),
    [
        ([chat("Sky?", "Blue.", tools=TOOLS)], {}),
        ([IDS | {"completion_mask": [0, 0, 0, 1, 1, 1]}], {"completion_only_loss": True}),
        ([IDS | {"assistant_masks": [0, 0, 0, 1, 1, 1]}], {}),
        (PAIRS[:1], ENDED),
        (PAIRS, {"shuffle_dataset": True, "seed": 3}),
    ],
    ids=["tools", "completion_mask", "assistant_masks", "eos_token", "shuffle_dataset"],
)
def test_records_give_trls_rows(make, records, settings):
    assert rows(make(yk, records, **settings)) == rows(make(trl, records, **settings))


def test_a_template_from_a_file(make, tmp_path):
    (path := tmp_path / "own.jinja").write_text("!" + TEMPLATE)
    ours, wanted = (make(kind, CHATS, chat_template_path=str(path)) for kind in (yk, trl))
    assert rows(ours) == rows(wanted) != rows(make(yk, CHATS))


def test_records_that_are_not_to_be_prepared(make):
    settings = {"dataset_kwargs": {"skip_prepare_dataset": True}, "max_length": 2, "max_steps": 1}
    ours, wanted = (make(library, [IDS], **settings) for library in (yk, trl))
    assert ours.train().training_loss == approx(wanted.train().training_loss, rel=1e-5)
    with pytest.raises(ValueError, match="completion_mask is not read"):
        make(yk, [IDS | {"completion_mask": [1] * 6}], **settings)


@pytest.mark.parametrize("source", ["rows", "stream", "iterator"])
def test_the_saved_model_says_its_reply_and_stops(make, tmp_path, source):
    stream = datasets.Dataset.from_list(CHATS).to_iterable_dataset()
    records = {"rows": CHATS, "stream": stream, "iterator": itertools.cycle(CHATS)}[source]
    trainer = make(yk, records, max_steps=60, learning_rate=1e-2, logging_steps=60)
    trainer.train()
    trainer.save_model()
    model, tokenizer = zoo.load(tmp_path / "yoke", "clm"), trainer.processing_class
    prompt = tokenizer("u:Sky?<|im_end|>a:", return_tensors="pt")["input_ids"]
    reply = model.generate(prompt, max_new_tokens=20)[0, prompt.shape[1] :]
    assert tokenizer.decode(reply.tolist()) == f"Blue.{TURN_END}"
    wanted = make(trl, CHATS).model.generation_config.eos_token_id
    assert model.generation_config.eos_token_id == wanted


def test_a_changed_eos_token_is_saved_as_trainer_saves_it(folder, tmp_path):
    def saved_ids(library):
        out = tmp_path / library.__name__
        trainer = library.Trainer(
            zoo.load(folder, "clm"),
            library.TrainingArguments(out, max_steps=1, **USUAL),
            train_dataset=[IDS | {"labels": IDS["input_ids"]}],
            processing_class=hf.AutoTokenizer.from_pretrained(
                folder, eos_token=TURN_END, pad_token=END
            ),
        )
        trainer.train()
        trainer.save_model()
        model = zoo.load(out, "clm")
        return model.config.eos_token_id, {*model.generation_config.eos_token_id}

    assert saved_ids(yk) == saved_ids(hf) == (EOS + 1, {EOS, EOS + 1})


def test_a_new_adapter_follows_the_arguments_seed(make, folder):
    def adapter(library, models, seed, earlier_seed):
        yk.set_seed(earlier_seed)
        model = models.AutoModelForCausalLM.from_pretrained(folder)
        more = {"peft_config": peft.LoraConfig(task_type="CAUSAL_LM")}
        weights = make(library, PAIRS, model=model, more=more, seed=seed).model.state_dict()
        return torch.cat([tensor for name, tensor in weights.items() if "lora_A" in name])

    assert adapter(yk, hf, 7, 1).equal(adapter(trl, hf, 7, 2))
    assert adapter(yk, yk, 7, 1).equal(adapter(yk, yk, 7, 2))
    assert not adapter(yk, yk, 7, 1).equal(adapter(yk, yk, 8, 1))


@pytest.mark.parametrize("is_stream", [False, True])
def test_a_run_resumes_with_the_date_that_it_began_with(make, folder, tmp_path, is_stream):
    def trainer(**settings):
        tokenizer = yk.AutoTokenizer.from_pretrained(folder)
        tokenizer.chat_template = "{{ strftime_now('%Y-%m-%d') }}" + TEMPLATE
        records = datasets.Dataset.from_list(CHATS)
        records = records.to_iterable_dataset() if is_stream else records
        settings |= {"max_steps": 2, "save_strategy": "steps", "save_steps": 1}
        return make(yk, records, more={"processing_class": tokenizer}, **settings)

    whole = trainer(chat_template_date="2001-02-03")
    whole.train()
    resumed = trainer()
    assert str(datetime.date.today().year) in resumed.processing_class.decode(rows(resumed)[0][0])
    resumed.train(resume_from_checkpoint=tmp_path / "yoke/checkpoint-1")
    assert rows(resumed) == rows(whole) and logged(resumed.state) == logged(whole.state)
    assert_same_weights(resumed.model.state_dict(), whole.model.state_dict(), 0)
    settings = read_json(tmp_path / "yoke/checkpoint-2/yoke_run.json")["settings"]
    assert settings["chat_template_date"] == "2001-02-03"
