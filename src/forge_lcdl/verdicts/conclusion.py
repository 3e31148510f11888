"""From the arms' entries to the suite's verdict and its recommendation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from forge_lcdl.verdicts.cautions import pairing_warnings
from forge_lcdl.verdicts.compare import versus
from forge_lcdl.verdicts.gates import Finding, Gate, early_finding, worst
from forge_lcdl.verdicts.metrics import arm_of, by_arm, cost_per_thousand, tags_without_model
from forge_lcdl.verdicts.results import CaseResult, ModelSummary, SuiteResult, Verdict
from forge_lcdl.verdicts.summary import Ending, summarise


def with_summary(result: SuiteResult, entries: Sequence[ModelSummary]) -> SuiteResult:
    """A copy of the result with these entries, and the verdict and recommendation that follow from them."""
    if result.choice:
        verdict, recommended = _chosen(entries, result.choice)
    else:
        verdict, recommended = worst(entry.verdict for entry in entries), _cheapest_that_passes(entries)
    if not result.complete:
        verdict = "incomplete"
    if result.choice and verdict != "pass":
        recommended = None
    model_id, variant = arm_of(recommended) if recommended else (None, None)
    entries = _with_versus(entries, result.case_results)
    return replace(result, summary=entries, verdict=verdict, recommended_model=model_id, recommended_variant=variant)


def _cheapest_that_passes(entries: Sequence[ModelSummary]) -> ModelSummary | None:
    """None unless there is a choice, and every arm that passes has a cost."""
    arms = [entry for entry in entries if entry.model_id is not None]
    passing = [entry for entry in arms if entry.verdict == "pass"]
    if len(arms) < 2 or not passing:
        return None
    if any(entry.cost_usd is None for entry in passing) or saw_different_cases(arms):
        return None
    # Of two that cost the same, the one with the higher pass rate wins.
    return min(passing, key=lambda entry: (round(cost_per_thousand(entry) or 0, 9), -(entry.pass_rate or 0)))


def saw_different_cases(arms: Sequence[ModelSummary]) -> bool:
    """Whether one that passes was spared cases that another had, by a skip or a filter."""
    whole = [entry for entry in arms if not entry.not_run]
    most = max((entry.cases for entry in whole), default=0)
    return any(entry.verdict == "pass" and entry.cases < most for entry in whole)


def _chosen(entries: Sequence[ModelSummary], choice: Mapping[str, Any]) -> tuple[Verdict, ModelSummary | None]:
    """The cheapest arm that did not fail decides. So the choice never goes past one that is undecided."""
    if not choice["ranking"]:
        return "incomplete", None
    entry_of = {arm_of(entry): entry for entry in entries}
    probes = [entry.verdict for entry in entries if entry.model_id is None]
    for arm in choice["ranking"]:
        entry = entry_of[arm["model_id"], arm["variant"]]
        if entry.verdict != "fail":
            return worst([entry.verdict, *probes]), entry
    return worst(["fail", *probes]), None


def _with_versus(entries: Sequence[ModelSummary], rows: Sequence[CaseResult]) -> list[ModelSummary]:
    if all(entry.variant is None for entry in entries):
        return list(entries)
    rows_of = by_arm(rows)
    first_of: dict[str | None, ModelSummary] = {}
    compared = []
    for entry in entries:
        first = first_of.setdefault(entry.model_id, entry)
        if entry is first:
            compared.append(entry)
            continue
        found = versus(rows_of.get(arm_of(entry), []), rows_of.get(arm_of(first), []), first.variant)
        compared.append(replace(entry, versus=found))
    return compared


def judge_again(result: SuiteResult, gate: Gate, baseline: SuiteResult | None) -> SuiteResult:
    """A stored result against another baseline. Its entries keep their warnings, and an incomplete one stays so."""
    rows = by_arm(result.case_results)
    if not result.summary:
        entries = [summarise(arm[0], rows[arm], gate, baseline, Ending(variant=arm[1])) for arm in rows]
        return with_summary(result, entries)

    probe_tags = tags_without_model(result.case_results)
    entries = []
    for old in result.summary:
        # What did not pair with the old baseline says nothing about the new one.
        outdated = pairing_warnings(old)
        ending = Ending(
            old.not_run,
            stopped_early=old.stopped_early,
            adaptations=old.adaptations,
            warnings=[warning for warning in old.warnings if warning not in outdated],
            planned_names=old.names_left_out,
            probe_tags=probe_tags.difference(old.names_left_out.get("slices", ())),
            judge=old.judge,
            variant=old.variant,
            settled=_settled(old, gate, was_chosen_from=bool(result.choice)),
        )
        entry = summarise(old.model_id, rows.get(arm_of(old), []), gate, baseline, ending)
        if old.verdict == "incomplete":
            # The rows alone cannot always tell why.
            entry = replace(entry, verdict="incomplete", reasons=old.reasons)
        entries.append(replace(entry, calls_saved=old.calls_saved, cost_saved_usd=old.cost_saved_usd))
    return with_summary(result, entries)


def _settled(old: ModelSummary, gate: Gate, *, was_chosen_from: bool) -> dict[str, Finding]:
    """What a stop rule found of the pass rate, which the rows of a shortened run must not be asked afresh."""
    if gate.min_pass_rate is None or old.model_id is None or not (old.stopped_early or was_chosen_from):
        return {}
    if not old.baseline:
        return {"min_pass_rate": (old.verdict, "; ".join(old.reasons))}
    if old.verdict == "pass":
        return {"min_pass_rate": early_finding("pass", old.cases, gate)}
    # It may have been the old baseline that stopped the run.
    return {"min_pass_rate": early_finding(None, old.cases, gate)}
