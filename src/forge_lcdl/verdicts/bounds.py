"""The table of gates. Each key of a gate bounds one metric, and nothing passes that was not measured."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from forge_lcdl._util.text import listing, plural
from forge_lcdl.verdicts.gates import (
    ROUNDING,
    Finding,
    Gate,
    baseline_finding,
    corrected_finding,
    rate_finding,
)
from forge_lcdl.verdicts.metrics import FIELDS, LABELS, SCORES, SLICES, Breakdown, case_scores, cost_per_thousand
from forge_lcdl.verdicts.naming import case_listing, estimate_text, percent, rounded
from forge_lcdl.verdicts.results import CaseResult, ModelSummary
from forge_lcdl.verdicts.stats import binomial_cdf

MOST_NAMED = 3
_WHY_NO_FIGURE = {
    LABELS: "these cases don't expect one field whose values repeat",
    FIELDS: "these cases don't expect several fields",
    SLICES: "none of these cases has a tag",
    SCORES: "none of these rows has a score",
}


class Evidence(NamedTuple):
    """What a gate is held against: one model's figures, and the rows behind them."""

    entry: ModelSummary
    rows: Sequence[CaseResult]
    gate: Gate
    probe_tags: Collection[str] = ()  # the probes' entry answers for these
    settled: Mapping[str, Finding] = {}  # by key, what a stop rule has found in place of the usual finding


def gate_findings(evidence: Evidence) -> Iterator[Finding]:
    """What each key in force finds, and then the baseline."""
    for key, rule in _RULES.items():
        bound = getattr(evidence.gate, key)
        if key in evidence.settled:
            yield evidence.settled[key]
        elif bound is not None:
            yield from rule(key, bound, evidence)
    entry = evidence.entry
    if "baseline" in evidence.settled:
        yield evidence.settled["baseline"]
    elif entry.baseline:
        # A run that stopped for another reason has too few cases to show that it is no worse.
        yield baseline_finding(entry.baseline, entry.cases + entry.not_run, evidence.gate)


def selection_warnings(gate: Gate, planned_names: Mapping[str, Collection[str]]) -> list[str]:
    """A warning for the keys that speak of every case or name, where we cannot tell what a selection hid from them."""
    keys = [key for key in ("must_pass", "min_case_rate") if getattr(gate, key) is not None]
    for key, metric in {**_BREAKDOWN_OF, "min_macro_f1": LABELS}.items():
        is_for_every_name = isinstance(getattr(gate, key), int | float)
        if is_for_every_name and not planned_names.get(metric.key):
            keys.append(key)
    if not keys:
        return []
    return [f"{listing(keys)} judged only the selected cases, so the whole suite may still fail"]


def bound_on(gate: Gate, metric: Breakdown, name: str) -> float | None:
    """What the gate asks of this label, field, slice or score, if anything."""
    (key,) = (key for key, its_metric in _BREAKDOWN_OF.items() if its_metric is metric)
    bound: float | Mapping[str, float] | None = getattr(gate, key)
    if isinstance(bound, Mapping):
        return bound.get(name)
    return bound


def _unchecked(key: str, why: str, evidence: Evidence) -> Iterator[Finding]:
    # Cases without a model cannot have most figures. The models' entries answer for those.
    if evidence.entry.model_id is not None:
        yield "inconclusive", f"{key} cannot be checked: {why}"


def _pass_rate(key: str, bound: float, evidence: Evidence) -> Iterator[Finding]:
    entry = evidence.entry
    assert entry.pass_rate is not None
    if entry.judge and entry.judge["uncorrected_because"]:
        return  # the judge's own rate must not decide in the corrected one's place
    if entry.judge and entry.judge["labelled"]:
        yield corrected_finding(entry.judge["corrected_rate"], entry.judge["interval"], evidence.gate)
    else:
        yield rate_finding(entry.pass_rate, entry.interval, evidence.gate, entry.cases_needed)


def _each_name(
    metric: Breakdown, key: str, bound: float | Mapping[str, float], evidence: Evidence
) -> Iterator[Finding]:
    """Hold every name's estimate to one bound, or those that a mapping names to their own."""
    estimates = metric.of(evidence.entry)
    if metric is SLICES and evidence.probe_tags and evidence.entry.model_id is not None:
        if isinstance(bound, Mapping):
            bound = {tag: least for tag, least in bound.items() if tag in estimates or tag not in evidence.probe_tags}
            is_for_probes = not bound
        else:
            is_for_probes = not estimates
        if is_for_probes:
            yield "pass", f"{key} bounds only tags that probes have"
            return
    if not estimates:
        yield from _unchecked(key, _WHY_NO_FIGURE[metric], evidence)
        return
    if isinstance(bound, Mapping):
        bounds = {name: least for name, least in bound.items() if name in estimates}
        absent = [name for name in bound if name not in estimates]
        if not bound:
            yield from _unchecked(key, f"it names no {metric.noun}", evidence)
    else:
        bounds = dict.fromkeys(estimates, bound)
        absent = list(evidence.entry.names_left_out.get(metric.key, ()))
    if bounds:
        yield _judge_names(metric, key, bounds, evidence)
    yield from _gaps(metric, key, bounds, absent, evidence)


def _judge_names(metric: Breakdown, key: str, bounds: Mapping[str, float], evidence: Evidence) -> Finding:
    estimates = metric.of(evidence.entry)
    names = [name for name in metric.worst_first(estimates) if name in bounds]
    confidence = evidence.gate.confidence
    under = [name for name in names if estimates[name][metric.figure] < bounds[name] - ROUNDING]
    undecided = []
    if confidence is not None:
        # Each name has a chance of looking bad by luck, so they share the chance that is allowed.
        chance = (1 - confidence) / len(names)
        under = [name for name in under if _p_value(metric, estimates[name], bounds[name]) <= chance]
        undecided = [name for name in names if estimates[name]["interval"][0] < bounds[name]]

    has_one_bound = len(set(bounds.values())) == 1
    gate = key
    if has_one_bound:
        gate += f" of {_bound_text(metric, bounds[names[0]])}"

    def named(some: Sequence[str]) -> str:
        texts = []
        for name in some:
            text = estimate_text(metric, estimates, name, bounds[name])
            if not has_one_bound:
                text += f" (needs {_bound_text(metric, bounds[name])})"
            texts.append(text)
        return f"{plural(len(some), metric.noun)}: {listing(texts, MOST_NAMED)}"

    if under:
        return "fail", f"{gate} is missed by {named(under)}"
    if undecided:
        level = f"{100 * evidence.gate.level:g}% confidence"
        return "inconclusive", f"{gate} is not shown at {level} for {named(undecided)}"
    return "pass", f"{gate} is reached by {plural(len(names), metric.noun)}"


def _p_value(metric: Breakdown, estimate: Mapping[str, Any], bound: float) -> float:
    """The chance of a figure this low, were the true one at the bound. Part of a pass counts as a whole one."""
    passes = math.ceil(estimate[metric.figure] * estimate["cases"] - ROUNDING)
    return binomial_cdf(passes, estimate["cases"], bound)


def _bound_text(metric: Breakdown, bound: float) -> str:
    if metric is SCORES:
        return f"{bound:g}"
    return f"{100 * bound:g}%"


def _gaps(
    metric: Breakdown, key: str, gated: Collection[str], absent: Sequence[str], evidence: Evidence
) -> Iterator[Finding]:
    """What keeps a figure from passing, however high it is: names with no rows, and misses that it leaves out."""
    if absent:
        yield from _unchecked(key, f"no case of this run has the {metric.noun} {listing(absent, MOST_NAMED)}", evidence)
    hidden = dict.fromkeys(row.case_id for row in evidence.rows if not row.ok and metric.leaves_out(row, gated))
    if hidden:
        cases = f"{plural(len(hidden), 'case')} that did not pass"
        names = case_listing(hidden, evidence.rows, MOST_NAMED)
        yield "inconclusive", f"{key} leaves out {cases}, for want of a known {metric.noun}: {names}"


def _macro_f1(key: str, bound: float, evidence: Evidence) -> Iterator[Finding]:
    entry = evidence.entry
    if entry.macro_f1 is None:
        yield from _unchecked(key, _WHY_NO_FIGURE[LABELS], evidence)
        return
    figure = f"the macro-F1, {percent(entry.macro_f1, bound)},"
    if entry.macro_f1 >= bound - ROUNDING:
        yield "pass", f"{figure} reaches {key} of {100 * bound:g}%"
    else:
        yield "fail", f"{figure} is under {key} of {100 * bound:g}%"
    yield from _gaps(LABELS, key, LABELS.of(entry), entry.names_left_out.get(LABELS.key, ()), evidence)


def _must_pass(key: str, bound: str | Sequence[str], evidence: Evidence) -> Iterator[Finding]:
    tags = [bound] if isinstance(bound, str) else bound
    if not tags:
        yield from _unchecked(key, "it names no tag", evidence)
    for tag in tags:
        scores = case_scores(row for row in evidence.rows if tag in row.tags)
        failed = [case_id for case_id, score in scores.items() if score < 1]
        if not scores and tag in evidence.probe_tags:
            yield "pass", f"only probes have the tag {tag}"
        elif not scores:
            yield from _unchecked(key, f"no case of this run has the tag {tag}", evidence)
        elif failed:
            names = case_listing(failed, evidence.rows, MOST_NAMED)
            yield "fail", f"{key} is missed by {len(failed):,} of {plural(len(scores), 'case')} tagged {tag}: {names}"
        else:
            yield "pass", f"every case tagged {tag} passed"


def _each_case(key: str, bound: float, evidence: Evidence) -> Iterator[Finding]:
    scores = case_scores(evidence.rows)
    under = [case_id for case_id, score in scores.items() if score < bound - ROUNDING]
    under.sort(key=lambda case_id: scores[case_id])
    gate = f"{key} of {100 * bound:g}%"
    if under:
        names = case_listing(under, evidence.rows, MOST_NAMED)
        yield "fail", f"{gate} is missed by {plural(len(under), 'case')}: {names}"
    else:
        yield "pass", f"{gate} is reached by every case"


def _latency(key: str, bound: float, evidence: Evidence) -> Iterator[Finding]:
    seconds = evidence.entry.latency_p95_seconds
    if seconds is None:
        yield from _unchecked(key, "no live or recorded reply was timed", evidence)
    else:
        yield _at_most(f"the p95 latency, {rounded(seconds, bound, 6)} s,", seconds, key, bound)


def _cost(key: str, bound: float, evidence: Evidence) -> Iterator[Finding]:
    cost = cost_per_thousand(evidence.entry)
    if cost is None:
        yield from _unchecked(key, "the cost is unknown; it needs real replies and a price", evidence)
    else:
        yield _at_most(f"the cost of 1,000 cases, ${rounded(cost, bound, 6)},", cost, key, bound)


def _at_most(words: str, figure: float, key: str, bound: float) -> Finding:
    if figure <= bound + ROUNDING:
        return "pass", f"{words} is within {key} of {bound:g}"
    return "fail", f"{words} is over {key} of {bound:g}"


_BREAKDOWN_OF = {"min_recall": LABELS, "min_field_rate": FIELDS, "min_slice_rate": SLICES, "min_score": SCORES}
# A rule takes the key, the bound that the gate gives it, and the evidence.
_RULES: dict[str, Callable[[str, Any, Evidence], Iterator[Finding]]] = {
    "min_pass_rate": _pass_rate,
    **{key: partial(_each_name, metric) for key, metric in _BREAKDOWN_OF.items()},
    "min_macro_f1": _macro_f1,
    "must_pass": _must_pass,
    "min_case_rate": _each_case,
    "max_p95_seconds": _latency,
    "max_cost_per_1000": _cost,
}
