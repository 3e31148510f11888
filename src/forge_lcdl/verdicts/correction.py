"""A pass rate corrected for its judge's errors, by people's labels of a sample."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from forge_lcdl.verdicts.stats import wilson_interval


class Estimate(NamedTuple):
    rate: float
    low: float
    high: float


def estimate(rate: float, cases: int, confidence: float) -> Estimate:
    return Estimate(rate, *wilson_interval(rate, cases, confidence))


def estimate_of(passes: Sequence[tuple[str, bool]], confidence: float) -> Estimate:
    """From each row's case id and result. With no rows the rate is 0, so that nothing passes unseen."""
    if not passes:
        return Estimate(0.0, 0.0, 1.0)
    rate = sum(passed for _, passed in passes) / len(passes)
    return estimate(rate, len({case_id for case_id, _ in passes}), confidence)


def mix(share: Estimate, within: Estimate, outside: Estimate) -> Estimate:
    """The rate over all cases, from its rates within and outside a share of them. The three errors add as squares."""
    q = share.rate
    rate = q * within.rate + (1 - q) * outside.rate
    gap = within.rate - outside.rate
    worse_share, better_share = share.low, share.high
    if gap < 0:
        worse_share, better_share = better_share, worse_share
    down = math.hypot(q * (within.rate - within.low), (1 - q) * (outside.rate - outside.low), gap * (q - worse_share))
    up = math.hypot(q * (within.high - within.rate), (1 - q) * (outside.high - outside.rate), gap * (better_share - q))
    return Estimate(rate, max(rate - down, 0.0), min(rate + up, 1.0))
