"""Read the report that a run is compared with, and renew it so that its diff shows only what changed."""

from dataclasses import replace
from pathlib import Path

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import display_path
from forge_lcdl._util.git import file_at
from forge_lcdl._util.text import quote
from forge_lcdl.reports.files import writing
from forge_lcdl.reports.json_file import parse_report, read_report, write_suite_result_json
from forge_lcdl.verdicts.compare import answer_of
from forge_lcdl.verdicts.evidence import asked_a_model
from forge_lcdl.verdicts.results import CaseResult, SuiteResult


def read_baseline(path: Path, suite_id: str) -> SuiteResult:
    """Read a report to compare with. Raises SetupError unless it is of a complete run of this suite."""
    name = f"the baseline {display_path(path)}"
    baseline = read_report(path, name)
    if baseline.suite_id != suite_id:
        raise SetupError(f"{name} is from another suite: {quote(baseline.suite_id)}, not {quote(suite_id)}")
    return _whole(baseline, name)


def baseline_at(ref: str, path: Path, suite_id: str) -> tuple[SuiteResult | None, str]:
    """Read a suite's baseline as a git ref has it, if it has one. The note says which baseline is then to be used."""
    name = f"the baseline {display_path(path)} of {ref}"
    try:
        content = file_at(ref, path)
    except SetupError as error:
        raise SetupError(f"cannot read {name}: {error}") from None
    baseline = None if content is None else parse_report(content, name)
    if baseline and baseline.suite_id == suite_id:
        return _whole(baseline, name), f"compared with {name}, whatever the working copy holds"
    return None, f"{ref} has no baseline of this suite at {display_path(path)}, so the working copy's is used"


def _whole(baseline: SuiteResult, name: str) -> SuiteResult:
    if baseline.facts.shard:
        raise SetupError(f"{name} is of one shard: join the shards with `forge-lcdl merge`, and use that report")
    if not baseline.complete or baseline.verdict == "incomplete":
        raise SetupError(f"{name} is incomplete: its run was cut short, had errors or had no cases")
    return baseline


def renew_baseline(path: Path, result: SuiteResult, earlier: SuiteResult | None) -> bool:
    """Write a result over its baseline, keeping each row that says the same. Returns False if all of them do."""
    old_rows = {_identity(row): row for row in earlier.case_results} if earlier else {}
    rows = []
    kept = 0
    for row in result.case_results:
        old = old_rows.get(_identity(row))
        # A case that has stopped asking a model must be renewed, or every later run would doubt it.
        if old and _findings(old) == _findings(row) and asked_a_model(row) >= asked_a_model(old):
            row = replace(old, arm=row.arm)
            kept += 1
        # People commit baselines, and a prompt may be nobody else's business.
        rows.append(replace(row, messages=[], calls=[{**call, "messages": []} for call in row.calls]))
    if kept == len(rows) == len(old_rows):
        return False
    replies = {key for row in rows for key in (row.whole_reply, *(call.get("reply") for call in row.calls))}
    texts = {**result.texts, **(earlier.texts if earlier else {})}
    renewed = replace(
        result,
        case_results=rows,
        texts={key: text for key, text in texts.items() if key in replies},
        summary=[replace(entry, baseline=None) for entry in result.summary],
    )
    with writing(path):
        write_suite_result_json(path, renewed)
    return True


def _identity(row: CaseResult) -> object:
    return row.case_id, row.model_id, row.variant, row.repeat


def _findings(row: CaseResult) -> object:
    """Gather what a later run compares. Times, tokens and costs are left out, as they differ in every run."""
    return row.case_digest, row.outcome, answer_of(row), row.served_model, row.judge and row.judge["model_id"]
