"""What a pass means, and the rules that turn one model's figures into a verdict."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from forge_lcdl._text import plural
from forge_lcdl.verdicts.results import FAULTS, Comparison, Verdict

SIGNIFICANCE = 0.05
_ROUNDING = 1e-9
_WORST_FIRST: tuple[Verdict, ...] = ("incomplete", "fail", "inconclusive", "pass")

Finding = tuple[Verdict, str]


@dataclass(frozen=True)
class Gate:
    min_pass_rate: float | None = None
    confidence: float | None = None
    baseline: Path | None = None
    max_drop: float = 0.05

    @property
    def tolerates_misses(self) -> bool:
        return self.min_pass_rate is not None or self.baseline is not None

    @property
    def level(self) -> float:
        return self.confidence or 0.95


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=_WORST_FIRST.index, default="incomplete")


def percent(share: float) -> str:
    """Never rounded to 0% or 100% unless it is."""
    text = f"{100 * share:.1f}"
    if text in ("0.0", "100.0") and share not in (0, 1):
        text = "0.1" if share < 0.5 else "99.9"
    return f"{text.removesuffix('.0')}%"


def completeness_findings(outcomes: Mapping[str, int], not_run: int, stop_reason: str | None) -> Iterator[Finding]:
    if not_run:
        yield "incomplete", f"{plural(not_run, 'case')} did not run{f': {stop_reason}' if stop_reason else ''}"
    if faults := [plural(outcomes[fault], fault.replace("_", " ")) for fault in FAULTS if outcomes[fault]]:
        yield "incomplete", f"{' and '.join(faults)} left the model unjudged on some cases"


def every_case_finding(failed: int, rows: int) -> Finding:
    if failed:
        return "fail", f"{failed:,} of {rows:,} did not pass, and with no gate every case must"
    return "pass", "every case passed"


def rate_finding(rate: float, interval: Sequence[float], gate: Gate, more_cases: int | None) -> Finding:
    assert gate.min_pass_rate is not None
    needed, (low, high) = f"{100 * gate.min_pass_rate:g}%", interval
    if gate.confidence is None:
        if rate >= gate.min_pass_rate - _ROUNDING:
            return "pass", f"the pass rate, {percent(rate)}, reaches the gate of {needed}"
        return "fail", f"the pass rate, {percent(rate)}, is under the gate of {needed}"
    span = f"the {100 * gate.confidence:g}% interval, {percent(low)} to {percent(high)},"
    if low >= gate.min_pass_rate:
        return "pass", f"{span} is above the gate of {needed}"
    if high < gate.min_pass_rate:
        return "fail", f"{span} is under the gate of {needed}"
    advice = f"about {plural(more_cases, 'more case')}" if more_cases else "at this very rate no number of cases"
    return "inconclusive", f"{span} spans the gate of {needed}; {advice} would decide"


def early_finding(rate: float, cases: int, gate: Gate) -> Finding:
    assert gate.min_pass_rate is not None
    verdict: Verdict = "pass" if rate > gate.min_pass_rate else "fail"
    side = "above" if verdict == "pass" else "under"
    return verdict, f"clearly {side} the gate of {100 * gate.min_pass_rate:g}% after {plural(cases, 'case')}"


def baseline_finding(compared: Comparison, cases: int, gate: Gate) -> Finding:
    changes = f"{len(compared.broke):,} broke and {len(compared.fixed):,} got fixed, p = {compared.p_value:.2g}"
    if compared.p_value < SIGNIFICANCE:
        return "fail", f"worse than the baseline: {changes}"
    if compared.pass_rate_before is None or compared.pass_rate_now is None or 2 * compared.paired < cases:
        rule = "" if compared.paired else " (cases pair by id, models by name, and fakes only with fakes)"
        return "inconclusive", f"only {compared.paired:,} of {plural(cases, 'case')} pair with the baseline{rule}"
    if compared.pass_rate_before - compared.pass_rate_now > gate.max_drop + _ROUNDING:
        fall = f"{percent(compared.pass_rate_before)} to {percent(compared.pass_rate_now)}"
        return (
            "inconclusive",
            f"the pass rate fell from {fall}, but too few cases changed to rule out chance: {changes}",
        )
    return "pass", f"not shown to be worse than the baseline: {changes}"
