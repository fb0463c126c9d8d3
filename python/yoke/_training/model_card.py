"""A model card, which `transformers` lays out from the facts of yoke's run."""

import importlib
from typing import Any

from yoke._errors import UnsupportedError
from yoke._native.library import lib


def _correct_hyperparameters(shown: dict[str, Any], trainer: Any) -> None:
    """`transformers` goes by the arguments, and by how it would have trained with them."""
    args = trainer.args
    if args.mixed_precision != "no":
        shown["mixed_precision_training"] = args.mixed_precision
    if args.world_size > 1 and args.device.type == "cpu":
        shown["distributed_type"] = "multi-CPU"
    if rows := args.native_options().get("global_batch_size"):
        shown["total_train_batch_size"] = rows
    if args.warmup_ratio:
        shown["lr_scheduler_warmup_ratio"] = args.warmup_ratio
    if trainer._has_own_optimizer():
        shown["optimizer"] = f"the script's {type(trainer.optimizer).__name__}"
        groups = getattr(trainer.optimizer, "param_groups", ())
        rates = {group.get("initial_lr", group["lr"]) for group in groups}
        shown["learning_rate"] = ", ".join(map(str, sorted(rates)))
    if trainer._has_own_scheduler():
        shown["lr_scheduler_type"] = f"the script's {type(trainer.lr_scheduler).__name__}"


def text_for(trainer: Any, facts: dict[str, Any]) -> str:
    try:
        modelcard = importlib.import_module("transformers.modelcard")
    except ImportError:
        raise UnsupportedError("create_model_card() needs `transformers`; install it") from None
    if isinstance(facts["tags"], list):
        facts = facts | {"tags": list(facts["tags"])}  # it would add to the script's list
    summary = modelcard.TrainingSummary.from_trainer(trainer, **facts)
    _correct_hyperparameters(summary.hyperparameters, trainer)
    return f"{summary.to_model_card()}- Trained with yoke {lib.yoke_version().decode()}\n"
