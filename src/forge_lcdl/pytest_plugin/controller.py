"""Gathering rows from pytest's reports into results, verdicts, files and the closing summary."""

from collections.abc import Generator
from typing import Any

import pytest

from forge_lcdl._config import BenchmarkRunConfig
from forge_lcdl._errors import SetupError
from forge_lcdl._text import one_line
from forge_lcdl.engine.ledger import Ledger, open_ledgers
from forge_lcdl.engine.scoring import error_row
from forge_lcdl.engine.sources import Chats
from forge_lcdl.pytest_plugin.activation import is_controller
from forge_lcdl.pytest_plugin.manifest import Manifest, SuiteManifest, mistakes_as_usage_errors
from forge_lcdl.pytest_plugin.nodes import VERDICT
from forge_lcdl.repair import failure_of
from forge_lcdl.reporting.terminal import VERDICT_COLOURS, summary_lines
from forge_lcdl.verdicts.results import CaseResult, SuiteResult

# pytest's failure summary takes quadratic time, and nobody reads thousands of them.
_FAILURES_SHOWN = 30
_TOTALS = ("passed", "failed", "deselected", "skipped", "not_run", "complete", "verdict", "recommended_model")


class Controller:
    def __init__(self, config: pytest.Config, options: BenchmarkRunConfig) -> None:
        self._config, self.options = config, options
        self.chats = Chats(options)
        self.manifest = Manifest((), None, (), None)
        self.ledgers: dict[str, Ledger] = {}
        self._suite_of: dict[str, SuiteManifest] = {}  # by node id
        self._results: list[tuple[SuiteResult, Ledger]] = []
        self._rerun: dict[str, bool] = {}
        self._has_begun = False
        config.add_cleanup(lambda: self.chats.close(at_once=True))

    def announce(self, manifest: Manifest) -> None:
        self.manifest = manifest
        if manifest.mistake and not is_controller(self._config):
            raise pytest.UsageError(manifest.mistake)

    def claim_chunk(self, chunk: int) -> bool:
        return True

    def is_decided(self, suite_id: str, model: str | None) -> bool:
        return suite_id in self.ledgers and self.ledgers[suite_id].is_decided(model)

    def begin(self) -> None:
        """Find every mistake that is left, and only then replace older reports."""
        manifest, option = self.manifest, self._config.option
        if manifest.mistake:
            raise pytest.UsageError(manifest.mistake)
        if self._has_begun or option.collectonly or getattr(option, "setuponly", False):
            return
        self._has_begun = True
        reports = [str(path) for path in (self.options.out, self.options.html, self.options.markdown) if path]
        if not manifest.suites and any("{suite}" not in path for path in reports) and not getattr(option, "lf", False):
            raise pytest.UsageError(
                f"no suite was collected, so {reports[0]} cannot be written; name one with --lcdl-suite"
            )
        ledgers = [Ledger(s.info, self.options, [*s.selected.values()], s.total, s.to_ask) for s in manifest.suites]
        with mistakes_as_usage_errors():
            if manifest.ordinary_tests:
                self.chats.model_id(manifest.ordinary_tests)
            open_ledgers(ledgers, self.options, self.chats)
        self.ledgers = {ledger.info.suite_id: ledger for ledger in ledgers}
        self._suite_of = {nodeid: suite for suite in manifest.suites for nodeid in suite.selected}

    @pytest.hookimpl(wrapper=True, trylast=True)  # inside the terminal's, so that a verdict is part of the progress
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        has_errors = session.testsfailed and not self._config.option.continue_on_collection_errors
        if not has_errors and not is_controller(self._config):
            self.begin()
        is_interrupted = False
        try:
            return (yield)
        except KeyboardInterrupt:
            is_interrupted = True
            raise
        finally:
            self.chats.close(at_once=is_interrupted)
            for suite in self.manifest.suites if self.ledgers else ():
                self._finish(suite, session)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        news = vars(report).pop("lcdl", None)  # pytest keeps every report until the end
        is_crash = report.failed and report.when not in ("setup", "call", "teardown")
        if not (news or is_crash) or not (suite := self._suite_of.get(report.nodeid)):
            return
        ledger, unit = self.ledgers[suite.info.suite_id], suite.selected[report.nodeid]
        if not news:
            failure = failure_of("worker_died", str(report.longrepr))
            ledger.add(unit, error_row(unit, ledger.model_id(unit.model), failure, ledger.rows.get(unit.number)))
            return
        if "note" in news:
            ledger.notes[news["note"]] = None
        if "stop_reason" in news:
            ledger.stop_reasons[unit.model] = news["stop_reason"]
        if news["row"]:
            ledger.add(unit, CaseResult(**news["row"]))
            if report.skipped and not news["row"]["ok"]:
                self._rerun[report.nodeid] = True
        elif not news["not_run"]:
            ledger.skipped.add(unit.number)

    def _finish(self, suite: SuiteManifest, session: pytest.Session) -> None:
        ledger, nodeid = self.ledgers[suite.info.suite_id], f"{suite.nodeid}::{VERDICT}"
        try:
            result = ledger.finish(self.chats)
        except SetupError as error:
            self._fail(nodeid, str(error), session)
            return
        self._results.append((result, ledger))
        is_left_out = not suite.selected or suite.needs_live
        if result.verdict == "pass":
            self._rerun[nodeid] = False
        # Without a gate, a failed case has already told the story.
        elif not is_left_out and (suite.info.gate.tolerates_misses or not session.testsfailed):
            reasons = [
                (entry.model_id, "; ".join(entry.reasons)) for entry in result.summary if entry.verdict != "pass"
            ]
            lines = [one_line(f"{model}: {why}" if len(result.summary) > 1 else why, 1000) for model, why in reasons]
            if suite.info.gate.tolerates_misses and result.failed and result.verdict != "incomplete":
                again = " (--lcdl-resume reuses these replies)" if self.options.live else ""
                lines.append(f"To see the cases that missed, add -rx for a list or --runxfail for details{again}.")
            self._fail(nodeid, f"verdict {result.verdict}: " + ("\n".join(lines) or "every case was skipped"), session)
        self._config.hook.pytest_lcdl_suite_finished(config=self._config, result=result)

    def _fail(self, nodeid: str, message: str, session: pytest.Session) -> None:
        """Add one failed entry to the run."""
        path, hook = nodeid.partition("::")[0], self._config.hook
        location = (path, None, f"{nodeid.removesuffix(f'::{VERDICT}').removeprefix('lcdl::')}: {VERDICT}")
        session.testscollected += 1
        hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
        hook.pytest_runtest_logreport(report=pytest.TestReport(nodeid, location, {}, "passed", None, "setup"))
        hook.pytest_runtest_logreport(report=pytest.TestReport(nodeid, location, {}, "failed", message, "call"))
        hook.pytest_runtest_logreport(report=pytest.TestReport(nodeid, location, {}, "passed", None, "teardown"))
        hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)

    @pytest.hookimpl(trylast=True)  # after pytest has saved its own list
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.ledgers and session.testsfailed and session.exitstatus == pytest.ExitCode.OK:  # as after pytest.exit()
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        # Have --lf rerun tolerated misses, and forget a verdict that has since passed.
        if self._rerun and (cache := getattr(self._config, "cache", None)):
            before = cache.get("cache/lastfailed", {})
            if (after := {nodeid: True for nodeid, failed in (before | self._rerun).items() if failed}) != before:
                cache.set("cache/lastfailed", after)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None, None, None]:
        stats, hidden = terminalreporter.stats, 0
        whole = {category: reports for category, reports in stats.items() if category in ("failed", "error")}
        for category, reports in whole.items():
            extra = {*[id(report) for report in reports if report.nodeid in self._suite_of][_FAILURES_SHOWN:]}
            stats[category] = [report for report in reports if id(report) not in extra]
            hidden += len(extra)
        try:
            yield
        finally:
            stats.update(whole)
        if hidden:
            terminalreporter.line(
                f"({hidden:,} more failed cases are not shown; --lcdl-out and --lcdl-html list them all)"
            )
        shown = [(result, ledger) for result, ledger in self._results if result.summary or ledger.paths]
        if shown and not terminalreporter.no_summary:
            terminalreporter.section("lcdl")
            for result, ledger in shown:
                first, *rest = summary_lines(result, ledger.paths.values())
                terminalreporter.line(first, bold=True, **{VERDICT_COLOURS[result.verdict]: True})
                terminalreporter.line("\n".join(rest))

    @pytest.hookimpl(optionalhook=True)
    def pytest_json_modifyreport(self, json_report: dict[str, Any]) -> None:
        for result, _ in self._results:
            json_report.setdefault("lcdl", {})[result.suite_id] = {name: getattr(result, name) for name in _TOTALS}
