"""Warn of what may make a run's figures mislead. A warning never changes a verdict; see `evidence.py` for what does."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from forge_lcdl._util.text import listing, plural, quote
from forge_lcdl.verdicts.evidence import was_never_called
from forge_lcdl.verdicts.gates import MOST_NAMED, Evidence, selection_warnings
from forge_lcdl.verdicts.metrics import label_answers
from forge_lcdl.verdicts.naming import case_listing, percent
from forge_lcdl.verdicts.results import FAULTS, CaseResult, ModelSummary, RunFacts, SuiteResult


def suite_notes(rows: Sequence[CaseResult], facts: RunFacts) -> list[str]:
    """List the notes on the run as a whole."""
    notes = list(facts.setup_notes)
    called = {row.case_id for row in rows if row.attempts}
    uncalled = {row.case_id for row in rows if not row.attempts and row.outcome not in FAULTS}
    if called & uncalled:
        cases = plural(len(called & uncalled), "case")
        warning = f"warning: {cases} made a call for one model or repeat and none for another, as a cache would"
        if warning not in notes:
            notes.append(warning)
    return [*notes, *facts.run_notes]


def arm_warnings(evidence: Evidence, judge_warnings: Sequence[str], baseline: SuiteResult | None) -> list[str]:
    """List the warnings about one arm, each once."""
    entry, rows, arm, run = evidence.entry, evidence.rows, evidence.arm, evidence.run
    warnings = []
    if arm.asked_ahead and run.has_ended:
        warnings.append(
            f"the cost leaves out {plural(arm.asked_ahead, 'case')} asked ahead of the stop, and not judged"
        )
    warnings += [*arm.warnings, *judge_warnings]
    if run.expects_calls and was_never_called(evidence):
        warnings.append(_why_never_called(rows, run))
    warnings += [*_answer_warnings(entry, rows), *_row_warnings(rows), *pairing_warnings(entry)]
    if run.has_selection:
        warnings += selection_warnings(evidence.gate, run.planned_names)
    warnings += _other_judge_warnings(entry, baseline)
    return list(dict.fromkeys(warnings))


def _why_never_called(rows: Sequence[CaseResult], run: RunFacts) -> str:
    if any(row.attempts for row in rows):
        wanted = f"{quote(run.swap)}, which `swap` names" if run.swap else "anything but embeddings"
        return f"no case asked for {wanted}, so this result is not the model's"
    unasked = "no case called a model through us, so this result is not a model's"
    if run.is_intercepted:
        return f"{unasked}; a base_url in your code would go past --lcdl-intercept"
    return f"{unasked}; if your code uses an SDK, add --lcdl-intercept"


def _answer_warnings(entry: ModelSummary, rows: Sequence[CaseResult]) -> Iterator[str]:
    """Warn of one answer to everything, and of several models behind one name."""
    if entry.constant_answer:
        given = next(answer.given for answer in label_answers(rows) if answer.given is not None)
        score = f"the commonest label alone scores {percent(entry.majority_rate or 0)}"
        yield f"gave the same answer, {quote(given)}, to every case ({score})"
    served = sorted({row.served_model for row in rows if row.served_model})
    if len(served) > 1:
        yield f"was served by several models: {listing(served, 4)}"


def _row_warnings(rows: Sequence[CaseResult]) -> Iterator[str]:
    """Give each of the rows' own warnings once, with the rows that it is about."""
    warned = defaultdict(list)
    for row in rows:
        for warning in dict.fromkeys(row.warnings):
            warned[warning].append(row)
    for warning, its_rows in warned.items():
        yield f"{warning} ({_name_rows(its_rows)})"
    # With replies cut off, the pass rate measures the token cap as well as the model.
    cut_off = [row for row in rows if row.failure_kind == "cut_off"]
    if cut_off:
        yield f"replies were cut off at the token cap, so try a higher max_tokens ({_name_rows(cut_off)})"


def _name_rows(rows: Sequence[CaseResult]) -> str:
    case_ids = [row.case_id for row in rows]
    return f"{plural(len(rows), 'row')}: {case_listing(case_ids, rows, MOST_NAMED)}"


def pairing_warnings(entry: ModelSummary) -> list[str]:
    """Warn of the cases and repeats that the comparison with the baseline left out."""
    compared = entry.baseline
    warnings = []
    if compared and compared.paired and compared.model_id != entry.model_id:
        warnings.append(f"the baseline does not have this model, so it was compared with {compared.model_id}")
    # A run that stopped early leaves most of the baseline unpaired, and says so itself.
    if compared and compared.unpaired and (compared.paired < entry.cases or not entry.stopped_early):
        unpaired = f"{plural(compared.unpaired, 'case')} of this run or the baseline did not pair"
        warnings.append(f"{unpaired}, so the comparison covers only {compared.paired:,}")
    if compared and compared.repeats_left_out:
        rows = plural(compared.repeats_left_out, "row")
        warnings.append(f"the baseline has fewer repeats, so the comparison leaves out {rows} of this run")
    return warnings


def _other_judge_warnings(entry: ModelSummary, baseline: SuiteResult | None) -> list[str]:
    """Warn if the judge has changed since the baseline, as that alone may change the pass rate."""
    if not baseline or not entry.judge:
        return []
    judges = {old.judge["model_id"] for old in baseline.summary if old.judge} - {entry.judge["model_id"]}
    return [f"the baseline had another judge, {judge}, so a change may be the judge's" for judge in sorted(judges)]
