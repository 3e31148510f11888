"""What one model's rows say, case by case. With repeats the unit is still the case."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from forge_lcdl.verdicts.results import CaseResult

_ANSWER_FIELDS = {"llm_boolean_gate": "yes", "llm_enum_route": "label"}
_MOST_LABELS = 200


def case_scores(rows: Iterable[CaseResult]) -> dict[str, float]:
    """Each case's share of passes."""
    passes: Counter[str] = Counter()
    asked: Counter[str] = Counter()
    for row in rows:
        asked[row.case_id] += 1
        passes[row.case_id] += row.ok
    return {case_id: passes[case_id] / times for case_id, times in asked.items()}


def by_model(rows: Iterable[CaseResult]) -> dict[str | None, list[CaseResult]]:
    """The rows of each model, with the models in the order of their first row."""
    grouped = defaultdict(list)
    for row in rows:
        grouped[row.model_id].append(row)
    return dict(grouped)


def label_pairs(rows: Sequence[CaseResult]) -> list[tuple[str | bool, str | bool | None]]:
    """(expected, given) for each row, if the task has one label or yes/no answer. No valid answer is None."""
    tasks = {row.task_id for row in rows}
    if len(tasks) != 1:
        return []
    task_id = tasks.pop()
    field = _ANSWER_FIELDS.get(task_id) or _only_expected_field(rows)
    if field is None:
        return []

    pairs: list[tuple[str | bool, str | bool | None]] = []
    for row in rows:
        expected = _label(row.expected, field)
        if expected is None:
            continue
        if row.ok:
            pairs.append((expected, expected))
        else:
            pairs.append((expected, _label(row.output, field)))

    if task_id not in _ANSWER_FIELDS and _is_free_text([expected for expected, _ in pairs]):
        return []
    return pairs


def _only_expected_field(rows: Sequence[CaseResult]) -> str | None:
    fields: set[str] = set()
    for row in rows:
        if isinstance(row.expected, dict):
            fields.update(row.expected)
    if len(fields) != 1:
        return None
    return fields.pop()


def _label(answer: Any, field: str) -> str | bool | None:
    if not isinstance(answer, dict):
        return None
    value = answer.get(field)
    if isinstance(value, str | bool):
        return value
    return None


def _is_free_text(values: Sequence[str | bool]) -> bool:
    """In a user's own task, a field whose values hardly recur is free text, not a label."""
    distinct = len(set(values))
    return distinct > _MOST_LABELS or distinct > max(len(values) / 2, 2)
