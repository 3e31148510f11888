"""A history names the falls that a person would see in its chart, and seldom any other."""

import random

import pytest

from forge_lcdl.verdicts.history import find_falls


def steady(*passes):
    """Give the scores of runs that pass these numbers of 100 cases, always the first ones."""
    return [[float(case < count) for case in range(100)] for count in passes]


def noisy(dice, broken=0, miss=0.5, shared=0.0):
    chance = dice.gauss(miss, shared)
    return [float(dice.random() >= chance) for _ in range(20)] + [0.0] * broken + [1.0] * (80 - broken)


@pytest.mark.parametrize(
    ("passes", "starts_and_recoveries"),
    [
        pytest.param([90], [], id="one run"),
        pytest.param([100] * 9, [], id="perfect"),
        pytest.param([0] * 9, [], id="hopeless"),
        pytest.param([95, 92], [], id="two close runs"),
        pytest.param([95, 75], [(1, None)], id="two distant runs"),
        pytest.param([95, 96, 80], [(2, None)], id="three runs"),
        pytest.param([100] * 40 + [99], [], id="one miss"),
        pytest.param([95, 94, 96] * 3 + [80], [(9, None)], id="the last run"),
        pytest.param([100] * 15 + [97] * 15, [(15, None)], id="a small fall that lasts"),
        pytest.param([70] * 6 + [90] * 6, [], id="a rise"),
        pytest.param([70] * 6 + [90] * 6 + [70] * 4, [(12, None)], id="a rise and a fall"),
        pytest.param([70] * 10 + [95] + [70] * 10, [], id="a lucky night"),
        pytest.param([90] * 10 + [40] + [90] * 10, [(10, 11)], id="a bad night"),
        pytest.param([100] * 20 + [90, 100], [(20, 21)], id="back since last night"),
        pytest.param([90] * 8 + [70] * 5 + [90] * 8, [(8, 13)], id="a recovery"),
        pytest.param([90] * 8 + [40] * 5 + [80] * 8, [(8, None)], id="a partial recovery"),
        pytest.param(([90] * 4 + [60] * 4) * 2, [(4, 8), (12, None)], id="a second fall"),
        pytest.param([90] * 6 + [70] * 6 + [50] * 6 + [70] * 6, [(6, None), (12, 18)], id="two steps down, one up"),
    ],
)
def test_falls_are_dated(passes, starts_and_recoveries):
    assert [(fall.start, fall.recovery) for fall in find_falls(steady(*passes))] == starts_and_recoveries


def test_a_fall_has_its_rates_and_its_cases():
    (fall,) = find_falls(steady(90, 90, 90, 70, 70))
    assert (fall.before, fall.after) == pytest.approx((0.9, 0.7))
    assert fall.cases == list(range(70, 90))
    assert 0 < fall.p_value < 0.05


@pytest.mark.parametrize("runs", [2, 4, 8, 20])
@pytest.mark.parametrize("noise", [{}, {"shared": 0.15}, {"miss": 0.01}], ids=["own", "shared", "rare"])
def test_an_unchanged_model_seldom_gets_a_false_alarm(runs, noise):
    dice = random.Random(0)
    alarms = sum(bool(find_falls([noisy(dice, **noise) for _ in range(runs)])) for _ in range(300))
    assert alarms <= 0.05 * 300


def test_a_fall_of_five_points_is_found_and_dated():
    dice = random.Random(0)
    found = [find_falls([noisy(dice, broken=5 * (run >= 17)) for run in range(30)]) for _ in range(100)]
    assert sum(any(abs(fall.start - 17) <= 1 and fall.recovery is None for fall in falls) for falls in found) >= 80


def test_a_recovery_is_seen_through_noise():
    dice = random.Random(0)
    found = [find_falls([noisy(dice, broken=10 * (10 <= run < 20)) for run in range(30)]) for _ in range(100)]
    assert sum(bool(falls) and all(fall.recovery for fall in falls) for falls in found) >= 90


def test_the_cases_that_broke_come_first_and_few_unsteady_ones_follow():
    dice = random.Random(0)
    (fall,) = find_falls([noisy(dice, broken=10 * (run >= 15)) for run in range(30)])
    assert fall.cases[:10] == list(range(20, 30))
    assert len(fall.cases) <= 12
