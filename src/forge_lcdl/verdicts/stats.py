"""The statistics behind verdicts, as pure functions."""

import math
from collections.abc import Sequence
from statistics import NormalDist


def _z(confidence: float) -> float:
    return NormalDist().inv_cdf((1 + confidence) / 2)


def wilson_interval(rate: float, cases: int, confidence: float) -> tuple[float, float]:
    """The Wilson score interval of a pass rate. With no cases it is all of 0 to 1."""
    if not cases:
        return 0.0, 1.0
    weight = _z(confidence) ** 2 / cases
    centre = (rate + weight / 2) / (1 + weight)
    half = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    low = centre - half
    high = centre + half
    # Rounding would leave these ends a little off.
    if rate == 0:
        low = 0.0
    if rate == 1:
        high = 1.0
    return low, high


def cases_to_decide(rate: float, gate: float, confidence: float) -> int | None:
    """The number of cases at which the Wilson interval of this rate would clear the gate. None if it never would."""
    if math.isclose(rate, gate) or gate == 1:
        return None
    return math.ceil(_z(confidence) ** 2 * gate * (1 - gate) / (rate - gate) ** 2)


def sign_test(broke: int, fixed: int) -> float:
    """The exact chance of at least this many breaks among the changed cases, were breaks and fixes equally likely."""
    changed = broke + fixed
    # The sum of comb(changed, k) for k from 0 to `fixed`, with each term made from the last.
    ways = 1
    total = 1
    for count in range(fixed):
        ways = ways * (changed - count) // (count + 1)
        total += ways
    return total / (1 << changed)


def percentile(values: Sequence[float], share: float) -> float:
    """The value that this share of the values lie under, interpolated between the two nearest."""
    ordered = sorted(values)
    place = share * (len(ordered) - 1)
    low = ordered[math.floor(place)]
    high = ordered[math.ceil(place)]
    return low + (high - low) * (place % 1)


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


def rules_out(rate: float, score: float, cases: int, gate: float, confidence: float) -> bool:
    """Whether `score` passes in `cases` rule out this true rate, by a test that may be looked at after every case.

    The test is the beta-binomial mixture's likelihood ratio against `rate`. Under that rate it is a nonnegative
    supermartingale, so by Ville's inequality it ever reaches 1/alpha with a chance of at most alpha. The prior leans
    toward the gate, where the rates that are hard to tell apart lie.
    """
    misses = cases - score
    if (rate == 0 and score > 0) or (rate == 1 and misses > 0):
        return True
    a = 0.5 + 2 * gate
    b = 0.5 + 2 * (1 - gate)
    log_under_mixture = _log_beta(a + score, b + misses) - _log_beta(a, b)
    log_under_rate = 0.0
    if score:
        log_under_rate += score * math.log(rate)
    if misses:
        log_under_rate += misses * math.log1p(-rate)
    log_threshold = -math.log1p(-confidence)
    return log_under_mixture - log_under_rate >= log_threshold


def anytime_interval(score: float, cases: int, gate: float, confidence: float) -> tuple[float, float]:
    """The true rates that `rules_out` leaves standing."""

    def edge(outer: float) -> float:
        """Bisect between the observed rate and `outer`."""
        inner = score / cases
        for _ in range(50):
            middle = (inner + outer) / 2
            if rules_out(middle, score, cases, gate, confidence):
                outer = middle
            else:
                inner = middle
        return inner

    return edge(0.0), edge(1.0)
