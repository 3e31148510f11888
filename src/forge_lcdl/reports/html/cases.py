"""Turn the rows into data for the page's script, which only filters and shows them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from forge_lcdl._util.json import MISSING, dumps
from forge_lcdl._util.text import plural
from forge_lcdl.reports.changes import change_of
from forge_lcdl.reports.html.conversation import CALL_FIELDS, call_lines, conversation
from forge_lcdl.reports.html.packing import Values
from forge_lcdl.reports.html.weak_spots import label_pair
from forge_lcdl.reports.rerun import Rerun
from forge_lcdl.reports.terminal import hint_for, reply_is_just_the_output
from forge_lcdl.reports.wording import model_name, money, seconds
from forge_lcdl.suites.expect import is_matcher, member_of
from forge_lcdl.verdicts.metrics import by_case, entries_with_rows
from forge_lcdl.verdicts.naming import input_text
from forge_lcdl.verdicts.results import FAULTS, WHOLE, CaseResult, ModelSummary, SuiteResult

# An item is one case on one model, with a row for each repeat. These are their fields, in the order that they are
# written. Every value is a place in the list of values, so that what many share is in the page once.
_ITEM_FIELDS = ("id", "arm", "status", "lead", "share", "input", "location", "tags", "change", "before", "now", "marks")
_ROW_FIELDS = (
    *("outcome", "expected", "got", "error", "pair", "missed", "scores", "facts"),
    *("output", "calls", "toolCalls", "expectedCalls", "verdicts", "hint", "target", "flags", "rerunCost"),
)


def cases_data(result: SuiteResult) -> dict[str, Any]:
    """Pack the items, with those that broke first, and then faults, misses and passes."""
    values = Values()
    rerun = Rerun(result)
    items = []
    for entry, its_rows in entries_with_rows(result):
        changes = _changes(entry)
        for case_id, rows in by_case(its_rows).items():
            item = _item(entry, rows, changes.get(case_id, ""), result.texts)
            rank = (item["change"] != "broke", all(row.outcome not in FAULTS for row in rows), item["share"] == 1)
            packed_rows = [values.packed(_ROW_FIELDS, _row(row, result, rerun, values)) for row in rows]
            items.append((rank, [*values.packed(_ITEM_FIELDS, item), packed_rows]))
    items.sort(key=lambda ranked: ranked[0])
    return {
        "itemFields": _ITEM_FIELDS,
        "rowFields": _ROW_FIELDS,
        "callFields": CALL_FIELDS,
        "items": [item for _, item in items],
        "values": values.values,
    }


def _changes(entry: ModelSummary) -> dict[str, str]:
    kinds = ("broke", "fixed", "changed", "edited") if entry.baseline else ()
    return {case_id: change for change in kinds for case_id in getattr(entry.baseline, change)}


def _item(entry: ModelSummary, rows: Sequence[CaseResult], change: str, texts: Mapping[str, str]) -> dict[str, Any]:
    first = rows[0]
    passed = sum(row.ok for row in rows)
    shown = change_of(entry.baseline, rows, texts) if entry.baseline else None
    lead = shown.row if shown else min(rows, key=lambda row: row.ok)
    before = shown.before.text or "(nothing)" if shown else ""
    if shown and entry.baseline and (earlier := entry.baseline.before[first.case_id])["asked"] > 1:
        before += f"\n(passed {earlier['passed']} of {earlier['asked']})"
    return {
        "id": first.case_id,
        "arm": model_name(entry),
        "status": _status(rows),
        "lead": rows.index(lead),  # This repeat stands for the case.
        "share": passed / len(rows),
        "input": _input_text(first.input),
        "location": first.location or "",
        "tags": list(first.tags),
        "change": change,
        "before": before,
        "now": shown.now.text if shown else "",
        "marks": [shown.before.marks, shown.now.marks] if shown else [],
    }


def _status(rows: Sequence[CaseResult]) -> str:
    if len(rows) == 1:
        return rows[0].outcome.replace("_", " ")
    parts = [f"passed {sum(row.ok for row in rows)} of {len(rows)}"]
    faults = Counter(row.outcome for row in rows if row.outcome in FAULTS)
    parts += [plural(count, outcome.replace("_", " ")) for outcome, count in faults.items()]
    return ", ".join(parts)


def _row(row: CaseResult, result: SuiteResult, rerun: Rerun, values: Values) -> dict[str, Any]:
    got = _got(row)
    output = "" if row.output is None or reply_is_just_the_output(row) else _as_compared(row.output, None)
    return {
        "outcome": row.outcome,
        "expected": "" if row.expected is None else _expected_text(row.expected, row.output),
        "got": got,
        "error": row.error or "",
        "pair": label_pair(row) if row.label else None,
        "missed": [path for path, is_right in (row.fields or {}).items() if not is_right and path != WHOLE],
        "scores": row.scores,
        "facts": _facts(row),
        "output": "" if output == got else output,
        "calls": conversation(row, result.texts, values),
        "toolCalls": list(map(values.place_of, call_lines(row.tool_calls))),
        "expectedCalls": "" if row.expected_calls is None else dumps(row.expected_calls),
        "verdicts": [_verdict_text(verdict) for verdict in row.judge["verdicts"]] if row.judge else [],
        "hint": "\n".join(filter(None, [hint_for(row), *row.warnings])),
        "target": "" if row.ok else rerun.target(row),
        "flags": "" if row.ok else rerun.flags(row),
        "rerunCost": "" if row.ok else rerun.cost(row),
    }


def _got(row: CaseResult) -> str:
    if row.output is not None:
        return _as_compared(row.output, row.expected)
    # Without an output the summary is of the last text that came, which is no answer if a later call gave none.
    own_calls = [call for call in row.calls if call["role"] != "helper"]
    has_no_answer = row.outcome == "gateway_error" or (own_calls and not own_calls[-1].get("reply"))
    return "" if has_no_answer else row.output_summary


def _facts(row: CaseResult) -> str:
    facts = [plural(row.attempts, "request") if row.attempts > 1 and not row.calls else ""]
    if row.source != "fake" and row.raw_output is not None:
        facts.append(seconds(row.elapsed_seconds))
    if row.cost_usd is not None:
        facts.append(money(row.cost_usd))
    return ", ".join(filter(None, facts))


def _input_text(value: Any) -> str:
    if isinstance(value, dict):
        return input_text(value)
    return "" if value is None else str(value)


def _expected_text(expected: Any, output: Any) -> str:
    if isinstance(expected, dict) and expected and not is_matcher(expected):
        return "\n".join(f"{key}: {dumps(value)}" for key, value in expected.items())
    return expected if isinstance(expected, str) and isinstance(output, str) else dumps(expected)


def _as_compared(output: Any, expected: Any) -> str:
    """Show the expected fields of an output as JSON, so that "40" cannot be taken for 40."""
    if isinstance(output, dict) and isinstance(expected, dict) and expected and not is_matcher(expected):
        members = {key: member_of(output, key) for key in expected}
        return "\n".join(f"{key}: {'(missing)' if got is MISSING else dumps(got)}" for key, got in members.items())
    is_text_for_text = isinstance(output, str) and (
        expected is None or isinstance(expected, str) or is_matcher(expected)
    )
    return str(output) if is_text_for_text else dumps(output)


def _verdict_text(verdict: Mapping[str, Any]) -> str:
    subject = f"{verdict['path']}: " if verdict["path"] else ""
    return f"{subject}{verdict['rubric']}\n{'Yes' if verdict['pass'] else 'No'}. {verdict['reason']}"
