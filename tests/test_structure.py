"""The package's own rules: layers, folders, no import cycle, and real types."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["_plotting", "_estimators", "_algorithms", "_kernels", "_runtime", "_tuning"]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in (ROOT / "gpudr").rglob("*.py")
}


def imports(tree):
    """Also those inside functions. A name that is itself a module counts as that module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            for alias in node.names:
                module = f"{node.module}.{alias.name}"
                yield module if module in MODULES else node.module


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    above = tuple(f"gpudr.{name}." for name in LAYERS[: LAYERS.index(layer)])
    modules = {name: tree for name, tree in MODULES.items() if name.startswith(f"gpudr.{layer}.")}
    assert modules
    for name, tree in modules.items():
        assert not [module for module in imports(tree) if module.startswith(above)], name


@pytest.mark.parametrize("layer", ["_estimators", "_algorithms"])
def test_the_upper_layers_do_not_know_their_backend(layer):
    for name, tree in MODULES.items():
        if name.startswith(f"gpudr.{layer}."):
            packages = {module.partition(".")[0] for module in imports(tree)}
            assert not packages & {"cupy", "cupyx", "numba", "dask", "distributed"}, name
            attributes = {getattr(node, "attr", None) for node in ast.walk(tree)}
            assert not attributes & {"is_host", "is_gpu"}, name


def test_no_import_cycle():
    graph = {name: set(imports(tree)) & MODULES.keys() for name, tree in MODULES.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def test_no_folder_has_more_than_twelve_modules():
    files = [*(ROOT / "gpudr").rglob("*.py"), *(ROOT / "tests").rglob("*.py")]
    counts = Counter(path.parent for path in files if path.name != "__init__.py")
    assert {folder: count for folder, count in counts.items() if count > 12} == {}


def test_few_parameters_are_typed_any():
    annotations = [
        ast.unparse(node.annotation)
        for tree in MODULES.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.arg) and node.annotation
    ]
    assert annotations.count("Any") / len(annotations) <= 0.08
