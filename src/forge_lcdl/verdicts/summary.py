"""From one model's rows to its entry in the report, and from the entries to the suite's verdict."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from forge_lcdl._text import listing, quote
from forge_lcdl.verdicts import gates as rules
from forge_lcdl.verdicts.compare import compare
from forge_lcdl.verdicts.gates import Finding, Gate
from forge_lcdl.verdicts.metrics import by_model, case_scores, label_pairs
from forge_lcdl.verdicts.results import OUTCOMES, CaseResult, ModelSummary, SuiteResult
from forge_lcdl.verdicts.stats import anytime_interval, cases_to_decide, percentile, wilson_interval


class Ending(NamedTuple):
    """How a model's run ended, which its rows cannot say."""

    not_run: int = 0
    reason: str | None = None
    stopped_early: bool = False
    never_asked: int = 0
    adaptations: Sequence[str] = ()


def summarise(
    model_id: str | None, rows: Sequence[CaseResult], gate: Gate, baseline: SuiteResult | None, ending: Ending
) -> ModelSummary:
    scores = case_scores(rows)
    total = math.fsum(scores.values())
    rate = total / len(scores) if scores else None
    if ending.stopped_early:
        interval = anytime_interval(total, len(scores), gate.min_pass_rate or 0, gate.level)
    else:
        interval = wilson_interval(rate or 0, len(scores), gate.level)
    outcomes = dict.fromkeys(OUTCOMES, 0) | Counter(row.outcome for row in rows)
    entry = ModelSummary(
        model_id=model_id,
        cases=len(scores),
        pass_rate=rate,
        interval=list(interval),
        outcomes=outcomes,
        valid_rate=(outcomes["passed"] + outcomes["wrong_answer"]) / len(rows) if rows else None,
        unstable=[case_id for case_id, score in scores.items() if 0 < score < 1],
        baseline=compare(model_id, rows, baseline) if baseline else None,
        not_run=ending.not_run,
        stopped_early=ending.stopped_early,
        adaptations=list(ending.adaptations),
        verdict="incomplete",
        reasons=[],
        **_spending(rows, ending),
        **_answers(rows),
    )
    entry = replace(entry, cases_needed=_cases_needed(entry, gate))
    findings = list(_findings(entry, gate, ending))
    verdict = rules.worst(found for found, _ in findings)
    reasons = [reason for found, reason in findings if found != "pass" or verdict == "pass"]
    return replace(entry, verdict=verdict, reasons=reasons)


def _findings(entry: ModelSummary, gate: Gate, ending: Ending) -> Iterator[Finding]:
    unfinished = 0 if ending.stopped_early else ending.not_run
    incomplete = list(rules.completeness_findings(entry.outcomes, unfinished, ending.reason))
    if incomplete or entry.pass_rate is None:
        yield from incomplete
        return
    if entry.stopped_early:
        yield rules.early_finding(entry.pass_rate, entry.cases, gate)
    elif gate.min_pass_rate is not None:
        yield rules.rate_finding(entry.pass_rate, entry.interval, gate, entry.cases_needed)
    elif entry.baseline is None:
        rows = sum(entry.outcomes.values())
        yield rules.every_case_finding(rows - entry.outcomes["passed"], rows)
    if entry.baseline:
        yield rules.baseline_finding(entry.baseline, entry.cases, gate)


def _cases_needed(entry: ModelSummary, gate: Gate) -> int | None:
    low, high = entry.interval
    if gate.confidence and gate.min_pass_rate and entry.pass_rate is not None and low < gate.min_pass_rate <= high:
        total = cases_to_decide(entry.pass_rate, gate.min_pass_rate, gate.confidence)
        return total and max(total - entry.cases, 1)
    return None


def _spending(rows: Sequence[CaseResult], ending: Ending) -> dict[str, Any]:
    answered = [row for row in rows if row.raw_output is not None or row.usage]

    def total(of: Callable[[CaseResult], Any]) -> Any:
        """Unknown if any reply's part is, since a partial sum would pass for the whole."""
        parts = [of(row) for row in answered]
        return None if not parts or None in parts else round(sum(parts), 12)

    cost = total(lambda row: row.cost_usd)
    times = [row.elapsed_seconds for row in answered if row.source != "fake"]
    saved = ending.never_asked / len(rows) if ending.stopped_early else None
    return {
        "prompt_tokens": total(lambda row: row.usage and row.usage.get("prompt_tokens")),
        "completion_tokens": total(lambda row: row.usage and row.usage.get("completion_tokens")),
        "cost_usd": cost,
        "latency_p50_seconds": round(percentile(times, 0.5), 4) if times else None,
        "latency_p95_seconds": round(percentile(times, 0.95), 4) if times else None,
        "calls_saved": None if saved is None else round(saved * sum(row.attempts for row in rows)),
        "cost_saved_usd": None if saved is None or cost is None else round(saved * cost, 12),
    }


def _answers(rows: Sequence[CaseResult]) -> dict[str, Any]:
    warnings, figures = [], {}
    if pairs := label_pairs(rows):
        expected = Counter(wanted for wanted, _ in pairs)
        given = {got for _, got in pairs if got is not None}
        constant = len(given) == 1 and len({wanted for wanted, got in pairs if got is not None}) > 1
        majority = max(expected.values()) / len(pairs)
        figures = {"majority_rate": majority, "constant_answer": constant}
        if constant:
            score = f"the commonest label alone scores {rules.percent(majority)}"
            warnings.append(f"gave the same answer, {quote(given.pop())}, to every case ({score})")
    if len(served := sorted({row.served_model for row in rows if row.served_model})) > 1:
        warnings.append(f"was served by several models: {listing(served, 4)}")
    return {**figures, "warnings": warnings}


def cost_per_thousand(entry: ModelSummary) -> float | None:
    return None if entry.cost_usd is None else 1000 * entry.cost_usd / sum(entry.outcomes.values())


def recommend(entries: Sequence[ModelSummary]) -> str | None:
    """The cheapest model that passes, where there is a choice and every passing model has a cost."""
    models = [entry for entry in entries if entry.model_id is not None]
    passing = [entry for entry in models if entry.verdict == "pass"]
    if len(models) < 2 or not passing or any(entry.cost_usd is None for entry in passing):
        return None
    return min(passing, key=lambda entry: (cost_per_thousand(entry), -(entry.pass_rate or 0))).model_id


def with_summary(result: SuiteResult, entries: Sequence[ModelSummary]) -> SuiteResult:
    verdict = rules.worst(entry.verdict for entry in entries) if result.complete else "incomplete"
    return replace(result, summary=list(entries), verdict=verdict, recommended_model=recommend(entries))


def judge_again(result: SuiteResult, gate: Gate, baseline: SuiteResult | None) -> SuiteResult:
    """A stored result under another gate."""
    rows = by_model(result.case_results)
    entries = [summarise(name, rows[name], gate, baseline, Ending()) for name in rows if not result.summary]
    for old in result.summary:
        ending = Ending(old.not_run, stopped_early=old.stopped_early, adaptations=old.adaptations)
        entry = summarise(old.model_id, rows.get(old.model_id, []), gate, baseline, ending)
        entries.append(replace(entry, calls_saved=old.calls_saved, cost_saved_usd=old.cost_saved_usd))
    return with_summary(result, entries)
