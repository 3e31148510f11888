"""What pytest's terminal and its report plugins show: the verdicts, a dry run's forecast, and no secret."""

import warnings
from collections import Counter
from collections.abc import Generator
from typing import Any

import pytest

from forge_lcdl._util.secrets import Redactor
from forge_lcdl._util.text import one_line
from forge_lcdl.pytest_plugin.collection import Collection
from forge_lcdl.pytest_plugin.controller import Controller
from forge_lcdl.pytest_plugin.link import mistakes_as_usage_errors
from forge_lcdl.pytest_plugin.nodes import is_skipped
from forge_lcdl.reports.terminal import VERDICT_COLOURS, shared_cause, summary_lines, totals_line
from forge_lcdl.runner.plan import Resources
from forge_lcdl.runner.refusals import check_variant_names
from forge_lcdl.verdicts.results import CaseResult

# pytest's failure summary takes quadratic time, and nobody reads thousands of them.
_FAILURES_SHOWN = 30
# The rest get a category of their own, which pytest counts but does not detail.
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


class TerminalOutput:
    """Prints each suite's summary, and keeps thousands of failures from burying it."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._failures = Counter[str]()
        self._first_with_cause: dict[object, str] = {}
        self._repeated: list[tuple[pytest.TestReport, str]] = []
        self._unlisted: dict[tuple[str, str | None], pytest.TestShortLogReport] = {}

    # This runs before the terminal asks for the report's status.
    @pytest.hookimpl(tryfirst=True)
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

    # The verdicts come last, after pytest's short summary.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None, None, None]:
        # Repeated failures are shortened only now, when JUnit and the like have had each of them in full.
        for report, first in self._repeated:
            report.longrepr = f"the same cause as {first}"
        yield
        if self._unlisted:
            more = f"{len(self._unlisted):,} more failed cases are not shown"
            terminalreporter.line(f"({more}; --lcdl-out and --lcdl-html list them all)")
        ledgers = self._controller.ledgers
        results = {
            key: result for key, result in self._controller.results.items() if result.summary or ledgers[key].paths
        }
        if not results or terminalreporter.no_summary:
            return
        terminalreporter.section("lcdl")
        for key, result in results.items():
            heading, *rest = summary_lines(result, ledgers[key].paths.values())
            terminalreporter.line(heading, bold=True, **{VERDICT_COLOURS[result.verdict]: True})
            terminalreporter.line("\n".join(rest))
        if len(results) > 1:
            terminalreporter.line(totals_line(list(results.values())), bold=True)

    @pytest.hookimpl(optionalhook=True)
    def pytest_json_modifyreport(self, json_report: dict[str, Any]) -> None:
        for key, result in self._controller.results.items():
            suites = json_report.setdefault("lcdl", {})
            suites[key if result.suite_id in suites else result.suite_id] = {
                name: getattr(result, name) for name in _TOTALS
            }
        # That plugin takes its outcomes from the terminal's categories.
        usual = {_MORE_FAILED.category: "failed", _MORE_ERRORS.category: "error"}
        for test in json_report.get("tests", ()):
            test["outcome"] = usual.get(test["outcome"], test["outcome"])
        summary = json_report["summary"]
        for ours in usual.keys() & summary.keys():
            summary[usual[ours]] = summary.get(usual[ours], 0) + summary.pop(ours)


class Masking:
    """Keeps the run's secrets out of what pytest and its report plugins show of any test."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.failed:
            self._redactor.protect_environment()  # The test may have set a variable.
        if self._redactor:
            self._mask(report)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        text = str(warning_message.message)
        masked = self._redactor.excerpt(text)
        if masked != text:
            warning_message.message = masked

    @pytest.hookimpl(optionalhook=True, trylast=True)
    def pytest_json_modifyreport(self, json_report: dict[str, Any]) -> None:
        """Mask pytest-json-report's own copy of what a test printed and logged."""
        json_report.update(self._redactor.data(json_report, cut=True))

    def _mask(self, report: pytest.TestReport) -> None:
        mask = self._redactor.excerpt
        if isinstance(report.longrepr, tuple):
            path, line, skip_reason = report.longrepr
            report.longrepr = (path, line, mask(skip_reason))
        elif report.longrepr:
            text = str(report.longrepr)
            if mask(text) != text:
                report.longrepr = mask(text)
        if hasattr(report, "wasxfail"):
            report.wasxfail = mask(report.wasxfail)
        report.sections[:] = [(title, mask(content)) for title, content in report.sections]


class DryRun:
    """Says what a live run would spend, in place of running anything."""

    def __init__(self, collection: Collection, resources: Resources) -> None:
        self._collection = collection
        self._resources = resources
        self._lines: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if session.testsfailed and not session.config.option.continue_on_collection_errors:
            return None  # pytest stops at a collection error.
        from forge_lcdl.runner.forecast import forecast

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
