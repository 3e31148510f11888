import itertools
import math
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as reference

from forge_lcdl.verdicts import stats

counts = st.integers(1, 3000).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n)))


@given(counts, st.sampled_from([0.8, 0.95, 0.999]))
def test_wilson_interval(count, confidence):
    passed, cases = count
    expected = reference.binomtest(passed, cases).proportion_ci(confidence, "wilson")
    assert stats.wilson_interval(passed / cases, cases, confidence) == pytest.approx(tuple(expected), abs=1e-9)


@given(counts)
def test_at_one_repeat_the_sign_flip_test_is_the_sign_test(count):
    broke, changed = count
    expected = reference.binomtest(broke, changed, alternative="greater").pvalue
    changes = [-1] * broke + [1] * (changed - broke)
    assert stats.sign_flip_test(changes) == pytest.approx(expected, abs=1e-12)


@given(st.lists(st.integers(-6, 6), max_size=10))
def test_the_sign_flip_test_agrees_with_trying_every_choice_of_signs(changes):
    choices = itertools.product(*[(change, -change) for change in changes])
    as_low = sum(sum(choice) <= sum(changes) for choice in choices)
    assert stats.sign_flip_test(changes) == as_low / 2 ** len(changes)


def test_the_sign_flip_test_of_ten_thousand_changes_agrees_with_a_plain_convolution():
    changes = np.random.default_rng(0).choice([-5, -4, -3, -2, -1, 1, 2, 3, 4, 5], 10_000)
    chances = np.ones(1)
    for size in np.abs(changes):
        chances = (np.pad(chances, (0, size)) + np.pad(chances, (size, 0))) / 2
    gained = changes[changes > 0].sum()
    assert stats.sign_flip_test(changes.tolist()) == pytest.approx(chances[: gained + 1].sum())


@pytest.mark.parametrize("changes", [[], [0, 0]])
def test_no_change_is_no_evidence(changes):
    assert stats.sign_flip_test(changes) == 1


@given(st.lists(st.floats(0, 100), min_size=1), st.sampled_from([0.5, 0.95]))
def test_percentile(values, share):
    assert stats.percentile(values, share) == pytest.approx(np.quantile(values, share))


@pytest.mark.parametrize(("rate", "gate"), [(1, 0.75), (0.92, 0.9), (0.7, 0.8), (0, 0.1)])
def test_the_cases_needed_are_just_enough(rate, gate):
    def decides(cases):
        low, high = stats.wilson_interval(rate, cases, 0.95)
        return low >= gate or high < gate

    needed = stats.cases_to_decide(rate, gate, 0.95)
    assert not decides(needed - 1)
    assert decides(needed)


def reference_rules_out_the_gate(passed, cases, gate):
    prior = (0.5 + 2 * gate, 0.5 + 2 * (1 - gate))
    log_ratio = reference.betabinom.logpmf(passed, cases, *prior) - reference.binom.logpmf(passed, cases, gate)
    return log_ratio >= math.log(20)


@given(counts, st.floats(0.05, 0.95))
def test_the_sequential_test_is_the_beta_binomial_likelihood_ratio(count, gate):
    passed, cases = count
    assert stats.rules_out(gate, passed, cases, gate, 0.95) == reference_rules_out_the_gate(passed, cases, gate)


@given(counts, st.floats(0.05, 0.95))
def test_the_anytime_interval_holds_the_rate_and_leaves_out_a_gate_that_is_ruled_out(count, gate):
    passed, cases = count
    low, high = stats.anytime_interval(passed, cases, gate, 0.95)
    assert low - 1e-9 <= passed / cases <= high + 1e-9
    leaves_out_the_gate = not low <= gate <= high
    assert leaves_out_the_gate == reference_rules_out_the_gate(passed, cases, gate)


def first_verdicts(scores, gate, decides):
    """Give each run, a row of `scores`, its first verdict or "". Runs with equal totals share one call of `decides`."""
    verdicts = np.full(len(scores), "", dtype="U4")
    undecided = np.arange(len(scores))
    for cases, totals in enumerate(scores.cumsum(axis=1).T, 1):
        totals = totals[undecided]
        decisive = [total for total in np.unique(totals).tolist() if decides(total, cases)]
        if decisive:
            ends = np.isin(totals, decisive)
            verdicts[undecided[ends]] = np.where(totals[ends] / cases > gate, "pass", "fail")
            undecided = undecided[~ends]
    return verdicts


@pytest.mark.parametrize("gate", [0.5, 0.7, 0.8, 0.9, 0.95, 0.99])
def test_at_most_one_early_verdict_in_twenty_is_wrong(gate):
    """Exactly at the gate, any early verdict counts as wrong."""
    random = np.random.default_rng(0)
    runs = 1000
    cases = 1000
    decides = cache(lambda total, cases: stats.rules_out(gate, total, cases, gate, 0.95))
    for offset, wrong in ((0, {"pass", "fail"}), (-0.002, {"pass"}), (-0.02, {"pass"}), (0.002, {"fail"})):
        rate = gate + offset
        suite = np.arange(cases) < round(rate * cases)
        samples = {
            "fresh cases": random.random((runs, cases)) < rate,
            "a shuffled suite": random.permuted(np.tile(suite, (runs, 1)), axis=1),
            "two repeats": random.binomial(2, rate, (runs, cases)) / 2,
        }
        for name, sample in samples.items():
            share = np.isin(first_verdicts(sample, gate, decides), list(wrong)).mean()
            assert share <= 0.05, (name, offset)


def test_the_simulation_would_catch_peeking_at_a_wilson_interval():
    @cache
    def peek(total, cases):
        low, high = stats.wilson_interval(total / cases, cases, 0.95)
        return not low <= 0.8 <= high

    sample = np.random.default_rng(0).random((200, 1000)) < 0.8
    assert (first_verdicts(sample, 0.8, peek) != "").mean() > 0.3
