"""Switching the plugin on, the first time that a run needs it."""

import re
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from forge_lcdl.pytest_plugin.collection import Collection

SUITE_FILE = re.compile(r"\.lcdl\.(ya?ml|json)$")
SUITE_NODE = re.compile(r"(?:\.\.?[/\\])*lcdl::")  # from a subfolder, pytest prints ../lcdl::

_ACTIVE = pytest.StashKey["Collection"]()


def is_controller(config: pytest.Config) -> bool:
    """Whether xdist will hand this run's tests to workers."""
    distributes = config.getoption("dist", "no") != "no" and config.getoption("tx", None)
    return bool(distributes and not config.option.collectonly and not hasattr(config, "workerinput"))


def activate(config: pytest.Config) -> "Collection":
    if _ACTIVE not in config.stash:
        from forge_lcdl.pytest_plugin.session import register_plugins

        config.stash[_ACTIVE] = register_plugins(config)
    return config.stash[_ACTIVE]
