"""Simulates --lcdl-stop-early, for the table in docs/STATISTICS.md."""

import random
from functools import cache
from statistics import median

from forge_lcdl.verdicts.stats import rules_out

CASES = 3000
RUNS = 1000
CONFIDENCE = 0.95
# The true pass rates to try at each gate.
RATES = {0.8: (0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.92, 0.95, 1), 0.95: (0.8, 0.9, 0.95, 0.98, 1)}
decides = cache(rules_out)


def one_run(rate: float, gate: float, dice: random.Random) -> tuple[int, bool]:
    """The calls made, and whether an early verdict was wrong. At the gate itself, any early verdict counts as wrong."""
    passed = 0
    for calls in range(1, CASES):
        passed += dice.random() < rate
        if decides(gate, passed, calls, gate, CONFIDENCE):
            is_on_the_true_side = (passed / calls - gate) * (rate - gate) > 0
            return calls, not is_on_the_true_side
    return CASES, False


def main() -> None:
    """Print the table as Markdown."""
    dice = random.Random(0)
    print("| Gate | True rate | Median calls | Wrong early verdicts |")
    print("|--:|--:|--:|--:|")
    for gate, rates in RATES.items():
        for rate in rates:
            runs = [one_run(rate, gate, dice) for _ in range(RUNS)]
            median_calls = median(calls for calls, _ in runs)
            wrong = sum(is_wrong for _, is_wrong in runs)
            print(f"| {gate:.0%} | {rate:.0%} | {median_calls:,.0f} | {wrong / RUNS:.1%} |")


if __name__ == "__main__":
    main()
