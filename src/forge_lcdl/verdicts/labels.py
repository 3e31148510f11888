"""Work out an entry's `judge`: its cost, how often people agree with it, and the pass rate that their labels imply."""

import hashlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from forge_lcdl._util.json import digest
from forge_lcdl._util.text import plural
from forge_lcdl.verdicts.metrics import known_total
from forge_lcdl.verdicts.results import CaseResult
from forge_lcdl.verdicts.stats import wilson_interval

_KEY = re.compile(r"k-([0-9a-f]{6})-([0-9a-f]{6})-([0-9a-f]{6})-(\d{1,7})-([0-9a-f]{12})-([0-9a-f]{12})")


class SampleKey(NamedTuple):
    """Identifies one line of a label sheet by hashes, since a spreadsheet may change any id or text.

    People keep their sheets, so the way that these are computed must never change. `population` hashes all the rows
    that the sample was drawn from, and `size` counts the sample, so that a deleted line is noticed.
    """

    suite: str
    arm: str
    population: str
    size: int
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
    """One line of a label sheet. `says_yes` is None while its cell is empty."""

    key: SampleKey
    says_yes: bool | None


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
    """Select the rows whose outcome would change if a person overruled the judge."""
    return [row for row in rows if row.judge and row.judge["decides"]]


def draw_sample(suite_id: str, rows: Sequence[CaseResult], size: int, seed: int) -> list[tuple[SampleKey, CaseResult]]:
    """Draw a random sample of one arm's judged rows. Neither their outputs nor their verdicts affect the draw."""
    population = decided_by_judge(rows)
    shuffled = sorted(population, key=lambda row: hashlib.sha256(f"{seed}:{trial_digest(row)}".encode()).digest())
    drawn = shuffled[:size]
    shared = (population_digest(population), len(drawn))
    suite = suite_digest(suite_id)
    return [(SampleKey(suite, arm_digest(row), *shared, trial_digest(row), output_digest(row)), row) for row in drawn]


class Estimate(NamedTuple):
    rate: float
    low: float
    high: float


def estimate_of(passes: Sequence[tuple[str, bool]], confidence: float) -> Estimate:
    """Estimate a rate from each row's case id and result. With no rows it is 0, so that nothing passes unseen."""
    if not passes:
        return Estimate(0.0, 0.0, 1.0)
    rate = sum(passed for _, passed in passes) / len(passes)
    return Estimate(rate, *wilson_interval(rate, len({case_id for case_id, _ in passes}), confidence))


def mix(share: Estimate, within: Estimate, outside: Estimate) -> Estimate:
    """Combine the rates within and outside a share of the cases into one. The three errors add as squares."""
    q = share.rate
    rate = q * within.rate + (1 - q) * outside.rate
    gap = within.rate - outside.rate
    worse_share, better_share = share.low, share.high
    if gap < 0:
        worse_share, better_share = better_share, worse_share
    down = math.hypot(q * (within.rate - within.low), (1 - q) * (outside.rate - outside.low), gap * (q - worse_share))
    up = math.hypot(q * (within.high - within.rate), (1 - q) * (outside.high - outside.rate), gap * (better_share - q))
    return Estimate(rate, max(rate - down, 0.0), min(rate + up, 1.0))


_FEWEST_LABELS = 30
_HOW_TO_LABEL = "`forge-lcdl label REPORT --sample 60 --out FILE` draws a sample from this run's --lcdl-out"


def judge_figures(
    rows: Sequence[CaseResult], labels: Mapping[str, bool | None] | None, confidence: float
) -> dict[str, Any] | None:
    """Work out the figures of one arm's judge.

    `labels` maps the keys of the suite's sheet, for all arms, to people's answers. It is None if there is no sheet.
    """
    judged = [row.judge for row in rows if row.judge]
    if not judged:
        return None
    figures = {
        "model_id": judged[0]["model_id"],
        "cost_usd": known_total([judge["cost_usd"] for judge in judged]),
        "labelled": 0,
        "agreement": None,
        "corrected_rate": None,
        "interval": None,
        "uncorrected_because": None,
    }
    population = decided_by_judge(rows)
    if labels is None or not population:  # With no population, every row failed for another reason.
        return figures
    parsed = [(SampleKey.parse(key), says_yes) for key, says_yes in labels.items()]
    arm = arm_digest(rows[0])
    own_labels = [HumanLabel(key, says_yes) for key, says_yes in parsed if key and key.arm == arm]
    row_of = {trial_digest(row): row for row in population}
    problem = next(_problems(own_labels, row_of), None)
    if problem:
        return {**figures, "uncorrected_because": problem}

    labelled = [(row_of[label.key.trial], bool(label.says_yes)) for label in own_labels]
    corrected = _corrected_rate(rows, population, labelled, confidence)
    figures["labelled"] = len(labelled)
    figures["agreement"] = sum(row.ok == says_yes for row, says_yes in labelled) / len(labelled)
    figures["corrected_rate"] = corrected.rate
    figures["interval"] = [corrected.low, corrected.high]
    return figures


def _problems(labels: Sequence[HumanLabel], row_of: dict[str, CaseResult]) -> Iterator[str]:
    """Give the reasons why these labels cannot correct this run. Using only the good ones would bias the sample."""
    afresh = f"so label afresh: {_HOW_TO_LABEL}"
    if any(row.ok != _is_approved(row) for row in row_of.values()):
        yield "a test passed against the judge's verdict; write that as lcdl_case.expect(text, {'$not': {'$judge': …}})"
    if not labels:
        yield f"the sheet has no sample of this model's outputs, {afresh}"
    absent = [label for label in labels if label.key.trial not in row_of]
    if absent:
        yield f"this run did not judge {plural(len(absent), 'sampled output')}: run the whole suite, or label afresh"
    changed = [label for label in labels if label.key.output != output_digest(row_of[label.key.trial])]
    if changed:
        yield f"{len(changed):,} of {plural(len(labels), 'sampled output')} changed, or the rubric did, {afresh}"
    size = labels[0].key.size
    unlabelled = size - sum(label.says_yes is not None for label in labels)
    if unlabelled:
        yield f"no label for {unlabelled:,} of {plural(size, 'sampled output')}; each needs its line, with yes or no"
    if len(labels) < min(_FEWEST_LABELS, len(row_of)):
        too_few = f"{plural(len(labels), 'label')} cannot stand for {len(row_of):,} outputs"
        yield f"{too_few}; draw at least {_FEWEST_LABELS}, or all"
    if labels[0].key.population != population_digest(list(row_of.values())):
        yield f"outputs outside the sample were added or changed, {afresh}"


def _is_approved(row: CaseResult) -> bool:
    assert row.judge
    return all(verdict["pass"] == verdict["wanted"] for verdict in row.judge["verdicts"])


def _corrected_rate(
    rows: Sequence[CaseResult],
    population: Sequence[CaseResult],
    labelled: Sequence[tuple[CaseResult, bool]],
    confidence: float,
) -> Estimate:
    judges_rate = estimate_of([(row.case_id, row.ok) for row in population], confidence)
    where_passed = estimate_of([(row.case_id, says_yes) for row, says_yes in labelled if row.ok], confidence)
    where_failed = estimate_of([(row.case_id, says_yes) for row, says_yes in labelled if not row.ok], confidence)
    among_judged = mix(judges_rate, where_passed, where_failed)
    if len(population) == len(rows):
        return among_judged
    # The other rows passed or failed without the judge, and stay as they are.
    judged = {(row.case_id, row.repeat) for row in population}
    share_judged = estimate_of([(row.case_id, (row.case_id, row.repeat) in judged) for row in rows], confidence)
    others = [(row.case_id, row.ok) for row in rows if (row.case_id, row.repeat) not in judged]
    return mix(share_judged, among_judged, estimate_of(others, confidence))
