"""Switching the plugin on, the first time that a run needs it."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from forge_lcdl.pytest_plugin.session import LcdlSession

_SESSION = pytest.StashKey["LcdlSession"]()


def activate(config: pytest.Config) -> "LcdlSession":
    if _SESSION not in config.stash:
        from forge_lcdl.pytest_plugin.session import LcdlSession

        config.stash[_SESSION] = LcdlSession(config)
    return config.stash[_SESSION]
