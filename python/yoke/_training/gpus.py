"""How many GPUs this process trains on."""

import os
from collections.abc import Mapping
from typing import Any

from yoke._ranks import world
from yoke._ranks.team import Team

_share: int | None = None


def find_share(options: Mapping[str, Any]) -> None:
    """Every process calls it. Under a launcher that starts fewer processes than there are GPUs,
    the library divides those, so the ranks are started once to count them."""
    global _share
    processes = world.place().processes
    if _share is not None or processes == 1 or options.get("use_cpu"):
        return
    _share = min(world.gpu_count(), 1)
    if world.gpu_count() > int(os.environ.get("LOCAL_WORLD_SIZE", 1)):
        team = Team(options, processes)
        _share = len(team.ranks)
        team.close()


def share(num_processes: int | None) -> int:
    count = world.gpu_count()
    if world.place().processes > 1:
        return min(count, _share or 1)
    return min(count, num_processes or count)
