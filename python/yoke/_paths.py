"""Where the package's native files and NVIDIA's are."""

import os
import sys
from pathlib import Path


def library() -> Path:
    return Path(os.environ.get("YOKE_LIBRARY") or Path(__file__).parent / "lib/libyoke.so")


def announce_nvidia_packages() -> None:
    """Lets the CUDA module find cuBLASLt and NCCL in the `nvidia-*` wheels."""
    found = [lib.parent for root in sys.path for lib in sorted(Path(root).glob("nvidia/*/lib"))]
    if found:
        os.environ.setdefault("YOKE_NVIDIA_PATH", ":".join(map(str, found)))


def is_same_folder(name: str | None, folder: "str | os.PathLike[str]") -> bool:
    """`name` may be a model's name on the Hub."""
    if not name or not os.path.isdir(name) or not os.path.isdir(folder):
        return False
    return os.path.samefile(name, folder)
