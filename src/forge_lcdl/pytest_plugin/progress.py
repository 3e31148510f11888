"""Fitting a live run's progress line in with pytest's own output, and with its debugger."""

import sys
from collections.abc import Generator
from contextlib import ExitStack
from functools import partial

import pytest

from forge_lcdl.pytest_plugin.controller import Controller
from forge_lcdl.runner.progress import Progress


class ProgressOutput:
    def __init__(self, config: pytest.Config, controller: Controller) -> None:
        self._config = config
        self._progress = Progress(controller.ledgers.values(), controller.client)
        self._showing = ExitStack()
        self._is_shown = False

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        with self._showing:
            return (yield)

    # pytest captures nothing between tests, so the line starts here, and here it comes back after the debugger.
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logstart(self) -> Generator[None, None, None]:
        reporter = self._config.pluginmanager.get_plugin("terminalreporter")
        if reporter and not self._is_shown:
            self._is_shown = True
            self._showing.enter_context(self._progress.shown(sys.stdout, partial(self._as_logged, reporter)))
        with self._progress.lock:
            return (yield)

    # pytest writes a result in several pieces, and a logged line must not come between them.
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self) -> Generator[None, None, None]:
        with self._progress.lock:
            return (yield)

    def pytest_enter_pdb(self) -> None:
        self._showing.close()
        self._is_shown = False

    def _as_logged(self, reporter: pytest.TerminalReporter, line: str) -> str:
        """Break pytest's unfinished line, and go back to its column. Under -v, name the test again for its result."""
        column = self._config.get_terminal_writer().width_of_current_line
        start = reporter.currentfspath if isinstance(reporter.currentfspath, str) else " " * column
        return f"\n{line}\n{start}" if column else f"{line}\n"
