"""Decide an arm's verdict: a pass needs evidence that the model was tested, as well as figures that meet the gate.

Each rule is a function from `Evidence` to findings. To add one, write it here and list it at the end of
the file. If it needs something that rows do not hold, add that to `RunFacts` or `ArmFacts`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from forge_lcdl._util.text import plural, quote
from forge_lcdl.verdicts.compare import BaselineRows, compare
from forge_lcdl.verdicts.gates import Evidence, baseline_finding, gate_findings, worst
from forge_lcdl.verdicts.results import FAULTS, CaseResult, Finding, Verdict

_Rule = Callable[[Evidence], Iterator[Finding]]


def verdict_of(evidence: Evidence) -> tuple[Verdict, list[str]]:
    """Return the worst verdict that any rule finds, and the reasons for it."""
    findings = [finding for rule in _PRECONDITIONS for finding in rule(evidence)]
    if not findings and evidence.run.no_verdict:
        findings = [("inconclusive", evidence.run.no_verdict)]
    if not findings and evidence.rows:
        # Only the first doubt is given, since the others mostly follow from it.
        findings = list(islice((finding for rule in _DOUBTS for finding in rule(evidence)), 1))
    if not findings and evidence.rows:
        findings = [finding for rule in (gate_findings, *_OBJECTIONS) for finding in rule(evidence)]
    if findings and all(found == "pass" for found, _ in findings):
        findings += _some_row_passed(evidence)
    verdict = worst(found for found, _ in findings)
    # A rule that held is a reason only if all of them held.
    return verdict, [reason for found, reason in findings if found != "pass" or verdict == "pass"]


def _every_case_ran(evidence: Evidence) -> Iterator[Finding]:
    arm = evidence.arm
    if arm.not_run and not arm.stopped_early:
        cause = arm.stop_reason if evidence.run.has_ended else "the run is still going, or was killed"
        missing = f"{plural(arm.not_run, 'case')} did not run"
        yield "incomplete", f"{missing}: {cause}" if cause else missing
    elif arm.undecided and not evidence.rows and not evidence.run.shard:
        yield "incomplete", "every case skipped or xfailed while it ran"


def _no_case_met_a_fault(evidence: Evidence) -> Iterator[Finding]:
    outcomes = evidence.entry.outcomes
    faults = [plural(outcomes[fault], fault.replace("_", " ")) for fault in FAULTS if outcomes[fault]]
    if faults:
        yield "incomplete", f"{' and '.join(faults)} left the model unjudged on some cases"


def _a_model_answered(evidence: Evidence) -> Iterator[Finding]:
    arm, run = evidence.arm, evidence.run
    roles = {call["role"] for row in evidence.rows for call in row.calls if call["is_answered"]} - {"helper"}
    if not arm.needs_a_reply or "test" in roles:
        return
    if not roles and not arm.has_fixture_reply:
        if not run.is_filtered:
            yield (
                "incomplete",
                "no case got a model's reply: remove any mock or cache, or set models=[] if none is asked over HTTP",
            )
    elif arm.is_named:
        wanted = f"to {quote(run.swap)}, which `swap` names" if run.swap not in (None, "*") else "that could go to it"
        wanted = f"under the step {run.step}" if run.step else wanted
        yield "incomplete", f"no case made a call {wanted}, so this model was not tested"


def _no_answer_came_from_a_fixture(evidence: Evidence) -> Iterator[Finding]:
    name = evidence.arm.unreplaced_fixture
    if name:
        way_out = "make that call in the test, or leave it out with `swap` or `step`"
        yield "incomplete", f"the fixture {name} asked the app's own model in place of this one: {way_out}"


def _no_answer_came_from_a_cache(evidence: Evidence) -> Iterator[Finding]:
    """Look for cases that left out a step which came first for another model or repeat, and so cannot depend on it."""
    if not evidence.arm.needs_a_reply:
        return
    first_steps: dict[str, set[str]] = defaultdict(set)
    for row in evidence.run_rows:
        if row.variant == evidence.arm.variant:
            first_steps[row.case_id].update(islice((call["step"] for call in row.calls if call["is_replaceable"]), 1))
    cached = {row.case_id for row in evidence.rows if first_steps[row.case_id] - {call["step"] for call in row.calls}}
    if cached:
        cases = plural(len(cached), "case")
        yield "incomplete", f"{cases} left out a call that it made for another model or repeat; clear your code's cache"


def _the_model_has_one_name(evidence: Evidence) -> Iterator[Finding]:
    """Look for another name that the same gateway answered with the same model, as a fallback or a lax server does."""

    def routes(rows: Iterable[CaseResult]) -> set[tuple[str, str, str]]:
        tested = (call for row in rows for call in row.calls if call["role"] == "test")
        found = {(call["gateway"], call["served_model"], call["sent_as"]) for call in tested}
        return {route for route in found if all(route)}

    if not evidence.arm.is_named:
        return
    own = routes(evidence.rows)
    named = {arm.model_id for arm in evidence.run.arms if arm.is_named} - {evidence.arm.model_id}
    for gateway, served, other_name in sorted(routes(row for row in evidence.run_rows if row.model_id in named)):
        if any(route[:2] == (gateway, served) and route[2] != other_name for route in own):
            yield (
                "incomplete",
                f"{served} answered for this model and for {other_name}: check the names, and the gateway's fallbacks",
            )


def _the_judge_was_checked(evidence: Evidence) -> Iterator[Finding]:
    judge = evidence.entry.judge
    if not judge:
        return
    if judge["uncorrected_because"]:
        yield "inconclusive", f"the judge's rate is not corrected: {judge['uncorrected_because']}"
    doubts = (row.judge.get("failed_control") for row in evidence.rows if row.judge)
    doubt = next(filter(None, doubts), None) if evidence.run.human_labels is None else None
    if doubt:
        yield "inconclusive", doubt
    earlier = (
        {entry.judge["model_id"] for entry in evidence.baseline.summary if entry.judge} if evidence.baseline else set()
    )
    for other in sorted(earlier - {judge["model_id"]}):
        yield "inconclusive", f"the baseline was judged by {other}, so a change may be the judge's: renew the baseline"


def _the_baselines_cases_are_there(evidence: Evidence) -> Iterator[Finding]:
    if evidence.run.has_selection or evidence.arm.stopped_early:
        return
    earlier = evidence.baseline_cases
    gone = len(earlier - {row.case_id for row in evidence.rows})
    if 2 * gone > len(earlier):
        way_out = "restore them, or renew the baseline (a git ref has the old one until that is merged)"
        yield "inconclusive", f"{gone:,} of the baseline's {len(earlier):,} cases are gone: {way_out}"


def _the_refs_own_cases_are_no_worse(evidence: Evidence) -> Iterator[Finding]:
    """A change renews the working copy's rows itself, so they cannot show that it is no worse. The ref's must."""
    arm, of_ref = evidence.arm, evidence.of_ref
    earlier = BaselineRows(of_ref, arm.model_id, arm.variant).passes if of_ref else {}
    if not of_ref or not earlier:
        return
    compared = compare(arm.model_id, evidence.rows, of_ref, arm.variant)
    is_partial = evidence.run.has_selection or arm.stopped_early
    cases = compared.paired + len(compared.edited) if is_partial else len(earlier)
    too_few = (
        f"only {compared.paired:,} of the git ref's {plural(len(earlier), 'case')} ran with the same input and "
        "expectation, so a change cannot be judged: merge the edit of the cases on its own"
    )
    verdict, reason = baseline_finding(compared, cases, evidence.gate, too_few)
    if reason == too_few:
        yield verdict, reason
    # With no pair from the working copy, the gate has made this same comparison already.
    elif verdict != "pass" and compared.paired < (evidence.entry.baseline or compared).paired:
        yield verdict, f"on the git ref's own cases, {reason}"


def asked_a_model(row: CaseResult) -> bool:
    return any(call["role"] == "test" for call in row.calls)


def _the_baselines_cases_still_ask(evidence: Evidence) -> Iterator[Finding]:
    def asking(rows: Iterable[CaseResult]) -> set[str]:
        return {row.case_id for row in rows if asked_a_model(row)}

    if not evidence.baseline or not evidence.arm.needs_a_reply or evidence.run.is_filtered:
        return
    earlier = asking(evidence.baseline.case_results) & {row.case_id for row in evidence.rows}
    silent = len(earlier - asking(evidence.rows))
    if 2 * silent > len(earlier):
        cases = f"{silent:,} of the {len(earlier):,} cases that asked a model in the baseline no longer do"
        yield "inconclusive", f"{cases}: remove any mock or cache, or renew the baseline"


def _some_reply_was_valid(evidence: Evidence) -> Iterator[Finding]:
    if evidence.entry.valid_rate == 0 and not _are_all_expected_misses(evidence):
        yield "fail", "no reply was valid, and no gate or baseline lets that pass"


def _some_row_passed(evidence: Evidence) -> Iterator[Finding]:
    entry = evidence.entry
    is_corrected = entry.judge and entry.judge["labelled"]
    is_allowed = evidence.gate.min_pass_rate == 0 or is_corrected or _are_all_expected_misses(evidence)
    if not entry.outcomes["passed"] and not is_allowed:
        yield "fail", "no case passed; set min_pass_rate to 0 if that is good enough"


def _are_all_expected_misses(evidence: Evidence) -> bool:
    """Tell whether the user has picked only cases that are marked as known to miss."""
    return evidence.run.is_filtered and all(row.is_xfail for row in evidence.rows)


# If one of these rules finds anything, the run broke down, and nothing else is looked at.
_PRECONDITIONS: tuple[_Rule, ...] = (_every_case_ran, _no_case_met_a_fault)
# If one of these does, the figures may not be the model's, so the gate is not consulted.
_DOUBTS: tuple[_Rule, ...] = (
    _no_answer_came_from_a_fixture,
    _no_answer_came_from_a_cache,
    _a_model_answered,
    _the_model_has_one_name,
)
# These rules are heard beside the gate, and can only make its verdict worse.
_OBJECTIONS: tuple[_Rule, ...] = (
    _the_judge_was_checked,
    _the_baselines_cases_are_there,
    _the_refs_own_cases_are_no_worse,
    _the_baselines_cases_still_ask,
    _some_reply_was_valid,
)
