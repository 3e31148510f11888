"""Provide tests that stay valid when looked at after every case. Each finds a pass or a fail, and keeps to it."""

import math
from typing import Literal

from forge_lcdl.verdicts.gates import ROUNDING
from forge_lcdl.verdicts.stats import log_mixture, rules_out

Decision = Literal["pass", "fail"] | None

_STAKES = (0.1, 0.2, 0.4, 0.6, 0.9)
_LARGEST_DROP = 0.99


class RateTest:
    """Tests whether the true pass rate, of all the cases that these stand for, is above the gate or under it."""

    def __init__(self, gate: float, alpha: float) -> None:
        self.decision: Decision = None
        self._gate = gate
        self._alpha = alpha
        self._score = 0.0
        self._cases = 0

    def add(self, score: float) -> None:
        """Count a case, which scores its share of passes."""
        self._score += score
        self._cases += 1
        self.decision = self.decision or self._decide()

    def _decide(self) -> Decision:
        if not rules_out(self._gate, self._score, self._cases, self._gate, 1 - self._alpha):
            return None
        return "pass" if self._score > self._gate * self._cases else "fail"


class SuiteRateTest(RateTest):
    """Tests whether the suite's own cases would reach the gate if all were asked. Each must score 0 or 1."""

    def __init__(self, gate: float, alpha: float, size: int) -> None:
        super().__init__(gate, alpha)
        self.size = size

    def _decide(self) -> Decision:
        passes = round(self._score)
        needed = math.ceil((self._gate - ROUNDING) * self.size)
        if passes >= needed:
            return "pass"
        if self._cases - passes > self.size - needed:
            return "fail"
        # Each side is tested against the nearest suite that lies on the other.
        if passes * self.size > (needed - 1) * self._cases and self._rules_out(needed - 1):
            return "pass"
        if passes * self.size < needed * self._cases and self._rules_out(needed):
            return "fail"
        return None

    def _rules_out(self, total_passes: int) -> bool:
        passes = round(self._score)
        log_chance = (
            _log_falling(total_passes, passes)
            + _log_falling(self.size - total_passes, self._cases - passes)
            - _log_falling(self.size, self._cases)
        )
        return log_mixture(passes, self._cases, self._gate) - log_chance >= -math.log(self._alpha)


def _log_falling(top: int, factors: int) -> float:
    """Compute the logarithm of top * (top - 1) * ..., with this many factors."""
    return math.lgamma(top + 1) - math.lgamma(top - factors + 1)


class ChangeTest:
    """Tests whether the run is worse than its baseline, or no worse than `max_drop`. In between, both are true.

    It bets on each side at several stakes. On a false claim, a bettor's wealth ever reaches 1 / alpha with a chance
    of at most alpha.
    """

    def __init__(self, max_drop: float, alpha: float) -> None:
        self.decision: Decision = None
        self._drop = min(max_drop, _LARGEST_DROP)
        self._goal = len(_STAKES) / alpha
        self._on_worse = dict.fromkeys(_STAKES, 1.0)
        self._on_no_worse = dict.fromkeys(_STAKES, 1.0)

    def add(self, change: float) -> None:
        """Count a case, by its score now minus its score before."""
        if self.decision:
            return
        for stake in _STAKES:
            self._on_worse[stake] *= 1 - stake * change
            self._on_no_worse[stake] *= 1 + stake * (change + self._drop) / (1 - self._drop)
        if sum(self._on_worse.values()) >= self._goal:
            self.decision = "fail"
        elif sum(self._on_no_worse.values()) >= self._goal:
            self.decision = "pass"
