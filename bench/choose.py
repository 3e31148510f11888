"""Simulates --lcdl-choose, and stopping early against a baseline, for the tables in docs/STATISTICS.md."""

import math
import random
from statistics import median

from forge_lcdl.verdicts.sequential import ChangeTest, SuiteRateTest
from forge_lcdl.verdicts.stats import sign_flip_test

RUNS = 2000
ALPHA = 0.05
GATE = 0.9
RIVALS = 5
BASELINE_CASES = 3000
FLIPS = 0.05
MAX_DROP = 0.05


def decide(passes: int, cases: int, dice: random.Random) -> str | None:
    """The verdict of one model, which would pass this many of the suite's cases."""
    test = SuiteRateTest(GATE, ALPHA / (RIVALS + 1), cases)
    for asked in range(cases):
        passed = dice.randrange(cases - asked) < passes
        passes -= passed
        test.add(passed)
        if test.decision:
            break
    return test.decision


def chooses_wrongly(cases: int, dice: random.Random) -> bool:
    """The hardest choice: each cheap model is one case under the gate, and the dearest is exactly at it."""
    needed = math.ceil(GATE * cases)
    if any(decide(needed - 1, cases, dice) == "pass" for _ in range(RIVALS)):
        return True
    return decide(needed, cases, dice) != "pass"


def against_baseline(drop: float, dice: random.Random) -> tuple[int, str]:
    """The calls made and the verdict. Beside the drop, answers flip either way by chance."""
    test = ChangeTest(MAX_DROP, ALPHA)
    changes = []
    while len(changes) < BASELINE_CASES and not test.decision:
        changes += dice.choices([-1, 1, 0], [FLIPS / 2 + drop, FLIPS / 2, 1 - FLIPS - drop])
        test.add(changes[-1])
    if test.decision:
        return len(changes), test.decision
    return len(changes), "fail" if sign_flip_test(changes) < ALPHA else "pass"


def main() -> None:
    """Print the tables as Markdown."""
    dice = random.Random(0)
    print("| Cases | Wrong choices |")
    print("|--:|--:|")
    for cases in (50, 200, 1000):
        wrong = sum(chooses_wrongly(cases, dice) for _ in range(RUNS))
        print(f"| {cases:,} | {wrong / RUNS:.1%} |")
    print()
    print("| Drop in points | Median calls | Passes | Fails |")
    print("|--:|--:|--:|--:|")
    for drop in (0, 0.05, 0.1, 0.2):
        runs = [against_baseline(drop, dice) for _ in range(RUNS)]
        passes = sum(verdict == "pass" for _, verdict in runs) / RUNS
        print(f"| {100 * drop:g} | {median(calls for calls, _ in runs):,.0f} | {passes:.1%} | {1 - passes:.1%} |")


if __name__ == "__main__":
    main()
