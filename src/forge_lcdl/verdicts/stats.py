"""Compute the statistics behind verdicts, as pure functions."""

import math
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import count, islice
from statistics import NormalDist


@cache
def _z(confidence: float) -> float:
    return NormalDist().inv_cdf((1 + confidence) / 2)


def wilson_interval(rate: float, cases: int, confidence: float) -> tuple[float, float]:
    """Compute the Wilson score interval of a pass rate. With no cases it is all of 0 to 1."""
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
    """Count the cases at which this rate's Wilson interval would clear the gate. Returns None if it never would."""
    if math.isclose(rate, gate) or gate == 1:
        return None
    return math.ceil(_z(confidence) ** 2 * gate * (1 - gate) / (rate - gate) ** 2)


def binomial_cdf(passes: int, cases: int, rate: float) -> float:
    """Compute the chance of at most this many passes in `cases`, if this were the true rate."""
    if passes >= cases or rate == 0:
        return 1.0
    if rate == 1:
        return 0.0
    total = 0.0
    for hits in range(passes, -1, -1):
        misses = cases - hits
        log_ways = math.lgamma(cases + 1) - math.lgamma(hits + 1) - math.lgamma(misses + 1)
        chance = math.exp(log_ways + hits * math.log(rate) + misses * math.log1p(-rate))
        total += chance
        if hits < rate * cases and chance <= total * 1e-17:
            break  # The remaining terms are smaller still.
    return min(total, 1.0)


def sign_flip_test(changes: Sequence[int]) -> float:
    """Compute the exact chance of a total change this low, if each change were as likely a gain as a loss.

    A change is a case's passes now, minus its passes before. When all are 1 or -1, this is the one-sided sign test.
    """
    sizes = Counter(abs(change) for change in changes if change)
    gained = sum(change for change in changes if change > 0)
    # The sizes are fixed, so the sum is this low exactly when the gains are.
    ways = sum(islice(_ways_to_gain(sizes), gained + 1))
    return ways / (1 << sizes.total())


def _ways_to_gain(sizes: Mapping[int, int]) -> Iterator[int]:
    """Count the choices of signs that gain 0 passes in all, then 1, and so on. `sizes` counts the changes by size.

    These numbers are the convolution of the changes: the coefficients of the product of (1 + x**size) over them.
    Multiplying that out is too slow for thousands of cases, so each comes from those before it, by the product rule.
    """
    # For each size, keep the latest `size` coefficients of the product with one change of that size left out.
    without_one = {size: deque([0] * size) for size in sizes}
    ways = 1
    for gain in count(1):
        yield ways
        derivative = 0
        for size, latest in without_one.items():
            latest.append(ways - latest.popleft())
            derivative += sizes[size] * size * latest[0]
        ways = derivative // gain


def percentile(values: Sequence[float], share: float) -> float:
    """Find the value that this share of the values lie under, interpolating between the two nearest."""
    ordered = sorted(values)
    place = share * (len(ordered) - 1)
    low = ordered[math.floor(place)]
    high = ordered[math.ceil(place)]
    return low + (high - low) * (place % 1)


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


def log_mixture(score: float, cases: int, gate: float) -> float:
    """Average the chance of these results over true rates, as a logarithm. Rates near the gate weigh most."""
    a = 0.5 + 2 * gate
    b = 0.5 + 2 * (1 - gate)
    return _log_beta(a + score, b + cases - score) - _log_beta(a, b)


def rules_out(rate: float, score: float, cases: int, gate: float, confidence: float) -> bool:
    """Tell whether `score` passes in `cases` rule out this true rate. It may be asked after every case.

    The test is the beta-binomial mixture's likelihood ratio against `rate`. Under that rate it is a nonnegative
    supermartingale, so by Ville's inequality it ever reaches 1/alpha with a chance of at most alpha.
    """
    misses = cases - score
    if (rate == 0 and score > 0) or (rate == 1 and misses > 0):
        return True
    log_under_rate = 0.0
    if score:
        log_under_rate += score * math.log(rate)
    if misses:
        log_under_rate += misses * math.log1p(-rate)
    log_threshold = -math.log1p(-confidence)
    return log_mixture(score, cases, gate) - log_under_rate >= log_threshold


def anytime_interval(score: float, cases: int, gate: float, confidence: float) -> tuple[float, float]:
    """Find the range of true rates that `rules_out` leaves standing."""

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
