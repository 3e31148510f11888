"""Hold an arm's figures to the gate. Each key of a gate bounds one figure, and nothing passes unmeasured.

`_RULES`, at the end, maps each key to the function that judges it.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from forge_lcdl._util.text import listing, plural
from forge_lcdl.verdicts.metrics import FIELDS, LABELS, SCORES, SLICES, Breakdown, case_scores, cost_per_thousand
from forge_lcdl.verdicts.naming import case_listing, estimate_text, percent, rounded
from forge_lcdl.verdicts.results import (
    VALID,
    ArmFacts,
    CaseResult,
    Comparison,
    Finding,
    ModelSummary,
    RunFacts,
    SuiteResult,
    Verdict,
)
from forge_lcdl.verdicts.stats import binomial_cdf

SIGNIFICANCE = 0.05
ROUNDING = 1e-9
WORST_FIRST: tuple[Verdict, ...] = ("incomplete", "fail", "inconclusive", "pass")


@dataclass(frozen=True)
class Gate:
    """Bounds that a model must meet to pass. With no bound and no baseline, every case must pass.

    Attributes:
        min_pass_rate: The share of cases that must pass.
        confidence: If set, the whole interval at this level must clear a bound on a rate or a score.
        baseline: An earlier report that the model must not be worse than.
        max_drop: The largest fall from the baseline's pass rate that passes when chance could explain it.
        min_recall: The recall that each expected label must reach. Like the next three, a mapping sets it by name.
        min_field_rate: The share of cases in which each expected field must match.
        min_slice_rate: The pass rate that the cases with each tag must reach.
        min_score: The mean that each score must reach.
        min_macro_f1: The mean F1 that the expected labels must reach.
        must_pass: A tag, or several, whose cases must all pass.
        min_case_rate: The share of its repeats that each case must pass.
        max_p95_seconds: The longest that the 95th percentile of the rows' times may be.
        max_cost_per_1000: The most that 1,000 rows may cost, in US dollars.
    """

    min_pass_rate: float | None = None
    confidence: float | None = None
    baseline: Path | None = None
    max_drop: float = 0.05
    min_recall: float | Mapping[str, float] | None = None
    min_field_rate: float | Mapping[str, float] | None = None
    min_slice_rate: float | Mapping[str, float] | None = None
    min_score: float | Mapping[str, float] | None = None
    min_macro_f1: float | None = None
    must_pass: str | Sequence[str] | None = None
    min_case_rate: float | None = None
    max_p95_seconds: float | None = None
    max_cost_per_1000: float | None = None

    @property
    def tolerates_misses(self) -> bool:
        """Tell whether a run can pass although some of its cases do not."""
        return self.min_pass_rate is not None or self.baseline is not None or bool(self.needs_every_case)

    @property
    def needs_every_case(self) -> list[str]:
        """List the keys in force that a run could not judge if it stopped early."""
        others = ("min_pass_rate", "confidence", "baseline", "max_drop")
        return [key for key, bound in vars(self).items() if bound is not None and key not in others]

    @property
    def level(self) -> float:
        """Return the confidence level of the intervals that are reported."""
        return self.confidence or 0.95


def stored_gate(result: SuiteResult) -> Gate:
    """Rebuild the gate that a result was judged by, from its `config_snapshot`."""
    stored = result.config_snapshot.get("gate", {})
    settings = {key.name: stored[key.name] for key in fields(Gate) if key.name in stored}
    baseline = stored.get("baseline")
    settings["baseline"] = Path(baseline) if baseline else None
    return Gate(**settings)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the worst of the verdicts, or "incomplete" if there are none."""
    return min(verdicts, key=WORST_FIRST.index, default="incomplete")


def _every_case_finding(rows: Sequence[CaseResult]) -> Finding:
    """Judge a run that has no gate."""
    failed = sum(not row.ok and not row.is_xfail for row in rows)
    if failed:
        return "fail", f"{failed:,} of {len(rows):,} did not pass, and with no gate every case must"
    return "pass", "every case passed" if all(row.ok for row in rows) else "every case without an xfail mark passed"


def early_finding(decision: Verdict | None, cases: int, gate: Gate) -> Finding:
    """Put into words the decision of a test that was looked at after every case."""
    assert gate.min_pass_rate is not None
    ending = f"the gate of {100 * gate.min_pass_rate:g}% after {plural(cases, 'case')}"
    if decision == "pass":
        return "pass", f"clearly above {ending}"
    if decision == "fail":
        return "fail", f"clearly under {ending}"
    return "inconclusive", f"too near to tell from {ending}"


def baseline_finding(compared: Comparison, cases: int, gate: Gate, too_few: str | None = None) -> Finding:
    """Judge a run against its baseline. Too few pairs, or a large fall that may be chance, decide nothing.

    `too_few` replaces the usual reason for the first of those.
    """
    changes = f"{len(compared.broke):,} broke and {len(compared.fixed):,} got fixed, p = {compared.p_value:.2g}"
    if compared.p_value < SIGNIFICANCE:
        return "fail", f"worse than the baseline: {changes}"

    before = compared.pass_rate_before
    now = compared.pass_rate_now
    if before is None or now is None or 2 * compared.paired < cases:
        reason = f"only {compared.paired:,} of {plural(cases, 'case')} pair with the baseline"
        if not compared.paired:
            reason += " (cases pair by id, models and variants by name, and fakes only with fakes)"
        return "inconclusive", too_few or reason
    if before - now > gate.max_drop + ROUNDING:
        fall = f"the pass rate fell from {percent(before)} to {percent(now)}"
        return "inconclusive", f"{fall}, but too few cases changed to rule out chance: {changes}"
    return "pass", f"not shown to be worse than the baseline: {changes}"


MOST_NAMED = 3
_WHY_NO_FIGURE = {
    LABELS: "these cases don't expect one field whose values repeat",
    FIELDS: "these cases don't expect several fields",
    SLICES: "none of these cases has a tag",
    SCORES: "none of these rows has a score",
}


class Evidence(NamedTuple):
    """Everything that a rule may read to judge one arm.

    Attributes:
        entry: The arm's figures, not yet judged.
        rows: The arm's rows.
        arm: The facts about the arm.
        run: The facts about the whole run.
        gate: The gate in force.
        run_rows: The rows of all arms.
        probe_tags: The tags that only probes have. The probes' own entry answers for them.
        baseline: The report that the run is compared with, if any.
        baseline_cases: The ids of the cases that it has for this arm.
        of_ref: A git ref's own part of the baseline, if the working copy has added rows to that.
    """

    entry: ModelSummary
    rows: Sequence[CaseResult]
    arm: ArmFacts
    run: RunFacts
    gate: Gate
    run_rows: Sequence[CaseResult]
    probe_tags: Collection[str]
    baseline: SuiteResult | None
    baseline_cases: set[str]
    of_ref: SuiteResult | None


def gate_findings(evidence: Evidence) -> Iterator[Finding]:
    """Judge an arm by each key of the gate and by the baseline. If none of them applies, every case must pass."""
    rows, gate = evidence.rows, evidence.gate
    findings = list(_bound_findings(evidence))
    yield from findings
    if not findings and gate.min_pass_rate is None:
        yield _every_case_finding(rows)
        if gate.needs_every_case:
            yield "pass", f"not held to {listing(gate.needs_every_case)}, for want of a model"
    elif gate.min_pass_rate is None and gate.min_case_rate is None and all(found != "fail" for found, _ in findings):
        uncounted = dict.fromkeys(row.case_id for row in rows if not row.ok and not _is_counted(row, evidence))
        if uncounted:
            missed = f"{plural(len(uncounted), 'case')} failed, and no key of the gate counted that"
            names = case_listing(uncounted, rows, MOST_NAMED)
            yield "fail", f"{missed}: {names}; add min_pass_rate to allow some"


def _is_counted(miss: CaseResult, evidence: Evidence) -> bool:
    """Tell whether a miss is tolerated by its mark, paired with the baseline, or lowered a figure that has a bound."""
    entry, gate = evidence.entry, evidence.gate
    is_paired = entry.baseline and miss.case_id in evidence.baseline_cases and miss.case_id not in entry.baseline.edited
    is_in_first_baseline = "baseline" in evidence.arm.settled and not entry.baseline
    if miss.is_xfail or is_paired or is_in_first_baseline:
        return True
    label = miss.label or {}
    lowered: dict[Breakdown, Sequence[str | None]] = {
        LABELS: [label["expected"]] if label.get("expected") not in (None, label.get("given")) else [],
        FIELDS: [path for path, is_right in (miss.fields or {}).items() if not is_right],
        SLICES: miss.tags,
        SCORES: [name for name in SCORES.of(entry) if miss.outcome not in VALID or miss.scores.get(name, 1) < 1],
    }
    if gate.min_macro_f1 is not None and entry.labels and lowered[LABELS]:
        return True
    return any(
        name in metric.of(entry) and bound_on(gate, metric, str(name)) is not None
        for metric, names in lowered.items()
        for name in names
    )


def _bound_findings(evidence: Evidence) -> Iterator[Finding]:
    for key, rule in _RULES.items():
        bound = getattr(evidence.gate, key)
        if key in evidence.arm.settled:
            yield evidence.arm.settled[key]
        elif bound is not None:
            yield from rule(key, bound, evidence)
    entry = evidence.entry
    if "baseline" in evidence.arm.settled:
        yield evidence.arm.settled["baseline"]
    elif entry.baseline:
        # A run that stopped for another reason has too few cases to show that it is no worse.
        yield baseline_finding(entry.baseline, entry.cases + entry.not_run, evidence.gate)


def selection_warnings(gate: Gate, planned_names: Mapping[str, Collection[str]]) -> list[str]:
    """Warn of the keys that bound every case or name, where we cannot tell what a selection hid from them."""
    keys = [key for key in ("must_pass", "min_case_rate") if getattr(gate, key) is not None]
    for key, metric in {**_BREAKDOWN_OF, "min_macro_f1": LABELS}.items():
        is_for_every_name = isinstance(getattr(gate, key), int | float)
        if is_for_every_name and not planned_names.get(metric.key):
            keys.append(key)
    if not keys:
        return []
    return [f"{listing(keys)} judged only the selected cases, so the whole suite may still fail"]


def bound_on(gate: Gate, metric: Breakdown, name: str) -> float | None:
    """Look up the gate's bound on one label, field, slice or score."""
    bound: float | Mapping[str, float] | None = getattr(gate, metric.gate_key)
    if isinstance(bound, Mapping):
        return bound.get(name)
    return bound


def _unchecked(key: str, why: str, evidence: Evidence) -> Iterator[Finding]:
    # Cases without a model cannot have most figures. The models' entries answer for those.
    if evidence.entry.model_id is not None:
        yield "inconclusive", f"{key} cannot be checked: {why}"


def _pass_rate(key: str, bound: float, evidence: Evidence) -> Iterator[Finding]:
    """Judge the pass rate by its interval if the gate has a confidence, and otherwise as it is."""
    entry, confidence = evidence.entry, evidence.gate.confidence
    if entry.judge and entry.judge["uncorrected_because"]:
        return  # The judge's own rate must not decide in place of the corrected one.
    if entry.judge and entry.judge["labelled"]:
        which, rate, (low, high) = "the corrected", entry.judge["corrected_rate"], entry.judge["interval"]
        advice = "a larger sample of labels would narrow it"
    else:
        which, rate, (low, high) = "the", entry.pass_rate, entry.interval
        advice = "at this very rate no number of cases would decide"
        if entry.cases_needed:
            advice = f"about {plural(entry.cases_needed, 'more case')} would decide"
    gate = f"the gate of {100 * bound:g}%"
    if confidence is None:
        yield _at_least(f"{which} pass rate", rate, gate, bound)
        return
    span = f"{which} {100 * confidence:g}% interval, {percent(low, bound)} to {percent(high, bound)},"
    if low >= bound:
        yield "pass", f"{span} is above {gate}"
    elif high < bound:
        yield "fail", f"{span} is under {gate}"
    else:
        yield "inconclusive", f"{span} spans {gate}; {advice}"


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
    """Compute the chance of a figure this low if the true one were at the bound. Part of a pass counts as one."""
    passes = math.ceil(estimate[metric.figure] * estimate["cases"] - ROUNDING)
    return binomial_cdf(passes, estimate["cases"], bound)


def _bound_text(metric: Breakdown, bound: float) -> str:
    if metric is SCORES:
        return f"{bound:g}"
    return f"{100 * bound:g}%"


def _gaps(
    metric: Breakdown, key: str, gated: Collection[str], absent: Sequence[str], evidence: Evidence
) -> Iterator[Finding]:
    """Find what keeps a figure from passing however high it is: names with no rows, and misses that it leaves out."""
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
    yield _at_least("the macro-F1", entry.macro_f1, f"{key} of {100 * bound:g}%", bound)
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
        yield from _unchecked(key, why_no_cost(evidence.rows), evidence)
    else:
        yield _at_most(f"the cost of 1,000 cases, ${rounded(cost, bound, 6)},", cost, key, bound)


def why_no_cost(rows: Sequence[CaseResult]) -> str:
    answered = (call for row in rows if row.source != "fake" for call in row.calls if call["is_answered"])
    unpriced = dict.fromkeys(
        call["model"] for call in answered if call["cost_usd"] is None and call["role"] != "helper"
    )
    if not unpriced:
        return "the cost is unknown; it needs real replies and a price"
    names = listing(unpriced, MOST_NAMED)
    return f"the cost of {names} is unknown; it needs token counts and a `price` in [tool.lcdl.models]"


def _at_least(words: str, share: float, gate: str, bound: float) -> Finding:
    if share >= bound - ROUNDING:
        return "pass", f"{words}, {percent(share, bound)}, reaches {gate}"
    return "fail", f"{words}, {percent(share, bound)}, is under {gate}"


def _at_most(words: str, figure: float, key: str, bound: float) -> Finding:
    if figure <= bound + ROUNDING:
        return "pass", f"{words} is within {key} of {bound:g}"
    return "fail", f"{words} is over {key} of {bound:g}"


_BREAKDOWN_OF = {metric.gate_key: metric for metric in (LABELS, FIELDS, SLICES, SCORES)}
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
