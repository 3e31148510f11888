"""Importing a suite's `target` and `check` functions."""

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from forge_lcdl._errors import SetupError
from forge_lcdl._files import project_root, shown

_from_suite_folders: set[str] = set()


def import_function(reference: str, folder: Path) -> Callable[..., Any]:
    """Import `module:function`, where the suite's folder and the project's root are importable."""
    module_name, _, attribute = reference.partition(":")
    for root in map(str, (project_root(Path.cwd()), project_root(folder))):
        if root not in sys.path:
            sys.path.append(root)
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    importlib.invalidate_caches()
    _make_way(module_name.partition(".")[0], folder)
    try:
        function: Any = importlib.import_module(module_name)
        for name in attribute.split("."):
            function = getattr(function, name)
    except (Exception, SystemExit) as error:
        raise SetupError(f"cannot import {reference}: {type(error).__name__}: {error}") from None
    if not callable(function):
        raise SetupError(f"{reference} is not a function")
    return function  # type: ignore[no-any-return]


def _make_way(name: str, folder: Path) -> None:
    """Two suites may each have a `checks.py`, and each must get its own."""
    own = PathFinder.find_spec(name, [str(folder)])
    if not own or not own.origin:
        return
    if _is_imported_from_elsewhere(name, Path(own.origin)):
        if name not in _from_suite_folders:
            raise SetupError(f"{shown(own.origin)} has the name of a module that is already imported; rename it")
        for loaded in list(sys.modules):
            if loaded.partition(".")[0] == name:
                del sys.modules[loaded]
    _from_suite_folders.add(name)


def _is_imported_from_elsewhere(name: str, file: Path) -> bool:
    if name not in sys.modules:
        return False
    imported_file = getattr(sys.modules[name], "__file__", None) or ""
    return Path(imported_file).resolve() != file.resolve()
