"""Decide when an arm has been asked enough, for `--lcdl-stop-early` and `--lcdl-choose`."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice
from statistics import fmean

from forge_lcdl._util.text import plural
from forge_lcdl.runner.plan import Arm, CaseRef, Trial
from forge_lcdl.verdicts.compare import BaselineRows
from forge_lcdl.verdicts.gates import ROUNDING, SIGNIFICANCE, Gate, early_finding
from forge_lcdl.verdicts.metrics import known_total
from forge_lcdl.verdicts.results import FAULTS, CaseResult, Finding, SuiteResult
from forge_lcdl.verdicts.sequential import ChangeTest, RateTest, SuiteRateTest


class StopRule:
    """Watches the rows of all a suite's arms, in the order that they are taken. This base rule never stops."""

    # Once a rule has ranked the arms, their remaining trials should be taken in this order. It may rank them again,
    # but only so that the arms which still have a turn to come stay in the same order.
    ranking: Sequence[Arm] | None = None

    def add(self, trial: Trial, row: CaseResult) -> None:
        pass

    def skip(self, trial: Trial) -> None:
        pass

    def halt(self, arm: Arm) -> None:
        """Note that something else, such as a budget, has stopped this arm."""

    def is_decided(self, arm: Arm) -> bool:
        """Tell whether the rule needs no more of the arm's trials."""
        return False

    def is_sure_to_need(self, trial: Trial) -> bool:
        """Tell whether the trial's turn will come unless its own arm is decided, so that it may start early."""
        return True

    def findings(self, arm: Arm, *, is_cut_short: bool) -> Mapping[str, Finding]:
        """Return the rule's findings by the gate's key. Each replaces that key's usual rule."""
        return {}


class WholeCases:
    """Gathers each case's rows until all its repeats are in, since the unit of evidence is the case.

    With `confidence` a verdict is about other cases than the suite's, of which a copy says nothing new. So of the
    cases that have the same task and digest, only the first counts.
    """

    def __init__(self, trials: Sequence[Trial], gate: Gate) -> None:
        self._ignores_copies = gate.confidence is not None
        self._counted: set[tuple[Arm, str, str]] = set()
        self._repeats = Counter((trial.arm, trial.case) for trial in trials)
        self._rows: dict[tuple[Arm, CaseRef], list[CaseResult]] = defaultdict(list)

    def add(self, trial: Trial, row: CaseResult) -> list[CaseResult]:
        """Return the case's rows if this was its last, and otherwise none. A fault is no evidence either way."""
        if not trial.arm.asks_a_model or row.outcome in FAULTS:
            return []
        key = (trial.arm, trial.case)
        self._rows[key].append(row)
        if len(self._rows[key]) < self._repeats[key]:
            return []
        rows = self._rows.pop(key)
        if self._ignores_copies and row.case_digest:
            # Marked tests without parameters all have one digest, and only their tasks tell them apart.
            content = (trial.arm, trial.case.task_id, row.case_digest)
            if content in self._counted:
                return []
            self._counted.add(content)
        return rows


class _Progress:
    """Runs one arm's tests against the gate's rate and against the baseline, as far as the gate has them."""

    def __init__(self, gate: Gate, earlier: BaselineRows | None) -> None:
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
        self._cases = WholeCases(trials, gate)
        self._progress: dict[Arm, _Progress] = {}

    def add(self, trial: Trial, row: CaseResult) -> None:
        rows = self._cases.add(trial, row)
        if not rows:
            return
        if trial.arm not in self._progress:
            earlier = BaselineRows(self._baseline, row.model_id, row.variant) if self._baseline else None
            self._progress[trial.arm] = _Progress(self._gate, earlier)
        self._progress[trial.arm].add(rows)

    def is_decided(self, arm: Arm) -> bool:
        return arm in self._progress and self._progress[arm].is_decided

    def findings(self, arm: Arm, *, is_cut_short: bool) -> Mapping[str, Finding]:
        if is_cut_short and self.is_decided(arm):
            return self._progress[arm].findings()
        return {}


# Three cases show if one model writes ten times as much as another, which its price alone would hide.
_CASES_FOR_COST = 3


class Choose(StopRule):
    """Asks every arm a few cases, ranks the arms by what those cost, and then tests one arm at a time.

    An arm whose test has ended is ranked again, by all its cases, and any arm that then looks cheaper gets its turn.
    The others' costs stay as they were, so the turns come in the first ranking's order, and none is passed over and
    wanted later.

    `trials` are those that will be taken, in their random order.
    """

    def __init__(self, trials: Sequence[Trial], gate: Gate) -> None:
        assert gate.min_pass_rate is not None
        trials = [trial for trial in trials if trial.arm.asks_a_model]
        self._trials_of: dict[CaseRef, list[Trial]] = defaultdict(list)
        for trial in trials:
            self._trials_of[trial.case].append(trial)
        self._undrawn = iter(self._trials_of)
        self._replaced: set[CaseRef] = set()
        self._gate = gate
        self._bound = gate.min_pass_rate
        self._awaited: set[Trial] = set()  # The ranking waits for these trials.
        self._draw_for_cost(_CASES_FOR_COST)
        self._left = Counter(trial.arm for trial in trials)
        self._cases = WholeCases(trials, gate)
        self._scores: dict[Arm, list[float]] = defaultdict(list)
        self._costs: dict[Arm, list[float | None]] = defaultdict(list)
        self._ranked_costs: dict[Arm, float] = {}
        self._broken: set[Arm] = set()  # These arms met a fault, or were halted.
        self._halted: set[Arm] = set()  # Whatever halted these arms gives the reason for it.

        alpha = (1 - gate.level) / max(len(self._left), 1)  # The arms share the chance of a wrong verdict.
        is_about_these_cases = gate.confidence is None and all(trial.repeat == 1 for trial in trials)
        self._tests = {
            arm: SuiteRateTest(self._bound, alpha, size) if is_about_these_cases else RateTest(self._bound, alpha)
            for arm, size in self._left.items()
        }

    def _draw_for_cost(self, count: int) -> None:
        for case in islice(self._undrawn, count):
            self._awaited.update(self._trials_of[case])

    def add(self, trial: Trial, row: CaseResult) -> None:
        if not trial.arm.asks_a_model:
            return
        if row.outcome in FAULTS:
            self._broken.add(trial.arm)
        elif row.raw_output is not None or row.usage:
            self._costs[trial.arm].append(row.cost_usd)
        rows = self._cases.add(trial, row)
        if rows:
            score = fmean(row.ok for row in rows)
            self._scores[trial.arm].append(score)
            self._tests[trial.arm].add(score)
        self._count(trial)

    def skip(self, trial: Trial) -> None:
        if not trial.arm.asks_a_model:
            return
        test = self._tests[trial.arm]
        if isinstance(test, SuiteRateTest):
            test.size -= 1
        if trial in self._awaited and trial.case not in self._replaced and not self._broken:
            self._replaced.add(trial.case)
            self._draw_for_cost(1)
        self._count(trial)

    def halt(self, arm: Arm) -> None:
        if self.is_decided(arm):
            return
        self._broken.add(arm)
        self._halted.add(arm)
        self._awaited = {trial for trial in self._awaited if trial.arm != arm}

    def _count(self, trial: Trial) -> None:
        self._left[trial.arm] -= 1
        self._awaited.discard(trial)
        if self.ranking is None and not self._awaited and not self._broken and not self._unpriced():
            self._ranked_costs = {arm: self._mean_cost(arm) for arm in self._tests}
            self.ranking = sorted(self._tests, key=lambda arm: (self._ranked_costs[arm], arm.name or ""))
        elif self.ranking is not None and self._has_ended(trial.arm):
            self._ranked_costs[trial.arm] = self._mean_cost(trial.arm)
            # The sort is stable, so an arm that costs just the same does not get ahead of the one that was tested.
            self.ranking = sorted(self.ranking, key=self._ranked_costs.__getitem__)

    def _mean_cost(self, arm: Arm) -> float:
        """Average the costs that are known. The rounding keeps equal costs equal over any number of cases."""
        return round(fmean(cost for cost in self._costs[arm] if cost is not None), 12)

    def _has_ended(self, arm: Arm) -> bool:
        """Tell whether the arm's test has come to its end, with or without a decision."""
        return arm not in self._broken and (not self._left[arm] or self._tests[arm].decision is not None)

    def _unpriced(self) -> list[Arm]:
        return [arm for arm in self._tests if known_total(self._costs[arm]) is None]

    def _has_failed(self, arm: Arm) -> bool:
        if arm in self._broken:
            return False
        if self._left[arm] or self._gate.confidence:
            return self._tests[arm].decision == "fail"
        return not self._scores[arm] or fmean(self._scores[arm]) < self._bound - ROUNDING

    def _in_question(self) -> Arm | None:
        """Find the cheapest arm that has not failed. No dearer arm matters while it stands."""
        return next((arm for arm in self.ranking or () if not self._has_failed(arm)), None)

    def _is_over(self) -> bool:
        arm = self._in_question()
        if arm is None:
            return not self._awaited
        return arm in self._broken or self._has_ended(arm)

    def is_decided(self, arm: Arm) -> bool:
        if not arm.asks_a_model or self._awaited:
            return False
        if arm in self._broken:
            return self._is_over() and arm not in self._halted
        return self._is_over() or self._has_ended(arm)

    def is_sure_to_need(self, trial: Trial) -> bool:
        return trial in self._awaited or trial.arm == self._in_question()

    def findings(self, arm: Arm, *, is_cut_short: bool) -> Mapping[str, Finding]:
        if arm not in self._tests:
            return {}
        finding = self._finding(arm, is_cut_short)
        return {"min_pass_rate": finding} if finding else {}

    def _finding(self, arm: Arm, is_cut_short: bool) -> Finding | None:
        test = self._tests[arm]
        if self.ranking is None and not self._awaited and arm in self._unpriced():
            return "incomplete", "its cost is unknown, so nothing was chosen; give it a `price` in [tool.lcdl.models]"
        if not is_cut_short and not self._gate.confidence:
            return None
        if test.decision or not is_cut_short:
            return early_finding(test.decision, len(self._scores[arm]), self._gate)
        if arm in self._broken:
            return "incomplete", "it was stopped before it had passed or failed"
        return "inconclusive", "left untested, as the choice was over before its turn"
