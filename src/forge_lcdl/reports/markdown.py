"""Write a result as Markdown that is short enough for a pull request's comment."""

from collections.abc import Sequence

from forge_lcdl._util.text import markdown_text, quote
from forge_lcdl.reports.wording import headline, model_table, remarks
from forge_lcdl.verdicts.metrics import arm_of
from forge_lcdl.verdicts.naming import arm_name
from forge_lcdl.verdicts.results import SuiteResult

_MOST_FAILURES = 20
_MOST_REMARKS = 40


def render_markdown(result: SuiteResult) -> str:
    """Render the verdict, the table of models, the remarks and the first rows that did not pass."""
    title = result.suite_name
    if result.suite_name != result.suite_id:
        title += f" ({result.suite_id})"
    blocks = [
        f"## {result.verdict.upper()}: {markdown_text(title)}",
        f"{headline(result)}.",
        markdown_table(model_table(result)),
        "\n".join(f"- {markdown_text(remark, 700)}" for remark in remarks(result, _MOST_REMARKS)),
        *_failure_blocks(result),
    ]
    return "\n\n".join(block for block in blocks if block) + "\n"


def _failure_blocks(result: SuiteResult) -> list[str]:
    failed = [row for row in result.case_results if not row.ok]
    if not failed:
        return []
    # The cases that broke since the baseline come first.
    broke: set[str] = set()
    for entry in result.summary:
        if entry.baseline:
            broke.update(entry.baseline.broke)
    failed.sort(key=lambda row: row.case_id not in broke)

    shown = failed[:_MOST_FAILURES]
    table = [["case", "model", "input", "outcome", "cause"]]
    for row in shown:
        table.append([row.case_id, arm_name(*arm_of(row)), quote(row.input), row.outcome, row.error or ""])
    return [
        f"<details><summary>Not passed: {len(shown)} of {len(failed):,} shown</summary>",
        markdown_table(table),
        "</details>",
    ]


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    header = rows[0]
    lines = [_table_line(header), "|" + "---|" * len(header)]
    lines.extend(_table_line(row) for row in rows[1:])
    return "\n".join(lines)


def _table_line(cells: Sequence[str]) -> str:
    joined = " | ".join(markdown_text(cell, 160) for cell in cells)
    return f"| {joined} |"
