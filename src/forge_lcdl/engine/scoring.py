"""The second half of a case: checking its output, and making its row."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

from forge_lcdl._json import digest, dumps
from forge_lcdl._secrets import redact
from forge_lcdl._text import clip_bytes, one_line
from forge_lcdl.engine.attempt import Attempt, call_user_code, describe_exception, user_frames
from forge_lcdl.engine.plan import Unit
from forge_lcdl.repair import classify_failure, failure_of, outcome_of
from forge_lcdl.result import Err, Failure
from forge_lcdl.suites.expect import differences
from forge_lcdl.suites.model import BenchmarkCase
from forge_lcdl.verdicts.results import FAKE_MODEL, CaseResult

MAX_FIELD_BYTES = 4096


def judge(unit: Unit, case: BenchmarkCase, model_id: str | None, attempt: Attempt) -> CaseResult:
    is_probe = case.case_mode == "dogfood"
    output = None if isinstance(attempt.result, Err) else attempt.result.value
    failure = attempt.result.error if isinstance(attempt.result, Err) else _verify(case, output)
    outcome = outcome_of(failure) if failure else "passed"
    has_check = is_probe or case.expect is not None or case.check is not None
    verification = {"wrong_answer": "fail", "passed": "pass" if has_check else "skipped"}.get(outcome, "skipped")
    texts = [text for reply in attempt.replies if (text := reply.body if reply.ok else reply.generated) is not None]
    raw = redact(str(texts[-1])) if texts else None
    asked = [reply for reply in attempt.replies if reply.failure_kind not in ("no_reply", "replay_miss")]
    answered = [reply for reply in asked if reply.ok or reply.usage]
    sources = {reply.source for reply in asked}
    usage = {
        name: _total(reply.usage and getattr(reply.usage, name) for reply in answered)
        for name in ("prompt_tokens", "completion_tokens")
    }
    return CaseResult(
        case_id=unit.case_id,
        task_id=unit.task_id,
        contract_version=unit.contract_version,
        model_id=FAKE_MODEL if sources == {"fake"} else model_id,
        repeat=unit.repeat,
        ok=failure is None,
        outcome=outcome,
        error=_error_line(failure) if failure else None,
        failure_kind=classify_failure(failure) if failure else None,
        verification_status=verification,
        attempts=1 if is_probe else len(asked),
        retries=sum(reply.retries for reply in asked),
        elapsed_seconds=round(attempt.seconds, 6),
        source=next((source for source in ("live", "replay", "fake") if source in sources), None),
        served_model=next((reply.model for reply in reversed(asked) if reply.model), None),
        usage=usage if any(count is not None for count in usage.values()) else None,
        cost_usd=_total(reply.cost_usd for reply in answered),
        input=_bounded(case.input),
        expected=_bounded(case.expect),
        output=_bounded(output),
        output_summary=one_line((raw or "") if isinstance(attempt.result, Err) else redact(dumps(output))),
        raw_output=raw and clip_bytes(raw, MAX_FIELD_BYTES),
        case_digest=digest([case.input, case.expect]),
        location=case.location,
    )


def error_row(unit: Unit, model_id: str | None, failure: Failure, earlier: CaseResult | None = None) -> CaseResult:
    """The row of a case that something outside it ended. It keeps what an `earlier` row knew."""
    row = earlier or CaseResult(
        case_id=unit.case_id,
        task_id=unit.task_id,
        contract_version=unit.contract_version,
        model_id=model_id,
        repeat=unit.repeat,
        ok=False,
        outcome="error",
    )
    return replace(row, ok=False, outcome="error", error=_error_line(failure), failure_kind=failure.kind)


def _verify(case: BenchmarkCase, output: Any) -> Failure | None:
    if case.expect is not None and (found := list(islice(differences(case.expect, output), 4))):
        return failure_of("mismatch", "; ".join(found[:3]) + ("; and more" if found[3:] else ""))
    if case.check is None:
        return None
    name = f"check {getattr(case.check, '__name__', 'function')}"
    try:
        verdict = call_user_code(case.check, copy.deepcopy(output), case)
        return None if verdict is None or verdict else failure_of("check_failed", f"{name} returned {verdict!r}")
    except AssertionError as error:
        lines = [frame.line for frame in user_frames(error) if frame.line]
        return failure_of("check_failed", f"{name} failed: {str(error) or ''.join(lines[-1:]) or 'an assert'}")
    except (Exception, SystemExit) as error:
        return failure_of("exception", f"{name} raised {describe_exception(error)}")


def _error_line(failure: Failure) -> str:
    return one_line(" ".join(line.strip() for line in redact(failure.message).splitlines()), 1000)


def _total(parts: Iterable[Any]) -> Any:
    known = list(parts)
    return round(sum(known), 12) if known and None not in known else None


def _bounded(value: Any) -> Any:
    """The value itself where it is small and holds no secret, and otherwise the start of its JSON."""
    text = dumps(value)
    kept = clip_bytes(redact(text), MAX_FIELD_BYTES)
    return value if kept == text else kept
