"""The truth: `transformers` in fp32 on the CPU, with dropout off."""

import tempfile
from pathlib import Path

import torch
from support import checkpoints_in
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

NO_DROPOUT = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}


def load(name):
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, **NO_DROPOUT)


def load_strictly(folder):
    model, info = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(info.values()), info
    return model


def collate(rows):
    width = max(len(row["input_ids"]) for row in rows)

    def padded(lists, fill):
        return torch.tensor([values + [fill] * (width - len(values)) for values in lists])

    return {
        "input_ids": padded([row["input_ids"] for row in rows], 0),
        "attention_mask": padded([[1] * len(row["input_ids"]) for row in rows], 0),
        "labels": padded([row.get("labels", row["input_ids"]) for row in rows], -100),
    }


@torch.no_grad()
def score(model, rows):
    return model.eval()(**collate(rows)).loss.item()


def train(name, rows, validation=None, callbacks=None, **arguments):
    """Trainer on one process without accumulation, where its loss is the mean over the labels."""
    with tempfile.TemporaryDirectory() as folder:
        fixed = {"use_cpu": True, "save_strategy": "no", "report_to": "none", "disable_tqdm": True}
        arguments = TrainingArguments(folder, **{"logging_steps": 1} | fixed | arguments)
        trainer = Trainer(load(name), arguments, collate, rows, validation, callbacks=callbacks)
        trainer.model_accepts_loss_kwargs = False
        trainer.train()
        trainer.kept = checkpoints_in(Path(folder))
    return trainer


def logged(trainer, key):
    return [entry[key] for entry in trainer.state.log_history if key in entry]
