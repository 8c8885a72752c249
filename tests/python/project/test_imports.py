"""The Python package's modules depend on each other in one direction only."""

import ast
import graphlib
from pathlib import Path

PACKAGE = Path(__file__).parents[3] / "python" / "fusile"


def name_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


def imported_by(path, modules):
    """Imports inside functions and for annotations count too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                yield inner if inner in modules else node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_no_import_cycle():
    modules = {name_of(path): path for path in PACKAGE.rglob("*.py")}
    # The package itself only gathers the public names.
    inner = modules.keys() - {"fusile"}
    graph = {name: set(imported_by(modules[name], modules)) & inner for name in inner}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == inner
