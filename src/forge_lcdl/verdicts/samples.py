"""The sample of judged rows that a person labels, and the key that ties each label to its output."""

import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

from forge_lcdl._json import digest
from forge_lcdl.verdicts.results import CaseResult

_KEY = re.compile(r"k-([0-9a-f]{6})-([0-9a-f]{6})-([0-9a-f]{6})-(\d{1,7})-([0-9a-f]{12})-([0-9a-f]{12})")


class SampleKey(NamedTuple):
    """Hashes, as a spreadsheet may change any id or text that it is given. Sheets hold them, so never change how."""

    suite: str
    arm: str
    population: str  # of all the rows that the sample was drawn from
    size: int  # of the sample, so that a deleted line is noticed
    trial: str
    output: str

    def __str__(self) -> str:
        return "-".join(["k", *map(str, self)])

    @classmethod
    def parse(cls, text: str) -> Self | None:
        found = _KEY.fullmatch(text)
        if not found:
            return None
        suite, arm, population, size, trial, output = found.groups()
        return cls(suite, arm, population, int(size), trial, output)


class HumanLabel(NamedTuple):
    key: SampleKey
    says_yes: bool | None  # None while the cell is empty


def suite_digest(suite_id: str) -> str:
    return digest(suite_id, 6)


def arm_digest(row: CaseResult) -> str:
    return digest([row.model_id, row.variant], 6)


def trial_digest(row: CaseResult) -> str:
    return digest([row.case_id, row.repeat], 12)


def output_digest(row: CaseResult) -> str:
    assert row.judge
    return str(row.judge["digest"][:12])


def population_digest(rows: Sequence[CaseResult]) -> str:
    return digest(sorted([trial_digest(row), output_digest(row)] for row in rows), 6)


def decided_by_judge(rows: Sequence[CaseResult]) -> list[CaseResult]:
    """The rows whose outcome would turn on a person's word, were it against the judge's."""
    return [row for row in rows if row.judge and row.judge["decides"]]


def draw_sample(suite_id: str, rows: Sequence[CaseResult], size: int, seed: int) -> list[tuple[SampleKey, CaseResult]]:
    """A random sample of one arm's judged rows, which depends on neither their outputs nor the judge's verdicts."""
    population = decided_by_judge(rows)
    shuffled = sorted(population, key=lambda row: hashlib.sha256(f"{seed}:{trial_digest(row)}".encode()).digest())
    drawn = shuffled[:size]
    shared = (population_digest(population), len(drawn))
    suite = suite_digest(suite_id)
    return [(SampleKey(suite, arm_digest(row), *shared, trial_digest(row), output_digest(row)), row) for row in drawn]
