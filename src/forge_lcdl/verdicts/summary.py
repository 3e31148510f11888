"""Work out a run's figures and verdicts from its rows and facts.

`summarize` is the only way to a verdict. A run calls it when it ends, and `forge-lcdl show` and `merge` call it on
stored reports. It is pure and a report holds its rows, facts and gate, so they cannot disagree.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from forge_lcdl._util.text import plural
from forge_lcdl.verdicts import metrics
from forge_lcdl.verdicts.compare import BaselineRows, compare, versus
from forge_lcdl.verdicts.evidence import verdict_of
from forge_lcdl.verdicts.gates import Evidence, Gate, worst
from forge_lcdl.verdicts.labels import judge_figures
from forge_lcdl.verdicts.metrics import BREAKDOWNS, Answer, arm_of, by_arm, cost_per_thousand, grouped, known_total
from forge_lcdl.verdicts.results import OUTCOMES, ArmFacts, CaseResult, ModelSummary, RunFacts, SuiteResult, Verdict
from forge_lcdl.verdicts.stats import anytime_interval, cases_to_decide, percentile, wilson_interval
from forge_lcdl.verdicts.warnings import arm_warnings


class Summary(NamedTuple):
    """The keys of a `SuiteResult` that follow from its rows and facts. That class describes them."""

    verdict: Verdict
    summary: Sequence[ModelSummary]
    passed: int
    failed: int
    not_run: int
    complete: bool
    recommended_model: str | None
    recommended_variant: str | None
    choice: Mapping[str, Any] | None
    notes: Sequence[str]


def summarize(
    rows: Sequence[CaseResult],
    facts: RunFacts,
    gate: Gate,
    baseline: SuiteResult | None,
    of_ref: SuiteResult | None = None,
) -> Summary:
    """Judge each arm of a run by the gate and the baseline, and then the run as a whole. `Evidence` has the terms."""
    rows_of = grouped(zip(map(place_finder(facts.arms), rows), rows, strict=True))
    judged = partial(_entry, run_rows=rows, run=facts, gate=gate, baseline=baseline, of_ref=of_ref)
    entries = [_unless_undecided(judged, rows_of.get(place, []), arm) for place, arm in enumerate(facts.arms)]
    entries = _with_versus(entries, rows)

    is_complete = facts.has_ended and all(arm.stopped_early or not arm.not_run for arm in facts.arms)
    if facts.ranking is None:
        verdict, recommended = worst(entry.verdict for entry in entries), _cheapest_that_passes(entries)
    else:
        verdict, recommended = _chosen(entries, facts.ranking)
    if facts.shard and not entries:
        verdict = "inconclusive"  # The suite has fewer cases than there are shards.
    if not is_complete:
        verdict = "incomplete"
    if facts.ranking is not None and verdict != "pass":
        recommended = None

    passed = sum(row.ok for row in rows)
    return Summary(
        verdict=verdict,
        summary=entries,
        passed=passed,
        failed=len(rows) - passed,
        not_run=sum(arm.not_run for arm in facts.arms),
        complete=is_complete,
        recommended_model=recommended.model_id if recommended else None,
        recommended_variant=recommended.variant if recommended else None,
        choice=None if facts.ranking is None else _choice(entries, facts),
        notes=[*facts.setup_notes, *facts.run_notes],
    )


def against_baseline(result: SuiteResult, gate: Gate, baseline: SuiteResult | None) -> SuiteResult:
    """Summarize a stored result against another baseline than the one that its run had."""
    # Anything that the run settled about its own baseline says nothing about this one.
    arms = [
        replace(arm, settled={key: finding for key, finding in arm.settled.items() if key != "baseline"})
        for arm in result.facts.arms
    ]
    facts = replace(result.facts, arms=arms)
    return replace(result, facts=facts, **summarize(result.case_results, facts, gate, baseline)._asdict())


def place_finder(arms: Sequence[ArmFacts]) -> Callable[[CaseResult], int | None]:
    """Make a function that gives the place of a row's arm among these."""
    place_of = {(arm.model_id, arm.variant): place for place, arm in enumerate(arms)}
    return lambda row: place_of.get(arm_of(row)) if row.arm is None else row.arm


def with_places(rows: Iterable[tuple[int, CaseResult]], arms: Sequence[ArmFacts]) -> list[CaseResult]:
    """Take rows with the places of their arms, and write the place into each whose own names do not tell its arm."""
    names = [(arm.model_id, arm.variant) for arm in arms]
    arms_named = Counter(names)
    placed = []
    for place, row in rows:
        arm = place if arms_named[names[place]] > 1 or arm_of(row) != names[place] else None
        placed.append(row if row.arm == arm else replace(row, arm=arm))
    return placed


def _unless_undecided(
    judged: Callable[[Sequence[CaseResult], ArmFacts], ModelSummary], rows: Sequence[CaseResult], arm: ArmFacts
) -> ModelSummary:
    """Judge an arm. Its pass must also hold if the cases that dropped out while they ran had all missed."""
    entry = judged(rows, arm)
    if entry.verdict != "pass" or not arm.undecided:
        return entry
    miss = partial(CaseResult, contract_version=None, ok=False, outcome="invalid_output")
    misses = [miss(**fields, model_id=arm.model_id, variant=arm.variant) for fields in arm.undecided]
    # What a stop rule found of the rate took no account of them, and they made no call that a cache could explain.
    settled = {key: finding for key, finding in arm.settled.items() if key != "min_pass_rate"}
    if judged([*rows, *misses], replace(arm, settled=settled, needs_a_reply=False)).verdict == "pass":
        return entry
    dropped = f"{plural(len(misses), 'case')} skipped or xfailed while running"
    reason = f"{dropped}, and the gate would not hold if they had failed: fix that, or give them a skip mark"
    return replace(entry, verdict="inconclusive", reasons=[reason])


def _entry(
    rows: Sequence[CaseResult],
    arm: ArmFacts,
    run_rows: Sequence[CaseResult],
    run: RunFacts,
    gate: Gate,
    baseline: SuiteResult | None,
    of_ref: SuiteResult | None,
) -> ModelSummary:
    """Work out one arm's figures, and then its warnings and verdict."""
    planned_probe_tags = run.planned_names.get("probe_tags")
    probe_tags = metrics.tags_without_model(run_rows).intersection(planned_probe_tags) if planned_probe_tags else set()
    judge = arm.overrides["judge"] if "judge" in arm.overrides else judge_figures(rows, run.human_labels, gate.level)
    counted = _copies_as_repeats(rows) if gate.confidence else rows
    answers = metrics.label_answers(counted)
    entry = _with_spending(_counts_and_rates(counted, arm, gate), rows, arm)
    entry = with_breakdowns(_with_answer_spread(entry, answers), counted, answers, gate.level)
    entry = replace(
        entry,
        names_left_out=_names_left_out(entry, run.planned_names, probe_tags),
        judge=judge,
        baseline=compare(arm.model_id, rows, baseline, arm.variant) if baseline else None,
    )
    entry = replace(entry, cases_needed=_cases_needed(entry, gate))

    baseline_cases = set(BaselineRows(baseline, arm.model_id, arm.variant).passes) if baseline else set()
    evidence = Evidence(entry, rows, arm, run, gate, run_rows, probe_tags, baseline, baseline_cases, of_ref)
    verdict, reasons = verdict_of(evidence)
    entry = replace(entry, verdict=verdict, reasons=reasons, warnings=arm_warnings(evidence))
    return replace(entry, **arm.overrides)


def _copies_as_repeats(rows: Sequence[CaseResult]) -> list[CaseResult]:
    """Give equal cases the first one's id. Copies of a case say no more of other cases than its repeats do."""
    first_ids: dict[object, str] = {}
    renamed = []
    for row in rows:
        first_id = first_ids.setdefault((row.task_id, row.case_digest or row.case_id), row.case_id)
        renamed.append(row if first_id == row.case_id else replace(row, case_id=first_id))
    return renamed


def _counts_and_rates(rows: Sequence[CaseResult], arm: ArmFacts, gate: Gate) -> ModelSummary:
    """Start an entry with its counts and rates. It is not judged yet."""
    scores = metrics.case_scores(rows)
    total = math.fsum(scores.values())
    outcomes = {**dict.fromkeys(OUTCOMES, 0), **Counter(row.outcome for row in rows)}
    pass_rate = total / len(scores) if rows else None
    if arm.stopped_early and rows:
        centre = 0.5 if gate.min_pass_rate is None else gate.min_pass_rate
        interval = anytime_interval(total, len(scores), centre, gate.level)
    else:
        interval = wilson_interval(pass_rate or 0, len(scores), gate.level)
    return ModelSummary(
        model_id=arm.model_id,
        cases=len(scores),
        pass_rate=pass_rate,
        interval=list(interval),
        outcomes=outcomes,
        valid_rate=(outcomes["passed"] + outcomes["wrong_answer"]) / len(rows) if rows else None,
        unstable=[case_id for case_id, score in scores.items() if 0 < score < 1],
        not_run=arm.not_run,
        stopped_early=arm.stopped_early,
        adaptations=list(arm.adaptations),
        variant=arm.variant,
        verdict="incomplete",
        reasons=[],
    )


def _with_spending(entry: ModelSummary, rows: Sequence[CaseResult], arm: ArmFacts) -> ModelSummary:
    """Add the tokens, cost and latency of the rows that got a reply, and what stopping early saved."""
    answered = [row for row in rows if row.raw_output is not None or row.usage]
    usages = [row.usage or {} for row in answered]
    times = [row.elapsed_seconds for row in answered if row.source != "fake"]
    price_sources = sorted({row.price_source for row in rows if row.price_source})
    cost = known_total([row.cost_usd for row in answered])
    # The rows that were never asked are taken to be like those that were.
    saved = (arm.not_run - arm.asked_ahead) / len(rows) if arm.stopped_early and rows else None
    return replace(
        entry,
        prompt_tokens=known_total([usage.get("prompt_tokens") for usage in usages]),
        completion_tokens=known_total([usage.get("completion_tokens") for usage in usages]),
        cost_usd=cost,
        price_source=" and ".join(price_sources) or None,
        latency_p50_seconds=round(percentile(times, 0.5), 4) if times else None,
        latency_p95_seconds=round(percentile(times, 0.95), 4) if times else None,
        steps=_steps(rows),
        calls_saved=None if saved is None else round(saved * sum(row.attempts for row in rows)),
        cost_saved_usd=None if saved is None or cost is None else round(saved * cost, 12),
    )


def _steps(rows: Sequence[CaseResult]) -> dict[str, dict[str, Any]]:
    answered = (call for row in rows for call in row.calls if call["is_answered"] and call["role"] != "helper")
    calls_of = grouped((call["step"], call) for call in answered if call["step"])
    figures = ("prompt_tokens", "completion_tokens", "cost_usd")
    return {
        step: {"calls": len(calls), **{name: known_total([call[name] for call in calls]) for name in figures}}
        for step, calls in calls_of.items()
    }


def _with_answer_spread(entry: ModelSummary, answers: Sequence[Answer]) -> ModelSummary:
    """Add what always giving the commonest label would score, and whether the model did give only one."""
    if not answers:
        return entry
    label_of_case = {answer.case_id: answer.expected for answer in answers}
    majority_rate = max(Counter(label_of_case.values()).values()) / len(label_of_case)
    given = {answer.given for answer in answers if answer.given is not None}
    expected = {answer.expected for answer in answers if answer.given is not None}
    return replace(entry, majority_rate=majority_rate, constant_answer=len(given) == 1 and len(expected) > 1)


def with_breakdowns(
    entry: ModelSummary, rows: Sequence[CaseResult], answers: Sequence[Answer], confidence: float
) -> ModelSummary:
    """Add the figures by label, field, slice and score. The entry's verdict stays as it is."""
    labels = metrics.label_estimates(answers, confidence)
    entry = replace(
        entry,
        labels=labels or None,
        macro_f1=fmean(estimate["f1"] for estimate in labels.values()) if labels else None,
        fields=metrics.field_estimates(rows, confidence) or None,
        slices=metrics.slice_estimates(rows, confidence) or None,
        scores=metrics.score_estimates(rows, confidence) or None,
    )
    cases_left_out = {}
    for metric in BREAKDOWNS:
        estimates = metric.of(entry)
        if estimates and (case_ids := {row.case_id for row in rows if metric.leaves_out(row, estimates)}):
            cases_left_out[metric.key] = len(case_ids)
    return replace(entry, cases_left_out=cases_left_out)


def _names_left_out(
    entry: ModelSummary, planned_names: Mapping[str, Sequence[str]], probe_tags: Collection[str]
) -> dict[str, list[str]]:
    """List the suite's labels, fields and slices that no row has, so that a gate cannot pass without them."""
    names_left_out = {}
    for metric in BREAKDOWNS:
        estimates = metric.of(entry)
        absent = [name for name in planned_names.get(metric.key, ()) if name not in estimates]
        if metric is metrics.SLICES:
            absent = [tag for tag in absent if tag not in probe_tags]
        if estimates and absent:
            names_left_out[metric.key] = sorted(absent)
    return names_left_out


def _cases_needed(entry: ModelSummary, gate: Gate) -> int | None:
    """Estimate how many more cases would decide an interval that spans the gate."""
    # The interval of a corrected rate depends more on the number of labels than on the number of cases.
    is_corrected = entry.judge and entry.judge["labelled"]
    if not gate.confidence or not gate.min_pass_rate or entry.pass_rate is None or is_corrected or entry.stopped_early:
        return None
    low, high = entry.interval
    if not low < gate.min_pass_rate <= high:
        return None
    total = cases_to_decide(entry.pass_rate, gate.min_pass_rate, gate.confidence)
    if not total:
        return total
    return max(total - entry.cases, 1)


def _with_versus(entries: Sequence[ModelSummary], rows: Sequence[CaseResult]) -> list[ModelSummary]:
    """Compare each variant of a model with that model's first variant."""
    if all(entry.variant is None for entry in entries):
        return list(entries)
    rows_of = by_arm(rows)
    first_of: dict[str | None, ModelSummary] = {}
    compared = []
    for entry in entries:
        first = first_of.setdefault(entry.model_id, entry)
        if entry is not first:
            found = versus(rows_of.get(arm_of(entry), []), rows_of.get(arm_of(first), []), first.variant)
            entry = replace(entry, versus=found)
        compared.append(entry)
    return compared


def _cheapest_that_passes(entries: Sequence[ModelSummary]) -> ModelSummary | None:
    """Pick the arm to recommend. There is none unless several ran, and each that passes has a cost."""
    arms = [entry for entry in entries if entry.model_id is not None]
    passing = [entry for entry in arms if entry.verdict == "pass"]
    if len(arms) < 2 or not passing:
        return None
    if any(entry.cost_usd is None for entry in passing) or saw_different_cases(arms):
        return None
    # Of two that cost the same, the one with the higher pass rate wins.
    return min(passing, key=lambda entry: (round(cost_per_thousand(entry) or 0, 9), -(entry.pass_rate or 0)))


def saw_different_cases(arms: Sequence[ModelSummary]) -> bool:
    """Tell whether a skip or a filter spared a passing arm some cases that another arm had."""
    whole = [entry for entry in arms if not entry.not_run]
    most = max((entry.cases for entry in whole), default=0)
    return any(entry.verdict == "pass" and entry.cases < most for entry in whole)


def _chosen(
    entries: Sequence[ModelSummary], ranking: Sequence[Mapping[str, str | None]]
) -> tuple[Verdict, ModelSummary | None]:
    """Let the cheapest arm that did not fail decide, so that the choice never goes past an undecided one."""
    if not ranking:
        return "incomplete", None
    entry_of = {arm_of(entry): entry for entry in entries}
    probes = [entry.verdict for entry in entries if entry.model_id is None]
    for arm in ranking:
        entry = entry_of[arm["model_id"], arm["variant"]]
        if entry.verdict != "fail":
            return worst([entry.verdict, *probes]), entry
    return worst(["fail", *probes]), None


def _choice(entries: Sequence[ModelSummary], facts: RunFacts) -> dict[str, Any]:
    """Estimate what choosing cost and what a full run would have, taking each missing row to cost the mean."""
    spent = []
    full_run = []
    for arm, entry in zip(facts.arms, entries, strict=True):
        if arm.is_probe:
            continue
        rows = sum(entry.outcomes.values())
        cost = known_total([entry.cost_usd, entry.judge["cost_usd"] if entry.judge else 0])
        spent.append(None if cost is None else cost * (rows + arm.asked_ahead) / rows)
        full_run.append(None if cost is None else cost * (rows + arm.not_run) / rows)
    return {"ranking": facts.ranking, "spent_usd": known_total(spent), "full_run_usd": known_total(full_run)}
