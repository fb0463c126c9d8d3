"""AdamW in the engine, with the groups and defaults that PyTorch's has."""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from yoke._errors import UnsupportedError
from yoke._models.adoption import AdoptedModel
from yoke._models.engine import Engine
from yoke._models.model import PreTrainedModel
from yoke._models.parameters import Parameter
from yoke._native.library import encode, lib
from yoke._native.structs import Rate

Group = dict[str, Any]

_FIXED = {"amsgrad": False, "maximize": False, "correct_bias": True, "differentiable": False}
_WITHOUT_EFFECT = ("fused", "foreach")
_OPTIONS = {"beta1": "adam_beta1", "beta2": "adam_beta2", "eps": "adam_epsilon"}


def _refuse(name: str, value: object) -> UnsupportedError:
    return UnsupportedError(f"AdamW in yoke cannot have {name}={value!r}; remove it")


def _refuse_state_dict(*_: object) -> NoReturn:
    raise UnsupportedError(
        "the optimizer's state stays in the engine, so it has no state_dict; use "
        "accelerator.save_state() and load_state()"
    )


class AdamW:
    """A step also clears the gradient. Each step reads the groups anew."""

    state_dict = load_state_dict = _refuse_state_dict

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        **others: object,
    ) -> None:
        for name, value in others.items():
            if name not in _WITHOUT_EFFECT and _FIXED.get(name) is not value:
                raise _refuse(name, value)
        self.defaults: Group = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        self.param_groups: list[Group] = []
        given = list(params)
        for group in given if given and isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)
        self.model: PreTrainedModel | None = None
        self.is_due: Callable[[], bool] = lambda: True
        """Accelerator makes it false between the batches of a step."""
        self.step_was_skipped = False
        """Since fp16 overflowed."""
        self._original: Any = None
        self._left_out: set[str] = set()
        """The tensors that had a gradient in some step, and no group."""

        everything = [p for group in self.param_groups for p in group["params"]]
        if not everything:
            raise ValueError("the optimizer got no parameters")
        owner = everything[0].model if isinstance(everything[0], Parameter) else None
        if isinstance(owner, PreTrainedModel):
            self.attach(owner)

    @classmethod
    def standing_in_for(cls, optimizer: Any) -> "AdamW":
        """It shares the groups of PyTorch's, so that a scheduler of that one works."""
        if type(optimizer).__name__ not in ("AdamW", "Adam"):
            raise UnsupportedError(
                f"a loop in yoke can use AdamW, and not {type(optimizer).__name__}"
            )
        own = cls(optimizer.param_groups)
        own.defaults, own._original = optimizer.defaults, optimizer
        own._follow_original()
        own._shared_settings()
        optimizer.register_state_dict_pre_hook(_refuse_state_dict)  # which would be empty
        optimizer._opt_called = True  # or its scheduler would warn that it never steps
        return own

    def add_param_group(self, param_group: Group) -> None:
        params = param_group["params"]
        is_one = hasattr(params, "requires_grad")
        own = {"params": [params] if is_one else list(params)}
        self.param_groups.append(self.defaults | param_group | own)

    def _follow_original(self) -> None:
        original = self._original
        self.param_groups = original.param_groups
        decays = any(group["weight_decay"] for group in self.param_groups)
        is_decoupled = all(group.get("decoupled_weight_decay") for group in self.param_groups)
        if type(original).__name__ == "Adam" and decays and not is_decoupled:
            raise UnsupportedError("a loop in yoke can use AdamW, and not Adam with weight_decay")
        if original._optimizer_step_pre_hooks or original._optimizer_step_post_hooks:
            raise UnsupportedError("yoke would not run the optimizer's hook; call it in the loop")
        if any(original.state.values()):
            raise UnsupportedError(
                "the optimizer has state from PyTorch, which yoke cannot take over; make a new "
                "one, or use accelerator.save_state() and load_state()"
            )

    def _shared_settings(self) -> dict[str, float]:
        """Those that all groups must agree on, by the library's names."""
        for name, usual in _FIXED.items():
            if any(group.get(name, usual) != usual for group in self.param_groups):
                raise _refuse(name, not usual)
        found = {tuple(map(float, (*g["betas"], g["eps"]))) for g in self.param_groups}
        if len(found) > 1:
            raise UnsupportedError("the groups may differ only in lr and weight_decay")
        return dict(zip(_OPTIONS, found.pop(), strict=True))

    def _names_by_group(self, model: PreTrainedModel) -> list[list[str]]:
        adopted = model.weights.parameters if isinstance(model, AdoptedModel) else {}
        names = {id(p): name for name, p in adopted.items() if name in model.weights.tensors}

        def name_of(parameter: Any) -> str | None:
            if isinstance(parameter, Parameter) and parameter.model is model:
                return parameter.name
            if id(parameter) not in names and parameter.requires_grad:
                raise UnsupportedError("the optimizer has parameters that are not the model's")
            return names.get(id(parameter))

        return [list(filter(None, map(name_of, group["params"]))) for group in self.param_groups]

    def attach(self, model: PreTrainedModel) -> None:
        self._names_by_group(model)
        options = {_OPTIONS[name]: value for name, value in self._shared_settings().items()}
        self.model, model.optimizer_options = model, options
        model.forget_optimizer_state()
        if model.engine and not model.engine.is_held:
            model.engine.trainer_options = None  # a new optimizer has no state

    def _attached_model(self) -> PreTrainedModel:
        if self.model is None:
            raise RuntimeError("give the model and the optimizer to accelerator.prepare() first")
        return self.model

    def engine(self) -> Engine:
        return self._attached_model().ready()

    def _refuse_latecomers(self, engine: Engine, grouped: set[str]) -> None:
        """The engine has built up their state at a rate of 0, whereas PyTorch would have none."""
        if late := self._left_out & grouped:
            raise UnsupportedError(
                f"{min(late)} joined the optimizer after steps in which it had a gradient; set "
                "its requires_grad to False until then"
            )
        self._left_out |= {tensor.name for tensor in engine.weights.trained()} - grouped

    def _send_settings(self, engine: Engine) -> float:
        """Returns the largest learning rate, which the others are shares of."""
        sent = engine.optimizer_settings
        for name, value in self._shared_settings().items():
            if sent.get(name) != value:
                engine.call(lib.yoke_trainer_set_hyperparameter, name, value)
                sent[name] = value

        largest = max(float(group["lr"]) for group in self.param_groups)
        rates = dict.fromkeys(engine.weights.tensors, (0.0, 0.0))
        names_by_group = self._names_by_group(self._attached_model())
        self._refuse_latecomers(engine, {name for names in names_by_group for name in names})
        for group, names in zip(self.param_groups, names_by_group, strict=True):
            share = round(float(group["lr"]) / largest, 12) if largest else 1
            rates |= dict.fromkeys(names, (share, float(group["weight_decay"])))
        if sent.get("rates") != rates:
            table = [
                Rate(tensor=encode(name), learning_rate_factor=share, weight_decay=decay)
                for name, (share, decay) in rates.items()
            ]
            engine.call(lib.yoke_trainer_set_rates, (Rate * len(table))(*table), len(table))
            sent["rates"] = rates
        return largest

    def step(self) -> None:
        if not self.is_due():
            return
        if self._original is not None:
            self._follow_original()
        engine = self.engine()
        self._attached_model().check_step()
        if not engine.gradient.exists:
            raise RuntimeError(
                "there is no gradient; call accelerator.backward(loss) before step()"
            )
        engine.gradient.finish()
        skipped, rate = engine.state().skipped_steps, self._send_settings(engine)
        try:
            engine.call(lib.yoke_trainer_step, rate)
        finally:
            engine.note_update()
        self.step_was_skipped = engine.state().skipped_steps > skipped

    def zero_grad(self, set_to_none: bool = True) -> None:
        if self.model and self.is_due():
            self.model.has_lost_gradient = False
            if gradient := self.model.gradient:
                gradient.discard()
