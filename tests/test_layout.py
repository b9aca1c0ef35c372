"""Imports point one way, and no package reaches into another's private names."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "python"
# A module may import from its own layer and from those below.
LAYERS = [
    {"__init__", "__main__", "cli"},
    {"server", "comparison"},
    {"recommender"},
    {"training", "evaluation", "serving", "storage"},
    {"models"},
    {"data", "nn", "optim"},
    {"ops"},
    {"runtime"},
    {"kernels"},
    {"default_dtype", "errors", "settings"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
FILES = [p for p in sorted((SOURCE / "daga_fast").rglob("*.py")) if "kernels" not in p.parts]


def imports(path):
    """Each name that a file takes from the package, as its parts below `daga_fast`."""
    package = ".".join(path.relative_to(SOURCE).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        names = []
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        for first, *parts in (name.split(".") for name in names):
            if first == "daga_fast" and parts and parts != ["__version__"]:
                yield parts


def home(path):
    return path.relative_to(SOURCE / "daga_fast").parts[0].removesuffix(".py")


@pytest.mark.parametrize("package", sorted({home(path) for path in FILES}))
def test_imports_point_down_and_at_public_names(package):
    faults = [
        f"{path.name} imports {'.'.join(parts)}"
        for path in FILES
        if home(path) == package
        for parts in imports(path)
        if DEPTH[parts[0]] < DEPTH[package]
        or (parts[0] != package and any(part.startswith("_") for part in parts))
    ]
    assert faults == []
