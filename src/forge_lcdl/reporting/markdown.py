"""A result as Markdown, short enough for a pull request comment."""

from collections.abc import Sequence

from forge_lcdl._text import markdown_text, quote
from forge_lcdl.reporting.wording import headline, model_table, remarks
from forge_lcdl.verdicts.results import SuiteResult

_MOST_FAILURES = 20
_MOST_REMARKS = 40


def render_markdown(result: SuiteResult) -> str:
    title = result.suite_name if result.suite_name == result.suite_id else f"{result.suite_name} ({result.suite_id})"
    parts = [
        f"## {result.verdict.upper()}: {markdown_text(title)}",
        f"{headline(result)}.",
        _table(model_table(result)),
        "\n".join(f"- {markdown_text(line, 500)}" for line in list(remarks(result))[:_MOST_REMARKS]),
    ]
    broke = {case_id for entry in result.summary if entry.baseline for case_id in entry.baseline.broke}
    failed = sorted((row for row in result.case_results if not row.ok), key=lambda row: row.case_id not in broke)
    if failed:
        shown = failed[:_MOST_FAILURES]
        rows = [[row.case_id, row.model_id or "", quote(row.input), row.outcome, row.error or ""] for row in shown]
        parts += [
            f"<details><summary>Not passed: {len(shown)} of {len(failed):,} shown</summary>",
            _table([["case", "model", "input", "outcome", "cause"], *rows]),
            "</details>",
        ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _table(rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(markdown_text(cell, 160) for cell in row)} |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]]) if rows else ""
