"""Pairing a run's cases with an earlier report's."""

from collections.abc import Sequence
from statistics import fmean

from forge_lcdl.verdicts.metrics import by_model, case_scores
from forge_lcdl.verdicts.results import FAKE_MODEL, FAULTS, CaseResult, Comparison, SuiteResult
from forge_lcdl.verdicts.stats import sign_test


def compare(model_id: str | None, rows: Sequence[CaseResult], baseline: SuiteResult) -> Comparison:
    earlier = by_model(baseline.case_results)
    named = [name for name in earlier if name is not None]
    if model_id not in earlier and len(named) == 1 and not {model_id, named[0]} & {FAKE_MODEL, None}:
        model_id = named[0]
    before = case_scores(earlier.get(model_id, ()))
    digests = {row.case_id: row.case_digest for row in earlier.get(model_id, ())}
    edited = {
        row.case_id: None for row in rows if row.case_digest and digests.get(row.case_id) not in (None, row.case_digest)
    }
    # A fault is not the model's doing, so it breaks nothing.
    now = case_scores(row for row in rows if row.outcome not in FAULTS)
    paired = [case_id for case_id in now if case_id in before and case_id not in edited]
    broke = [case_id for case_id in paired if now[case_id] < before[case_id]]
    fixed = [case_id for case_id in paired if now[case_id] > before[case_id]]
    return Comparison(
        paired=len(paired),
        broke=broke,
        fixed=fixed,
        p_value=sign_test(len(broke), len(fixed)),
        edited=list(edited),
        model_id=model_id if model_id in earlier else None,
        pass_rate_before=fmean(before[case_id] for case_id in paired) if paired else None,
        pass_rate_now=fmean(now[case_id] for case_id in paired) if paired else None,
    )
