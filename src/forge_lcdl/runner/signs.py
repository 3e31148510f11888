"""TrialDiagnostics that a result means less than it seems to, which only the whole of a suite's run can show."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from forge_lcdl._util.text import plural, quote
from forge_lcdl.client.limits import usable_jobs
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.runner.plan import Arm, SuiteInfo
from forge_lcdl.runner.transcripts import Transcript
from forge_lcdl.verdicts.results import FAULTS, CaseResult
from forge_lcdl.verdicts.summary import Ending


class TrialDiagnostics(NamedTuple):
    """What one trial showed, beyond its row."""

    asked_its_model: bool = False
    check: str | None = None  # the name of its check, if that returned
    check_returned_none: bool = False
    transcript: Transcript | None = None  # if it did not pass


class SignReader:
    def __init__(self, info: SuiteInfo, config: BenchmarkRunConfig) -> None:
        self._info = info
        self._config = config
        self.may_lack_interception = info.is_marked_test and not config.intercept
        self._arms_asked: set[Arm] = set()
        self._cases_that_called: dict[Arm, set[str]] = defaultdict(set)
        # A suite that uses neither may have been written for a release that only warned of an untested model.
        self._is_strict = info.is_marked_test or config.intercept
        self._checks_with_none: set[str] = set()
        self._checks_with_values: set[str] = set()

    def add(self, arm: Arm, row: CaseResult, signs: TrialDiagnostics) -> None:
        if row.attempts:
            self._cases_that_called[arm].add(row.case_id)
        if signs.asked_its_model:
            self._arms_asked.add(arm)
        if signs.check and signs.check_returned_none:
            self._checks_with_none.add(signs.check)
        elif signs.check:
            self._checks_with_values.add(signs.check)

    def read_arm(self, arm: Arm, rows: Sequence[CaseResult], ending: Ending) -> Ending:
        """The ending, with what it means if the arm's model was never asked. A fault tells its own story."""
        if not arm.asks_a_model or not rows or any(row.outcome in FAULTS for row in rows):
            return ending
        if arm in self._arms_asked:
            return ending._replace(cached_cases=self._cached_cases(arm, rows))
        mode = self._info.scope.mode
        if mode == "fake" and not self.may_lack_interception:
            return ending
        return ending._replace(
            was_never_called=bool(self._info.named_models)
            and (mode == "live" or (mode == "replay" and self._is_strict)),
            warnings=[*ending.warnings, self._why_unasked(rows)],
        )

    def _cached_cases(self, arm: Arm, rows: Sequence[CaseResult]) -> int:
        """A case's first call cannot depend on the model, so one that makes it only for some has a cache."""
        if not self._is_strict:
            return 0
        uncalled = {row.case_id for row in rows} - self._cases_that_called[arm]
        return len(uncalled & set[str]().union(*self._cases_that_called.values()))

    def _why_unasked(self, rows: Sequence[CaseResult]) -> str:
        if any(row.attempts for row in rows):
            swap = self._info.scope.swap
            wanted = f"{quote(swap)}, which `swap` names" if swap else "anything but embeddings"
            return f"no case asked for {wanted}, so this result is not the model's"
        unasked = "no case called a model through us, so this result is not a model's"
        if self._config.intercept:
            return f"{unasked}; a base_url in your code would go past --lcdl-intercept"
        return f"{unasked}; if your code uses an SDK, add --lcdl-intercept"

    def suite_warnings(self, rows: Sequence[CaseResult]) -> Iterator[str]:
        yield from self._info.warnings
        for check in sorted(self._checks_with_none & self._checks_with_values):
            yield f"{check} returned None for some cases and a value for others; None counts as a pass"
        called = {row.case_id for row in rows if row.attempts}
        uncalled = {row.case_id for row in rows if not row.attempts and row.outcome not in FAULTS}
        if called & uncalled:
            cases = plural(len(called & uncalled), "case")
            yield f"{cases} made a call for one model or repeat and none for another, as a cache would"
        jobs = usable_jobs(self._config)
        if jobs < self._config.jobs:
            yield f"only {plural(jobs, 'call')} ran at a time, for the limit on open files (ulimit -n)"
