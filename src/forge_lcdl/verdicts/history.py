"""Find where a model's pass rate fell over a series of runs. docs/STATISTICS.md describes the test and measures it."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import add
from statistics import fmean, pstdev
from typing import NamedTuple

from forge_lcdl.verdicts.gates import SIGNIFICANCE

# Scores have a row for each run, oldest first, and in it each case's share of passes.
Scores = Sequence[Sequence[float]]

# A few runs cannot show how much runs differ by chance. So the test starts from a guess, which weighs as much as this
# many runs: that they differ as much as their cases' changes imply, and by no less than this share of the cases.
_GUESSED_RUNS = 4
_GUESSED_NOISE = 0.03
# A level is taken at its word once it has lasted this many runs.
_LASTING = 3


class Fall(NamedTuple):
    """A step down in the pass rate that chance does not explain. Runs and cases go by their places in the scores."""

    start: int
    before: float
    after: float
    p_value: float
    cases: list[int]  # These fail more since, the worst first.
    recovery: int | None  # This is the first run that was back at the earlier level.


def find_falls(scores: Scores) -> list[Fall]:
    """Cut the runs into levels, and list each step down from one to the next."""
    rates = [fmean(row) for row in scores]
    steps = dict(_steps(scores, 0))
    levels = [slice(*ends) for ends in pairwise([0, *steps, len(scores)])]
    falls = []
    for place, (old, new) in enumerate(pairwise(levels)):
        before, after = fmean(rates[old]), fmean(rates[new])
        # Coming down from a lucky night or two, to where the model was before them, is no fall.
        was_luck = place > 0 and len(rates[old]) < _LASTING and _is_back(rates[levels[place - 1]], rates[new], before)
        if before - after > 1e-9 and not (was_luck and fmean(rates[levels[place - 1]]) < before):
            back = (level.start for level in levels[place + 2 :] if _is_back(rates[old], rates[level], after))
            recovery = next(back, None) or _late_recovery(rates, new.start, before, after)
            cases = _worse_cases(scores[old], scores[new])
            falls.append(Fall(new.start, before, after, steps[new.start], cases, recovery))
    return falls


def _steps(scores: Scores, offset: int) -> Iterator[tuple[int, float]]:
    """Yield the first run of each new level with its p-value, by cutting at the clearest step and searching each side.

    Two steps can hide each other, as a fall and its recovery do. So every stretch from the first run, and every stretch
    to the last, is searched too. These stretches are many, and their p-values pay for that.
    """
    count = len(scores)
    if count < 2:
        return
    *from_first, whole = _clearest_steps(scores)
    to_last = [(p_value, count - split) for p_value, split in _clearest_steps(scores[:0:-1])]
    stretches = from_first + to_last
    p_value, split = min([whole, *((p_value * 2 * len(stretches), split) for p_value, split in stretches)])
    if p_value < SIGNIFICANCE:
        yield from _steps(scores[:split], offset)
        yield offset + split, p_value
        yield from _steps(scores[split:], offset + split)


def _clearest_steps(scores: Scores) -> Iterator[tuple[float, int]]:
    """Yield the p-value and the place of the clearest step, up or down, in the first 2 runs, the first 3, and so on."""
    by_case = [0.0] * len(scores[0])
    passes = [0.0]  # This holds the passes of the first 0 runs, the first 1, and so on.
    case_squares = run_squares = 0.0
    for count, row in enumerate(scores, 1):
        by_case = list(map(add, by_case, row))
        passes.append(passes[-1] + sum(row))
        case_squares += math.hypot(*row) ** 2
        run_squares += sum(row) ** 2
        if count < 2:
            continue
        mean = passes[-1] / count
        explained, split = max(((passes[k] - k * mean) ** 2 * count / (k * (count - k)), k) for k in range(1, count))
        unexplained = run_squares - count * mean**2 - explained
        case_variance = (case_squares - math.hypot(*by_case) ** 2 / count) / (count - 1)
        guess = max(case_variance, (_GUESSED_NOISE * len(row)) ** 2)
        freedom = count - 2 + _GUESSED_RUNS
        # The guess may raise the noise that the runs show, but never lower it.
        variance = max((unexplained + _GUESSED_RUNS * guess) / freedom, unexplained / max(count - 2, 1))
        # One pass is forgiven, or else a single miss of a model that seldom misses would count as a step.
        excess = max(abs(passes[split] - split * mean) - 1, 0)
        t = excess / math.sqrt(variance * split * (count - split) / count)
        yield (count - 1) * _student_tail(t, freedom), split


def _student_tail(t: float, freedom: int) -> float:
    """Compute the chance that Student's t is at least this large, by Wallace's approximation."""
    z = (8 * freedom + 1) / (8 * freedom + 3) * math.sqrt(freedom * math.log1p(t**2 / freedom))
    return math.erfc(z / math.sqrt(2)) / 2


def _is_back(earlier: Sequence[float], later: Sequence[float], between: float) -> bool:
    """Tell whether the later rates are as good as the earlier within noise, and nearer to them than to `between`."""
    noise = max(pstdev(earlier), pstdev(later), 0.01) * math.sqrt(1 / len(earlier) + 1 / len(later))
    return fmean(earlier) - fmean(later) <= min(2.5 * noise, abs(fmean(earlier) - between) / 2)


def _late_recovery(rates: Sequence[float], start: int, before: float, after: float) -> int | None:
    """Find a recovery too recent to be a level: the latest runs are all back, and have lasted or match the bad ones."""
    bar = before - min((before - after) / 4, _GUESSED_NOISE)
    back = 1 + max(place for place in range(start, len(rates)) if rates[place] < bar)
    return back if len(rates) - back >= min(_LASTING, back - start) else None


def _worse_cases(old: Scores, new: Scores) -> list[int]:
    """Rank the cases by their loss. Half of the unsteady ones lose a little by chance, so only clear losses count."""
    losses, z_scores = {}, {}
    for case, (before, after) in enumerate(zip(zip(*old, strict=True), zip(*new, strict=True), strict=True)):
        loss, rate = fmean(before) - fmean(after), fmean(before + after)
        if loss > 0:
            losses[case] = loss
            z_scores[case] = loss / math.sqrt(rate * (1 - rate) * (1 / len(old) + 1 / len(new)))
    # With a few runs no case's loss is clear, so the clearest are kept.
    least = min(2, max(z_scores.values()) / 2)
    return sorted((case for case in losses if z_scores[case] >= least), key=lambda case: -losses[case])
