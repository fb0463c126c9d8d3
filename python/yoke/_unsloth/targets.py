"""The layers that Unsloth adapts, as fields of `LoraConfig`."""

import re
from collections.abc import Sequence
from typing import Any

from yoke._native.registry import FAMILIES
from yoke._ranks import world

ATTENTION = ("self_attn", "linear_attn", "attention", "attn")
MLP = ("mlp", "feed_forward")

_ROUTER = "mlp.gate"
_EXPERTS = {  # each stack, and the targets that stand for it
    "experts.gate_up_proj": ("gate_proj", "up_proj", "gate_up_proj"),
    "experts.down_proj": ("down_proj",),
}


def _names(layer: str, target: str) -> bool:
    return layer == target or layer.endswith(f".{target}")


def targets_of(model: Any, given: Sequence[str] | None, parts: Sequence[str]) -> dict[str, Any]:
    """The `given` layers, or else the linear layers of those `parts` of the blocks. Leaving out
    a part narrows the given ones too. Experts go with the MLP, and towers are left out."""
    family = FAMILIES.get(model.config.model_type)
    shapes = {
        name: parameter.shape
        for name, parameter in model.named_parameters()
        if not (family and family.is_in_tower(name))
    }
    layers = [name.removesuffix(".weight") for name, shape in shapes.items() if len(shape) == 2]
    stacks = [stack for stack in _EXPERTS if any(_names(name, stack) for name in shapes)]

    def is_given(layer: str) -> bool:
        return given is None or any(_names(layer, target) for target in given)

    if given is None or set(parts) != {*ATTENTION, *MLP}:
        within = rf"\.((?:{'|'.join(parts)})\..+)"
        found = (re.search(within, layer) for layer in layers if is_given(layer))
        modules = sorted({match[1] for match in found if match} - {_ROUTER})
    else:
        modules = [target for target in given if any(_names(layer, target) for layer in layers)]
    experts = [s for s in stacks if MLP[0] in parts and any(map(is_given, _EXPERTS[s]))]

    known = layers + [alias for stack in stacks for alias in _EXPERTS[stack]]
    lacking = [t for t in given or () if not any(_names(layer, t) for layer in known)]
    if not modules and not experts:
        leaves = sorted({layer.rpartition(".")[2] for layer in layers if re.search(r"\.\d", layer)})
        raise ValueError(f"no layer is left to adapt; give target_modules of {', '.join(leaves)}")
    if lacking:
        world.warn(
            f"a {model.config.model_type} model has no {', '.join(lacking)}; target_modules=None "
            "adapts all of its attention and MLP"
        )
    fields: dict[str, Any] = {"target_modules": modules}
    if experts:
        fields["target_parameters"] = experts
    if family and family.towers:
        fields["exclude_modules"] = rf"(.*\.)?({'|'.join(family.towers)})\..*"
    return fields
