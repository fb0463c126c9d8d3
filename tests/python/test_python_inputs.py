"""Python's trainers keep the model that they began with, and save one that stops."""

import shutil

import pytest
import zoo
from support import EOS, byte_tokenizer, random_rows, read_json
from test_layouts import CHATS, TEMPLATE

import yoke

ROWS = [row | {"labels": row["input_ids"]} for row in random_rows(2)]


def train_in_place(model, folder):
    args = yoke.TrainingArguments(folder, max_steps=1, overwrite_output_dir=True)
    trainer = yoke.Trainer(model, args, train_dataset=ROWS)
    trainer.train()
    trainer.save_model()


def test_overwriting_keeps_the_source(tiny, tmp_path):
    source = shutil.copytree(tiny, tmp_path / "source")
    train_in_place(yoke.AutoModelForCausalLM.from_pretrained(source), source)
    before = (tiny / "model.safetensors").read_bytes()
    assert (source / "set-aside-1/model.safetensors").read_bytes() == before
    assert (source / "model.safetensors").read_bytes() != before


def test_an_adapter_is_never_saved_into_its_base(tiny, tmp_path):
    base = shutil.copytree(tiny, tmp_path / "base")
    model = yoke.get_peft_model(yoke.AutoModelForCausalLM.from_pretrained(base), yoke.LoraConfig())
    for save in (lambda: train_in_place(model, base), lambda: model.save_pretrained(base)):
        with pytest.raises(ValueError, match="the adapter's base"):
            save()
    assert {path.name for path in base.iterdir()} == {path.name for path in tiny.iterdir()}


@pytest.mark.parametrize("replies_alone", [False, True])
def test_a_chat_model_stops_at_the_end_of_its_turn(tmp_path, replies_alone):
    tokenizer = byte_tokenizer(chat_template=TEMPLATE.replace("{{ eos_token }}", "<|im_end|>"))
    tokenizer.add_tokens(["<|im_end|>"], special_tokens=True)
    model = zoo.make(tmp_path / "model", "llama", tokenizer=tokenizer, vocab_size=EOS + 2)
    args = yoke.SFTConfig(tmp_path / "out", max_steps=1, assistant_only_loss=replies_alone)
    trainer = yoke.SFTTrainer(model, args, train_dataset=[{"messages": CHATS[0]}])
    trainer.train()
    trainer.save_model()
    assert read_json(tmp_path / "out/generation_config.json")["eos_token_id"] == [EOS, EOS + 1]
