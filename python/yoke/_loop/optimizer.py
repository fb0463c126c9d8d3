"""The optimizers that a script can hold: yoke's AdamW, and stand-ins for PyTorch's."""

from collections.abc import Iterable
from typing import Any

from yoke._errors import UnsupportedError
from yoke._loop.optimizer_base import Optimizer as Optimizer
from yoke._loop.optimizer_kinds import Adam, Group
from yoke._models.model import PreTrainedModel
from yoke._models.parameters import Parameter

_WITHOUT_EFFECT = ("fused", "foreach", "capturable", "no_deprecation_warning")
_USUAL = {"amsgrad": False, "maximize": False, "differentiable": False, "correct_bias": True}


def stand_in_for(optimizer: Any) -> Optimizer:
    """For one of PyTorch's, which it leaves as it is until `attach`."""
    from yoke._loop.torch_optimizer import TorchOptimizer

    return TorchOptimizer(optimizer)


class AdamW(Optimizer):
    """For yoke's own models, whose parameters PyTorch's optimizers cannot take."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        **others: object,
    ) -> None:
        super().__init__(Adam())
        for name, value in others.items():
            if name not in _WITHOUT_EFFECT and _USUAL.get(name) is not value:
                raise UnsupportedError(f"AdamW in yoke cannot have {name}={value!r}; remove it")
        self.defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        self.param_groups = []
        given = list(params)
        for group in given if given and isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

        everything = self._parameters()
        if not everything:
            raise ValueError("the optimizer got no parameters")
        owner = everything[0].model if isinstance(everything[0], Parameter) else None
        if isinstance(owner, PreTrainedModel):
            self.attach(owner)

    def add_param_group(self, param_group: Group) -> None:
        params = param_group["params"]
        is_one = hasattr(params, "requires_grad")
        own = {"params": [params] if is_one else list(params)}
        self.param_groups.append(self.defaults | param_group | own)
