"""Installs the hooks in a subprocess. Python imports this as it starts, because its folder is on `PYTHONPATH`."""

import contextlib
import importlib.util
import json
import os
import sys
import threading
from pathlib import Path

_FOLDER = Path(__file__).parent


def _install_hooks() -> None:
    # This Python may not have forge-lcdl installed, so the hooks are loaded by their path.
    spec = importlib.util.spec_from_file_location("forge_lcdl_hooks", _FOLDER.with_name("__init__.py"))
    assert spec
    assert spec.loader
    hooks = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(hooks)
    server, (claim, step) = json.loads(os.environ["FORGE_LCDL_HOOKS"])
    hooks.origins.started_from[threading.main_thread()] = hooks.origins.Origin(claim, tuple(step))
    hooks.install(hooks.detour.Server(*server))


def _run_the_users_own() -> None:
    """Import the `sitecustomize` that this one would otherwise hide."""
    sys.path[:] = [path for path in sys.path if Path(path) != _FOLDER]
    ours = sys.modules.pop("sitecustomize")
    try:
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if "FORGE_LCDL_HOOKS" in os.environ:
    _install_hooks()
_run_the_users_own()
