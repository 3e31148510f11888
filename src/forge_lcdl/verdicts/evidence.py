"""Decide an arm's verdict: a pass needs evidence that the model was tested, as well as figures that meet the gate.

Each rule is a function from `Evidence` to findings. To add one, write it here and list it in `_PRECONDITIONS` or
`_OBJECTIONS`. If it needs something that rows do not hold, add that to `RunFacts` or `ArmFacts`.
"""

from collections.abc import Callable, Iterator

from forge_lcdl._util.text import plural, quote
from forge_lcdl.verdicts.gates import Evidence, gate_findings, worst
from forge_lcdl.verdicts.results import FAULTS, Finding, RunFacts, Verdict

_Rule = Callable[[Evidence], Iterator[Finding]]


def verdict_of(evidence: Evidence) -> tuple[Verdict, list[str]]:
    """Return the worst verdict that any rule finds, and the reasons for it."""
    findings = [finding for rule in _PRECONDITIONS for finding in rule(evidence)]
    if not findings and evidence.rows:
        findings = [finding for rule in (gate_findings, *_OBJECTIONS) for finding in rule(evidence)]
    verdict = worst(found for found, _ in findings)
    # A rule that held is a reason only if all of them held.
    return verdict, [reason for found, reason in findings if found != "pass" or verdict == "pass"]


def was_never_called(evidence: Evidence) -> bool:
    """Tell whether the arm's cases ran without any of them calling the model under test."""
    return _should_have_called(evidence) and not evidence.arm.called_model


def _should_have_called(evidence: Evidence) -> bool:
    # A fault may be why no call was made, and is reported as a reason of its own.
    has_fault = any(evidence.entry.outcomes[fault] for fault in FAULTS)
    return bool(evidence.rows) and not evidence.arm.is_probe and not has_fault


def _every_case_ran(evidence: Evidence) -> Iterator[Finding]:
    arm = evidence.arm
    if arm.not_run and not arm.stopped_early:
        cause = arm.stop_reason if evidence.run.has_ended else "the run is still going, or was killed"
        missing = f"{plural(arm.not_run, 'case')} did not run"
        yield "incomplete", f"{missing}: {cause}" if cause else missing


def _no_case_met_a_fault(evidence: Evidence) -> Iterator[Finding]:
    outcomes = evidence.entry.outcomes
    faults = [plural(outcomes[fault], fault.replace("_", " ")) for fault in FAULTS if outcomes[fault]]
    if faults:
        yield "incomplete", f"{' and '.join(faults)} left the model unjudged on some cases"


def _the_model_was_called(evidence: Evidence) -> Iterator[Finding]:
    if evidence.run.requires_calls and was_never_called(evidence):
        yield "incomplete", f"no case made a call {_that_is_replaced(evidence.run)}, so this model was not tested"


def _that_is_replaced(run: RunFacts) -> str:
    if run.step:
        return f"under the step {run.step}"
    return f"to {quote(run.swap)}, which `swap` names" if run.swap not in (None, "*") else "that could go to it"


def _no_answer_came_from_a_cache(evidence: Evidence) -> Iterator[Finding]:
    """Look for cases that made a call for another arm only. A case's first call cannot depend on the model."""
    if not (evidence.run.forbids_cache and evidence.arm.called_model and _should_have_called(evidence)):
        return
    uncalled = {row.case_id for row in evidence.rows} - {row.case_id for row in evidence.rows if row.attempts}
    cached = uncalled.intersection(row.case_id for row in evidence.run_rows if row.attempts)
    if cached:
        cases = plural(len(cached), "case")
        yield "incomplete", f"{cases} called another model but not this one; clear your code's cache"


def _labels_correct_the_judge(evidence: Evidence) -> Iterator[Finding]:
    judge = evidence.entry.judge
    if judge and judge["uncorrected_because"]:
        yield "inconclusive", f"the judge's rate is not corrected: {judge['uncorrected_because']}"


def _some_reply_was_valid(evidence: Evidence) -> Iterator[Finding]:
    if evidence.entry.valid_rate == 0:
        yield "fail", "no reply was valid, and no gate or baseline lets that pass"


# If one of these rules finds anything, the figures are not the model's, so the gate is not consulted.
_PRECONDITIONS: tuple[_Rule, ...] = (
    _every_case_ran,
    _no_case_met_a_fault,
    _the_model_was_called,
    _no_answer_came_from_a_cache,
)
# These rules are heard beside the gate, and can only make its verdict worse.
_OBJECTIONS: tuple[_Rule, ...] = (_labels_correct_the_judge, _some_reply_was_valid)
