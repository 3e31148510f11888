"""Pair one arm's cases with those of a baseline, or of another variant."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from forge_lcdl.verdicts.gates import SIGNIFICANCE
from forge_lcdl.verdicts.metrics import by_arm
from forge_lcdl.verdicts.results import FAKE_MODEL, FAULTS, ArmId, CaseResult, Comparison, SuiteResult
from forge_lcdl.verdicts.stats import sign_flip_test

_Passes = Mapping[str, Sequence[bool]]


class BaselineRows:
    """Holds the rows of a baseline that one arm is compared with. Cases pair by id, unless they were edited."""

    def __init__(self, baseline: SuiteResult, model_id: str | None, variant: str | None) -> None:
        arms = by_arm(baseline.case_results)
        self.arm = _counterpart(model_id, variant, arms)
        self.rows = arms.get(self.arm, [])
        self.passes = _passes_by_case(self.rows)
        self._digests = {row.case_id: row.case_digest for row in self.rows}

    def is_edited(self, row: CaseResult) -> bool:
        """Tell whether the case's input or expected answer has changed since the baseline."""
        earlier_digest = self._digests.get(row.case_id)
        return bool(row.case_digest) and earlier_digest is not None and earlier_digest != row.case_digest

    def change_of(self, rows: Sequence[CaseResult]) -> float | None:
        """Subtract one case's share of passes in the baseline from its share now. Returns None if it does not pair."""
        case_id = rows[0].case_id
        if case_id not in self.passes or self.is_edited(rows[0]):
            return None
        pairs = zip(self.passes[case_id], _passes_by_case(rows)[case_id], strict=False)
        return fmean(now - before for before, now in pairs)


def compare(
    model_id: str | None, rows: Sequence[CaseResult], baseline: SuiteResult, variant: str | None = None
) -> Comparison:
    """Find the cases of one arm that broke or got fixed since the baseline."""
    earlier = BaselineRows(baseline, model_id, variant)
    edited = dict.fromkeys(row.case_id for row in rows if earlier.is_edited(row))
    asked = _passes_by_case(rows)
    before, now = _paired(earlier.passes, {case_id: asked[case_id] for case_id in asked if case_id not in edited})
    changes = _changes(before, now)
    all_cases = earlier.passes.keys() | {row.case_id for row in rows}
    earlier_model, earlier_variant = earlier.arm if earlier.rows else (None, None)
    return Comparison(
        paired=len(changes),
        unpaired=len(all_cases) - len(changes),
        repeats_left_out=sum(len(asked[case_id]) - len(now[case_id]) for case_id in now),
        broke=[case_id for case_id, change in changes.items() if change < 0],
        fixed=[case_id for case_id, change in changes.items() if change > 0],
        p_value=sign_flip_test(list(changes.values())),
        edited=list(edited),
        model_id=earlier_model,
        variant=earlier_variant,
        finished_at_utc=baseline.finished_at_utc,
        before=_earlier_answers(earlier.rows, before, changes),
        pass_rate_before=_pass_rate(before),
        pass_rate_now=_pass_rate(now),
    )


def _earlier_answers(
    rows: Sequence[CaseResult], compared: _Passes, changes: Mapping[str, int]
) -> dict[str, dict[str, Any]]:
    """Pick the baseline's answer to show: one that passed if the case broke, or one that missed if it got fixed."""
    answers: dict[str, dict[str, Any]] = {}
    for row in rows:
        change = changes.get(row.case_id)
        if change and row.ok == (change < 0):
            passes = compared[row.case_id]
            answer = {"output": row.output, "summary": row.output_summary, "passed": sum(passes), "asked": len(passes)}
            answers.setdefault(row.case_id, answer)
    return answers


def versus(rows: Sequence[CaseResult], first_rows: Sequence[CaseResult], first_variant: str | None) -> dict[str, Any]:
    """Compare one variant's cases with those of the same model's first variant."""
    changes = _changes(*_paired(_passes_by_case(first_rows), _passes_by_case(rows)))
    chance_if_worse = sign_flip_test(list(changes.values()))
    chance_if_better = sign_flip_test([-change for change in changes.values()])
    p_value = min(1.0, 2 * chance_if_worse, 2 * chance_if_better)
    finding = "no difference shown"
    if p_value < SIGNIFICANCE:
        finding = "better" if chance_if_better < chance_if_worse else "worse"
    return {
        "variant": first_variant,
        "paired": len(changes),
        "broke": [case_id for case_id, change in changes.items() if change < 0],
        "fixed": [case_id for case_id, change in changes.items() if change > 0],
        "p_value": p_value,
        "finding": finding,
    }


def _passes_by_case(rows: Iterable[CaseResult]) -> _Passes:
    """List each case's results in the order of its repeats. A fault is not the model's doing, so it is left out."""
    passes = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.repeat):
        if row.outcome not in FAULTS:
            passes[row.case_id].append(row.ok)
    return dict(passes)


def _paired(before: _Passes, now: _Passes) -> tuple[_Passes, _Passes]:
    """Keep the cases that both sides have, with equal repeats, since a side that is asked more can slip more often."""
    repeats = {case_id: min(len(before[case_id]), len(now[case_id])) for case_id in now if case_id in before}
    return (
        {case_id: before[case_id][:count] for case_id, count in repeats.items()},
        {case_id: now[case_id][:count] for case_id, count in repeats.items()},
    )


def _changes(before: _Passes, now: _Passes) -> dict[str, int]:
    return {case_id: sum(now[case_id]) - sum(before[case_id]) for case_id in now}


def _counterpart(model_id: str | None, variant: str | None, arms: Collection[ArmId]) -> ArmId:
    """Pick the baseline's arm to compare with.

    That is the model of the same name, or else the baseline's only model, provided that neither is a fake. The variant
    is picked in the same way.
    """
    models = {name for name, _ in arms if name is not None}
    if model_id not in (FAKE_MODEL, None) and len(models) == 1 and FAKE_MODEL not in models:
        (model_id,) = models
    variants = [its_variant for name, its_variant in arms if name == model_id]
    if len(variants) == 1:
        (variant,) = variants
    return model_id, variant


def _pass_rate(passes: _Passes) -> float | None:
    if not passes:
        return None
    return fmean(map(fmean, passes.values()))
