"""Results as lines for a terminal."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from forge_lcdl._files import shown
from forge_lcdl._text import one_line, plural, quote
from forge_lcdl.repair import failure_of, reduce_failure_to_repair
from forge_lcdl.reporting.wording import headline, model_table, remarks
from forge_lcdl.suites.model import BenchmarkSuite
from forge_lcdl.verdicts.results import CaseResult, SuiteResult

VERDICT_COLOURS = {"pass": "green", "fail": "red", "inconclusive": "yellow", "incomplete": "red"}
_MOST_REMARKS = 10


def summary_lines(result: SuiteResult, files: Iterable[Path] = ()) -> list[str]:
    """The closing summary. Its first line holds the verdict."""
    table = [[one_line(cell, 60) for cell in row] for row in model_table(result)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    said = list(remarks(result))
    # The footnote, which comes last, explains the table and so is never the line that goes.
    if len(said) > _MOST_REMARKS + 1:
        said[_MOST_REMARKS - 1 : -1] = [f"({plural(len(said) - _MOST_REMARKS, 'more remark')} in the report)"]
    lines += [one_line(line, 500) for line in said]
    if written := ", ".join(one_line(shown(path), 500) for path in files):
        lines.append(f"wrote {written}")
    return [
        f"{one_line(result.suite_id)}: {result.verdict.upper()} ({headline(result)})",
        *(f"  {line}" for line in lines),
    ]


def suite_lines(suites: Iterable[BenchmarkSuite]) -> list[str]:
    return [one_line(f"{suite.suite_id}: {suite.name} ({plural(len(suite.cases), 'case')})") for suite in suites]


def hint_for(row: CaseResult) -> str:
    return reduce_failure_to_repair(failure_of(row.failure_kind, row.error or "")).hint if row.failure_kind else ""


def failure_text(row: CaseResult, trace: Sequence[str] = ()) -> str:
    """A failed case, as a good assertion would tell it. `trace` holds the frames of the user's code."""
    asked = {"task": row.task_id, "model": row.model_id}
    facts = {
        "case": one_line(f"{row.case_id} at {row.location}" if row.location else row.case_id),
        "asked": one_line(", ".join(f"{name} {value}" for name, value in asked.items() if value)),
        "input": quote(row.input, 400) if row.input else None,
        "expected": None if row.expected is None else quote(row.expected, 400),
        "got": None if row.output is None else quote(row.output, 400),
        "reply": None if row.raw_output is None or _says_the_same(row) else quote(row.raw_output, 400),
        "try": hint_for(row),
    }
    lines = [f"  {name + ':':<10}{fact}" for name, fact in facts.items() if fact]
    return "\n".join([f"{row.outcome.replace('_', ' ')}: {row.error}", *lines, *(one_line(line) for line in trace)])


def _says_the_same(row: CaseResult) -> bool:
    return row.output is not None and "".join(quote(row.output, 4096).split()) == "".join(str(row.raw_output).split())
