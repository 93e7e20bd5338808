"""Data flows one way: each part of the package imports only from the parts below it."""

import ast

import pytest

from tests.support import PROJECT

SOURCE = PROJECT / "src" / "gepoc"
LAYERS = [
    {"errors"},
    {"stopping", "files", "settings"},
    {"tables"},
    {"data", "fold_files"},
    {"training"},
    {"runs"},
    {"evaluation"},
    {"report"},
    {"job", "config"},
    {"cli"},
    {"commands", "__main__", "__init__"},
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}
ONLY_IN = {
    "hydra": {"config", "commands"},
    "omegaconf": {"config", "commands"},
    "torch": {"training", "runs", "evaluation"},
    "pydicom": {"data"},
    "matplotlib": {"report"},
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("part", sorted(LEVEL))
def test_imports_point_downward(part):
    paths = [*SOURCE.glob(f"{part}.py"), *SOURCE.glob(f"{part}/*.py")]
    assert paths
    for path in paths:
        for library, *inner in imports(path):
            if library == "gepoc" and inner[0] != part:
                assert LEVEL[inner[0]] < LEVEL[part], f"{path} imports gepoc.{inner[0]}"
            assert part in ONLY_IN.get(library, {part}), f"{path} imports {library}"


def test_every_part_has_a_layer():
    assert {
        path.relative_to(SOURCE).parts[0].removesuffix(".py") for path in SOURCE.rglob("*.py")
    } == set(LEVEL)
