"""Running suites without pytest, for the runner and for Python."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from forge_lcdl._util.clock import utc_now
from forge_lcdl._util.secrets import Redactor
from forge_lcdl._util.threads import sigterm_as_interrupt
from forge_lcdl.client.chain import open_run_client
from forge_lcdl.client.replay import ReplayClient
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.reports.files import ReportFiles
from forge_lcdl.runner.ledger import Agenda, Ledger, open_ledgers
from forge_lcdl.runner.plan import Resources, Trial, in_running_order, make_plan, sampled
from forge_lcdl.runner.refusals import check_variant_names
from forge_lcdl.runner.scheduler import Host, Scheduler
from forge_lcdl.runner.shards import take_shard
from forge_lcdl.runner.trial import Attempt
from forge_lcdl.runner.trial_runner import TrialRunner
from forge_lcdl.suites.model import BenchmarkSuite
from forge_lcdl.suites.registry import is_built_in
from forge_lcdl.verdicts.results import SuiteResult

if TYPE_CHECKING:
    from forge_lcdl.intercept.interceptor import Interceptor


def run_benchmark_suite(suite: BenchmarkSuite, config: BenchmarkRunConfig | None = None) -> SuiteResult:
    """Run a suite, write the reports that `config` names, and return the result.

    With no `config` the run is offline. A failed case or gate raises nothing: look at the result's `verdict`.
    A mistake in the suite or the settings raises SetupError, before any call. A dry run gives a result with no rows,
    whose `notes` say what a live run would spend.
    """
    config = config or BenchmarkRunConfig()
    with interception(config) as interceptor:
        run = Run([suite], config, interceptor)
        if config.dry_run:
            return replace(run.ledgers[0].result(has_ended=False), notes=run.forecasts()[suite.suite_id])
        run.execute()
    return run.results[0]


@contextmanager
def interception(config: BenchmarkRunConfig) -> Iterator["Interceptor | None"]:
    """Start intercepting now if the run has the flag, so that an app can build its clients as it is imported."""
    if not config.intercept:
        yield None
        return
    with _intercepting([Path.cwd()], config, Redactor()) as interceptor:
        yield interceptor


@contextmanager
def _intercepting(folders: Sequence[Path], config: BenchmarkRunConfig, redactor: Redactor) -> Iterator["Interceptor"]:
    from forge_lcdl.intercept.interceptor import Interceptor

    with closing(Interceptor(folders, redactor, has_flag=config.intercept)) as interceptor:
        interceptor.set_variables(is_live=config.live)
        yield interceptor


class _SuiteRun:
    def __init__(self, suite: BenchmarkSuite, resources: Resources, client: ReplayClient, files: ReportFiles) -> None:
        config = resources.config
        self.plan = plan = make_plan(suite, resources, is_registered=is_built_in(suite))
        # These two marks are all that pytest would act on without a conftest or another plugin.
        skipping_marks = {"skip"} if config.live else {"skip", "lcdl_live"}
        skipped = {trial for trial in plan.trials if skipping_marks.intersection(plan.case(trial).marks)}
        trials = (
            sampled([trial for trial in plan.trials if trial not in skipped], config) if config.sample else plan.trials
        )
        shard = take_shard(plan, trials, config.shard) if config.shard else None
        trials = shard.trials if shard else trials
        self.order = in_running_order([trial for trial in trials if trial not in skipped], config)
        agenda = Agenda(plan.info, trials, len(plan.trials), skipped.intersection(trials), shard=shard)
        self.ledger = Ledger(agenda, config, client, resources.redactor, files)
        self._config = config
        self._runner = TrialRunner(plan, resources)

    def run_trials(self) -> None:
        with closing(Scheduler(self._runner, self.order, self._config, self.ledger.stop_rule, Host())) as scheduler:
            for trial in scheduler.order:
                if not scheduler.is_dropped(trial):
                    self._enter(trial, scheduler.run(trial))
                if trial.arm in scheduler.stop_reasons:
                    self.ledger.stop(trial.arm, scheduler.stop_reasons[trial.arm])
                scheduler.follow_ranking(after=trial)

    def _enter(self, trial: Trial, attempt: Attempt) -> None:
        if attempt.is_skipped:
            self.ledger.skip(trial, self._runner.as_a_miss(trial))
        elif not attempt.stop_reason:
            self.ledger.add(trial, *self._runner.score(trial, attempt))


class Run:
    """Several suites' run. Its `results` are filled and its reports written even when `execute` is interrupted."""

    def __init__(
        self, suites: Sequence[BenchmarkSuite], config: BenchmarkRunConfig, interceptor: "Interceptor | None"
    ) -> None:
        redactor = interceptor.redactor if interceptor else Redactor()
        redactor.protect_environment()
        self._config = config
        self.client = open_run_client(config, redactor)
        self._resources = Resources(config, self.client, redactor, interceptor)
        self._files = ReportFiles(config, utc_now())
        self._suites = [_SuiteRun(suite, self._resources, self.client, self._files) for suite in suites]
        self.ledgers = [suite.ledger for suite in self._suites]
        self.results: list[SuiteResult] = []

    def execute(self) -> None:
        with ExitStack() as stack:
            stack.callback(self._resources.loop.close)
            stack.callback(self.client.close, at_once=True)
            open_ledgers(self.ledgers, self._config, self._files)
            stack.callback(self._finish)
            stack.enter_context(sigterm_as_interrupt())
            targets = [suite.plan.info.scope for suite in self._suites if suite.plan.suite.target]
            if targets and not self._resources.interceptor:
                folders = [Path.cwd(), *(scope.folder for scope in targets if scope.folder)]
                intercepting = _intercepting(folders, self._config, self._resources.redactor)
                self._resources.interceptor = stack.enter_context(intercepting)
            for suite in self._suites:
                suite.run_trials()
            self.client.close(at_once=False)

    def forecasts(self) -> dict[str, list[str]]:
        """Say for each suite's id what a live run would spend. A dry run calls this in place of `execute`."""
        from forge_lcdl.runner.forecast import forecast

        check_variant_names([suite.plan.info for suite in self._suites], self._config.variant)
        return {suite.plan.info.suite_id: forecast(suite.plan, suite.order, self._resources) for suite in self._suites}

    def _finish(self) -> None:
        for ledger in self.ledgers:
            self.results.append(ledger.finish())
