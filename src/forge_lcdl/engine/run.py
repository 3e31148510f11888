"""Running suites without pytest, for the runner and for Python."""

from collections.abc import Callable, Sequence

from forge_lcdl._config import BenchmarkRunConfig
from forge_lcdl.engine.attempt import describe_exception
from forge_lcdl.engine.ledger import Ledger, open_ledgers
from forge_lcdl.engine.lookahead import Execution
from forge_lcdl.engine.plan import Unit, describe, make_units, shuffle_key
from forge_lcdl.engine.scoring import error_row
from forge_lcdl.engine.sources import Chats
from forge_lcdl.repair import failure_of
from forge_lcdl.suites.model import BenchmarkSuite
from forge_lcdl.verdicts.results import SuiteResult


def run_benchmark_suite(suite: BenchmarkSuite, config: BenchmarkRunConfig | None = None) -> SuiteResult:
    """Run a suite and write the reports that `config` names. A mistake raises SetupError before any call."""
    run = Run([suite], config or BenchmarkRunConfig())
    run.go()
    return run.results[0]


class Run:
    """`results` is filled, and the reports are written, even when `go` is interrupted."""

    def __init__(self, suites: Sequence[BenchmarkSuite], config: BenchmarkRunConfig) -> None:
        self._config, self._chats = config, Chats(config)
        self._work = [self._plan(suite) for suite in suites]
        self.ledgers = [ledger for ledger, _ in self._work]
        self.size = sum(len(execution.order) for _, execution in self._work)
        self.results: list[SuiteResult] = []

    def _plan(self, suite: BenchmarkSuite) -> tuple[Ledger, Execution]:
        config = self._config
        info = describe(suite, config)
        units = make_units(suite, self._chats.models(info), config.repeat)
        skipping = {"skip"} if config.live else {"skip", "lcdl_live"}
        order = [unit for unit in units if skipping.isdisjoint(suite.cases[unit.position].marks)]
        if config.stop_early:
            order.sort(key=lambda unit: shuffle_key(unit, config.seed))
        to_ask = list({unit.model: None for unit in order if unit.model is not None})
        ledger = Ledger(info, config, units, len(units), to_ask)
        ledger.skipped = {unit.number for unit in units} - {unit.number for unit in order}
        return ledger, Execution(suite, info, config, self._chats, order, ledger.is_decided)

    def go(self, advance: Callable[[], object] = lambda: None) -> None:
        try:
            open_ledgers(self.ledgers, self._config, self._chats)
        except BaseException:
            self._chats.close(at_once=True)
            raise
        finished = False
        try:
            for ledger, execution in self._work:
                ledger.stop_reasons = execution.stop_reasons
                for unit in execution.order:
                    if not execution.is_dropped(unit):
                        _take(unit, execution, ledger)
                    advance()
            finished = True
        finally:
            for _, execution in self._work:
                execution.close()
            self._chats.close(at_once=not finished)
            for ledger in self.ledgers:
                self.results.append(ledger.finish(self._chats))


def _take(unit: Unit, execution: Execution, ledger: Ledger) -> None:
    try:
        attempt = execution.attempt(unit)
        if not attempt.stop_reason:
            ledger.add(unit, execution.row(unit, attempt))
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # such as pytest.fail() in a user's code
        failure = failure_of("exception", describe_exception(error))
        ledger.add(unit, error_row(unit, ledger.model_id(unit.model), failure))
