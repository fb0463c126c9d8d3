"""The one line that says that a run is handed over, and making room for the real library."""

import os
import sys

from yoke._arrays import loaded_torch
from yoke._native import messages
from yoke._ranks import accelerate_state, world


def announce(refusal: Exception, library: str) -> None:
    """A refusal gives its cause first, and the remedy after a semicolon."""
    cause = str(refusal).partition("; ")[0].replace("\n", " ")
    if world.place().process == 0:
        messages.show(
            f"warning: handing this run to {library}, because {cause}. It runs in PyTorch, so "
            "yoke's speed and guarantees do not apply; native_only makes this an error"
        )


def has_only_cpu() -> bool:
    """Accelerate then has to be told so, or each of several processes would train by itself."""
    torch = loaded_torch()
    return not getattr(torch, "accelerator", torch.cuda).is_available()


def make_room() -> None:
    """Accelerate sets up its processes, with Gloo or NCCL, only if it finds no group or state."""
    if world.torch_backend() == "yoke":
        if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":  # yoke may have that port
            os.environ["MASTER_PORT"] = str(world.broadcast(world.free_port()))
        loaded_torch().distributed.destroy_process_group()
    if accelerate_state.is_yokes():
        sys.modules["accelerate.state"].AcceleratorState._reset_state(reset_partial_state=True)
