"""Which of a project's own modules a function may import. The source is read, and none of it is run."""

import ast
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple


class Import(NamedTuple):
    """One module that is imported, directly or not, for a suite's function."""

    name: str
    # None if the module is not in the suite's own folders.
    file: Path | None
    # The module that imports it, or "" for the one that the suite names.
    importer: str
    # Whether it may be imported only when the function runs, after other suites were loaded.
    is_late: bool

    @property
    def package(self) -> str:
        return self.name.partition(".")[0]


def find_file(name: str, folders: Sequence[str]) -> Path | None:
    """The file that a dotted name stands for in these folders. A namespace package has none."""
    origin = None
    for part in name.split("."):
        spec = PathFinder.find_spec(part, folders)
        if spec is None:
            return None
        origin = spec.origin
        folders = list(spec.submodule_search_locations or ())
    if origin is None:
        return None
    return Path(origin).resolve()


def reachable_imports(name: str, folders: Sequence[str]) -> list[Import]:
    """The module `name` and all that it imports, followed for as long as the modules are in `folders`."""
    found = []
    read: set[tuple[str, bool]] = set()
    waiting = [(module, "", False) for module in _with_parents(name)]
    while waiting:
        module, importer, is_late = waiting.pop()
        file = find_file(module, folders)
        found.append(Import(module, file, importer, is_late))
        if file is None or (module, is_late) in read:
            continue
        read.add((module, is_late))
        for imported, in_function in _imports_in(module, file):
            waiting.append((imported, module, is_late or in_function))
    return found


def _with_parents(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]


def _imports_in(module: str, file: Path) -> set[tuple[str, bool]]:
    """Each name that the file imports, and whether it does so inside a function."""
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return set()  # it is compiled, or importing it will name the mistake
    package = module.rpartition(".")[0]
    if file.stem == "__init__":
        package = module
    found: set[tuple[str, bool]] = set()
    waiting: list[tuple[ast.AST, bool]] = [(tree, False)]
    while waiting:
        node, in_function = waiting.pop()
        for name in _imported_by(node, package):
            found.update((parent, in_function) for parent in _with_parents(name))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            in_function = True
        waiting.extend((child, in_function) for child in ast.iter_child_nodes(node))
    return found


def _imported_by(node: ast.AST, package: str) -> Iterator[str]:
    match node:
        case ast.Import(names=aliases):
            for alias in aliases:
                yield alias.name
        case ast.ImportFrom(module=module, names=aliases, level=level):
            try:
                source = resolve_name("." * level + (module or ""), package)
            except ImportError:
                return
            for alias in aliases:
                yield f"{source}.{alias.name}"
        case ast.Call(
            func=ast.Name(id="import_module" | "__import__") | ast.Attribute(attr="import_module"),
            args=[ast.Constant(value=str(name)), *_],
        ):
            if name.startswith("."):
                name = package + name
            yield name
