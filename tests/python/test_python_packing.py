"""SFTTrainer's packs beside TRL's, and batches whose position_ids start again."""

import random

import datasets
import pytest
import torch
import transformers as hf
import trl
import zoo
from pytest import approx
from reference import assert_same_weights, logged
from support import random_rows
from test_python_sft import folder, make  # noqa: F401
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

import yoke as yk

# ruff: noqa: F811


def pairs(count):
    rng = random.Random(0)
    parts = ("prompt", "completion")
    return [
        {p: "".join(rng.choices("ab c", k=rng.randint(1, 16))) for p in parts} for _ in range(count)
    ]


def packs(trainer):
    names = ("input_ids", "labels", "seq_lengths")
    return [[pack.get(name) for name in names] for pack in trainer.train_dataset]


@pytest.mark.parametrize(
    ("strategy", "is_stream", "settings"),
    [
        ("bfd", False, {"shuffle_dataset": True}),
        ("bfd", True, {"shuffle_dataset": True}),
        ("bfd", True, {"shuffle_dataset": True, "packing": False}),
        ("bfd_split", True, {}),
        ("wrapped", False, {"dataset_num_proc": 2}),
    ],
)
def test_packs_are_trls(make, strategy, is_stream, settings):
    records = datasets.Dataset.from_list(random_rows(1100, longest=30, masked=True))
    records = records.to_iterable_dataset(2) if is_stream else records
    settings = {"packing": True, "packing_strategy": strategy, "max_length": 24} | settings
    ours, wanted = (make(library, records, max_steps=1, **settings) for library in (yk, trl))
    assert packs(ours) == packs(wanted)


@pytest.mark.parametrize("strategy", ["bfd", "wrapped"])
def test_losses_and_predictions_are_trls(make, strategy):
    seen = []
    more = {"eval_dataset": datasets.Dataset.from_list(pairs(6))}
    more["compute_metrics"] = lambda outputs: seen.append(outputs) or {}
    settings = {"packing": True, "packing_strategy": strategy, "max_length": 40}
    settings |= {"num_train_epochs": 2, "gradient_accumulation_steps": 2, "learning_rate": 1e-3}
    ours, wanted = (make(library, pairs(20), more=more, **settings) for library in (yk, trl))
    ours.train()
    wanted.train()
    assert logged(ours.state) == approx(logged(wanted.state), rel=1e-5)
    assert ours.evaluate()["eval_loss"] == approx(wanted.evaluate()["eval_loss"], rel=1e-5)
    (logits, labels), (their_logits, their_labels) = seen
    assert (labels == their_labels).all()
    assert logits[labels != -100] == approx(their_logits[labels != -100], abs=1e-4)


def test_a_collator_of_the_scripts_gets_each_text_as_an_example(make, folder):
    tokenizer = hf.AutoTokenizer.from_pretrained(folder, pad_token="<|im_end|>")
    settings = {"packing": True, "max_length": 40, "max_steps": 3}
    more = {"data_collator": hf.DataCollatorForSeq2Seq(tokenizer)}
    ours, plain = make(yk, pairs(20), more=more, **settings), make(yk, pairs(20), **settings)
    ours.train()
    plain.train()
    assert logged(ours.state) == approx(logged(plain.state), rel=1e-6)
    assert ours.evaluate(ours.train_dataset)["eval_loss"] == approx(
        plain.evaluate(pairs(20))["eval_loss"], rel=1e-6
    )


@pytest.mark.parametrize("is_stream", [False, True])
def test_a_packed_run_resumes_between_log_entries(make, tmp_path, is_stream):
    records = datasets.Dataset.from_list(pairs(20))
    records = records.to_iterable_dataset() if is_stream else records
    settings = {"packing": True, "max_length": 40, "max_steps": 4, "logging_steps": 4}
    settings |= {"save_strategy": "steps", "save_steps": 2, "dropout": 0.1}
    whole, resumed = (make(yk, records, **settings) for _ in range(2))
    whole.train()
    resumed.train(resume_from_checkpoint=tmp_path / "yoke/checkpoint-2")
    for key in ("loss", "entropy", "num_tokens"):
        assert logged(resumed.state, key) == logged(whole.state, key) != []
    assert_same_weights(resumed.model.state_dict(), whole.model.state_dict(), 0)


@pytest.mark.parametrize(
    "collator",
    [
        hf.DataCollatorWithFlattening(return_flash_attn_kwargs=True, return_seq_idx=True),
        DataCollatorForLanguageModeling(0, padding_free=True, pad_to_multiple_of=8),
    ],
    ids=["transformers", "trl"],
)
def test_a_flattened_batch_is_its_rows_apart(tiny, tmp_path, collator):
    rows = random_rows(6, masked=True)  # longer together than the model's limit
    wanted = zoo.load(tiny, "clm")
    batch = collator(rows)
    with torch.no_grad():
        outputs = yk.AutoModelForCausalLM.from_pretrained(tiny)(**batch)
        alone = torch.cat([wanted(torch.tensor([row["input_ids"]])).logits[0] for row in rows])
    assert torch.allclose(outputs.logits[0, : len(alone)], alone, atol=1e-4)
    args = yk.TrainingArguments(tmp_path, max_steps=1, dropout=0, use_cpu=True, save_strategy="no")
    trainer = yk.Trainer(zoo.load(tiny, "clm"), args, collator, rows)
    assert trainer.train().training_loss == approx(zoo.score(wanted, rows), rel=1e-5)
