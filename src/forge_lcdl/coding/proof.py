"""Report on a coding task: which patches passed their checks, and what to try for those that did not."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from forge_lcdl._util.text import markdown_text
from forge_lcdl.core.failures import reduce_failure_to_repair


@dataclass(frozen=True)
class PatchUnitResult:
    """Record how one patch unit went."""

    patch_id: str
    """The unit's `patch_id`."""
    ok: bool
    """Whether the unit passed its checks."""
    changed_files: Sequence[str] = ()
    """The files that the patch changed."""
    output: str = ""
    """What the unit's verification commands printed. A failure's kind is read from this."""


@dataclass(frozen=True)
class ProofReport:
    """Record how a whole coding task went. Get one from `proof_report_from_results`."""

    task: str
    """The task, in words."""
    results: Sequence[PatchUnitResult]
    """One result for each unit, in the order given."""

    @property
    def ok(self) -> bool:
        """Return whether every unit passed. With no results, nothing is proved."""
        return bool(self.results) and all(result.ok for result in self.results)


def proof_report_from_results(task: str, results: Iterable[PatchUnitResult]) -> ProofReport:
    """Gather the results of a task's units into a report."""
    return ProofReport(task, tuple(results))


def proof_report_to_dict(report: ProofReport) -> dict[str, Any]:
    """Convert the report to plain JSON data. A failed unit also gets its failure's kind, and a hint."""
    rows = []
    for result in report.results:
        row = {**vars(result), "changed_files": list(result.changed_files), "failure_kind": None, "hint": None}
        if not result.ok:
            repair = reduce_failure_to_repair(result.output)
            row.update(failure_kind=repair.kind, hint=repair.hint)
        rows.append(row)
    passed = sum(result.ok for result in report.results)
    return {"task": report.task, "ok": report.ok, "passed": passed, "failed": len(rows) - passed, "results": rows}


def proof_report_to_markdown(report: ProofReport) -> str:
    """Write the verdict as a heading, followed by a table with a row for each unit."""
    data = proof_report_to_dict(report)
    verdict = "Proved" if report.ok else "Not proved"
    lines = [
        f"# {verdict}: {markdown_text(report.task)}",
        "",
        f"Units that passed: {data['passed']} of {len(report.results)}.",
        "",
        "| Unit | Result | Changed files | Last output | What to try |",
        "|---|---|---|---|---|",
    ]
    for row in data["results"]:
        last_output = row["output"].strip().rpartition("\n")[2]
        cells = (
            row["patch_id"],
            row["failure_kind"] or "passed",
            ", ".join(row["changed_files"]),
            last_output,
            row["hint"],
        )
        escaped = [markdown_text(cell or "", 1000) for cell in cells]
        lines.append(f"| {' | '.join(escaped)} |")
    return "\n".join(lines) + "\n"
