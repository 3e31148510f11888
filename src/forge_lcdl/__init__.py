"""Structured jobs for cheap language models, and the suites that measure them.

PYTEST_DONT_REWRITE
"""

from importlib import import_module
from typing import TYPE_CHECKING

from forge_lcdl._version import __version__

if TYPE_CHECKING:
    from forge_lcdl._util.errors import SetupError
    from forge_lcdl.result import (
        ConfigFailure,
        Err,
        Failure,
        GatewayFailure,
        Ok,
        ParseFailure,
        SchemaFailure,
        TransportFailure,
    )
    from forge_lcdl.tasks import TaskRunner, TaskSpec, register_task, run_task

__all__ = [
    "ConfigFailure",
    "Err",
    "Failure",
    "GatewayFailure",
    "Ok",
    "ParseFailure",
    "SchemaFailure",
    "SetupError",
    "TaskRunner",
    "TaskSpec",
    "TransportFailure",
    "__version__",
    "register_task",
    "run_task",
]

if not TYPE_CHECKING:
    _HOMES = {
        "SetupError": "_util.errors",
        "TaskRunner": "tasks",
        "TaskSpec": "tasks",
        "register_task": "tasks",
        "run_task": "tasks",
    }

    # Every pytest run imports this package, so its names load on first use.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'forge_lcdl' has no attribute {name!r}")
        home = _HOMES.get(name, "result")
        return getattr(import_module(f"forge_lcdl.{home}"), name)
