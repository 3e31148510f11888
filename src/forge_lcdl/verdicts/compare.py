"""Pair one arm's cases with those of a baseline, or of another variant."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from statistics import fmean
from typing import Any

from forge_lcdl._util.json import canonical
from forge_lcdl._util.text import CUT_MARK
from forge_lcdl.verdicts.gates import SIGNIFICANCE
from forge_lcdl.verdicts.metrics import by_arm, by_case, served_models
from forge_lcdl.verdicts.results import FAKE_MODEL, FAULTS, ArmId, CaseResult, Comparison, SuiteResult
from forge_lcdl.verdicts.stats import sign_flip_test

# This maps each case's id to its rows, in the order of its repeats.
_Cases = Mapping[str, Sequence[CaseResult]]


class BaselineRows:
    """Holds the rows of a baseline that one arm is compared with. Cases pair by id, unless they were edited."""

    def __init__(self, baseline: SuiteResult, model_id: str | None, variant: str | None) -> None:
        arms = by_arm(baseline.case_results)
        self.arm = counterpart(model_id, variant, arms)
        self.rows = arms.get(self.arm, [])
        self.cases = _judged_rows(self.rows)
        self.passes = {case_id: [row.ok for row in rows] for case_id, rows in self.cases.items()}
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
        pairs = zip(self.passes[case_id], _judged_rows(rows)[case_id], strict=False)
        return fmean(now.ok - before for before, now in pairs)


def compare(
    model_id: str | None, rows: Sequence[CaseResult], baseline: SuiteResult, variant: str | None = None
) -> Comparison:
    """Find the cases of one arm that broke, got fixed or changed their answer since the baseline."""
    earlier = BaselineRows(baseline, model_id, variant)
    edited = dict.fromkeys(row.case_id for row in rows if earlier.is_edited(row))
    asked = _judged_rows(rows)
    before, now = _paired(earlier.cases, {case_id: asked[case_id] for case_id in asked if case_id not in edited})
    changes = _changes(before, now)
    # The oldest reports kept no answers, so they cannot show a change.
    steady = [case_id for case_id in now if not changes[case_id] and any(map(answer_of, before[case_id]))]
    changed = [case_id for case_id in steady if answers_differ(before[case_id], now[case_id])]
    told = [*(case_id for case_id in now if changes[case_id]), *changed]
    all_cases = earlier.passes.keys() | {row.case_id for row in rows}
    earlier_model, earlier_variant = earlier.arm if earlier.rows else (None, None)
    return Comparison(
        paired=len(changes),
        unpaired=len(all_cases) - len(changes),
        repeats_left_out=sum(len(asked[case_id]) - len(now[case_id]) for case_id in now),
        broke=[case_id for case_id, change in changes.items() if change < 0],
        fixed=[case_id for case_id, change in changes.items() if change > 0],
        p_value=sign_flip_test(list(changes.values())),
        changed=changed,
        edited=list(edited),
        model_id=earlier_model,
        variant=earlier_variant,
        finished_at_utc=baseline.finished_at_utc,
        before={case: _earlier_answer(before[case], now[case], changes[case], baseline.texts) for case in told},
        served_before=served_models(chain.from_iterable(before.values())),
        served_now=served_models(chain.from_iterable(now.values())),
        pass_rate_before=_pass_rate(before),
        pass_rate_now=_pass_rate(now),
    )


def answer_of(row: CaseResult, texts: Mapping[str, str] | None = None) -> str:
    """Write what a case answered: its output, or else its last reply, and then its tool calls."""
    text = as_text(row.raw_output if row.output is None else row.output)
    if texts:
        text = max(text, texts.get(_key_of_whole(row) or "", ""), key=len)
    return f"{text}\ncalled {canonical(row.tool_calls)}".lstrip() if row.tool_calls else text


def as_text(output: Any) -> str:
    """Write an output for reading, in a way that does not depend on the order of its keys."""
    if isinstance(output, dict) and output:
        return "\n".join(f"{key}: {canonical(output[key])}" for key in sorted(output))
    if output is None or isinstance(output, str):
        return output or ""
    return canonical(output)


def answers_differ(before: Sequence[CaseResult], now: Sequence[CaseResult]) -> bool:
    """Tell whether a case gave other answers, in whatever order."""
    if all(map(_key_of_whole, [*before, *now])):
        return set(map(_key_of_whole, before)) != set(map(_key_of_whole, now))
    return set(map(answer_of, before)) != set(map(answer_of, now))


def was_cut(value: Any) -> bool:
    return isinstance(value, str) and value.endswith(CUT_MARK)


def _key_of_whole(row: CaseResult) -> str | None:
    """Give the key of the last reply in a report's `texts`, if the row's own copy of its answer is cut short."""
    answer = row.raw_output if row.output is None else row.output
    if not was_cut(answer):
        return None
    return next((call["reply"] for call in reversed(row.calls) if call.get("reply") and call["role"] != "helper"), None)


def _earlier_answer(
    before: Sequence[CaseResult], now: Sequence[CaseResult], change: int, texts: Mapping[str, str]
) -> dict[str, Any]:
    """Pick the repeat of each side that shows best how a case has changed, and describe the baseline's."""

    def most_telling(rows: Sequence[CaseResult], others: Sequence[CaseResult], *, passes: bool) -> CaseResult:
        shared = set(map(answer_of, others))
        return min(rows, key=lambda row: (bool(change) and row.ok != passes, answer_of(row) in shared))

    row = most_telling(before, now, passes=change < 0)
    return {
        "output": row.output,
        "summary": row.output_summary,
        "answer": answer_of(row, texts),
        "passed": sum(row.ok for row in before),
        "asked": len(before),
        "repeat_now": most_telling(now, before, passes=change > 0).repeat,
    }


def versus(rows: Sequence[CaseResult], first_rows: Sequence[CaseResult], first_variant: str | None) -> dict[str, Any]:
    """Compare one variant's cases with those of the same model's first variant."""
    changes = _changes(*_paired(_judged_rows(first_rows), _judged_rows(rows)))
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


def _judged_rows(rows: Iterable[CaseResult]) -> dict[str, list[CaseResult]]:
    """List each case's rows in the order of its repeats. A fault is not the model's doing, so it is left out."""
    return by_case(row for row in sorted(rows, key=lambda row: row.repeat) if row.outcome not in FAULTS)


def _paired(before: _Cases, now: _Cases) -> tuple[_Cases, _Cases]:
    """Keep the cases that both sides have, with equal repeats, since a side that is asked more can slip more often."""
    repeats = {case_id: min(len(before[case_id]), len(now[case_id])) for case_id in now if case_id in before}
    return (
        {case_id: before[case_id][:count] for case_id, count in repeats.items()},
        {case_id: now[case_id][:count] for case_id, count in repeats.items()},
    )


def _changes(before: _Cases, now: _Cases) -> dict[str, int]:
    return {case_id: sum(row.ok for row in now[case_id]) - sum(row.ok for row in before[case_id]) for case_id in now}


def counterpart(model_id: str | None, variant: str | None, arms: Collection[ArmId]) -> ArmId:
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


def _pass_rate(cases: _Cases) -> float | None:
    return fmean(fmean([row.ok for row in rows]) for rows in cases.values()) if cases else None
