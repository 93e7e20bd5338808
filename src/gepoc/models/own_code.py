"""A fingerprint of the code behind a user's own network.

It covers the top-level statements that the network can reach, in its module and in the user's other
modules that this imports. Comments, docstrings, layout and other networks in the file do not count.
"""

import ast
import sys
import tokenize
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from torch import nn

from gepoc.config.training import ModelSettings
from gepoc.io.files import digest

# A fold records their versions, and an upgrade keeps the run.
LIBRARIES = {"gepoc", "torch", "torchvision", "timm"}
# With these, code can reach a name that it does not spell out.
REFLECTION = {"getattr", "globals", "eval", "vars"}

# As first read after its import, since a process goes on running that when the file is edited.
_parsed: dict[str, tuple[ModuleSpec, ast.Module]] = {}


def has_own_code(model: ModelSettings) -> bool:
    return _package(model.target) not in LIBRARIES


def code_fingerprint(model: ModelSettings, backbone: nn.Module) -> str:
    if not has_own_code(model):
        return digest([])
    home, _, function = model.target.rpartition(".")
    classes = {type(module) for module in backbone.modules()}
    modules = _own_modules({home, *(each.__module__ for each in classes)})
    statements = [statement for module in modules for statement in _statements(module)]
    reached = _reached(statements, {function, *(each.__name__ for each in classes)})
    return digest([_plain(statement) for statement in reached])


def _own_modules(roots: set[str]) -> list[ast.Module]:
    """All that `roots` import of their own packages, and of files that are not installed."""
    packages = set(map(_package, roots))
    found: dict[str, ast.Module] = {}
    pending, seen = list(roots), set(roots)
    while pending:
        name = pending.pop()
        if _package(name) in LIBRARIES | sys.stdlib_module_names or not (spec := _find(name)):
            continue
        related = {name.rpartition(".")[0] or name}
        path = Path(spec.origin or "")
        is_installed = {"site-packages", "dist-packages"} & set(path.parts)
        if (
            path.suffix == ".py"
            and path.is_file()
            and (_package(name) in packages or not is_installed)
        ):
            found[name] = _parse(spec, path)
            related.update(_imports(found[name], spec.parent))
        pending += related - seen
        seen |= related
    return [found[name] for name in sorted(found)]


def _package(name: str) -> str:
    return name.partition(".")[0]


def _find(name: str) -> ModuleSpec | None:
    """Without importing anything: an import within a function may never be carried out."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    parent, _, child = name.rpartition(".")
    if not parent:
        return find_spec(name)
    folders = (package := _find(parent)) and package.submodule_search_locations
    if spec := folders and PathFinder.find_spec(child, list(folders)):
        spec.name = name
    return spec or None


def _parse(spec: ModuleSpec, path: Path) -> ast.Module:
    if spec.name not in _parsed or _parsed[spec.name][0] is not spec:
        with tokenize.open(path) as file:
            _parsed[spec.name] = spec, ast.parse(file.read(), path)
    return _parsed[spec.name][1]


def _imports(module: ast.Module, package: str | None) -> Iterator[str]:
    for statement in _statements(module):
        for node in ast.walk(statement):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    source = resolve_name("." * node.level + (node.module or ""), package)
                    yield from (source, *(f"{source}.{alias.name}" for alias in node.names))


def _statements(module: ast.Module) -> Iterator[ast.stmt]:
    """Those that importing it carries out, with one imported name in each."""
    for node in module.body:
        if isinstance(node, ast.Import):
            yield from (ast.Import([alias]) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (ast.ImportFrom(node.module, [alias], node.level) for alias in node.names)
        elif isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
            yield from node.orelse
        elif not _is_docstring(node):
            yield node


def _reached(statements: list[ast.stmt], words: set[str]) -> list[ast.stmt]:
    defined = list(map(_defined_name, statements))
    reached: set[int] = set()
    while new := [
        number
        for number, name in enumerate(defined)
        if number not in reached and (name is None or name in words or words & REFLECTION)
    ]:
        reached.update(new)
        words = words | set(_words(statements[number] for number in new))
    return [statements[number] for number in sorted(reached)]


def _defined_name(statement: ast.stmt) -> str | None:
    """None if it may do more than give a name, as a decorator may register a layer."""
    match statement:
        case ast.FunctionDef(name=name, decorator_list=[]):
            return name
        case ast.ClassDef(name=name, decorator_list=[]):
            return name
        case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)):
            return name
        case ast.Import(names=[alias]) | ast.ImportFrom(names=[alias]) if alias.name != "*":
            return alias.asname or _package(alias.name)
    return None


def _words(statements: Iterable[ast.stmt]) -> Iterator[str]:
    for node in (node for statement in statements for node in ast.walk(statement)):
        match node:
            case ast.Name(id=word) | ast.alias(name=word):
                yield word
            case ast.Attribute(attr=word) if word not in REFLECTION:  # such as `net.eval()`
                yield word


def _plain(node: Any) -> Any:
    """As `ast.dump`, but the same in each version of Python, which add empty fields."""
    if isinstance(node, list):
        return [_plain(each) for each in node if not _is_docstring(each)]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = {
        name: _plain(value) for name, value in ast.iter_fields(node) if value not in ([], None)
    }
    return [type(node).__name__, fields]


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
