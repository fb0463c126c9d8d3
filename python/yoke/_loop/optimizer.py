"""AdamW in the engine, with the groups and defaults that PyTorch's has."""

import ctypes
from collections.abc import Callable, Iterable
from typing import Any

from yoke._errors import UnsupportedError
from yoke._models.engine import Engine
from yoke._models.model import PreTrainedModel
from yoke._models.parameters import Parameter
from yoke._native.library import encode, lib
from yoke._native.structs import Rate


class AdamW:
    """A step also clears the gradient."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        **others: Any,
    ) -> None:
        usual = {"amsgrad": False, "maximize": False, "correct_bias": True}
        for name, value in others.items():
            if name not in ("fused", "foreach") and usual.get(name) is not value:
                raise UnsupportedError(f"AdamW in yoke cannot have {name}={value!r}; remove it")
        self.defaults: dict[str, Any] = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
        }
        given = list(params)
        groups = given if given and isinstance(given[0], dict) else [{"params": given}]
        self.param_groups: list[dict[str, Any]] = [
            self.defaults | g | {"params": list(g["params"])} for g in groups
        ]
        self.model: PreTrainedModel | None = None
        self.is_due: Callable[[], bool] = lambda: True
        """Accelerator makes it false between the batches of a step."""
        self._names: list[list[str]] = []
        self._sent: tuple[Any, ...] = ()
        everything = [p for group in self.param_groups for p in group["params"]]
        if not everything:
            raise ValueError("the optimizer got no parameters")
        owner = everything[0].model if isinstance(everything[0], Parameter) else None
        if isinstance(owner, PreTrainedModel):
            self.attach(owner)

    @classmethod
    def standing_in_for(cls, optimizer: Any) -> "AdamW":
        """It shares the groups of PyTorch's, so that a scheduler of that one works."""
        groups = optimizer.param_groups
        kind = type(optimizer).__name__
        if kind != "AdamW" and (kind != "Adam" or any(g["weight_decay"] for g in groups)):
            raise UnsupportedError(f"a loop in yoke can use AdamW, and not {kind}")
        own = cls(
            groups,
            amsgrad=any(g["amsgrad"] for g in groups),
            maximize=any(g["maximize"] for g in groups),
        )
        own.param_groups = groups
        optimizer._opt_called = True  # or its scheduler would warn that it never steps
        return own

    def attach(self, model: PreTrainedModel) -> None:
        names = {
            id(p): name
            for name, p in getattr(model.weights, "parameters", {}).items()
            if name in model.weights.tensors
        }

        def name_of(parameter: Any) -> str | None:
            is_own = isinstance(parameter, Parameter) and parameter.model is model
            if not is_own and id(parameter) not in names and parameter.requires_grad:
                raise UnsupportedError("the optimizer has parameters that are not the model's")
            return parameter.name if is_own else names.get(id(parameter))

        self._names = [list(filter(None, map(name_of, g["params"]))) for g in self.param_groups]
        settings = {(*group["betas"], group["eps"]) for group in self.param_groups}
        if len(settings) > 1:
            raise UnsupportedError("the groups may differ only in lr and weight_decay")
        options = dict(
            zip(("adam_beta1", "adam_beta2", "adam_epsilon"), settings.pop(), strict=True)
        )
        self.model, model.optimizer_options = model, options
        if model.engine and not model.engine.is_held:
            model.engine.trainer_options = None  # a new optimizer has no state

    def engine(self) -> Engine:
        if self.model is None:
            raise RuntimeError("give the model and the optimizer to accelerator.prepare() first")
        return self.model.ready()

    def _send_rates(self, engine: Engine) -> float:
        """Returns the largest learning rate, which the others are shares of."""
        largest = max(float(group["lr"]) for group in self.param_groups)
        shares = [round(float(g["lr"]) / largest, 12) if largest else 1 for g in self.param_groups]
        rates = [(s, g["weight_decay"]) for s, g in zip(shares, self.param_groups, strict=True)]
        if self._sent != (sent := (id(engine), engine.trainers_made, rates)):
            by_name = dict.fromkeys(engine.weights.tensors, (0.0, 0.0))
            for names, rate in zip(self._names, rates, strict=True):
                by_name |= dict.fromkeys(names, rate)
            table = (Rate * len(by_name))(*[Rate(encode(n), *rate) for n, rate in by_name.items()])
            engine.call(lib.yoke_trainer_set_rates, table, len(table))
            self._sent = sent
        return largest

    def clip(self, max_norm: float) -> float:
        def clip(rank: Any) -> float:
            norm = ctypes.c_double()
            lib.yoke_trainer_clip(rank.trainer, max_norm, ctypes.byref(norm))
            return norm.value

        return self.engine().team.run(clip)[0]

    def step(self) -> None:
        if not self.is_due():
            return
        engine = self.engine()
        if not engine.has_gradient:
            raise RuntimeError(
                "there is no gradient; call accelerator.backward(loss) before step()"
            )
        skipped, rate = engine.state().skipped_steps, self._send_rates(engine)
        try:
            engine.call(lib.yoke_trainer_step, rate)
        finally:
            engine.note_update()
        self.step_was_skipped = engine.state().skipped_steps > skipped

    step_was_skipped = False
    """Since fp16 overflowed."""

    def zero_grad(self, set_to_none: bool = True) -> None:
        engine = self.model.engine if self.model else None
        if engine and engine.has_gradient and self.is_due():
            engine.call(lib.yoke_trainer_discard)
            engine.has_gradient, engine.pending = False, None
