"""Rank each model's labels, fields, slices and scores from the worst up, and count what it mixes up."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from forge_lcdl._util.json import dumps
from forge_lcdl._util.text import one_line
from forge_lcdl.verdicts.gates import WORST_FIRST
from forge_lcdl.verdicts.metrics import BREAKDOWNS, LABEL_TASKS, Breakdown, entries_with_rows
from forge_lcdl.verdicts.results import MISSES, CaseResult, ModelSummary, SuiteResult

_NO_ANSWER = {"invalid_output": "(invalid reply)", "gateway_error": "(gateway error)", "error": "(error)"}
_LARGEST_MATRIX = 12
_MOST_NAMES = 300


class Ranking(NamedTuple):
    metric: Breakdown
    estimates: list[tuple[str, Mapping[str, Any]]]


class Matrix(NamedTuple):
    expected: list[str]
    given: list[str]
    counts: Counter[tuple[str, str]]


class WeakSpots(NamedTuple):
    entry: ModelSummary
    rankings: list[Ranking]
    mix_ups: dict[tuple[str, str], int]  # This counts the model's misses by expected and given label, the most first.
    matrix: Matrix | None  # It is None where it would be too large to read.


def weak_spots(result: SuiteResult) -> list[WeakSpots]:
    """Find the weak spots of each model that has any figures, from the worst verdict to the best."""
    arms = entries_with_rows(result)
    found = []
    for entry, rows in sorted(arms, key=lambda arm: (WORST_FIRST.index(arm[0].verdict), arm[0].pass_rate or 0)):
        rankings = [_ranking(metric, entry) for metric in BREAKDOWNS if metric.of(entry)]
        labelled = [row for row in rows if row.label and (entry.labels or row.task_id in LABEL_TASKS)]
        misses = Counter(label_pair(row) for row in labelled if row.outcome in MISSES)
        if rankings or labelled:
            found.append(WeakSpots(entry, rankings, dict(misses.most_common(_MOST_NAMES)), _matrix(labelled)))
    return found


def label_pair(row: CaseResult) -> tuple[str, str]:
    """Name the label that a row expected and the one it gave. A matcher and a missing answer get names too."""
    assert row.label
    expected = row.label["expected"]
    if expected is None:
        matcher = row.expected
        if isinstance(matcher, dict):
            matcher = matcher.get(row.label["field"], matcher)
        expected = one_line(_matcher_text(matcher), 80)
    given = row.label["given"]
    if given is None:
        given = _NO_ANSWER.get(row.outcome, "(no label)")
    return expected, given


def _matcher_text(matcher: Any) -> str:
    if isinstance(matcher, dict) and matcher.keys() == {"$one_of"}:
        return f"(one of {', '.join(map(str, matcher['$one_of']))})"
    return dumps(matcher)


def _ranking(metric: Breakdown, entry: ModelSummary) -> Ranking:
    estimates = metric.of(entry)
    return Ranking(metric, [(name, estimates[name]) for name in metric.worst_first(estimates)[:_MOST_NAMES]])


def _matrix(rows: Sequence[CaseResult]) -> Matrix | None:
    counts = Counter(map(label_pair, rows))
    expected = sorted({label for label, _ in counts}, key=_in_brackets_last)
    plain = {row.label["expected"] for row in rows if row.label and row.label["expected"] is not None}
    given = sorted(plain | {label for _, label in counts}, key=_in_brackets_last)
    if not counts or max(len(expected), len(given)) > _LARGEST_MATRIX:
        return None
    return Matrix(expected, given, counts)


def _in_brackets_last(label: str) -> tuple[bool, str]:
    return label.startswith("("), label
