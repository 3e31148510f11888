"""A result as one self-contained HTML page."""

import base64
import hashlib
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from forge_lcdl._json import dumps
from forge_lcdl._text import one_line
from forge_lcdl.reporting import wording
from forge_lcdl.reporting.remarks import remarks
from forge_lcdl.reporting.terminal import hint_for
from forge_lcdl.verdicts.gates import stored_gate
from forge_lcdl.verdicts.metrics import LABEL_TASKS, arm_of, by_arm, cost_per_thousand, label_answers
from forge_lcdl.verdicts.naming import arm_name, percent
from forge_lcdl.verdicts.results import OUTCOMES, CaseResult, ModelSummary, SuiteResult

_ASSETS = Path(__file__).parent / "assets"
_NO_ANSWER = "(no valid answer)"
_MOST_UNEXPECTED_LABELS = 30
_MOST_MIX_UPS = 5
_MOST_OWN_LABELS = 200


def render_page(result: SuiteResult) -> Iterator[str]:
    """The page's text, in chunks. Its style, script and data are inline, so it fetches nothing."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "money": wording.money, "name": wording.model_name, "short": one_line}
    script = (_ASSETS / "page.js").read_text("utf-8")
    script_digest = hashlib.sha256(script.encode()).digest()
    return environment.get_template("page.html").generate(
        result=result,
        gate=stored_gate(result),
        headline=wording.headline(result),
        table=wording.model_table(result),
        remarks=list(remarks(result)),
        judged=[entry for entry in result.summary if entry.pass_rate is not None],
        costs=_cost_plot(result.summary),
        is_recorded=wording.is_recorded(result),
        matrices=_confusion_matrices(result),
        outcomes=_outcomes_seen(result.summary),
        cases=_cases(result),
        style=(_ASSETS / "page.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(script_digest).decode(),
    )


def _outcomes_seen(entries: Sequence[ModelSummary]) -> list[str]:
    totals: Counter[str] = Counter()
    for entry in entries:
        totals.update(entry.outcomes)
    return [outcome for outcome in OUTCOMES if totals[outcome]]


def _cost_plot(entries: Sequence[ModelSummary]) -> dict[str, Any] | None:
    """Each priced model's place, from 0 to 1, on an axis that is logarithmic where costs are far apart."""
    priced = []
    for entry in entries:
        cost = cost_per_thousand(entry)
        if cost is not None:
            priced.append((entry, cost))
    if not priced:
        return None
    low = min(cost for _, cost in priced)
    high = max(cost for _, cost in priced)
    is_log = low > 0 and high / low > 20
    ticks = _log_ticks(low, high) if is_log else _linear_ticks(high)

    def place(cost: float) -> float:
        if is_log:
            return math.log(cost / ticks[0], ticks[-1] / ticks[0])
        return cost / ticks[-1]

    return {
        "is_log": is_log,
        "ticks": [(tick, place(tick)) for tick in ticks],
        "points": [(entry, cost, place(cost)) for entry, cost in priced],
    }


def _log_ticks(low: float, high: float) -> list[float]:
    """The powers of ten that enclose the costs."""
    first = math.floor(math.log10(low))
    last = math.ceil(math.log10(high))
    return [10.0**power for power in range(first, last + 1)]


def _linear_ticks(high: float) -> list[float]:
    """Zero, and four round steps that reach the highest cost."""
    unit = 10.0 ** math.floor(math.log10(high / 4 or 1))
    round_steps = [unit * times for times in (1, 2, 5, 10)]
    step = next(step for step in round_steps if step * 4 >= high)
    return [step * number for number in range(5)]


def _confusion_matrices(result: SuiteResult) -> dict[str, dict[str, Any]]:
    """A matrix for each model whose answers are labels."""
    matrices = {}
    for arm, rows in by_arm(result.case_results).items():
        pairs = [(answer.expected, _label_text(answer.given)) for answer in label_answers(rows)]
        labels = {expected for expected, _ in pairs}
        is_too_large = len(labels) > _MOST_OWN_LABELS and rows[0].task_id not in LABEL_TASKS
        if pairs and not is_too_large:
            matrices[arm_name(*arm)] = _confusion_matrix(pairs)
    return matrices


def _confusion_matrix(pairs: Sequence[tuple[str, str]]) -> dict[str, Any]:
    counts = Counter(pairs)
    totals = Counter(expected for expected, _ in pairs)
    labels = sorted(totals)
    unexpected = Counter(given for _, given in pairs if given not in totals)
    extra_columns = [given for given, _ in unexpected.most_common(_MOST_UNEXPECTED_LABELS)]
    extra_columns.sort(key=lambda given: (given == _NO_ANSWER, given))
    mix_ups = [(expected, given, count) for (expected, given), count in counts.most_common() if expected != given]
    return {
        "expected": labels,
        "given": labels + extra_columns,
        "counts": counts,
        "totals": totals,
        "commonest": mix_ups[:_MOST_MIX_UPS],
    }


def _label_text(label: str | None) -> str:
    if label is None:
        return _NO_ANSWER
    return label


def _text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    return dumps(value)


def _fields(value: Any) -> str:
    """An object as a line for each field. An empty field is shown as JSON, so that it can be seen."""
    if isinstance(value, dict):
        return "\n".join(f"{key}: {_text(item) or dumps(item)}" for key, item in value.items())
    return _text(value)


def _cases(result: SuiteResult) -> dict[str, Any]:
    """The rows as data for the page's script, which shows a screenful at a time."""
    changes = _changes(result.summary)
    rows = []
    for row in result.case_results:
        change = changes.get((arm_name(*arm_of(row)), row.case_id), "")
        rows.append(_case(row, change))
    examples = {row.failure_kind: row for row in result.case_results if row.failure_kind}
    hints = {kind: hint_for(row) for kind, row in examples.items()}
    return {"rows": rows, "hints": hints}


def _changes(entries: Sequence[ModelSummary]) -> dict[tuple[str, str], str]:
    """How each case has changed since the baseline, by model and case id."""
    changes = {}
    for entry in entries:
        if not entry.baseline:
            continue
        for change in ("broke", "fixed", "edited"):
            for case_id in getattr(entry.baseline, change):
                changes[wording.model_name(entry), case_id] = change
    return changes


def _case(row: CaseResult, change: str) -> dict[str, str]:
    name = row.case_id
    if row.repeat != 1:
        name += f" (repeat {row.repeat})"
    reply = row.raw_output
    if reply is None:
        reply = row.output_summary
    return {
        "id": name,
        "where": row.location or "",
        "model": arm_name(*arm_of(row)),
        "outcome": row.outcome,
        "change": change,
        "input": _fields(row.input),
        "expected": _fields(row.expected),
        "reply": reply,
        "error": row.error or "",
        "kind": row.failure_kind or "",
    }
