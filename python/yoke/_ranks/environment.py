"""The settings that `accelerate launch` and `notebook_launcher` hand to a script."""

import os

_FLAGS = dict.fromkeys(("y", "yes", "t", "true", "on", "1"), True)
_FLAGS |= dict.fromkeys(("n", "no", "f", "false", "off", "0", ""), False)


def flag(name: str) -> bool:
    text = os.environ.get(name, "")
    if text.lower() not in _FLAGS:
        raise ValueError(f"{name} is {text!r}; use true or false")
    return _FLAGS[text.lower()]


def uses_cpu() -> bool:
    return flag("ACCELERATE_USE_CPU")


def mixed_precision() -> str | None:
    """One of "no", "fp16" and "bf16", or None if it is not set."""
    text = os.environ.get("ACCELERATE_MIXED_PRECISION", "").lower()
    if text not in ("", "no", "fp16", "bf16"):
        raise ValueError(f"ACCELERATE_MIXED_PRECISION is {text!r}; use no, fp16 or bf16")
    return text or None


def accumulation_steps() -> int | None:
    text = os.environ.get("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "")
    if text and not (text.isdecimal() and int(text) > 0):
        raise ValueError(f"ACCELERATE_GRADIENT_ACCUMULATION_STEPS is {text!r}; use 1 or more")
    return int(text) if text else None
