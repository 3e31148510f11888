"""What a pass means, and the rules that turn one model's figures into a verdict."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from forge_lcdl._util.text import plural
from forge_lcdl.verdicts.naming import percent
from forge_lcdl.verdicts.results import FAULTS, Comparison, SuiteResult, Verdict

SIGNIFICANCE = 0.05
NEVER_CALLED = "no case called this model through `chat`, so it was not tested"
NO_VALID_REPLY = "no reply was valid, and no gate or baseline lets that pass"
ROUNDING = 1e-9
WORST_FIRST: tuple[Verdict, ...] = ("incomplete", "fail", "inconclusive", "pass")

# One rule's verdict, and its reason in words.
Finding = tuple[Verdict, str]


@dataclass(frozen=True)
class Gate:
    """What a model must do to pass. With no bound and no baseline, every case must pass.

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
        """Whether a run can pass although some of its cases do not."""
        return self.min_pass_rate is not None or self.baseline is not None or bool(self.needs_every_case)

    @property
    def needs_every_case(self) -> list[str]:
        """The keys in force that a run which stopped early could not judge, apart from the baseline."""
        others = ("min_pass_rate", "confidence", "baseline", "max_drop")
        return [key for key, bound in vars(self).items() if bound is not None and key not in others]

    @property
    def level(self) -> float:
        """The confidence level of the intervals that are reported."""
        return self.confidence or 0.95


def stored_gate(result: SuiteResult) -> Gate:
    """The gate that a result was judged by."""
    stored = result.config_snapshot.get("gate", {})
    settings = {key.name: stored[key.name] for key in fields(Gate) if key.name in stored}
    baseline = stored.get("baseline")
    settings["baseline"] = Path(baseline) if baseline else None
    return Gate(**settings)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The worst of the verdicts, or "incomplete" if there are none."""
    return min(verdicts, key=WORST_FIRST.index, default="incomplete")


def completeness_findings(outcomes: Mapping[str, int], not_run: int, stop_reason: str | None) -> Iterator[Finding]:
    """The reasons why a run cannot be judged: cases that did not run, and faults."""
    if not_run:
        reason = f"{plural(not_run, 'case')} did not run"
        if stop_reason:
            reason += f": {stop_reason}"
        yield "incomplete", reason
    faults = [plural(outcomes[fault], fault.replace("_", " ")) for fault in FAULTS if outcomes[fault]]
    if faults:
        yield "incomplete", f"{' and '.join(faults)} left the model unjudged on some cases"


def every_case_finding(failed: int, rows: int) -> Finding:
    """Judge a run that has no gate."""
    if failed:
        return "fail", f"{failed:,} of {rows:,} did not pass, and with no gate every case must"
    return "pass", "every case passed"


def rate_finding(rate: float, interval: Sequence[float], gate: Gate, more_cases: int | None) -> Finding:
    """Judge a pass rate against the gate: by its interval if the gate has a confidence, else as it is."""
    advice = "at this very rate no number of cases"
    if more_cases:
        advice = f"about {plural(more_cases, 'more case')}"
    return _rate_finding(rate, interval, gate, "the", f"{advice} would decide")


def corrected_finding(rate: float, interval: Sequence[float], gate: Gate) -> Finding:
    """The same for a rate that people's labels have corrected."""
    return _rate_finding(rate, interval, gate, "the corrected", "a larger sample of labels would narrow it")


def _rate_finding(rate: float, interval: Sequence[float], gate: Gate, which: str, advice: str) -> Finding:
    assert gate.min_pass_rate is not None
    needed = f"{100 * gate.min_pass_rate:g}%"
    if gate.confidence is None:
        figure = f"{which} pass rate, {percent(rate, gate.min_pass_rate)},"
        if rate >= gate.min_pass_rate - ROUNDING:
            return "pass", f"{figure} reaches the gate of {needed}"
        return "fail", f"{figure} is under the gate of {needed}"

    low, high = interval
    ends = f"{percent(low, gate.min_pass_rate)} to {percent(high, gate.min_pass_rate)}"
    span = f"{which} {100 * gate.confidence:g}% interval, {ends},"
    if low >= gate.min_pass_rate:
        return "pass", f"{span} is above the gate of {needed}"
    if high < gate.min_pass_rate:
        return "fail", f"{span} is under the gate of {needed}"
    return "inconclusive", f"{span} spans the gate of {needed}; {advice}"


def early_finding(decision: Verdict | None, cases: int, gate: Gate) -> Finding:
    """The finding of a test that was looked at after every case."""
    assert gate.min_pass_rate is not None
    ending = f"the gate of {100 * gate.min_pass_rate:g}% after {plural(cases, 'case')}"
    if decision == "pass":
        return "pass", f"clearly above {ending}"
    if decision == "fail":
        return "fail", f"clearly under {ending}"
    return "inconclusive", f"too near to tell from {ending}"


def baseline_finding(compared: Comparison, cases: int, gate: Gate) -> Finding:
    """Judge a run against its baseline. Too few pairs, or a large fall that may be chance, decide nothing."""
    changes = f"{len(compared.broke):,} broke and {len(compared.fixed):,} got fixed, p = {compared.p_value:.2g}"
    if compared.p_value < SIGNIFICANCE:
        return "fail", f"worse than the baseline: {changes}"

    before = compared.pass_rate_before
    now = compared.pass_rate_now
    if before is None or now is None or 2 * compared.paired < cases:
        reason = f"only {compared.paired:,} of {plural(cases, 'case')} pair with the baseline"
        if not compared.paired:
            reason += " (cases pair by id, models and variants by name, and fakes only with fakes)"
        return "inconclusive", reason
    if before - now > gate.max_drop + ROUNDING:
        fall = f"the pass rate fell from {percent(before)} to {percent(now)}"
        return "inconclusive", f"{fall}, but too few cases changed to rule out chance: {changes}"
    return "pass", f"not shown to be worse than the baseline: {changes}"
