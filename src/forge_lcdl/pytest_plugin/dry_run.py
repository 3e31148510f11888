"""`--lcdl-dry-run`: saying what a live run would spend, in place of running anything."""

import pytest

from forge_lcdl._util.text import one_line
from forge_lcdl.pytest_plugin.collection import Collection
from forge_lcdl.pytest_plugin.manifest import mistakes_as_usage_errors
from forge_lcdl.pytest_plugin.nodes import is_skipped
from forge_lcdl.runner.forecast import forecast
from forge_lcdl.runner.refusals import check_variant_names
from forge_lcdl.runner.resources import Resources


class DryRun:
    def __init__(self, collection: Collection, resources: Resources) -> None:
        self._collection = collection
        self._resources = resources
        self._lines: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if session.testsfailed and not session.config.option.continue_on_collection_errors:
            return None  # pytest stops at a collection error
        suites = self._collection.suites
        with mistakes_as_usage_errors():
            check_variant_names([suite.plan.info for suite in suites], self._resources.config.variant)
            for suite in suites:
                trials = [trial for trial, item in suite.items.items() if not is_skipped(item)]
                first, *rest = forecast(suite.plan, trials, self._resources)
                if not suite.uses_environment:
                    rest.append("a conftest has its own chat or profile, which this leaves out of account")
                self._lines += [f"{suite.plan.info.suite_id}: {first}", *(f"  {line}" for line in rest)]
        if len(session.items) > sum(len(suite.items) for suite in suites):
            self._lines.append("the calls of tests that are no suite's cannot be known")
        return True

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._lines:
            terminalreporter.section("lcdl dry run")
        for line in self._lines:
            terminalreporter.line(one_line(line, 700))
