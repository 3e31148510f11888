"""What a pass means, and the rules that turn one model's figures into a verdict."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from forge_lcdl._text import plural
from forge_lcdl.verdicts.results import FAULTS, Comparison, SuiteResult, Verdict

SIGNIFICANCE = 0.05
NEVER_CALLED = "no case called this model through `chat`, so it was not tested"
NO_VALID_REPLY = "no reply was valid, and no gate or baseline lets that pass"
_ROUNDING = 1e-9
_WORST_FIRST: tuple[Verdict, ...] = ("incomplete", "fail", "inconclusive", "pass")

# One rule's verdict, and its reason in words.
Finding = tuple[Verdict, str]


@dataclass(frozen=True)
class Gate:
    """What a model must do to pass. With neither a pass rate nor a baseline, every case must pass.

    Attributes:
        min_pass_rate: The share of cases that must pass.
        confidence: If set, the whole interval at this level must clear `min_pass_rate`, not only the rate itself.
        baseline: An earlier report that the model must not be worse than.
        max_drop: The largest fall from the baseline's pass rate that passes when chance could explain it.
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
        return self.min_pass_rate is not None or self.baseline is not None

    @property
    def level(self) -> float:
        """The confidence level of the intervals that are reported."""
        return self.confidence or 0.95


def stored_gate(result: SuiteResult) -> Gate:
    """The gate that a result was judged by."""
    settings = result.config_snapshot.get("gate", {})
    baseline = settings.get("baseline")
    return Gate(
        min_pass_rate=settings.get("min_pass_rate"),
        confidence=settings.get("confidence"),
        baseline=Path(baseline) if baseline else None,
        max_drop=settings.get("max_drop", Gate.max_drop),
    )


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The worst of the verdicts, or "incomplete" if there are none."""
    return min(verdicts, key=_WORST_FIRST.index, default="incomplete")


def percent(share: float) -> str:
    """A share as a percentage, never rounded to 0% or 100% unless it is."""
    text = f"{100 * share:.1f}"
    if text == "0.0" and share != 0:
        text = "0.1"
    elif text == "100.0" and share != 1:
        text = "99.9"
    return f"{text.removesuffix('.0')}%"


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
    assert gate.min_pass_rate is not None
    needed = f"{100 * gate.min_pass_rate:g}%"
    if gate.confidence is None:
        if rate >= gate.min_pass_rate - _ROUNDING:
            return "pass", f"the pass rate, {percent(rate)}, reaches the gate of {needed}"
        return "fail", f"the pass rate, {percent(rate)}, is under the gate of {needed}"

    low, high = interval
    span = f"the {100 * gate.confidence:g}% interval, {percent(low)} to {percent(high)},"
    if low >= gate.min_pass_rate:
        return "pass", f"{span} is above the gate of {needed}"
    if high < gate.min_pass_rate:
        return "fail", f"{span} is under the gate of {needed}"
    advice = "at this very rate no number of cases"
    if more_cases:
        advice = f"about {plural(more_cases, 'more case')}"
    return "inconclusive", f"{span} spans the gate of {needed}; {advice} would decide"


def early_finding(rate: float, cases: int, gate: Gate) -> Finding:
    """Judge a run that stopped early, because its side of the gate was already clear."""
    assert gate.min_pass_rate is not None
    ending = f"the gate of {100 * gate.min_pass_rate:g}% after {plural(cases, 'case')}"
    if rate > gate.min_pass_rate:
        return "pass", f"clearly above {ending}"
    return "fail", f"clearly under {ending}"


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
            reason += " (cases pair by id, models by name, and fakes only with fakes)"
        return "inconclusive", reason
    if before - now > gate.max_drop + _ROUNDING:
        fall = f"the pass rate fell from {percent(before)} to {percent(now)}"
        return "inconclusive", f"{fall}, but too few cases changed to rule out chance: {changes}"
    return "pass", f"not shown to be worse than the baseline: {changes}"
