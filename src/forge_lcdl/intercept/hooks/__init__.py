"""The patches that readdress an app's model calls to our server.

A subprocess loads this folder by its path, perhaps in another Python than ours. So it imports only the standard
library, and only in forms that Python 3.9 can run.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import detour, libraries, origins

# Each of these patches a module, and is given the function with which to wrap a method.
_PATCHERS: dict[str, Callable[[Any, origins.Wrap], None]] = {**origins.PATCHERS, **libraries.PATCHERS}
_patches: list[tuple[type, str, Any, Any]] = []


def install(server: detour.Server) -> None:
    """Send model calls to this server from now on, in place of any earlier one."""
    detour.servers.append(server)
    if len(detour.servers) == 1:
        sys.meta_path.insert(0, _watcher)
        for name in _PATCHERS.keys() & sys.modules.keys():
            _PATCHERS[name](sys.modules[name], _wrap)


def uninstall(server: detour.Server) -> None:
    """Stop sending calls to this server. After the last one, undo the patches."""
    detour.servers.remove(server)
    if detour.servers:
        return
    sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not _watcher]
    while _patches:
        owner, name, original, wrapper = _patches.pop()
        # If someone has wrapped ours in turn, it has to stay. With no server it changes nothing.
        if vars(owner).get(name) is wrapper:
            setattr(owner, name, original)


def _wrap(owner: type, name: str, make_wrapper: Callable[[Any], Any]) -> None:
    from functools import wraps

    if not any(patch[:2] == (owner, name) for patch in _patches):  # One library may stand under two names.
        original = getattr(owner, name)
        wrapper = wraps(original)(make_wrapper(original))
        setattr(owner, name, wrapper)
        _patches.append((owner, name, original, wrapper))


class _ImportWatcher:
    """Patches a library when the app imports it. Importing them all ourselves would take a second."""

    def __init__(self) -> None:
        self._finding: set[str] = set()  # Another finder may ask all the others in turn, as this one does.

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _PATCHERS or name in self._finding:
            return None
        self._finding.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._finding.discard(name)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name and detour.servers:
                _PATCHERS[name](module, _wrap)

        spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


_watcher = _ImportWatcher()
