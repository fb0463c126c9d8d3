"""What test_python_feeding.py runs in each process."""

import json
import os
import random

import yoke as yk

USUAL = {"use_cpu": True, "logging_steps": 1, "save_strategy": "no", "learning_rate": 1e-3}
USUAL |= {"global_batch_size": 6, "per_device_train_batch_size": 2, "max_steps": 3}
USUAL |= {"remove_unused_columns": False}


class Shuffling:
    """A stream whose order is another in each process."""

    def __init__(self, rows, seed):
        self.rows, self.seed = rows, seed

    def __iter__(self):
        return iter(random.Random(self.seed).sample(self.rows, len(self.rows)))


class NotingCollator:
    def __init__(self, model):
        tokenizer = yk.AutoTokenizer.from_pretrained(model, pad_token="<|endoftext|>")
        self.collate, self.seen = yk.DataCollatorForSeq2Seq(tokenizer), []

    def __call__(self, rows):
        self.seen += [row["number"] for row in rows]
        return self.collate([{key: row[key] for key in ("input_ids", "labels")} for row in rows])


class TwoCalls(yk.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, **_):
        return (model(**inputs).loss + 2 * model(**inputs).loss) / 3


class OneCall(yk.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, **_):
        return model(**inputs).loss


def train(model, rows, folder, kind=yk.Trainer, **settings):
    collator = NotingCollator(model)
    args = yk.TrainingArguments(folder, **USUAL | settings)
    trainer = kind(yk.AutoModel.from_pretrained(model), args, collator, rows)
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return trainer, {"losses": losses, "seen": list(collator.seen)}


def trained_twice(model, rows, folder, stages):
    """With another tensor frozen, the ranks own other parts of the optimizer's state."""
    trainer, _ = train(model, rows, folder, zero_stage=stages[0])
    trainer.model.transformer.wpe.requires_grad_(False)
    trainer.args.zero_stage = stages[1]
    trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def all_ways(model, rows, folder):
    import torch  # noqa: F401 (the collator gives its tensors once it is loaded)

    process = int(os.environ["RANK"])
    trainer, stream = train(model, Shuffling(rows, process), folder)
    stream["eval_loss"] = trainer.evaluate(Shuffling(rows, process))["eval_loss"]
    stream["labels"] = trainer.predict(Shuffling(rows, process)).label_ids[:, 0].tolist()
    found = {"stream": stream}
    for name, kind in {"plain": yk.Trainer, "one call": OneCall, "two calls": TwoCalls}.items():
        found[name] = train(model, rows, folder, kind, dropout=0.2)[1]
        found[f"{name}, exclusive"] = train(
            model, rows, folder, kind, dropout=0.2, exclusive_shards=True, weight_column="w"
        )[1]
    found["twice"] = trained_twice(model, rows, folder, (3, 1))
    found["idle"] = train(model, rows, folder, OneCall, dropout=0.2, global_batch_size=1)[1]
    (folder / f"process{process}.json").write_text(json.dumps(found))
