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
from forge_lcdl.reporting.json_file import stored_gate
from forge_lcdl.reporting.terminal import hint_for
from forge_lcdl.verdicts.gates import percent
from forge_lcdl.verdicts.metrics import by_model, label_pairs
from forge_lcdl.verdicts.results import OUTCOMES, CaseResult, ModelSummary, SuiteResult
from forge_lcdl.verdicts.summary import cost_per_thousand

_ASSETS = Path(__file__).parent / "assets"
_NO_ANSWER = "(no valid answer)"


def render_page(result: SuiteResult) -> Iterator[str]:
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
    matrices = {name: _confusion(rows) for name, rows in by_model(result.case_results).items()}
    return environment.get_template("page.html").generate(
        result=result,
        gate=stored_gate(result),
        headline=wording.headline(result),
        table=wording.model_table(result),
        remarks=list(wording.remarks(result)),
        judged=[entry for entry in result.summary if entry.pass_rate is not None],
        costs=_cost_plot(result.summary),
        is_recorded=wording.is_recorded(result),
        matrices={name: matrix for name, matrix in matrices.items() if matrix},
        outcomes=[name for name in OUTCOMES if any(entry.outcomes.get(name) for entry in result.summary)],
        cases=_cases(result),
        style=(_ASSETS / "page.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _cost_plot(entries: Sequence[ModelSummary]) -> dict[str, Any] | None:
    """Each priced model's place, from 0 to 1, on an axis that is logarithmic where costs are far apart."""
    priced = [(entry, cost) for entry in entries if (cost := cost_per_thousand(entry)) is not None]
    if not priced:
        return None
    low, high = min(cost for _, cost in priced), max(cost for _, cost in priced)
    if is_log := low > 0 and high / low > 20:
        first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
        ticks = [10.0**power for power in range(first, last + 1)]
    else:
        unit = 10.0 ** math.floor(math.log10(high / 4 or 1))
        step = next(unit * times for times in (1, 2, 5, 10) if unit * times * 4 >= high)
        ticks = [step * number for number in range(5)]

    def place(cost: float) -> float:
        return math.log(cost / ticks[0], ticks[-1] / ticks[0]) if is_log else cost / ticks[-1]

    return {
        "is_log": is_log,
        "ticks": [(tick, place(tick)) for tick in ticks],
        "points": [(entry, cost, place(cost)) for entry, cost in priced],
    }


def _confusion(rows: Sequence[CaseResult]) -> dict[str, Any] | None:
    pairs = [(_text(wanted), _NO_ANSWER if got is None else _text(got)) for wanted, got in label_pairs(rows)]
    if not pairs:
        return None
    counts, totals = Counter(pairs), Counter(wanted for wanted, _ in pairs)
    expected = sorted(totals)
    others = [got for got, _ in Counter(got for _, got in pairs if got not in totals).most_common(30)]
    return {
        "expected": expected,
        "given": [*expected, *sorted(others, key=lambda got: (got == _NO_ANSWER, got))],
        "counts": counts,
        "totals": totals,
        "commonest": [(*pair, count) for pair, count in counts.most_common() if pair[0] != pair[1]][:5],
    }


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else dumps(value)


def _fields(value: Any) -> str:
    if isinstance(value, dict):
        return "\n".join(f"{key}: {_text(item) or dumps(item)}" for key, item in value.items())
    return _text(value)


def _cases(result: SuiteResult) -> dict[str, Any]:
    """The rows as data for the page's script, which shows a screenful at a time."""
    changes = {
        (entry.model_id, case_id): change
        for entry in result.summary
        for change in (("broke", "fixed", "edited") if entry.baseline else ())
        for case_id in getattr(entry.baseline, change)
    }
    rows = [
        {
            "id": row.case_id if row.repeat == 1 else f"{row.case_id} (repeat {row.repeat})",
            "where": row.location or "",
            "model": row.model_id or "",
            "outcome": row.outcome,
            "change": changes.get((row.model_id, row.case_id), ""),
            "input": _fields(row.input),
            "expected": _fields(row.expected),
            "reply": row.output_summary if row.raw_output is None else row.raw_output,
            "error": row.error or "",
            "kind": row.failure_kind or "",
        }
        for row in result.case_results
    ]
    examples = {row.failure_kind: row for row in result.case_results if row.failure_kind}
    return {"rows": rows, "hints": {kind: hint_for(row) for kind, row in examples.items()}}
