"""What pytest's terminal and pytest-json-report show of the suites."""

from collections import Counter
from collections.abc import Generator
from typing import Any

import pytest

from forge_lcdl.pytest_plugin.controller import Controller
from forge_lcdl.reports.terminal import VERDICT_COLOURS, shared_cause, summary_lines, totals_line
from forge_lcdl.verdicts.results import CaseResult

# pytest's failure summary takes quadratic time, and nobody reads thousands of them.
_FAILURES_SHOWN = 30
# The category, letter and word of the rest, which pytest counts but doesn't detail.
_MORE_FAILED = pytest.TestShortLogReport("more failed", "F", ("FAILED", {"red": True}))
_MORE_ERRORS = pytest.TestShortLogReport("more errors", "E", ("ERROR", {"red": True}))
_TOTALS = (
    "passed",
    "failed",
    "deselected",
    "skipped",
    "not_run",
    "complete",
    "verdict",
    "recommended_model",
    "recommended_variant",
)


class Closing:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._failures = Counter[str]()
        self._first_with_cause: dict[object, str] = {}
        self._repeated: list[tuple[pytest.TestReport, str]] = []
        self._unlisted: dict[tuple[str, str | None], pytest.TestShortLogReport] = {}

    @pytest.hookimpl(tryfirst=True)  # before the terminal asks for the report's status
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.failed or not self._controller.is_trial(report.nodeid):
            return
        self._note_cause(report)
        status = _MORE_ERRORS if report.when in ("setup", "teardown") else _MORE_FAILED
        self._failures[status.category] += 1
        if self._failures[status.category] > _FAILURES_SHOWN:
            self._unlisted[report.nodeid, report.when] = status

    def _note_cause(self, report: pytest.TestReport) -> None:
        row = getattr(report, "lcdl", {}).get("row")
        cause = row and shared_cause(CaseResult(**row))
        if cause and self._first_with_cause.setdefault(cause, report.nodeid) != report.nodeid:
            self._repeated.append((report, self._first_with_cause[cause]))

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> pytest.TestShortLogReport | None:
        if self._unlisted and report.failed:
            return self._unlisted.get((report.nodeid, report.when))
        return None

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # after the short summary
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None, None, None]:
        # Only now, when JUnit and the like have had each failure in full.
        for report, first in self._repeated:
            report.longrepr = f"the same cause as {first}"
        yield
        if self._unlisted:
            more = f"{len(self._unlisted):,} more failed cases are not shown"
            terminalreporter.line(f"({more}; --lcdl-out and --lcdl-html list them all)")
        ledgers = self._controller.ledgers
        results = [result for result in self._controller.results if result.summary or ledgers[result.suite_id].paths]
        if not results or terminalreporter.no_summary:
            return
        terminalreporter.section("lcdl")
        for result in results:
            heading, *rest = summary_lines(result, ledgers[result.suite_id].paths.values())
            terminalreporter.line(heading, bold=True, **{VERDICT_COLOURS[result.verdict]: True})
            terminalreporter.line("\n".join(rest))
        if len(results) > 1:
            terminalreporter.line(totals_line(results), bold=True)

    @pytest.hookimpl(optionalhook=True)
    def pytest_json_modifyreport(self, json_report: dict[str, Any]) -> None:
        for result in self._controller.results:
            totals = {name: getattr(result, name) for name in _TOTALS}
            json_report.setdefault("lcdl", {})[result.suite_id] = totals
