"""When an arm has been asked enough."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from forge_lcdl._config import BenchmarkRunConfig
from forge_lcdl.engine.trial import Arm, Trial
from forge_lcdl.verdicts.gates import Gate
from forge_lcdl.verdicts.results import FAULTS, CaseResult
from forge_lcdl.verdicts.stats import rules_out


class StopRule:
    """Sees the rows of all a suite's arms, in the order that they are taken. This one never stops."""

    def add(self, trial: Trial, row: CaseResult) -> None:
        pass

    def is_decided(self, arm: Arm) -> bool:
        return False


class StopAtGate(StopRule):
    """Stops each arm once it is clearly above or under the gate. It looks after each whole case."""

    def __init__(self, trials: Sequence[Trial], bound: float, confidence: float) -> None:
        self._bound = bound
        self._confidence = confidence
        self._repeats = Counter((trial.arm, trial.case) for trial in trials)
        self._passes: dict[object, list[bool]] = defaultdict(list)
        self._score: dict[Arm, float] = defaultdict(float)
        self._cases = Counter[Arm]()
        self._decided: set[Arm] = set()

    def add(self, trial: Trial, row: CaseResult) -> None:
        arm = trial.arm
        if not arm.asks_a_model or row.outcome in FAULTS:  # a fault is no evidence either way
            return
        passes = self._passes[arm, trial.case]
        passes.append(row.ok)
        if len(passes) < self._repeats[arm, trial.case]:
            return
        self._score[arm] += sum(passes) / len(passes)
        self._cases[arm] += 1
        if rules_out(self._bound, self._score[arm], self._cases[arm], self._bound, self._confidence):
            self._decided.add(arm)

    def is_decided(self, arm: Arm) -> bool:
        return arm in self._decided


def stop_rule_for(config: BenchmarkRunConfig, gate: Gate, trials: Sequence[Trial]) -> StopRule:
    if config.stop_early and gate.min_pass_rate is not None:
        return StopAtGate(trials, gate.min_pass_rate, gate.level)
    return StopRule()
