"""When an arm has been asked enough."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from forge_lcdl._text import plural
from forge_lcdl.engine.trial import Arm, CaseRef, Trial
from forge_lcdl.verdicts.compare import Earlier
from forge_lcdl.verdicts.gates import SIGNIFICANCE, Finding, Gate, early_finding
from forge_lcdl.verdicts.results import FAULTS, CaseResult, ModelSummary, SuiteResult
from forge_lcdl.verdicts.sequential import ChangeTest, RateTest


class StopRule:
    """Sees the rows of all a suite's arms, in the order that they are taken. This one never stops."""

    # The arms in the order that their remaining trials should be taken, once the rule has one.
    ranking: Sequence[Arm] | None = None

    def add(self, trial: Trial, row: CaseResult) -> None:
        pass

    def skip(self, trial: Trial) -> None:
        pass

    def halt(self, arm: Arm) -> None:
        """Something else has stopped this arm, such as a budget."""

    def is_decided(self, arm: Arm) -> bool:
        """Whether the rule needs no more of the arm's trials."""
        return False

    def is_sure_to_need(self, trial: Trial) -> bool:
        """Whether the trial's turn will come unless its own arm is decided, so that it may start early."""
        return True

    def findings(self, arm: Arm, *, is_cut_short: bool) -> Mapping[str, Finding]:
        """By a gate's key, what the rule has found in place of that key's usual finding."""
        return {}

    def choice(self, entries: Mapping[Arm, ModelSummary], asked_ahead: Mapping[Arm, int]) -> Mapping[str, Any] | None:
        """The report's `choice`. `asked_ahead` counts the trials that were paid for, but have no row."""
        return None


class WholeCases:
    """Gathers each case's rows until all its repeats are in, since the unit of evidence is the case."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self._repeats = Counter((trial.arm, trial.case) for trial in trials)
        self._rows: dict[tuple[Arm, CaseRef], list[CaseResult]] = defaultdict(list)

    def add(self, trial: Trial, row: CaseResult) -> list[CaseResult]:
        """The case's rows if this was its last, and otherwise none. A fault is no evidence either way."""
        if not trial.arm.asks_a_model or row.outcome in FAULTS:
            return []
        key = (trial.arm, trial.case)
        self._rows[key].append(row)
        if len(self._rows[key]) < self._repeats[key]:
            return []
        return self._rows.pop(key)


class _Progress:
    """One arm's tests, against the gate's rate and against the baseline. It has those that the gate asks for."""

    def __init__(self, gate: Gate, earlier: Earlier | None) -> None:
        self._gate = gate
        self._earlier = earlier
        self._cases = 0
        self._paired = 0
        self._rate = None if gate.min_pass_rate is None else RateTest(gate.min_pass_rate, 1 - gate.level)
        self._change = ChangeTest(gate.max_drop, min(1 - gate.level, SIGNIFICANCE)) if earlier else None

    def add(self, rows: Sequence[CaseResult]) -> None:
        self._cases += 1
        if self._rate:
            self._rate.add(fmean(row.ok for row in rows))
        change = self._earlier.change_of(rows) if self._earlier else None
        if self._change and change is not None:
            self._paired += 1
            self._change.add(change)

    @property
    def is_decided(self) -> bool:
        decisions = [test.decision for test in (self._rate, self._change) if test]
        if "fail" in decisions:
            return True
        pairs_enough = not self._change or 2 * self._paired >= self._cases
        return None not in decisions and pairs_enough

    def findings(self) -> dict[str, Finding]:
        found: dict[str, Finding] = {}
        after = f"after {plural(self._cases, 'case')}"
        if self._rate:
            found["min_pass_rate"] = early_finding(self._rate.decision, self._cases, self._gate)
        if not self._change:
            return found
        if self._change.decision == "fail":
            found["baseline"] = "fail", f"clearly worse than the baseline {after}"
        elif self._change.decision == "pass":
            found["baseline"] = "pass", f"clearly within {100 * self._gate.max_drop:g} points of the baseline {after}"
        else:
            found["baseline"] = "inconclusive", f"the baseline was still undecided {after}"
        return found


class StopWhenClear(StopRule):
    """Stops each arm once it has clearly passed the gate's rate and the baseline, or clearly failed either."""

    def __init__(self, trials: Sequence[Trial], gate: Gate, baseline: SuiteResult | None) -> None:
        self._gate = gate
        self._baseline = baseline
        self._cases = WholeCases(trials)
        self._progress: dict[Arm, _Progress] = {}

    def add(self, trial: Trial, row: CaseResult) -> None:
        rows = self._cases.add(trial, row)
        if not rows:
            return
        if trial.arm not in self._progress:
            earlier = Earlier(self._baseline, row.model_id, row.variant) if self._baseline else None
            self._progress[trial.arm] = _Progress(self._gate, earlier)
        self._progress[trial.arm].add(rows)

    def is_decided(self, arm: Arm) -> bool:
        return arm in self._progress and self._progress[arm].is_decided

    def findings(self, arm: Arm, *, is_cut_short: bool) -> Mapping[str, Finding]:
        if is_cut_short and self.is_decided(arm):
            return self._progress[arm].findings()
        return {}
