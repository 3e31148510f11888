"""Whose doing a gateway's error is, and whether to try again. Nothing here depends on one API."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from forge_lcdl._secrets import Redactor, public_url
from forge_lcdl._text import one_line
from forge_lcdl.chat.complaint import Complaint
from forge_lcdl.chat.masking import masked_text
from forge_lcdl.chat.reply import Reply, failed
from forge_lcdl.chat.transport import Response
from forge_lcdl.chat.waits import wait_in_body, wait_in_headers


class _Sign(NamedTuple):
    kind: str
    label: str | None  # matched against an error's code and type, and its message, where a proxy may repeat them
    words: str  # matched against the message only


# In order: the account's and the provider's troubles come before anything that would be scored.
_SIGNS = (
    _Sign(
        "no_quota",
        r"insufficient_(user_)?quota|budget_exceeded|billing_(hard_limit|not_active|error)",
        r"budget has been exceeded|credit balance|insufficient (balance|credits?)|api usage limits?|spending limit",
    ),
    _Sign(
        "bad_key",
        r"invalid_api_key|api_key_invalid|authentication_error|account_(deactivated|suspended)|access_terminated",
        r"(invalid|incorrect) api key|api key not valid|\b(account|organi[sz]ation|project|key|access)"
        r" (has been|was|is) (\w+ly )?(flagged|suspended|deactivated|disabled|banned|blocked|terminated|restricted)",
    ),
    _Sign("request_too_large", r"tokens_limit_reached", r"request too large.{0,200}\b(per min|per day|tpm|tpd)"),
    _Sign("rate_limited", r"rate_?limit", r"rate limit (reached|exceeded)"),
    _Sign("overloaded", r"overloaded|insufficient_system_resource|content_filter_error", r"(over|at) capacity"),
    _Sign("not_json", r"json_validate_failed", r"failed to generate json"),
    _Sign(
        "filtered",
        r"content_?filter|content_?policy(?!_fallback)|moderation|prohibited_content|safety_check_type"
        r"|responsibleaipolicyviolation|data_inspection_failed",
        r"(input|prompt|content) (was|is) flagged|flagged|content management policy|content exists risk"
        r"|(content|prompt|input) violates|blocked (this|the|your) prompt|(prompt|content) (was |is )?blocked"
        r"|(rejected|blocked).{0,30}\bsafety",
    ),
    _Sign(
        "prompt_too_long",
        r"exceed_context_size|context_?(length|window)_?exceeded|string_above_max_length",
        r"maximum (context|prompt) length|prompt is too long|exceeds? (the )?(available |models )?context"
        r"|input token count.{0,40} exceeds|longer than the (context|maximum model) length"
        r"|must have less than \d+ tokens|context (size|length|window) (has been |was |is )?exceeded",
    ),
    _Sign("cut_off", None, r"could not finish the message|output limit was reached"),
    _Sign(
        "unknown_model",
        r"model_not_found|deploymentnotfound",
        r"(invalid|unknown|no such) model\b|not a valid model|no endpoints found for"
        r"|\bmodel \S+ (was |is )?(not found|does not exist)|model not exist",
    ),
    _Sign("rejected_field", None, r"no endpoints found"),
)
# Gateways label these as rate limits, but no wait lifts them.
_LASTING_LIMITS = ("no_quota", "request_too_large")
_STATUSES_OF_A_REFUSAL = (200, 400, 422, 500, 501)
_CONTEXT_SIZE = r"(?:context length is|\d >) (\d{1,12})"
_PROMPT_SIZE = r"(\d{1,12}) (?:in the messages|in your prompt|of text input|input tokens|\+ \d)"


@dataclass(frozen=True)
class Refusal:
    """A request that the gateway would not take, perhaps for a field that could be sent another way."""

    reply: Reply
    complaint: Complaint


def read_error(
    error: Mapping[str, Any], response: Response, redactor: Redactor, sent: Mapping[str, Any]
) -> Reply | Refusal:
    """What an error means. `sent` is the request's body, whose words are never taken for the gateway's."""
    complaint = Complaint(error, sent)
    status = response.status
    if status == 200 and re.fullmatch(r"[45]\d\d", str(error.get("code"))):
        status = int(error["code"])
    message = redactor.message(masked_text(complaint.message, redactor))
    if 300 <= status < 400:
        target = redactor.text(public_url(response.headers.get("location", "")))
        message = f"a redirect to {target}, which is not followed"
    message = f"HTTP {status}: {one_line(message, 300)}"

    wait = wait_in_headers(response.headers) or wait_in_body(response.body, complaint)
    kind = _kind(status, complaint, wait)
    if kind == "overloaded":
        may_retry = response.headers.get("x-should-retry") != "false"
        return failed("gateway_error", message, retry_after=wait, retry="backoff" if may_retry else None)
    reply = failed(kind, message, retry_after=wait)
    if kind == "forbidden":
        return replace(reply, failure_kind="bad_key", may_be_firewall=True)
    if kind == "not_json":
        return replace(reply, generated=masked_text(str(error.get("failed_generation") or ""), redactor))
    if kind not in ("gateway_error", "rate_limited"):
        return reply
    if _should_retry(kind, status, response.headers):
        reply = replace(reply, retry="pause" if kind == "rate_limited" else "backoff")
    if kind == "gateway_error" and status in _STATUSES_OF_A_REFUSAL:
        return Refusal(reply, complaint)
    return reply


def _should_retry(kind: str, status: int, headers: Mapping[str, str]) -> bool:
    told = headers.get("x-should-retry")
    if told in ("true", "false"):
        return told == "true"
    return kind == "rate_limited" or status in (200, 408, 409) or status >= 500


def _kind(status: int, complaint: Complaint, wait: float | None) -> str:
    sign = _sign(complaint)
    if status == 402:
        return "no_quota" if wait is None else "rate_limited"
    if sign in _LASTING_LIMITS:
        return sign
    if status == 413 and sign == "rate_limited":
        return "request_too_large"
    if status == 429:
        return "rate_limited"
    if status in (401, 407):
        return "bad_key"
    if sign == "prompt_too_long" and _prompt_alone_fits(complaint):
        return "cap_too_high"
    # A filter that is down has not judged the prompt.
    if sign and not (sign == "filtered" and status >= 500):
        return sign
    if status == 403:
        return "forbidden"
    if status == 413:
        return "prompt_too_long"
    if status == 404 and complaint.mentions("model"):
        return "unknown_model"
    if status in (404, 405) or 300 <= status < 400 or (status == 200 and complaint.mentions("endpoint")):
        return "wrong_url"
    return "gateway_error"


def _sign(complaint: Complaint) -> str | None:
    """The kind that the error's code or type shows, or else its message. Gateways disagree on statuses."""
    labelled = _labelled_kind(complaint.labels)
    if labelled and labelled != "rate_limited":
        return labelled
    for sign in _SIGNS:
        if sign.kind == labelled or complaint.says(sign.words) or (sign.label and complaint.says(sign.label)):
            return sign.kind
    return None


def _labelled_kind(labels: list[str]) -> str | None:
    for label in labels:
        for sign in _SIGNS:
            if sign.label and re.search(sign.label, label):
                return sign.kind
    return None


def _prompt_alone_fits(complaint: Complaint) -> bool:
    """Whether it is only the room kept for the reply that overflows the context."""
    context = complaint.says(_CONTEXT_SIZE)
    prompt = complaint.says(_PROMPT_SIZE)
    if not context or not prompt:
        return False
    return int(prompt[1]) < int(context[1])
