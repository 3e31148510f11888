"""Which of a suite's trials are taken, and in which order."""

import hashlib
from collections.abc import Collection, Sequence

from forge_lcdl._config import BenchmarkRunConfig
from forge_lcdl.engine.trial import Trial


def in_running_order(trials: Collection[Trial], config: BenchmarkRunConfig) -> list[Trial]:
    """A run that may stop early takes its cases in a random order. Any other takes them as they come."""
    if not config.may_stop_early:
        return list(trials)
    return sorted(trials, key=lambda trial: (_draw(trial.case.case_id, config.seed), trial.number))


def sampled(trials: Sequence[Trial], config: BenchmarkRunConfig) -> list[Trial]:
    """The trials of the cases that `sample` draws. Every arm gets the same cases."""
    if config.sample is None:
        return list(trials)
    case_ids = {trial.case.case_id for trial in trials}
    drawn = set(sorted(case_ids, key=lambda case_id: _draw(case_id, config.seed))[: config.sample])
    return [trial for trial in trials if trial.case.case_id in drawn]


def _draw(case_id: str, seed: int) -> bytes:
    """A case's place in the random order, which depends on the seed and its id alone."""
    return hashlib.sha256(f"{seed}:{case_id}".encode(errors="replace")).digest()
