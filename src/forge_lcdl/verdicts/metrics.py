"""What one model's rows say, case by case. With repeats the unit is still the case."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from forge_lcdl.verdicts.results import CaseResult

_ANSWER_FIELDS = {"llm_boolean_gate": "yes", "llm_enum_route": "label"}
_MOST_LABELS = 200


def case_scores(rows: Iterable[CaseResult]) -> dict[str, float]:
    """Each case's share of passes."""
    passes, asked = Counter[str](), Counter[str]()
    for row in rows:
        asked[row.case_id] += 1
        passes[row.case_id] += row.ok
    return {case_id: passes[case_id] / times for case_id, times in asked.items()}


def by_model(rows: Iterable[CaseResult]) -> dict[str | None, list[CaseResult]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row.model_id].append(row)
    return dict(grouped)


def label_pairs(rows: Sequence[CaseResult]) -> list[tuple[str | bool, str | bool | None]]:
    """(expected, given) for each row, if the task has one label or yes/no answer. No valid answer is None."""
    tasks = {row.task_id for row in rows}
    fields = {key for row in rows if isinstance(row.expected, dict) for key in row.expected}
    known = _ANSWER_FIELDS.get(tasks.pop()) if len(tasks) == 1 else None
    if tasks or not (known or len(fields) == 1):
        return []
    field = known or fields.pop()

    def label(value: Any) -> str | bool | None:
        found = value.get(field) if isinstance(value, dict) else None
        return found if isinstance(found, str | bool) else None

    pairs = [
        (expected, expected if row.ok else label(row.output))
        for row in rows
        if (expected := label(row.expected)) is not None
    ]
    # In a user's own task, a field whose values hardly recur is free text, not a label.
    distinct = len({expected for expected, _ in pairs})
    return pairs if known or distinct <= min(max(len(pairs) / 2, 2), _MOST_LABELS) else []
