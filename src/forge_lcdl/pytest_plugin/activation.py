"""Switching the plugin on, the first time that a run needs it."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from forge_lcdl.intercept.interceptor import Interceptor
    from forge_lcdl.pytest_plugin.session import LcdlSession

_SESSION = pytest.StashKey["LcdlSession"]()
_INTERCEPTOR = pytest.StashKey["Interceptor"]()


def start_interceptor(config: pytest.Config) -> "Interceptor":
    if _INTERCEPTOR not in config.stash:
        from forge_lcdl.intercept.interceptor import Interceptor

        config.stash[_INTERCEPTOR] = Interceptor()
        config.add_cleanup(config.stash[_INTERCEPTOR].close)
    return config.stash[_INTERCEPTOR]


def activate(config: pytest.Config) -> "LcdlSession":
    if _SESSION not in config.stash:
        from forge_lcdl.pytest_plugin.session import LcdlSession

        interceptor = start_interceptor(config) if config.option.lcdl_intercept else None
        config.stash[_SESSION] = LcdlSession(config, interceptor)
    return config.stash[_SESSION]
