"""Making a trial's row for the report, from its log of calls and its score."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from forge_lcdl._util.json import digest, dumps
from forge_lcdl._util.secrets import Redactor
from forge_lcdl._util.text import clip_bytes, one_line
from forge_lcdl.core.exchange import Exchange, Response
from forge_lcdl.core.failures import classify_failure, outcome_of
from forge_lcdl.providers.wire import short_model_name
from forge_lcdl.result import Failure, Ok, TransportFailure
from forge_lcdl.runner.context import is_replaceable
from forge_lcdl.runner.judge import judge_of_row, judged_fields
from forge_lcdl.runner.plan import Trial, row_model_id
from forge_lcdl.runner.scoring import Scored, Scores, calls_as_data
from forge_lcdl.runner.trial import Attempt
from forge_lcdl.suites.expect import as_read_for, rubrics_in
from forge_lcdl.suites.figures import Label, answer_figures, stated_figures
from forge_lcdl.suites.model import BenchmarkCase, tags_of
from forge_lcdl.types import Usage
from forge_lcdl.verdicts.metrics import known_total
from forge_lcdl.verdicts.results import VALID, WHOLE, CaseResult

MAX_FIELD_BYTES = 4096
_NO_USAGE = Usage()
# A request that ended in one of these never reached a model, so it is no attempt.
_NEVER_ASKED = ("no_reply", "replay_miss", "bad_request", "bad_config")


def make_row(
    trial: Trial,
    case: BenchmarkCase,
    model_id: str | None,
    attempt: Attempt,
    scored: Scored,
    redactor: Redactor,
) -> CaseResult:
    failure = scored.failure
    replies = attempt.replies
    is_live = any(each.response and each.response.source == "live" for each in attempt.exchanges)
    outcome = outcome_of(failure) if failure else "passed"
    asked = [reply for reply in replies if reply.failure_kind not in _NEVER_ASKED]
    answered = [reply for reply in asked if reply.ok or reply.usage]
    sources: set[str | None] = {reply.source for reply in asked}
    raw_output = last_text(replies, redactor)
    output = attempt.result.value if isinstance(attempt.result, Ok) else None
    expected, _ = as_read_for(case, output)
    if attempt.expectations:
        expected, output = attempt.expectations.pairs[-1] if attempt.expectations.pairs else (None, None)
    has_output = output is not None or (isinstance(attempt.result, Ok) and not attempt.expectations)
    summary = redactor.text(dumps(output)) if has_output else raw_output or ""
    tool_calls = calls_as_data(replies)
    figures = row_figures(trial, case, attempt, outcome, scored.scores, redactor)
    kept_input, kept_output = _bounded(case.input, redactor), _bounded(output, redactor)
    model_id = row_model_id(model_id, sources)
    judge = None
    if attempt.judgement:
        judge = judge_of_row(
            attempt, case.input, kept_input, kept_output, redactor, decides=_judge_decides(attempt, failure)
        )
    return CaseResult(
        **_whose(trial),
        model_id=model_id,
        ok=failure is None,
        outcome=outcome,
        error=_error_line(failure, redactor) if failure else None,
        failure_kind=classify_failure(failure) if failure else None,
        verification_status=_verification_status(case, attempt, outcome),
        attempts=len(asked) if trial.arm.asks_a_model else 1,
        retries=sum(reply.retries for reply in asked),
        elapsed_seconds=round(attempt.seconds, 6),
        source="live" if is_live else next((source for source in ("replay", "fake") if source in sources), None),
        served_model=_served_model(attempt),
        usage=_usage(answered),
        cost_usd=known_total([reply.cost_usd for reply in answered]),
        price_source=_price_source(answered),
        input=kept_input,
        expected=_bounded(expected, redactor),
        tool_calls=_bounded(tool_calls, redactor) if tool_calls else [],
        expected_calls=case.expect_calls and _bounded(case.expect_calls, redactor),
        output=kept_output,
        output_summary=one_line(summary),
        raw_output=raw_output and clip_bytes(raw_output, MAX_FIELD_BYTES),
        case_digest=case_digest(case),
        location=case.location,
        scores=figures.scores,
        tags=figures.tags,
        fields=figures.fields,
        label=figures.label,
        judge=judge,
        calls=[_call(each, model_id, redactor) for each in attempt.calls],
        is_xfail="xfail" in case.marks,
    )


def _call(exchange: Exchange, model_id: str | None, redactor: Redactor) -> dict[str, Any]:
    request, reply = exchange.request, exchange.response
    assert reply
    usage = reply.usage or _NO_USAGE
    return {
        "step": " > ".join(request.step),
        "model": request.kept_model or (reply.sent_to[0] if request.caller.is_app else None) or model_id,
        "role": request.role,
        "is_replaceable": is_replaceable(request),
        "sent_as": reply.sent_to[0] and short_model_name(reply.sent_to[0]),
        "gateway": reply.sent_to[1],
        "served_model": reply.model,
        "is_answered": reply.is_from_model and not exchange.is_moot,
        "tool_calls": [
            {"name": redactor.text(call.name), "arguments": _bounded(call.arguments, redactor)}
            for call in reply.tool_calls
        ],
        "error": None if reply.ok else one_line(redactor.message(redactor.excerpt(str(reply.body))), 1000),
        "seconds": round(reply.seconds, 4),
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "cost_usd": reply.cost_usd,
    }


def _judge_decides(attempt: Attempt, failure: Failure | None) -> bool:
    if failure is None or failure.kind == "judged_wrong":
        return True
    return failure.kind == "check_failed" and bool(attempt.expectations and attempt.expectations.failed_on_verdict)


def bare_row(trial: Trial, model_id: str | None) -> CaseResult:
    """Make an empty row for a trial whose case is in another process, as after an xdist worker has crashed."""
    return CaseResult(**_whose(trial), model_id=model_id, ok=False, outcome="error")


def _whose(trial: Trial) -> dict[str, Any]:
    _, case_id, task_id, version = trial.case
    of_case = {"case_id": case_id, "task_id": task_id, "contract_version": version}
    return {**of_case, "variant": trial.arm.variant, "repeat": trial.repeat}


def as_error(row: CaseResult, failure: Failure, redactor: Redactor) -> CaseResult:
    """Turn a row into an error, because something outside the trial ended it, such as a fixture."""
    # The row's answer gets no credit in the figures by label, field and score either.
    fields = row.fields and dict.fromkeys(row.fields, False)
    row = replace(row, scores={}, fields=fields, label=row.label and {**row.label, "given": None})
    return replace(row, ok=False, outcome="error", error=_error_line(failure, redactor), failure_kind=failure.kind)


def case_digest(case: BenchmarkCase) -> str:
    """Hash what the case asks. Baselines pair cases by this hash, so it must not change between releases."""
    if case.expect_calls is None:
        return digest([case.input, case.expect])
    return digest([case.input, case.expect, case.expect_calls])


def _verification_status(case: BenchmarkCase, attempt: Attempt, outcome: str) -> str:
    checks = (case.expect, case.expect_calls, case.check, attempt.expectations)
    has_check = case.case_mode == "dogfood" or any(check is not None for check in checks)
    if outcome == "wrong_answer":
        return "fail"
    if outcome == "passed" and has_check:
        return "pass"
    return "skipped"


def last_text(replies: Sequence[Response], redactor: Redactor) -> str | None:
    for reply in reversed(replies):
        if reply.text is not None:
            return redactor.text(str(reply.text))
    return None


def _served_model(attempt: Attempt) -> str | None:
    return next(
        (each.response.model for each in reversed(attempt.tested) if each.response and each.response.model), None
    )


def _price_source(replies: Sequence[Response]) -> str | None:
    sources = {reply.price_source for reply in replies if reply.price_source}
    return " and ".join(sorted(sources)) or None


def _usage(replies: Sequence[Response]) -> dict[str, int | None] | None:
    usage = {}
    for name in Usage.__slots__:
        usage[name] = known_total([reply.usage and getattr(reply.usage, name) for reply in replies])
    if all(count is None for count in usage.values()):
        return None
    return usage


def _error_line(failure: Failure, redactor: Redactor) -> str:
    message = redactor.excerpt(failure.message)
    if isinstance(failure, TransportFailure):
        message = redactor.message(message)
    return one_line(" ".join(line.strip() for line in message.splitlines()), 1000)


def _bounded(value: Any, redactor: Redactor) -> Any:
    """Keep a value as it is if it is small and holds no secret. Otherwise keep the masked start of its JSON."""
    text = dumps(value)
    kept = clip_bytes(redactor.text(text), MAX_FIELD_BYTES)
    return value if kept == text else kept


class RowFigures(NamedTuple):
    scores: Scores
    tags: list[str]
    fields: Mapping[str, bool] | None
    label: Label | None


def row_figures(
    trial: Trial, case: BenchmarkCase, attempt: Attempt, outcome: str, scores: Scores, redactor: Redactor
) -> RowFigures:
    """Work out the row's share of the figures by label, field, slice and score, before its output is cut."""
    mask = redactor.text
    tags = [mask(tag) for tag in tags_of(case)]
    scores = {mask(name): value for name, value in scores.items()}
    if attempt.expectations:
        pairs = attempt.expectations.pairs
        if not pairs and outcome != "passed":
            return RowFigures(scores, tags, None, None)  # The test may have ended before its `expect`.
        fields, label = stated_figures(trial.case.task_id, pairs, is_valid=outcome in VALID, mask=mask)
        rubrics = [rubric for expected, _ in pairs for rubric in rubrics_in(expected)]
        fields = judged_fields(fields, rubrics, attempt.judgement, redactor)
        if outcome != "passed":
            fields[WHOLE] = False  # The test may have ended before it reached other fields.
        return RowFigures(scores, tags, fields, label)
    output = attempt.result.value if isinstance(attempt.result, Ok) else None
    is_valid = outcome in VALID and isinstance(attempt.result, Ok)
    fields, label = answer_figures(trial.case.task_id, *as_read_for(case, output), is_valid=is_valid, mask=mask)
    if attempt.judgement or outcome != "passed":
        fields = judged_fields(fields, rubrics_in(case.expect), attempt.judgement, redactor)
    return RowFigures(scores, tags, fields, label)
