"""The modules that `torch.compile` and `Accelerator.prepare` put around a script's model."""

from collections.abc import Callable
from typing import Any

from yoke._arrays import TorchModule, loaded_torch
from yoke._models.model import PreTrainedModel


def _is_compiled(model: object) -> bool:
    return "_orig_mod" in getattr(model, "_modules", ())


def _is_replica(model: object) -> bool:
    return bool(getattr(type(model), "is_yoke_replica", False))


def bare(model: TorchModule) -> TorchModule:
    """Without any of them."""
    while _is_compiled(model) or _is_replica(model):
        model = model._orig_mod if _is_compiled(model) else model.module
    return model


def trainer_of(model: TorchModule) -> PreTrainedModel | None:
    """The engine's model that runs a prepared model's calls."""
    linked = getattr(vars(bare(model)).get("forward"), "model", None)
    return linked if isinstance(linked, PreTrainedModel) else None


def unwrap(model: Any, keep_torch_compile: bool = True) -> Any:
    """What the script gave to `prepare`, with the latest weights."""
    if isinstance(model, PreTrainedModel) or not hasattr(model, "named_modules"):
        return model
    if trainer := trainer_of(model):
        trainer.synced()
    if _is_replica(model):
        model = model.module
    is_kept = keep_torch_compile and not (_is_compiled(model) and _is_replica(model._orig_mod))
    return model if is_kept else bare(model)


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """`torch.compile` leaves it alone: the engine's calls are nothing that it could compile."""
    return loaded_torch().compiler.disable(function)  # type: ignore[no-any-return]
