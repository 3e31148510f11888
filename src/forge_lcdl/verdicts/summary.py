"""From one arm's rows to its entry in the report."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from forge_lcdl._util.text import listing, plural, quote
from forge_lcdl.verdicts import gates as rules
from forge_lcdl.verdicts import metrics
from forge_lcdl.verdicts.bounds import Evidence, gate_findings, selection_warnings
from forge_lcdl.verdicts.compare import compare, versus
from forge_lcdl.verdicts.gates import Finding, Gate, early_finding, worst
from forge_lcdl.verdicts.metrics import (
    BREAKDOWNS,
    Answer,
    arm_of,
    by_arm,
    case_scores,
    cost_per_thousand,
    known_total,
    tags_without_model,
)
from forge_lcdl.verdicts.naming import case_listing, percent
from forge_lcdl.verdicts.results import OUTCOMES, CaseResult, ModelSummary, SuiteResult, Verdict
from forge_lcdl.verdicts.stats import anytime_interval, cases_to_decide, percentile, wilson_interval


class Ending(NamedTuple):
    """How a model's run ended, which its rows cannot say.

    Attributes:
        not_run: The number of planned rows that are missing.
        reason: Why they are missing, in words.
        stopped_early: Whether the run stopped because the verdict was already clear.
        never_asked: How many of the missing rows were never sent to the model, and so cost nothing.
        adaptations: How requests were changed to suit the gateway, in words.
        cached_cases: How many cases made no call for this model, though they made one for another.
        was_never_called: Whether the model was named for a live run, but no case called it.
        warnings: What a reader should know of how the run went.
        planned_names: The "labels", "fields" and "slices" of the whole suite, as far as they are known before a run.
        has_selection: Whether a filter or a skip left some of the suite's cases out.
        probe_tags: The tags that only probes have, and that the probes' own entry answers for in this run.
        judge: The entry's `judge`, for which people's labels were needed.
        variant: The arm's variant.
        settled: By a gate's key, what a stop rule has found in place of the usual finding.
    """

    not_run: int = 0
    reason: str | None = None
    stopped_early: bool = False
    never_asked: int = 0
    adaptations: Sequence[str] = ()
    was_never_called: bool = False
    cached_cases: int = 0
    warnings: Sequence[str] = ()
    planned_names: Mapping[str, Collection[str]] = {}
    has_selection: bool = False
    probe_tags: Collection[str] = ()
    judge: Mapping[str, Any] | None = None
    variant: str | None = None
    settled: Mapping[str, Finding] = {}


def summarise(
    model_id: str | None, rows: Sequence[CaseResult], gate: Gate, baseline: SuiteResult | None, ending: Ending
) -> ModelSummary:
    """Work out one model's figures from its rows, and judge them by the gate."""
    entry = _figures(model_id, rows, gate, ending)
    entry = _with_spending(entry, rows)
    answers = metrics.label_answers(rows)
    entry = _with_answer_checks(entry, rows, answers)
    entry = with_breakdowns(entry, rows, answers, gate.level)
    entry = _with_names_left_out(entry, ending)
    if ending.stopped_early and rows:
        entry = _with_savings(entry, rows, ending.never_asked)
    if baseline:
        entry = replace(entry, baseline=compare(model_id, rows, baseline, ending.variant))
    entry = replace(entry, cases_needed=_cases_needed(entry, gate))
    entry = _with_warnings(entry, rows, gate, ending)
    entry = replace(entry, warnings=list(dict.fromkeys([*entry.warnings, *other_judge_warnings(entry, baseline)])))

    findings = list(_findings(entry, rows, gate, ending))
    verdict = rules.worst(found for found, _ in findings)
    # A rule that held is a reason only if all of them did.
    reasons = [reason for found, reason in findings if found != "pass" or verdict == "pass"]
    return replace(entry, verdict=verdict, reasons=reasons)


def _figures(model_id: str | None, rows: Sequence[CaseResult], gate: Gate, ending: Ending) -> ModelSummary:
    """An entry with its counts and rates, not yet judged."""
    scores = case_scores(rows)
    total = math.fsum(scores.values())
    outcomes = dict.fromkeys(OUTCOMES, 0)
    outcomes.update(Counter(row.outcome for row in rows))
    pass_rate = None
    valid_rate = None
    if rows:
        pass_rate = total / len(scores)
        valid_rate = (outcomes["passed"] + outcomes["wrong_answer"]) / len(rows)
    if ending.stopped_early and rows:
        centre = 0.5 if gate.min_pass_rate is None else gate.min_pass_rate
        interval = anytime_interval(total, len(scores), centre, gate.level)
    else:
        interval = wilson_interval(pass_rate or 0, len(scores), gate.level)
    return ModelSummary(
        model_id=model_id,
        cases=len(scores),
        pass_rate=pass_rate,
        interval=list(interval),
        outcomes=outcomes,
        valid_rate=valid_rate,
        unstable=[case_id for case_id, score in scores.items() if 0 < score < 1],
        not_run=ending.not_run,
        stopped_early=ending.stopped_early,
        adaptations=list(ending.adaptations),
        judge=ending.judge,
        variant=ending.variant,
        verdict="incomplete",
        reasons=[],
    )


def with_breakdowns(
    entry: ModelSummary, rows: Sequence[CaseResult], answers: Sequence[Answer], confidence: float
) -> ModelSummary:
    """A copy of the entry with its figures by label, field, slice and score. Its verdict stays as it is."""
    labels = metrics.label_estimates(answers, confidence)
    entry = replace(
        entry,
        labels=labels or None,
        macro_f1=metrics.macro_f1(labels),
        fields=metrics.field_estimates(rows, confidence) or None,
        slices=metrics.slice_estimates(rows, confidence) or None,
        scores=metrics.score_estimates(rows, confidence) or None,
    )
    cases_left_out = {}
    for metric in BREAKDOWNS:
        estimates = metric.of(entry)
        if not estimates:
            continue
        case_ids = {row.case_id for row in rows if metric.leaves_out(row, estimates)}
        if case_ids:
            cases_left_out[metric.key] = len(case_ids)
    return replace(entry, cases_left_out=cases_left_out)


def _with_names_left_out(entry: ModelSummary, ending: Ending) -> ModelSummary:
    names_left_out = {}
    for metric in BREAKDOWNS:
        estimates = metric.of(entry)
        absent = [name for name in ending.planned_names.get(metric.key, ()) if name not in estimates]
        if metric is metrics.SLICES:
            absent = [tag for tag in absent if tag not in ending.probe_tags]
        if estimates and absent:
            names_left_out[metric.key] = sorted(absent)
    return replace(entry, names_left_out=names_left_out)


def _findings(entry: ModelSummary, rows: Sequence[CaseResult], gate: Gate, ending: Ending) -> Iterator[Finding]:
    unfinished = 0 if ending.stopped_early else ending.not_run
    incomplete = list(rules.completeness_findings(entry.outcomes, unfinished, ending.reason))
    if ending.was_never_called:
        incomplete.append(("incomplete", rules.NEVER_CALLED))
    elif ending.cached_cases:
        cases = plural(ending.cached_cases, "case")
        incomplete.append(("incomplete", f"{cases} called another model but not this one; clear your code's cache"))
    if incomplete or entry.pass_rate is None:
        yield from incomplete
        return
    findings = list(gate_findings(Evidence(entry, rows, gate, ending.probe_tags, ending.settled)))
    if not findings and gate.min_pass_rate is None:
        findings.append(rules.every_case_finding(len(rows) - entry.outcomes["passed"], len(rows)))
        if gate.needs_every_case:
            findings.append(("pass", f"not held to {listing(gate.needs_every_case)}, for want of a model"))
    yield from findings
    if entry.judge and entry.judge["uncorrected_because"]:
        yield "inconclusive", f"the judge's rate is not corrected: {entry.judge['uncorrected_because']}"
    if entry.valid_rate == 0:
        yield "fail", rules.NO_VALID_REPLY


def _with_warnings(entry: ModelSummary, rows: Sequence[CaseResult], gate: Gate, ending: Ending) -> ModelSummary:
    warnings = [
        *ending.warnings,
        *entry.warnings,
        *row_warnings(rows),
        *cut_off_warnings(rows),
        *pairing_warnings(entry),
    ]
    if ending.has_selection:
        warnings += selection_warnings(gate, ending.planned_names)
    return replace(entry, warnings=list(dict.fromkeys(warnings)))


def _cases_needed(entry: ModelSummary, gate: Gate) -> int | None:
    """About how many more cases would decide an interval that spans the gate."""
    is_corrected = entry.judge and entry.judge["labelled"]  # then the labels' number counts most
    if not gate.confidence or not gate.min_pass_rate or entry.pass_rate is None or is_corrected or entry.stopped_early:
        return None
    low, high = entry.interval
    if not low < gate.min_pass_rate <= high:
        return None
    total = cases_to_decide(entry.pass_rate, gate.min_pass_rate, gate.confidence)
    if not total:
        return total
    return max(total - entry.cases, 1)


def _with_spending(entry: ModelSummary, rows: Sequence[CaseResult]) -> ModelSummary:
    answered = [row for row in rows if row.raw_output is not None or row.usage]
    usages = [row.usage or {} for row in answered]
    times = [row.elapsed_seconds for row in answered if row.source != "fake"]
    price_sources = sorted({row.price_source for row in rows if row.price_source})
    return replace(
        entry,
        prompt_tokens=known_total([usage.get("prompt_tokens") for usage in usages]),
        completion_tokens=known_total([usage.get("completion_tokens") for usage in usages]),
        cost_usd=known_total([row.cost_usd for row in answered]),
        price_source=" and ".join(price_sources) or None,
        latency_p50_seconds=_latency(times, 0.5),
        latency_p95_seconds=_latency(times, 0.95),
    )


def _latency(times: Sequence[float], share: float) -> float | None:
    if not times:
        return None
    return round(percentile(times, share), 4)


def _with_savings(entry: ModelSummary, rows: Sequence[CaseResult], never_asked: int) -> ModelSummary:
    """Estimate what stopping early saved, taking the rows never asked to be like those that were."""
    ratio = never_asked / len(rows)
    calls = sum(row.attempts for row in rows)
    cost_saved = None
    if entry.cost_usd is not None:
        cost_saved = round(ratio * entry.cost_usd, 12)
    return replace(entry, calls_saved=round(ratio * calls), cost_saved_usd=cost_saved)


def _with_answer_checks(entry: ModelSummary, rows: Sequence[CaseResult], answers: Sequence[Answer]) -> ModelSummary:
    """Look for what makes a pass rate mislead: one answer to everything, or several models behind one name."""
    warnings = []
    majority_rate = None
    is_constant = None
    if answers:
        label_of_case = {answer.case_id: answer.expected for answer in answers}
        majority_rate = max(Counter(label_of_case.values()).values()) / len(label_of_case)
        given = {answer.given for answer in answers if answer.given is not None}
        right_answers = {answer.expected for answer in answers if answer.given is not None}
        is_constant = len(given) == 1 and len(right_answers) > 1
        if is_constant:
            score = f"the commonest label alone scores {percent(majority_rate)}"
            warnings.append(f"gave the same answer, {quote(given.pop())}, to every case ({score})")
    served = sorted({row.served_model for row in rows if row.served_model})
    if len(served) > 1:
        warnings.append(f"was served by several models: {listing(served, 4)}")
    return replace(entry, majority_rate=majority_rate, constant_answer=is_constant, warnings=warnings)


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
