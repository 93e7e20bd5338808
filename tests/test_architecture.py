"""Data flows one way: each part of the package imports only from the parts below it."""

import ast
import shutil

import pytest

from tests.support import PROJECT

SOURCE = PROJECT / "src" / "gepoc"
LAYERS = [
    {"errors"},
    {"io", "metrics"},
    {"stopping"},
    {"config"},
    {"data"},
    {"models"},
    {"training"},
    {"store"},
    {"results"},
    {"study", "inference", "report"},
    {"cli"},
    {"api"},
    {"__main__", "__init__"},
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}
ONLY_IN = {
    "hydra": {"config", "cli"},
    "omegaconf": {"config", "cli"},
    "torch": {"models", "training", "study", "inference"},
    "pydicom": {"data"},
    "matplotlib": {"report"},
    "argparse": {"cli"},
    "unittest": set(),
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def part_of(path, source):
    return path.relative_to(source).parts[0].removesuffix(".py")


def violations(source):
    for path in source.rglob("*.py"):
        part = part_of(path, source)
        for library, *inner in imports(path):
            upward = library == "gepoc" and inner[0] != part and LEVEL[inner[0]] >= LEVEL[part]
            if upward or part not in ONLY_IN.get(library, {part}):
                yield f"{path.relative_to(source)} imports {'.'.join([library, *inner])}"


def test_imports_point_downward():
    assert list(violations(SOURCE)) == []


@pytest.mark.parametrize("name", ["gepoc.store.run", "torch"])
def test_a_wrong_import_in_a_subpackage_is_found(tmp_path, name):
    source = shutil.copytree(SOURCE, tmp_path / "gepoc")
    (source / "data/formats/planted.py").write_text(f"def late():\n    import {name}\n")
    assert list(violations(source)) == [f"data/formats/planted.py imports {name}"]


def test_every_part_has_a_layer():
    assert {part_of(path, SOURCE) for path in SOURCE.rglob("*.py")} == set(LEVEL)
