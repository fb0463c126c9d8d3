"""Each folder of src uses only those that its CMakeLists.txt names, and they form no circle."""

import graphlib
import re
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "src"


def named_by_each_layer():
    layers = {}
    for path in SOURCE.glob("*/CMakeLists.txt"):
        if call := re.search(r"yoke_layer\(([^)]*)\)", path.read_text()):
            layers[path.parent.name] = set(re.findall(r"\byk_(\w+)", call[1]))
    return layers


def test_no_layer_includes_from_one_that_it_may_not_use():
    named, usable = named_by_each_layer(), {}
    assert "base" in named
    for layer in graphlib.TopologicalSorter(named).static_order():  # raises on a circle
        usable[layer] = {layer}.union(*(usable[other] for other in named[layer]))
    strays = [
        f"{path.relative_to(SOURCE)} includes from {folder}/"
        for layer in named
        for path in sorted((SOURCE / layer).rglob("*.[ch]*"))
        for folder in re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE)
        if folder in named and folder not in usable[layer]
    ]
    assert strays == []
