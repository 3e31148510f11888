"""Gathering rows from pytest's reports into results, files and verdicts.

Under xdist this runs in the controlling process, which also owns the run's one client.
"""

from collections.abc import Generator, Sequence
from contextlib import ExitStack

import pytest

from forge_lcdl._util.clock import utc_now
from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.secrets import Redactor
from forge_lcdl._util.text import one_line
from forge_lcdl._util.threads import is_from_outside, sigterm_as_interrupt
from forge_lcdl.client.chain import open_run_client
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.core.failures import failure_of
from forge_lcdl.pytest_plugin.compat import read_last_failed, update_last_failed
from forge_lcdl.pytest_plugin.link import (
    Manifest,
    PrefetchPolicy,
    ReportPayload,
    SuiteManifest,
    mistakes_as_usage_errors,
)
from forge_lcdl.pytest_plugin.options import has_workers, typed_gate_flags
from forge_lcdl.reports.files import ReportFiles
from forge_lcdl.reports.rerun import VERDICT
from forge_lcdl.reports.wording import model_name
from forge_lcdl.runner.ledger import Agenda, Ledger, open_ledgers
from forge_lcdl.runner.plan import Trial
from forge_lcdl.runner.rows import as_error, bare_row
from forge_lcdl.runner.stopping import StopRule
from forge_lcdl.runner.transcripts import TrialDiagnostics
from forge_lcdl.runner.user_code import describe_exception
from forge_lcdl.verdicts.gates import WORST_FIRST
from forge_lcdl.verdicts.results import CaseResult, SuiteResult


class Controller:
    def __init__(self, config: pytest.Config, options: BenchmarkRunConfig, redactor: Redactor) -> None:
        self.options = options
        self.client = open_run_client(options, redactor)
        self.prefetch = PrefetchPolicy()
        self.manifest = Manifest()
        self.ledgers: dict[str, Ledger] = {}  # The keys are those of the suites' scopes.
        self.results: dict[str, SuiteResult] = {}
        self._config = config
        self.redactor = redactor
        self._trials: dict[str, tuple[Ledger, Trial]] = {}  # The keys are node ids.
        self._due_for_rerun: dict[str, bool] = {}  # By node id, this says what `--lf` must and need not rerun.
        self._has_begun = False
        config.add_cleanup(lambda: self.client.close(at_once=True))

    def announce(self, manifest: Manifest, items: Sequence[pytest.Item] = ()) -> None:
        self.manifest = manifest
        if manifest.mistake and not has_workers(self._config):
            raise pytest.UsageError(manifest.mistake)

    def stop_rule(self, suite_key: str) -> StopRule:
        if suite_key in self.ledgers:
            return self.ledgers[suite_key].stop_rule
        return StopRule()

    def is_trial(self, nodeid: str) -> bool:
        return nodeid in self._trials

    def begin(self) -> None:
        """Find every mistake that is left, and only then replace older reports."""
        if self.manifest.mistake:
            raise pytest.UsageError(self.manifest.mistake)
        only_looks = self._config.option.collectonly or self._config.getoption("setuponly", False)
        if self._has_begun or only_looks or self.options.dry_run:
            return
        self._has_begun = True
        suites = self.manifest.suites
        files = ReportFiles(self.options, utc_now())
        ledgers = [Ledger(self._agenda_of(suite), self.options, self.client, self.redactor, files) for suite in suites]
        with mistakes_as_usage_errors():
            if not suites:
                self._refuse_flags_that_need_a_suite()
            if (
                self.options.live
                and self._config.getoption("forked", False)
                and (suites or self.manifest.ordinary_tests)
            ):
                raise SetupError("--forked cannot be used with --live: each fork would have a budget of its own")
            if self.manifest.ordinary_tests:
                self.client.prepare(self.manifest.ordinary_tests)
            open_ledgers(ledgers, self.options, files)
        for suite, ledger in zip(suites, ledgers, strict=True):
            self.ledgers[ledger.info.scope.key] = ledger
            for nodeid, trial in suite.trials.items():
                self._trials[nodeid] = (ledger, trial)

    def _agenda_of(self, suite: SuiteManifest) -> Agenda:
        """Judge nothing where `--lf` reruns the misses that a passing suite tolerated. They alone could only fail."""
        if not (self._config.getoption("lf", False) and suite.deselected and suite.agenda.info.gate.tolerates_misses):
            return suite.agenda
        last_failed = read_last_failed(self._config)
        if f"{suite.nodeid}::{VERDICT}" in last_failed or not suite.trials.keys() <= last_failed.keys():
            return suite.agenda
        return suite.agenda._replace(no_verdict="--lf reran only the failures that the gate had tolerated")

    def _refuse_flags_that_need_a_suite(self) -> None:
        if self._config.getoption("lf", False):
            return  # --lf collects only the files that had failures.
        for flag in typed_gate_flags(self._config):
            raise SetupError(f"no suite was collected, so {flag} has nothing to judge; name one with --lcdl-suite")
        for path in (self.options.out, self.options.html, self.options.markdown):
            if path and "{suite}" not in str(path):
                raise SetupError(f"no suite was collected, so {path} cannot be written; name one with --lcdl-suite")

    # This ends inside the terminal's wrapper, so that a failed verdict is part of the progress line.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        has_collection_errors = session.testsfailed and not self._config.option.continue_on_collection_errors
        if not has_collection_errors and not has_workers(self._config):
            self.begin()
        with ExitStack() as stack:
            stack.callback(self._finish_all, session)
            if self.manifest.suites or has_workers(self._config):
                stack.enter_context(sigterm_as_interrupt())
            stack.push(self._close_client)
            return (yield)

    def _close_client(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.client.close(at_once=error is not None and is_from_outside(error))

    def _finish_all(self, session: pytest.Session) -> None:
        if self.ledgers:
            for suite in self.manifest.suites:
                self._finish(suite, session)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        payload: ReportPayload | None = vars(report).pop("lcdl", None)  # pytest would keep it until the end.
        if report.nodeid not in self._trials:
            return
        ledger, trial = self._trials[report.nodeid]
        if payload is not None:
            self._enter(payload, ledger, trial, report)
        elif report.failed and report.when not in ("setup", "call", "teardown"):  # xdist reports a crash so.
            row = ledger.row_of(trial) or bare_row(trial, ledger.model_id(trial.arm))
            ledger.add(
                trial,
                as_error(row, failure_of("worker_died", str(report.longrepr)), self.redactor),
                TrialDiagnostics(),
            )

    def _enter(self, payload: ReportPayload, ledger: Ledger, trial: Trial, report: pytest.TestReport) -> None:
        if "note" in payload:
            ledger.note(payload["note"])
        if "stop_reason" in payload:
            ledger.stop(trial.arm, payload["stop_reason"])
        if "is_skipped" in payload:
            ledger.skip(trial, payload.get("as_a_miss"))
        if "row" in payload:
            row = CaseResult(**payload["row"])
            ledger.add(trial, row, TrialDiagnostics(**payload["diagnostics"]))
            if report.skipped and not row.ok:
                self._rerun_on_last_failed([report.nodeid])  # This miss became an xfail, which --lf would skip.

    def _finish(self, suite: SuiteManifest, session: pytest.Session) -> None:
        info = suite.agenda.info
        nodeid = f"{suite.nodeid}::{VERDICT}"
        try:
            result = self.ledgers[info.scope.key].finish()
        except SetupError as error:
            _add_failed_entry(session, nodeid, str(error))
            return
        self.results[info.scope.key] = result
        if result.has_no_verdict:
            self._tell_hooks(suite, result, session)
            return
        is_left_out = not suite.trials or suite.needs_live
        # Without a gate, a failed case has already told the story.
        is_already_red = session.testsfailed and not info.gate.tolerates_misses
        if result.verdict == "pass" and suite.deselected and nodeid in read_last_failed(self._config):
            # Passing a few selected cases must not clear the suite's failed verdict.
            self._rerun_on_last_failed([*suite.trials, *suite.deselected])
        elif result.verdict == "pass":
            self._due_for_rerun[nodeid] = False
        elif not is_left_out and not is_already_red:
            _add_failed_entry(session, nodeid, self._verdict_message(result, info.gate.tolerates_misses))
        if result.verdict != "pass" and not is_left_out and (info.gate.tolerates_misses or not result.failed):
            # The verdict is the whole suite's, so --lf reruns all of it. Its misses alone would get a second chance.
            self._rerun_on_last_failed([*suite.trials, *suite.deselected])
        self._tell_hooks(suite, result, session)

    def _rerun_on_last_failed(self, nodeids: Sequence[str]) -> None:
        self._due_for_rerun.update(dict.fromkeys(nodeids, True))

    def _tell_hooks(self, suite: SuiteManifest, result: SuiteResult, session: pytest.Session) -> None:
        nodeid = f"{suite.nodeid}::{VERDICT}"
        try:
            self._config.hook.pytest_lcdl_suite_finished(config=self._config, result=result)
        except (Exception, SystemExit, pytest.fail.Exception, pytest.skip.Exception) as error:
            message = f"pytest_lcdl_suite_finished raised {describe_exception(error)}"
            _add_failed_entry(session, nodeid, self.redactor.excerpt(message))
            self._rerun_on_last_failed([nodeid, *suite.trials, *suite.deselected])

    def _verdict_message(self, result: SuiteResult, tolerates_misses: bool) -> str:
        lines = []
        for entry in sorted(result.summary, key=lambda entry: WORST_FIRST.index(entry.verdict)):
            if entry.verdict != "pass":
                whose = f"{model_name(entry)}: " if len(result.summary) > 1 else ""
                lines.append(one_line(whose + "; ".join(entry.reasons), 1000))
        if tolerates_misses and result.failed and result.verdict != "incomplete":
            for_free = " (--lcdl-resume reuses these replies)" if self.options.live else ""
            lines.append(f"To see the cases that failed, add -rx for a list or --runxfail for details{for_free}.")
        explanation = "\n".join(lines) or "every case was skipped"
        return f"verdict {result.verdict}: {explanation}"

    # This runs after pytest has saved its own list of failures.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # pytest.exit(returncode=0) must not turn a failed suite green.
        if self.ledgers and session.testsfailed and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        # A shard may get none of a small suite's cases.
        is_shard = any(suite.agenda.shard and suite.agenda.shard.selected for suite in self.manifest.suites)
        if is_shard and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
        update_last_failed(self._config, self._due_for_rerun)


def _add_failed_entry(session: pytest.Session, nodeid: str, message: str) -> None:
    """Report a failure that belongs to no item, such as a suite's verdict."""
    hook = session.config.hook
    suite, _, name = nodeid.rpartition("::")
    location = (nodeid.partition("::")[0], None, f"{suite.removeprefix('lcdl::')}: {name}")
    session.testscollected += 1
    hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
    hook.pytest_runtest_logreport(report=pytest.TestReport(nodeid, location, {}, "passed", None, "setup"))
    hook.pytest_runtest_logreport(report=pytest.TestReport(nodeid, location, {}, "failed", message, "call"))
    hook.pytest_runtest_logreport(report=pytest.TestReport(nodeid, location, {}, "passed", None, "teardown"))
    hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)
