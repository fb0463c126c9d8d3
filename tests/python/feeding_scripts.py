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


class Layered(yk.Trainer):
    def create_optimizer_and_scheduler(self, num_training_steps):
        parts = self.model.transformer
        groups = [{"params": parts.h[0].parameters(), "lr": self.args.learning_rate / 2}]
        self.optimizer = yk.AdamW([*groups, {"params": parts.h[1].parameters()}], 1e-3)
        self.lr_scheduler = yk.get_scheduler("cosine", self.optimizer, 1, num_training_steps)


def searched(model, rows, folder):
    """The objectives of a pruned trial and a whole one, whose models the trial shapes too."""
    import optuna

    class Pruner(optuna.pruners.BasePruner):
        def prune(self, study, trial):
            return trial.number == 0

    def model_init(trial):
        dropout = trial.suggest_float("dropout", 0, 0.2) if trial else 0
        return yk.AutoModel.from_pretrained(model, resid_pdrop=dropout)

    def compute_objective(metrics):
        objectives.append(metrics["eval_loss"])
        return metrics["eval_loss"]

    settings = USUAL | {"eval_strategy": "steps", "remove_unused_columns": True}
    objectives, args = [], yk.TrainingArguments(folder, **settings)
    trainer = Layered(None, args, None, rows, rows, model_init=model_init)
    trainer.hyperparameter_search(
        lambda trial: {"learning_rate": trial.suggest_float("rate", 1e-3, 1e-2)},
        compute_objective,
        n_trials=2,
        pruner=Pruner(),
        sampler=optuna.samplers.RandomSampler(seed=0),
    )
    return objectives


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
    found["search"] = searched(model, rows, folder)
    (folder / f"process{process}.json").write_text(json.dumps(found))
