"""Warn of what may make a run's figures mislead. A warning never changes a verdict; see `evidence.py` for what does."""

from collections.abc import Iterator, Sequence

from forge_lcdl._util.text import listing, plural, quote
from forge_lcdl.verdicts.gates import MOST_NAMED, Evidence, selection_warnings
from forge_lcdl.verdicts.metrics import grouped, label_answers, served_models
from forge_lcdl.verdicts.naming import case_listing, percent
from forge_lcdl.verdicts.results import CaseResult, ModelSummary


def arm_warnings(evidence: Evidence) -> list[str]:
    """List the warnings about one arm, each once."""
    entry, rows, run = evidence.entry, evidence.rows, evidence.run
    warnings = [*evidence.arm.warnings, *_answer_warnings(entry, rows), *_row_warnings(rows), *pairing_warnings(entry)]
    if any(map(_judges_itself, rows)):
        warnings.append("the model is its own judge, which tends to flatter it")
    if run.has_selection:
        warnings += selection_warnings(evidence.gate, run.planned_names)
    return list(dict.fromkeys(warnings))


def _judges_itself(row: CaseResult) -> bool:
    judge = {row.judge["model_id"], row.judge["served_model"]} if row.judge else set()
    return bool(judge.intersection([row.model_id, row.served_model]) - {None})


def _answer_warnings(entry: ModelSummary, rows: Sequence[CaseResult]) -> Iterator[str]:
    """Warn of one answer to everything, and of several models behind one name."""
    if entry.constant_answer:
        given = next(answer.given for answer in label_answers(rows) if answer.given is not None)
        score = f"the commonest label alone scores {percent(entry.majority_rate or 0)}"
        yield f"gave the same answer, {quote(given)}, to every case ({score})"
    served = served_models(rows)
    if len(served) > 1:
        yield f"was served by several models: {listing(served, 4)}"


def _row_warnings(rows: Sequence[CaseResult]) -> Iterator[str]:
    """Give each of the rows' own warnings once, with the rows that it is about."""
    warned = grouped((warning, row) for row in rows for warning in dict.fromkeys(row.warnings))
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
