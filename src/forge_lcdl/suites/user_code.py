"""Import a suite's functions and exceptions, so that two suites never share a module by accident.

Python keeps one module for each name, and two suites in different folders may each have a `checks.py`. A function keeps
what its module imported at the top, so such a name can be dropped from `sys.modules` and given to the next suite. A
name that is imported inside a function is looked up only when it runs, so a clash over it is refused.
"""

import ast
import builtins
import importlib
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, NamedTuple

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import display_path, project_root


class _Import(NamedTuple):
    """Describe one module that is imported, directly or not, for a suite's function."""

    name: str
    # The file is None if the module is not in the suite's own folders.
    file: Path | None
    # The importer is "" for the module that the suite itself names.
    importer: str
    # A late import happens only when the function runs, after other suites were loaded.
    is_late: bool

    @property
    def package(self) -> str:
        return self.name.partition(".")[0]


# By an earlier suite's folder and module, this lists the project's own modules that its function imports.
_loaded: dict[tuple[str, str], list[_Import]] = {}
# The next suite may take over these top-level names.
_replaceable: set[str] = set()
# These folders are on sys.path only because a suite needed them.
_added_folders: set[str] = set()


def import_function(reference: str, folder: Path) -> Callable[..., Any]:
    """Import `module:function`, where the suite's folder and the project's root are importable.

    Raises SetupError if it cannot be imported, or if it or an earlier suite's function would get another's module.
    """
    function = _import_object(reference, folder)
    if not callable(function):
        raise SetupError(f"{reference} is not a function")
    return function  # type: ignore[no-any-return]


def import_exception(reference: str, folder: Path) -> type[Exception]:
    """Import `module:Class` as `import_function` would. A name with no module is one of Python's own."""
    if ":" in reference:
        found = _import_object(reference, folder)
    elif hasattr(builtins, reference):
        found = getattr(builtins, reference)
    else:
        raise SetupError(f"{reference} is not a built-in exception; name any other as module:Class")
    if not isinstance(found, type) or not issubclass(found, Exception):
        raise SetupError(f"{reference} is not a subclass of Exception")
    return found


def check_late_imports() -> None:
    """Raise SetupError if a suite's function would now get another folder's module when it runs.

    Collecting tests imports modules and changes sys.path, so this is worth calling once more after it.
    """
    for needed in _earlier_imports():
        if needed.is_late and _is_shadowed(needed):
            raise _clash(needed.name, needed.file, _file_in_use(needed.name))


def _import_object(reference: str, folder: Path) -> Any:
    module_name, _, attribute = reference.partition(":")
    path_before = list(sys.path)
    modules_before = dict(sys.modules)
    try:
        _prepare_import(module_name, folder)
    except SetupError:
        # Undo the changes, since the suites that were loaded earlier may still be run.
        sys.path[:] = path_before
        sys.modules.update(modules_before)
        raise
    try:
        found: Any = importlib.import_module(module_name)
        for name in attribute.split("."):
            found = getattr(found, name)
    except (Exception, SystemExit) as error:
        raise SetupError(f"cannot import {reference}: {type(error).__name__}: {error}") from None
    return found


def _prepare_import(module_name: str, folder: Path) -> None:
    """Arrange sys.path and sys.modules so that the module, and all that it imports, are this suite's own."""
    roots = [str(project_root(folder)), str(project_root(Path.cwd()))]
    own_folders = list(dict.fromkeys([str(folder), *roots]))
    _added_folders.update(home for home in own_folders if home not in sys.path)
    for root in reversed(roots):
        if root not in sys.path:
            sys.path.append(root)
    _put_first([str(folder)])
    importlib.invalidate_caches()

    reachable = _reachable_imports(module_name, own_folders)
    _refuse_borrowing(reachable, folder, own_folders)
    own = [needed for needed in reachable if _is_own(needed, folder)]
    if any(_find_file(needed.name, sys.path) != needed.file for needed in own):
        _put_first(own_folders)

    taken = {needed.package for needed in own if _is_shadowed(needed)}
    for needed in own:
        _refuse_unsafe_takeover(needed, taken)
    for name in list(sys.modules):
        if name.partition(".")[0] in taken:
            del sys.modules[name]
    for needed in own:
        # A regular package hides a namespace package, wherever on sys.path it is.
        if _is_shadowed(needed):
            raise _clash(needed.name, needed.file, _file_in_use(needed.name))
    check_late_imports()

    for needed in own:
        # A module that a conftest or a test already imported from the project's root is shared with them, so no later
        # suite may replace it.
        if needed.package not in sys.modules or _find_file(needed.name, [str(folder)]):
            _replaceable.add(needed.package)
    _loaded[str(folder), module_name] = own


def _put_first(folders: list[str]) -> None:
    sys.path[:] = [*folders, *(entry for entry in sys.path if entry not in folders)]


def _is_own(needed: _Import, folder: Path) -> bool:
    """Return whether the import means the project's file, and not an installed module of the same name."""
    if needed.file is None:
        return False
    if not needed.importer and _find_file(needed.package, [str(folder)]):
        return True
    if needed.package in sys.stdlib_module_names:
        return False
    in_use = _file_in_use(needed.package)
    if in_use is None:
        return True
    libraries = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return not any(in_use.is_relative_to(Path(library).resolve()) for library in libraries)


def _file_in_use(name: str) -> Path | None:
    """Find the file that importing this name would give now."""
    if name in sys.modules:
        file = getattr(sys.modules[name], "__file__", None)
        return Path(file).resolve() if file else None
    parent = name
    while "." in parent:
        parent = parent.rpartition(".")[0]
        if parent in sys.modules:
            folders = list(getattr(sys.modules[parent], "__path__", ()))
            return _find_file(name.removeprefix(f"{parent}."), folders)
    return _find_file(name, sys.path)


def _is_shadowed(needed: _Import) -> bool:
    return _file_in_use(needed.name) != needed.file


def _earlier_imports() -> list[_Import]:
    # A folder leaves sys.path when an earlier run in this process is cleaned up.
    return [needed for (folder, _), imports in _loaded.items() if folder in sys.path for needed in imports]


def _refuse_unsafe_takeover(needed: _Import, taken: set[str]) -> None:
    """Refuse to take a module's name over if other code would be left with the wrong module."""
    if needed.package not in taken:
        return
    if needed.package in sys.modules and needed.package not in _replaceable and _is_shadowed(needed):
        raise SetupError(
            f"{display_path(needed.file or needed.name)} has the name of a module that is already imported; rename it"
        )
    importer_package = needed.importer.partition(".")[0]
    importer_stays = needed.importer in sys.modules and importer_package not in taken
    if not importer_stays:
        return
    # A module that both suites use keeps what it imported for the first.
    for earlier in _earlier_imports():
        is_same_import = earlier.importer == needed.importer and earlier.name == needed.name
        if is_same_import and earlier.file != needed.file:
            raise _clash(needed.name, needed.file, earlier.file)


def _refuse_borrowing(reachable: list[_Import], folder: Path, own_folders: list[str]) -> None:
    """Refuse a module that is found only because an unrelated suite was loaded first."""
    unrelated = {entry for entry in _added_folders if entry not in own_folders and not folder.is_relative_to(entry)}
    others = [entry for entry in sys.path if entry in unrelated]
    if not others:
        return
    usual = [entry for entry in sys.path if entry not in others]
    own_packages = {needed.package for needed in reachable if needed.file}
    for name in sorted({needed.name for needed in reachable if needed.package not in own_packages}):
        file = _find_file(name, others)
        if file and file == _file_in_use(name) and not _find_file(name, usual):
            raise SetupError(
                f"the module {name} is neither beside this suite nor at its project's root, "
                f"and {display_path(file)} is another suite's"
            )


def _clash(name: str, wanted: Path | None, other: Path | None) -> SetupError:
    rival = display_path(other) if other else "another package of that name"
    return SetupError(
        f"the module {name} could be {display_path(wanted or name)} or {rival}, so a suite might get the wrong one; "
        "rename one of them, or run the suites separately"
    )


def _find_file(name: str, folders: Sequence[str]) -> Path | None:
    """Find the file that a dotted name stands for in these folders. A namespace package has none."""
    origin = None
    for part in name.split("."):
        spec = PathFinder.find_spec(part, folders)
        if spec is None:
            return None
        origin = spec.origin
        folders = list(spec.submodule_search_locations or ())
    return Path(origin).resolve() if origin else None


def _reachable_imports(name: str, folders: Sequence[str]) -> list[_Import]:
    """List the module `name` and all that it imports, following imports only within `folders`."""
    found = []
    read: set[tuple[str, bool]] = set()
    waiting = [(module, "", False) for module in _with_parents(name)]
    while waiting:
        module, importer, is_late = waiting.pop()
        file = _find_file(module, folders)
        found.append(_Import(module, file, importer, is_late))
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
    """Collect each name that the file imports, and whether it does so inside a function."""
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        # Either the module is compiled, or importing it will report the mistake.
        return set()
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
