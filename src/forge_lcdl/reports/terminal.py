"""Write results as lines for a terminal."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from forge_lcdl._util.files import display_path
from forge_lcdl._util.json import canonical, loads
from forge_lcdl._util.text import one_line, plural, quote
from forge_lcdl.core.failures import failure_of, reduce_failure_to_repair
from forge_lcdl.reports.wording import headline, model_table, remarks, spending, verdict_word
from forge_lcdl.suites.model import BenchmarkSuite
from forge_lcdl.verdicts.gates import WORST_FIRST
from forge_lcdl.verdicts.metrics import known_total
from forge_lcdl.verdicts.results import CaseResult, SuiteResult

VERDICT_COLOURS = {"pass": "green", "fail": "red", "inconclusive": "yellow", "incomplete": "red"}
_MOST_REMARKS = 10
_SAME_FOR_MANY = ("replay_miss", "no_reply", "bad_config", "not_saved")


def summary_lines(result: SuiteResult, files: Iterable[Path] = ()) -> list[str]:
    """Write the closing summary. Its first line holds the verdict, and its last names the `files` written."""
    details = _table_lines(model_table(result)) + [one_line(line, 700) for line in remarks(result, _MOST_REMARKS)]
    written = ", ".join(one_line(display_path(path), 500) for path in files)
    if written:
        details.append(f"wrote {written}")
    title = f"{one_line(result.suite_id)}: {verdict_word(result).upper()} ({headline(result)})"
    return [title] + [f"  {line}" for line in details]


def totals_line(results: Sequence[SuiteResult]) -> str:
    """Write the last line of a run, which stands for all its suites."""
    verdicts = Counter(result.verdict for result in results)
    counts = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in WORST_FIRST if verdicts[verdict])
    rows = [row for result in results for row in result.case_results]
    line = f"{plural(len(results), 'suite')}: {counts}; {sum(row.ok for row in rows):,} of {len(rows):,} passed"
    bills = [result.spent for result in results if result.spent and result.spent["calls"]]
    if bills:
        line += f"; {spending(sum(bill['calls'] for bill in bills), known_total([bill['cost_usd'] for bill in bills]))}"
    return line


def shared_cause(row: CaseResult) -> tuple[str | None, ...] | None:
    """Return a key that is equal for rows that failed for one reason outside their cases, such as a new prompt."""
    if row.failure_kind in _SAME_FOR_MANY or row.outcome == "gateway_error":
        return row.failure_kind, row.error
    return None


def _table_lines(table: Sequence[Sequence[str]]) -> list[str]:
    columns = []
    for column in zip(*table, strict=True):
        cells = [one_line(cell, 60) for cell in column]
        width = max(len(cell) for cell in cells)
        columns.append([cell.ljust(width) for cell in cells])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def suite_lines(suites: Iterable[BenchmarkSuite]) -> list[str]:
    """Write a line for each suite, with its id, its name and its number of cases."""
    lines = []
    for suite in suites:
        size = plural(len(suite.cases), "case")
        if suite.dataset:  # A dataset is read only when the suite runs, so its size is not known here.
            size = f"{size} and a dataset" if suite.cases else "a dataset"
        lines.append(one_line(f"{suite.suite_id}: {suite.name} ({size})"))
    return lines


def hint_for(row: CaseResult) -> str:
    """Suggest what to try for this row's kind of failure. Returns "" for a row that has none."""
    if not row.failure_kind:
        return ""
    failure = failure_of(row.failure_kind, row.error or "")
    return reduce_failure_to_repair(failure).hint


def failure_text(row: CaseResult, trace: Sequence[str] = ()) -> str:
    """Describe a failed case as a good assertion would. `trace` holds the frames of the user's code."""
    outcome = row.outcome.replace("_", " ")
    lines = [f"{outcome}: {row.error}"]
    for name, fact in _facts(row).items():
        if fact:
            label = f"{name}:"
            lines.append(f"  {label:<10}{fact}")
    lines.extend(one_line(line) for line in trace)
    return "\n".join(lines)


def _facts(row: CaseResult) -> dict[str, str]:
    case = f"{row.case_id} at {row.location}" if row.location else row.case_id
    asked = {"task": row.task_id, "model": row.model_id, "variant": row.variant}
    values = {
        "input": row.input or None,
        "expected": row.expected,
        "got": row.output,
        "called": row.tool_calls or None,
        "reply": None if reply_is_just_the_output(row) else row.raw_output,
    }
    return {
        "case": one_line(case),
        "asked": one_line(", ".join(f"{kind} {name}" for kind, name in asked.items() if name)),
        **{name: quote(value, 400) for name, value in values.items() if value is not None},
        "try": hint_for(row),
    }


def reply_is_just_the_output(row: CaseResult) -> bool:
    if row.output is None:
        return False
    try:
        return row.raw_output == row.output or canonical(loads(str(row.raw_output))) == canonical(row.output)
    except ValueError:
        return False
