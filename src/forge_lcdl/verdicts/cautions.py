"""The warnings that follow from a model's rows and its comparison. They leave the verdict alone."""

from collections import defaultdict
from collections.abc import Sequence

from forge_lcdl._text import plural
from forge_lcdl.verdicts.naming import case_listing
from forge_lcdl.verdicts.results import CaseResult, ModelSummary, SuiteResult

_CASES_NAMED = 3


def row_warnings(rows: Sequence[CaseResult]) -> list[str]:
    """Each distinct warning of the rows once, with the rows that it is about."""
    warned = defaultdict(list)
    for row in rows:
        for warning in dict.fromkeys(row.warnings):
            warned[warning].append(row)
    return [f"{warning} ({_which(its_rows)})" for warning, its_rows in warned.items()]


def cut_off_warnings(rows: Sequence[CaseResult]) -> list[str]:
    """A warning if replies were cut off, since the pass rate then measures the token cap as well as the model."""
    cut_off = [row for row in rows if row.failure_kind == "cut_off"]
    if not cut_off:
        return []
    return [f"replies were cut off at the token cap, so try a higher max_tokens ({_which(cut_off)})"]


def pairing_warnings(entry: ModelSummary) -> list[str]:
    """Warnings about what the comparison with the baseline left out."""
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


def other_judge_warnings(entry: ModelSummary, baseline: SuiteResult | None) -> list[str]:
    """A warning if a change since the baseline may be the judge's, and not the model's."""
    if not baseline or not entry.judge:
        return []
    judges = {old.judge["model_id"] for old in baseline.summary if old.judge} - {entry.judge["model_id"]}
    return [f"the baseline had another judge, {judge}, so a change may be the judge's" for judge in sorted(judges)]


def _which(rows: Sequence[CaseResult]) -> str:
    case_ids = [row.case_id for row in rows]
    return f"{plural(len(rows), 'row')}: {case_listing(case_ids, rows, _CASES_NAMED)}"
