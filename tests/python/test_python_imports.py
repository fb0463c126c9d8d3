"""The package's imports have no circle, counting those under TYPE_CHECKING and in functions."""

import ast
import graphlib
from collections import defaultdict

import pytest
from support import ROOT

PACKAGE = ROOT / "python/yoke"
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in MODULES else node.module
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            yield getattr(node.args[0], "value", None)


def folder_of(module):
    return ".".join(module.split(".")[:2])


@pytest.mark.parametrize("group_of", [str, folder_of], ids=["modules", "folders"])
def test_no_import_circle(group_of):
    graph = defaultdict(set)
    for module, path in MODULES.items():
        for other in set(imports_of(path)) & MODULES.keys():
            graph[group_of(module)] |= {group_of(other)} - {group_of(module)}
    order = list(graphlib.TopologicalSorter(graph).static_order())  # raises, and names a circle
    assert order.index(group_of("yoke._native.library")) < order.index(group_of("yoke._api"))
