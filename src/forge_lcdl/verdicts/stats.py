"""The statistics behind verdicts, as pure functions."""

import math
from collections.abc import Sequence
from statistics import NormalDist


def _z(confidence: float) -> float:
    return NormalDist().inv_cdf((1 + confidence) / 2)


def wilson_interval(rate: float, cases: int, confidence: float) -> tuple[float, float]:
    if not cases:
        return 0.0, 1.0
    weight = _z(confidence) ** 2 / cases
    centre = (rate + weight / 2) / (1 + weight)
    half = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    return (0.0 if rate == 0 else centre - half), (1.0 if rate == 1 else centre + half)


def cases_to_decide(rate: float, gate: float, confidence: float) -> int | None:
    """The number of cases at which the Wilson interval of this rate would clear the gate. None if it never would."""
    if math.isclose(rate, gate) or gate == 1:
        return None
    return math.ceil(_z(confidence) ** 2 * gate * (1 - gate) / (rate - gate) ** 2)


def sign_test(broke: int, fixed: int) -> float:
    """The exact chance of at least this many breaks among the changed cases, were breaks and fixes equally likely."""
    changed = broke + fixed
    ways = total = 1
    for count in range(fixed):
        ways = ways * (changed - count) // (count + 1)
        total += ways
    return total / (1 << changed)


def percentile(values: Sequence[float], share: float) -> float:
    """Interpolated between the two nearest values."""
    ordered = sorted(values)
    place = share * (len(ordered) - 1)
    low, high = ordered[math.floor(place)], ordered[math.ceil(place)]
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
    a, b = 0.5 + 2 * gate, 0.5 + 2 * (1 - gate)
    under_rate = (score * math.log(rate) if score else 0) + (misses * math.log1p(-rate) if misses else 0)
    return _log_beta(a + score, b + misses) - _log_beta(a, b) - under_rate >= -math.log1p(-confidence)


def anytime_interval(score: float, cases: int, gate: float, confidence: float) -> tuple[float, float]:
    """The true rates that `rules_out` leaves standing."""

    def edge(outer: float) -> float:
        inner = score / cases
        for _ in range(50):
            middle = (inner + outer) / 2
            inner, outer = (inner, middle) if rules_out(middle, score, cases, gate, confidence) else (middle, outer)
        return inner

    return edge(0.0), edge(1.0)
