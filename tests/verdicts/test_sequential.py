"""The arithmetic of stopping early, over more orders of cases than whole runs could try."""

import itertools

from forge_lcdl.verdicts.sequential import ChangeTest, SuiteRateTest


def test_no_order_of_answers_errs_more_than_alpha():
    """Exactly, over every order of a suite that is one case under the gate."""
    orders = list(itertools.combinations(range(24), 4))
    passes = 0
    for misses in orders:
        test = SuiteRateTest(0.875, 0.3, 24)
        for place in range(24):
            test.add(place not in misses)
        passes += test.decision == "pass"
    assert 0 < passes / len(orders) <= 0.3


def test_an_unchanged_run_passes_its_baseline_after_a_known_number_of_cases():
    test = ChangeTest(0.05, 0.05)
    cases = 0
    while not test.decision:
        test.add(0)
        cases += 1
    wealth = [sum((1 + stake / 19) ** n for stake in (0.1, 0.2, 0.4, 0.6, 0.9)) / 5 for n in (cases - 1, cases)]
    assert test.decision == "pass"
    assert wealth[0] < 20 <= wealth[1]
