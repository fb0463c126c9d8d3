"""Habits of public training scripts, beside the real libraries."""

import datasets
import numpy as np
import peft
import pytest
import torch
import transformers as hf
import zoo
from pytest import approx
from reference import logged
from support import END, EOS, byte_tokenizer
from trainers import ROWS, USUAL, assert_same_run, bert, both_trained, make  # noqa: F401

import yoke as yk
from yoke._patching import dropped

# ruff: noqa: F811


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    where = tmp_path_factory.mktemp("llama")
    return zoo.make(
        where, "llama", tokenizer=byte_tokenizer(), vocab_size=EOS + 1, eos_token_id=EOS
    )


def lora():
    return peft.LoraConfig(r=2, task_type="CAUSAL_LM")


def padded_with_eos(rows):
    """Its mask also hides the EOS that ends each row, which keeps its label."""
    ids = [torch.tensor(row["input_ids"]) for row in rows]
    inputs = torch.nn.utils.rnn.pad_sequence(ids, True, EOS)
    labels = torch.nn.utils.rnn.pad_sequence(ids, True, -100)
    return {"input_ids": inputs, "attention_mask": inputs.ne(EOS), "labels": labels}


ENDED = [{"input_ids": [*range(5, 8 + row), EOS]} for row in range(8)]


def test_an_end_that_the_mask_hides_is_still_learnt(make, llama):
    def build(library):
        more = {"data_collator": padded_with_eos, "train_dataset": ENDED, "eval_dataset": ENDED}
        trainer = make(library, model=zoo.load(llama, "clm"), more=more)
        trainer.model_accepts_loss_kwargs = True
        return trainer

    ours, wanted = both_trained(build)
    assert_same_run(ours, wanted)
    assert ours.evaluate()["eval_loss"] == approx(wanted.evaluate()["eval_loss"], rel=2e-5)


def test_a_hook_that_only_asks_for_gradients_is_native(make):
    def asks(module, inputs, output):
        output.requires_grad_(True)

    def doubles(module, inputs, output):
        return output.requires_grad_(True) * 2

    def build(library, hook=asks):
        trainer = make(library)
        trainer.model.get_input_embeddings().register_forward_hook(hook)
        return trainer

    assert_same_run(*both_trained(build))
    with pytest.raises(yk.UnsupportedError, match="hook"):
        build(yk, doubles).train()


def test_a_model_that_is_all_frozen_is_not_trained(make, bert):
    trainer = make(yk, model=zoo.load(bert, "classification").requires_grad_(False))
    assert trainer.evaluate()["eval_loss"] > 0
    with pytest.raises(ValueError, match="nothing to train"):
        trainer.train()


@pytest.mark.parametrize("setting", ["return_dict", "output_hidden_states", "output_attentions"])
def test_predictions_have_the_parts_that_the_config_asks_for(make, bert, monkeypatch, setting):
    monkeypatch.setattr("yoke._refusals.is_patched", True)

    def predictions_of(library):
        given = {setting: setting != "return_dict", "attn_implementation": "eager"}
        model = hf.AutoModelForSequenceClassification.from_pretrained(bert, **given)
        return make(library, model=model).predict(ROWS[:1]).predictions

    ours, wanted = predictions_of(yk), predictions_of(hf)
    assert (type(ours), len(ours)) == (type(wanted), len(wanted))
    np.testing.assert_allclose(ours[0], wanted[0], atol=1e-5)
    if setting != "return_dict":
        assert len(ours[1]) == len(wanted[1])
    if setting == "output_hidden_states":
        np.testing.assert_allclose(ours[1][-1], wanted[1][-1], atol=1e-5)


def test_a_callback_that_freezes_later_is_handed_over_at_the_start(make, monkeypatch):
    monkeypatch.setattr("yoke._refusals.is_patched", True)
    monkeypatch.delenv("YOKE_NATIVE_ONLY")

    class Freezing(hf.TrainerCallback):
        def freeze(self, model):
            for parameter in model.bert.parameters():
                parameter.requires_grad = False

        def on_step_end(self, args, state, control, model, **more):
            if state.global_step == 2:
                self.freeze(model)

    assert_same_run(*both_trained(lambda library: make(library, more={"callbacks": [Freezing]})))


@pytest.mark.parametrize("library", [hf, yk])
def test_sft_trains_the_adapter_that_a_model_has_already(llama, tmp_path, library):
    def losses_of(**more):
        yk.set_seed(0)
        model = library.AutoModelForCausalLM.from_pretrained(llama)
        model = (yk if library is yk else peft).get_peft_model(model, lora())
        records = datasets.Dataset.from_dict({"text": ["One.", "Two.", "Three.", "Four."]})
        trainer = yk.SFTTrainer(model, yk.SFTConfig(tmp_path, **USUAL), None, records, **more)
        trainer.train()
        assert trainer.model is model
        return logged(trainer.state)

    assert losses_of(peft_config=lora()) == losses_of()


@pytest.mark.parametrize("collator", [None, lambda rows: hf.BatchEncoding(zoo.collate(rows))])
def test_a_loss_gets_the_collators_own_kind_of_batch(make, collator):
    def build(library):
        class Own(library.Trainer):
            def compute_loss(self, model, inputs, return_outputs=False, **more):
                outputs = model(inputs.to("cpu").input_ids, inputs.attention_mask)
                loss = torch.nn.functional.cross_entropy(outputs.logits, inputs.pop("labels"))
                return (loss, outputs) if return_outputs else loss

        more = {"data_collator": collator, "processing_class": byte_tokenizer(pad_token=END)}
        return make(library, Own, more)

    ours, wanted = (trainer.predict(ROWS) for trainer in both_trained(build))
    assert ours.metrics["test_loss"] == approx(wanted.metrics["test_loss"], rel=2e-5)
    assert ours.label_ids.tolist() == wanted.label_ids.tolist()


@pytest.mark.parametrize("correct_bias", [True, False])
def test_the_dropped_adamw_steps_alike_in_the_engine_and_in_pytorch(make, correct_bias):
    def given(model):
        settings = {"eps": 1e-3, "weight_decay": 0.5, "correct_bias": correct_bias}
        return {"optimizers": (dropped.AdamW(model.parameters(), **settings), None)}

    assert_same_run(*both_trained(lambda library: make(library, more=given)))


def test_the_dropped_setup_of_chatml(llama):
    model, tokenizer = zoo.load(llama, "clm"), hf.AutoTokenizer.from_pretrained(llama)
    size = len(tokenizer)
    dropped.setup_chat_format(model, tokenizer, resize_to_multiple_of=64)
    turns = [{"role": "user", "content": "Hi"}]
    text = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
    assert text == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    assert tokenizer.encode("<|im_start|><|im_end|>") == [size, size + 1]
    assert model.generation_config.eos_token_id == model.config.pad_token_id == size + 1
    assert len(model.lm_head.weight) == 320
