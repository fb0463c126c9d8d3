"""The types of some fields. Each enum's members are equal to those of its namesake in
`transformers`."""

import dataclasses
import enum
import json
import os
from typing import Any

from yoke._native import catalog


def _choices(class_name: str, option: str) -> Any:
    members = {choice.upper(): choice for choice in catalog.choices_of(option)}
    return enum.Enum(class_name, members, type=str, module=__name__)


IntervalStrategy = _choices("IntervalStrategy", "eval_strategy")
SaveStrategy = _choices("SaveStrategy", "save_strategy")
HubStrategy = _choices("HubStrategy", "hub_strategy")
SchedulerType = _choices("SchedulerType", "lr_scheduler_type")
OptimizerNames = _choices("OptimizerNames", "optim")

ENUM_OF_FIELD = {
    "eval_strategy": IntervalStrategy,
    "logging_strategy": IntervalStrategy,
    "save_strategy": SaveStrategy,
    "hub_strategy": HubStrategy,
    "lr_scheduler_type": SchedulerType,
    "optim": OptimizerNames,
}


class ParallelMode(enum.Enum):
    NOT_PARALLEL = "not_parallel"
    NOT_DISTRIBUTED = "not_distributed"
    DISTRIBUTED = "distributed"

    def __eq__(self, other: object) -> bool:
        return bool(self.value == getattr(other, "value", other))

    def __hash__(self) -> int:
        return hash(self.name)  # as any enum's


@dataclasses.dataclass
class AcceleratorConfig:
    split_batches: bool = False
    dispatch_batches: bool | None = None
    even_batches: bool = True
    use_seedable_sampler: bool = True
    non_blocking: bool = False
    gradient_accumulation_kwargs: dict[str, Any] | None = None
    use_configured_state: bool = False

    @classmethod
    def of(cls, given: Any) -> "AcceleratorConfig":
        """`given` is None, a dict, a JSON file, or an object of this class or of its namesake."""
        if isinstance(given, cls):
            return given
        if isinstance(given, str | os.PathLike):
            with open(given, encoding="utf-8") as file:
                given = json.load(file)
        values = given.to_dict() if hasattr(given, "to_dict") else given or {}
        if unknown := values.keys() - vars(cls()).keys():
            raise ValueError(f"accelerator_config has no key {min(unknown)!r}; remove it")
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        return {k: v for k, v in dataclasses.asdict(self).items() if k != "use_configured_state"}

    def changes(self) -> dict[str, Any]:
        usual = vars(AcceleratorConfig())
        return {name: value for name, value in vars(self).items() if value != usual.get(name)}

    def __eq__(self, other: Any) -> bool:
        return hasattr(other, "split_batches") and self.to_dict() == self.of(other).to_dict()
