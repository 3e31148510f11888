"""Pairing a run's cases with an earlier report's."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from forge_lcdl.verdicts.metrics import by_model
from forge_lcdl.verdicts.results import FAKE_MODEL, FAULTS, CaseResult, Comparison, SuiteResult
from forge_lcdl.verdicts.stats import sign_flip_test


def compare(model_id: str | None, rows: Sequence[CaseResult], baseline: SuiteResult) -> Comparison:
    """Find the cases of one model that broke or got fixed since the baseline. Cases pair by id, unless edited."""
    earlier = by_model(baseline.case_results)
    counterpart = _counterpart(model_id, earlier)
    earlier_rows = earlier.get(counterpart, [])
    edited = _edited_cases(rows, earlier_rows)

    before = _passes_by_case(earlier_rows)
    # A fault is not the model's doing, so it breaks nothing.
    now = _passes_by_case(row for row in rows if row.outcome not in FAULTS)
    pairable = before.keys() - edited
    paired = [case_id for case_id in now if case_id in pairable]
    all_cases = before.keys() | {row.case_id for row in rows}

    changes = {}
    repeats_left_out = 0
    for case_id in paired:
        # The side that was asked more often has more chances to slip, which would look like a change.
        repeats = min(len(before[case_id]), len(now[case_id]))
        repeats_left_out += len(now[case_id]) - repeats
        before[case_id] = before[case_id][:repeats]
        now[case_id] = now[case_id][:repeats]
        changes[case_id] = sum(now[case_id]) - sum(before[case_id])
    return Comparison(
        paired=len(paired),
        unpaired=len(all_cases) - len(paired),
        repeats_left_out=repeats_left_out,
        broke=[case_id for case_id in paired if changes[case_id] < 0],
        fixed=[case_id for case_id in paired if changes[case_id] > 0],
        p_value=sign_flip_test(list(changes.values())),
        edited=edited,
        model_id=counterpart if earlier_rows else None,
        pass_rate_before=_pass_rate(before, paired),
        pass_rate_now=_pass_rate(now, paired),
    )


def _passes_by_case(rows: Iterable[CaseResult]) -> dict[str, list[bool]]:
    """Whether each case passed, in the order of its repeats."""
    passes = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.repeat):
        passes[row.case_id].append(row.ok)
    return dict(passes)


def _counterpart(model_id: str | None, earlier: Mapping[str | None, Sequence[CaseResult]]) -> str | None:
    """The baseline's model to compare with: the one of the same name, or else its only one, if both are real."""
    if model_id in earlier or model_id in (FAKE_MODEL, None):
        return model_id
    named = [name for name in earlier if name is not None]
    if len(named) == 1 and named[0] != FAKE_MODEL:
        return named[0]
    return model_id


def _edited_cases(rows: Sequence[CaseResult], earlier_rows: Sequence[CaseResult]) -> list[str]:
    """The ids of the cases whose input or expected answer has changed, each once."""
    digests = {row.case_id: row.case_digest for row in earlier_rows}
    edited = []
    for row in rows:
        earlier_digest = digests.get(row.case_id)
        if row.case_digest and earlier_digest is not None and earlier_digest != row.case_digest:
            edited.append(row.case_id)
    return list(dict.fromkeys(edited))


def _pass_rate(passes: Mapping[str, Sequence[bool]], case_ids: Sequence[str]) -> float | None:
    if not case_ids:
        return None
    return fmean(fmean(passes[case_id]) for case_id in case_ids)
