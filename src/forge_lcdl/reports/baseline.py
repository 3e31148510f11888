"""Read the report that a run is compared with, and renew it so that its diff shows only what changed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import display_path
from forge_lcdl._util.git import check_ref, file_at, files_gone_since, files_holding
from forge_lcdl._util.text import plural, quote
from forge_lcdl.reports.files import writing
from forge_lcdl.reports.json_file import parse_report, read_report, write_suite_result_json
from forge_lcdl.verdicts.compare import answers_differ, counterpart
from forge_lcdl.verdicts.evidence import asked_a_model
from forge_lcdl.verdicts.metrics import by_arm
from forge_lcdl.verdicts.results import CaseResult, SuiteResult

_KEY_OF_ROWS = '"case_results"'


class Baseline(NamedTuple):
    """The report to compare with, the working copy's file, and notes on the first. The two differ under a git ref.

    If the first has taken rows from the working copy, `of_ref` has the ref's rows alone.
    """

    to_compare: SuiteResult | None = None
    on_disk: SuiteResult | None = None
    notes: Sequence[str] = ()
    of_ref: SuiteResult | None = None


def load_baseline(path: Path | None, suite_id: str, ref: str | None = None, *, may_be_new: bool = False) -> Baseline:
    """Read a suite's baseline, if it names one. Raises SetupError."""
    if ref:
        check_ref(ref)
    if not path:
        return Baseline(notes=[f"nothing was compared with {ref}, as the gate names no baseline"] if ref else [])
    name = f"the baseline {display_path(path)}"
    on_disk = _read(path, suite_id) if path.exists() else None
    found = _in_ref(ref, path, suite_id, on_disk) if ref else None
    if found:
        return _with_what_is_new(*found, on_disk)
    if not on_disk and not may_be_new:
        raise SetupError(f"cannot read {name}: there is no such file; make it with --lcdl-update-baseline")
    return Baseline(on_disk, on_disk, [f"{ref} lacks {name}, so the suite counts as new"] if ref else [])


def _read(path: Path, suite_id: str) -> SuiteResult:
    name = f"the baseline {display_path(path)}"
    baseline = read_report(path, name)
    if baseline.suite_id != suite_id:
        cause = f"{name} is from another suite: {quote(baseline.suite_id)}, not {quote(suite_id)}"
        raise SetupError(f"{cause}; if the suite was renamed, delete the file and run with --lcdl-update-baseline")
    return _whole(baseline, name)


def _in_ref(ref: str, path: Path, suite_id: str, on_disk: SuiteResult | None) -> tuple[SuiteResult, str] | None:
    """Find and name a suite's baseline in a ref. If the file or the suite was renamed, its cases give it away."""
    digests = {row.case_digest for row in on_disk.case_results} - {None} if on_disk else set()
    best, most = None, (False, 0)
    for file in _candidates(ref, path):
        name, content = f"the baseline {display_path(file)} of {ref}", file_at(ref, file)
        if content is None or (file != path and _KEY_OF_ROWS.encode() not in content):
            continue
        try:
            report = _whole(parse_report(content, name), name)
        except SetupError:
            if file == path:
                raise
            continue  # This file cannot have been a baseline.
        likeness = (report.suite_id == suite_id, len(digests & {row.case_digest for row in report.case_results}))
        # A file that is still there may serve another suite, which has the same cases or the same name.
        if likeness > most and (file == path or not file.exists() or all(likeness)):
            best, most = (report, name), likeness
        if file == path and best:
            break
    return best


def _candidates(ref: str, path: Path) -> Iterator[Path]:
    yield path
    pattern = f"*{path.suffix}"
    # A search does not see into Git LFS, so every file that is gone is tried as well.
    yield from dict.fromkeys([*files_gone_since(ref, pattern), *files_holding(ref, pattern, _KEY_OF_ROWS)])


def _with_what_is_new(of_ref: SuiteResult, name: str, on_disk: SuiteResult | None) -> Baseline:
    """Add the working copy's rows for the cases and models that the ref lacks. A case with a new id is not new."""
    current = on_disk.case_results if on_disk else []
    new_ids = {row.case_id for row in current} - {row.case_id for row in of_ref.case_results}
    old_ids = {row.case_id for row in of_ref.case_results} - {row.case_id for row in current}
    renamed = {row.case_digest: row.case_id for row in current if row.case_id in new_ids and row.case_digest}
    own = [
        replace(row, case_id=renamed.get(row.case_digest or "", row.case_id)) if row.case_id in old_ids else row
        for row in of_ref.case_results
    ]
    arms = by_arm(own)
    added: list[CaseResult] = []
    known = list(arms)
    # An arm that the ref has by name goes first, since others may be compared with the same rows.
    for arm, rows in sorted(by_arm(current).items(), key=lambda item: item[0] not in known):
        model_id, variant = its = counterpart(*arm, known)
        digests = {row.case_id: row.case_digest for row in arms.get(its, ())}
        new = [row for row in rows if digests.get(row.case_id, "") not in (None, row.case_digest)]
        edited = {row.case_id for row in new}
        arms[its] = [row for row in arms.get(its, ()) if row.case_id not in edited]
        arms[its] += [replace(row, model_id=model_id, variant=variant) for row in new]
        added += new
    note = f"compared with {name}"
    if added:
        note += f", and with the working copy's for {plural(len(added), 'new or edited row')}"
    texts = {**(on_disk.texts if on_disk else {}), **of_ref.texts}
    joined = replace(of_ref, case_results=[row for rows in arms.values() for row in rows], texts=texts)
    return Baseline(joined, on_disk, [note], replace(of_ref, case_results=own) if added else None)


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
        if old and _says_the_same(old, row):
            row = replace(old, arm=row.arm)
            kept += 1
        # People commit baselines, and a prompt or a gateway's address may be nobody else's business.
        rows.append(replace(row, messages=[], calls=[{**call, "messages": []} for call in row.calls]))
    if kept == len(rows) == len(old_rows):
        return False
    replies = {key for row in rows for key in (row.whole_reply, *(call.get("reply") for call in row.calls))}
    texts = {**result.texts, **(earlier.texts if earlier else {})}
    renewed = replace(
        result,
        config_snapshot={**result.config_snapshot, "gateways": {}},
        case_results=rows,
        texts={key: text for key, text in texts.items() if key in replies},
        summary=[replace(entry, baseline=None) for entry in result.summary],
    )
    with writing(path):
        write_suite_result_json(path, renewed)
    return True


def _identity(row: CaseResult) -> object:
    return row.case_id, row.model_id, row.variant, row.repeat


def _says_the_same(old: CaseResult, new: CaseResult) -> bool:
    """Compare what a later run would. Times, tokens and costs are left out, as they differ in every run."""
    before, now = (
        (row.case_digest, row.outcome, row.served_model, row.judge and row.judge["model_id"]) for row in (old, new)
    )
    # A case that has stopped asking a model must be renewed, or every later run would doubt it.
    return before == now and not answers_differ([old], [new]) and asked_a_model(new) >= asked_a_model(old)
