"""The random states of Python, NumPy and PyTorch, and the seed of yoke's own numbers."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from yoke._arrays import loaded_torch

_seed = 42


def current_seed() -> int:
    return _seed


def script_seed() -> int:
    """Also that of `torch.manual_seed`, and so of the libraries' own `set_seed`."""
    torch = loaded_torch()
    is_seeded = torch is not None and torch.initial_seed() < 2**32  # its own choice has 64 bits
    return int(torch.initial_seed()) if is_seeded else _seed


def _seed_libraries(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch = loaded_torch()
    if torch:
        torch.default_generator.manual_seed(seed)


def set_seed(seed: int, deterministic: bool = False) -> None:
    """Seeds `random`, NumPy, PyTorch if it is loaded, and yoke's new weights and dropout.

    yoke is always deterministic.
    """
    global _seed
    _seed = seed
    _seed_libraries(seed)
    torch = loaded_torch()
    if torch:
        torch.manual_seed(seed)


def generator_state(generator: Any) -> str:
    """Of a `torch.Generator`, as text."""
    return str(generator.get_state().numpy().tobytes().hex())


def set_generator_state(generator: Any, state: str) -> None:
    torch = loaded_torch()
    generator.set_state(torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8))


def capture() -> dict[str, Any]:
    """The states, as JSON can hold them."""
    name, keys, *rest = np.random.get_state()
    torch = loaded_torch()
    return {
        "yoke": _seed,
        "python": random.getstate(),
        "numpy": [name, np.asarray(keys).tolist(), *rest],
        "torch": generator_state(torch.default_generator) if torch else None,
    }


def restore(states: dict[str, Any]) -> None:
    global _seed
    _seed = states["yoke"]
    version, words, spare = states["python"]
    random.setstate((version, tuple(words), spare))
    np.random.set_state(tuple(states["numpy"]))
    torch = loaded_torch()
    if states["torch"] and torch:
        set_generator_state(torch.default_generator, states["torch"])


@contextlib.contextmanager
def seeded(*keys: int) -> Iterator[None]:
    """What is drawn within follows from `keys`, and changes nothing that is drawn afterwards."""
    earlier = capture()
    _seed_libraries(int(np.random.SeedSequence(keys).generate_state(1)[0]))
    try:
        yield
    finally:
        restore(earlier)
