"""Explain a verdict where the figures beside it seem to say something else."""

from collections.abc import Iterator

from forge_lcdl._util.text import listing, plural
from forge_lcdl.reports import wording
from forge_lcdl.verdicts.gates import ROUNDING, Gate, stored_gate
from forge_lcdl.verdicts.metrics import arm_of
from forge_lcdl.verdicts.naming import percent
from forge_lcdl.verdicts.results import FAULTS, MISSES, ModelSummary, SuiteResult
from forge_lcdl.verdicts.stats import wilson_interval


def leading_remarks(result: SuiteResult) -> Iterator[str]:
    """Yield what a reader needs on the first screen: why the run has its verdict, and which model to use."""
    yield from _whose_verdict(result)
    yield from wording.recommendation(result)
    yield from wording.of_each_model(
        result,
        lambda entry: entry.reasons if _leads(result, entry) else (),
        lambda entry: _already_failed(result, entry),
    )


def further_remarks(result: SuiteResult) -> Iterator[str]:
    """Yield the remarks that go under the table of models."""
    yield from wording.of_each_model(
        result,
        lambda entry: _interval_over_the_gate(result, entry),
        lambda entry: () if _leads(result, entry) else entry.reasons,
    )
    yield from wording.remarks_for_page(result)


def _leads(result: SuiteResult, entry: ModelSummary) -> bool:
    return entry.verdict != "pass" or result.verdict == "pass"


def _whose_verdict(result: SuiteResult) -> Iterator[str]:
    if all(entry.verdict == result.verdict for entry in result.summary):
        return
    verdict = result.verdict.upper()
    deciding = [wording.model_name(entry) for entry in result.summary if entry.verdict == result.verdict]
    if not deciding:
        yield f"the run is {verdict} because it did not finish"
    elif result.choice:
        yield f"the run is {verdict} because, in choosing, the cheapest model that does not fail decides"
    else:
        yield f"the run is {verdict} because of {listing(deciding)}: a run takes the worst verdict of its models"


def _already_failed(result: SuiteResult, entry: ModelSummary) -> Iterator[str]:
    """Say so if an incomplete model would fail even were every case that it still lacks to pass."""
    unjudged = entry.not_run + sum(entry.outcomes.get(fault, 0) for fault in FAULTS)
    is_corrected = entry.judge and (entry.judge["labelled"] or entry.judge["uncorrected_because"])
    if entry.verdict != "incomplete" or not unjudged or result.facts.no_verdict or is_corrected:
        return
    gate = stored_gate(result)
    rows = [row for row in result.case_results if arm_of(row) == arm_of(entry)]
    misses = [row for row in rows if row.outcome in MISSES]
    planned = len(rows) + entry.not_run
    best_rate = 1 - len(misses) / planned
    tags = {gate.must_pass} if isinstance(gate.must_pass, str) else set(gate.must_pass or ())
    if _is_under(best_rate, entry.cases + entry.not_run // max((row.repeat for row in rows), default=1), gate):
        rate = percent(best_rate, gate.min_pass_rate)
        why = f"the gate of {percent(gate.min_pass_rate or 0)}: if all the rest passed, the rate would be {rate}"
    elif not gate.tolerates_misses:
        misses = [row for row in misses if not row.is_xfail]
        why = "the run: with no gate, every case must pass"
    else:
        misses = [row for row in misses if tags.intersection(row.tags)]
        why = "must_pass"
    if misses:
        kind = "wrong answer" if all(row.outcome == "wrong_answer" for row in misses) else "wrong or invalid answer"
        yield f"{plural(len(misses), kind)} already {'fails' if len(misses) == 1 else 'fail'} {why}"


def _is_under(rate: float, cases: int, gate: Gate) -> bool:
    if gate.min_pass_rate is None:
        return False
    highest = wilson_interval(rate, cases, gate.confidence)[1] if gate.confidence else rate
    return highest < gate.min_pass_rate - ROUNDING


def _interval_over_the_gate(result: SuiteResult, entry: ModelSummary) -> Iterator[str]:
    """Explain an early "clearly under" or "clearly above" beside an interval that has the gate within it."""
    gate = stored_gate(result)
    low, high = entry.interval
    is_clear = any(reason.startswith(("clearly under", "clearly above")) for reason in entry.reasons)
    if not is_clear or gate.min_pass_rate is None or not low < gate.min_pass_rate < high:
        return
    # These are the runs that `runner/stopping.py` gives the test of a finite suite.
    if result.choice and gate.confidence is None and all(row.repeat == 1 for row in result.case_results):
        why = (
            "the verdict is about this suite's own cases, and those that were asked settle how all of them would "
            "come out. The interval is about new cases like them, which are less certain. "
            "Set `confidence` to judge by those"
        )
    else:
        why = (
            "the verdict was fixed at the first case that made it clear, and counts equal cases once under "
            "`confidence`. The interval is worked out at the end, from all the cases that were asked"
        )
    yield f"the interval reaches across the gate because {why}"
