"""Hands an Accelerator to Accelerate, together with whatever it has prepared."""

import dataclasses
import importlib
import inspect
from typing import Any

from yoke import _refusals
from yoke._handover import announcement, classes
from yoke._handover.classes import ImpossibleError
from yoke._handover.guard import Handover, History, Refusal
from yoke._loop import settings
from yoke._models.adoption import AdoptedModel

_ONLY_YOKES = ("exclusive_shards", "dropout")
"""Keywords that change the result."""

_KEPT = ("trackers", "step", "_custom_objects")
"""Attributes that mean the same in both classes."""


def _is_wanted(accelerator: Any, refusal: Refusal) -> bool:
    """Not in the middle of a loop, whose gradient and whose loader's place are yoke's."""
    if _refusals.is_native_only(refusal.history.keywords.get("native_only")):
        return False
    if not refusal.history.is_constructed:
        return True
    has_gradient = any(model.gradient for model in accelerator._live_models())
    is_in_loop = has_gradient or accelerator.gradient_state.in_dataloader
    return refusal.method.startswith("prepare") and not is_in_loop


def _as_accelerates(config: Any) -> Any:
    """A configuration that yoke made, since the script gave none."""
    if not classes.is_yokes(type(config)):
        return config
    kind = getattr(importlib.import_module("accelerate.utils"), type(config).__name__)
    values = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    return kind(**values)


def _keywords(accelerator: Any, history: History, original: Any) -> dict[str, Any]:
    keywords = dict(history.keywords)
    for name in _ONLY_YOKES:
        if keywords.get(name) not in (None, False):
            raise ImpossibleError(f"only yoke has {name}")
    loaders = settings.take_loader_config(
        keywords.get("dataloader_config"), keywords.pop("split_batches", False), keywords
    )
    project = settings.take_project_config(
        keywords.get("project_config"), keywords.pop("project_dir", None), keywords
    )
    if history.is_constructed:  # the script may have changed these
        loaders, project = accelerator.dataloader_config, accelerator.project_configuration
        if keywords.get("gradient_accumulation_plugin") is None:
            keywords["gradient_accumulation_steps"] = accelerator.gradient_accumulation_steps
    keywords["dataloader_config"] = _as_accelerates(loaders)
    keywords["project_config"] = _as_accelerates(project)
    if keywords.pop("fp16", False):
        keywords["mixed_precision"] = keywords.get("mixed_precision") or "fp16"
    if announcement.has_only_cpu():
        keywords["cpu"] = True
    accepted = inspect.signature(original.__init__).parameters
    only_tuning = {"native_only", *_ONLY_YOKES, *settings.OPTIONS}
    return {k: v for k, v in keywords.items() if k in accepted or k not in only_tuning}


def _check_prepared(accelerator: Any) -> None:
    if not all(isinstance(model, AdoptedModel) for model in accelerator._live_models()):
        raise ImpossibleError("a prepared model is yoke's own, so load it with transformers")
    if not all(hasattr(optimizer, "unlink") for optimizer in accelerator._optimizers):
        raise ImpossibleError("a prepared optimizer is yoke's own, so make it with torch.optim")


def _prepare_again(accelerator: Any, earlier: dict[str, Any]) -> None:
    """What the script got from yoke's `prepare` becomes what Accelerate's gives."""
    for model, held in zip(earlier["_engine_models"], earlier["_models"], strict=True):
        classes.become(held, accelerator.prepare(model.given))
    for loader in earlier["_dataloaders"]:
        classes.become(loader, accelerator.prepare(loader.base_dataloader))
    for optimizer in earlier["_optimizers"]:
        classes.become(optimizer, accelerator.prepare(optimizer.optimizer))
    for scheduler in earlier["_schedulers"]:
        classes.become(scheduler, accelerator.prepare(scheduler.scheduler))
    vars(accelerator).update({name: earlier[name] for name in _KEPT})
    for hook in earlier["_save_hooks"].values():
        accelerator.register_save_state_pre_hook(hook)
    for hook in earlier["_load_hooks"].values():
        accelerator.register_load_state_pre_hook(hook)


def _perform(accelerator: Any, refusal: Refusal) -> Any:
    history, own_class = refusal.history, type(accelerator)
    keywords = _keywords(accelerator, history, classes.original_of(own_class))
    if history.is_constructed:
        _check_prepared(accelerator)
    announcement.announce(refusal.error, "accelerate")
    if history.is_constructed:
        for optimizer in accelerator._optimizers:
            optimizer.unlink()
        for model in accelerator._live_models():
            model.unlink_original()

    announcement.make_room()
    earlier = {name: vars(accelerator).pop(name, None) for name in history.attributes}
    kind, start = classes.rebase(own_class, {"__class__": property(lambda _: own_class)})
    classes.set_class(accelerator, kind)
    super(start, accelerator).__init__(**keywords)
    if history.is_constructed:
        _prepare_again(accelerator, earlier)
    return start


ACCELERATORS = Handover(is_wanted=_is_wanted, perform=_perform)
