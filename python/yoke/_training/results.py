"""Shows metrics as `log_metrics` does in `transformers`, since scripts and people read that."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any


def _for_reading(name: str, value: Any) -> Any:
    if "_mem_" in name:
        return f"{int(value) // 2**20}MB"
    if "_runtime" in name:
        seconds, fraction = divmod(value, 1)
        return f"{timedelta(seconds=seconds)}.{int(fraction * 100):02d}"
    if name == "total_flos":
        return f"{int(value) // 2**30}GF"
    return round(value, 4) if isinstance(value, float) else value


def for_reading(metrics: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _for_reading(name, value) for name, value in metrics.items()}


def table(split: str, metrics: Mapping[str, Any]) -> str:
    cells = {name: str(value) for name, value in sorted(metrics.items())}
    left, right = (max(map(len, column), default=0) for column in (cells, cells.values()))
    lines = [f"  {name.ljust(left)} = {value.rjust(right)}" for name, value in cells.items()]
    return "\n".join([f"***** {split} metrics *****", *lines])
