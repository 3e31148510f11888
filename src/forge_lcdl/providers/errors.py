"""Reading a gateway's error: whose doing it is, whether to try again, and how long to wait. No one API is assumed."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from forge_lcdl._util.clock import epoch_seconds
from forge_lcdl._util.secrets import Redactor, masked_text, public_url
from forge_lcdl._util.text import one_line
from forge_lcdl.core.exchange import HttpResponse, Response, failed
from forge_lcdl.providers.api import object_at, objects_in

_DEEPEST = 5
_LONGEST = 8000
# A word is taken for a quotation when this much of the text beside it is ours too.
_NEIGHBOURS = 14


class Complaint:
    """An error, with every error that proxies nested in it.

    Attributes:
        labels: Their codes and types in lower case, the innermost first.
        message: Their messages, the outermost first. Secrets are not yet masked.
        param: The field that is blamed, if any.
    """

    def __init__(self, error: Mapping[str, Any], sent: Mapping[str, Any]) -> None:
        layers = _unwrap(error)
        self.labels: list[str] = []
        self.param = ""
        messages: list[str] = []
        for layer in reversed(layers):
            self.labels += [label.lower() for label in _detailed_codes(layer)]
            self.labels += [str(layer[key]).lower() for key in ("code", "type", "status") if layer.get(key)]
            self.param = self.param or str(layer.get("param") or "")
        for layer in layers:
            message = _as_text(layer.get("message") or "")
            if message and not any(message in earlier for earlier in messages):
                messages.append(message)
        self.message = ": ".join(messages) or _as_text(error)
        self._words = _plain(self.message[:_LONGEST])
        self._ours = {_plain(text) for text in _our_texts(sent)} - {""}
        self._request = _plain(json.dumps(sent, ensure_ascii=False))

    def says(self, pattern: str) -> re.Match[str] | None:
        """Find the first match in the message that is the gateway's own wording, and not ours quoted back."""
        for match in re.finditer(pattern, self._words):
            if not self._is_quoted(match):
                return match
        return None

    def mentions(self, pattern: str) -> bool:
        """Tell whether the pattern is in a code, a type, the blamed field or the gateway's own wording."""
        fields = " ".join([*self.labels, self.param.lower()])
        return bool(re.search(pattern, fields) or self.says(pattern))

    def _is_quoted(self, match: re.Match[str]) -> bool:
        start, end = match.span()
        for text in self._ours:
            # Only a copy that covers the whole match fits between these ends.
            if text in self._words[max(end - len(text), 0) : start + len(text)]:
                return True
        # A long text is often quoted only in part.
        length = end - start + _NEIGHBOURS
        for first in range(max(start - _NEIGHBOURS, 0), start + 1):
            passage = self._words[first : first + length]
            if len(passage) == length and passage in self._request:
                return True
        return False


def _detailed_codes(error: Mapping[str, Any]) -> Iterator[str]:
    """List the codes that OpenRouter, Anthropic and Gemini put in an error's details."""
    for code in (object_at(error.get("metadata")).get("error_type"), object_at(error.get("details")).get("error_code")):
        if code:
            yield str(code)
    for detail in objects_in(error.get("details")):
        for violation in objects_in(detail.get("violations")):
            yield f"quota {violation.get('quotaId')}"


def _unwrap(error: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    layers = [error]
    while len(layers) < _DEEPEST:
        outer = layers[-1]
        raw = object_at(outer.get("metadata")).get("raw")
        inner = raw or outer.get("provider_specific_fields") or outer.get("innererror") or outer.get("error")
        if not inner:
            break
        layers.append(_as_error(inner))
    return layers


def _as_error(value: Any) -> Mapping[str, Any]:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, list) and value:
        value = value[0]
    if isinstance(value, dict):
        return {"message": value.get("detail"), **value}
    return {"message": value}


def _as_text(message: Any) -> str:
    return message if isinstance(message, str) else json.dumps(message, ensure_ascii=False)


def _plain(text: str) -> str:
    """Strip text of the case, quotes and escapes that change when it is echoed."""
    spaced = re.sub(r"\\+[nrt]", " ", text).lower()
    return " ".join(re.sub(r"[\\\"'`]", "", spaced).split())


def _our_texts(value: Any) -> Iterator[str]:
    """List the names and texts in a request that we or the user chose, without the API's own vocabulary."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _our_texts(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key in ("properties", "$defs") and isinstance(item, dict):
                yield from map(str, item)
            if key not in ("type", "role") or isinstance(item, dict):
                yield from _our_texts(item)


class _Sign(NamedTuple):
    """How to recognise one kind of failure.

    `label` is matched against an error's codes and types, and against its message, where a proxy may repeat them.
    `words` is matched against the message only.
    """

    kind: str
    label: str | None
    words: str


# The order matters: the account's and the provider's troubles come before anything that would be scored.
_SIGNS = (
    _Sign(
        "no_quota",
        r"insufficient_(user_)?quota|budget_exceeded|billing_(hard_limit|not_active|error)"
        r"|spend_limit_(reached|exceeded)|credit_balance_exhausted|servicequotaexceeded|^quota .*perday",
        r"budget has been exceeded|credit balance|insufficient (balance|credits?)|api usage limits?|spending limit",
    ),
    _Sign(
        "bad_key",
        r"invalid_api_key|api_key_invalid|authentication_error|account_(deactivated|suspended)|access_terminated",
        r"(invalid|incorrect) api key|api key not valid|\b(account|organi[sz]ation|project|key|access)"
        r" (has been|was|is) (\w+ly )?(flagged|suspended|deactivated|disabled|banned|blocked|terminated|restricted)",
    ),
    _Sign("request_too_large", r"tokens_limit_reached", r"request too large.{0,200}\b(per min|per day|tpm|tpd)"),
    _Sign("rate_limited", r"rate_?limit|throttlingexception", r"rate limit (reached|exceeded)"),
    _Sign("overloaded", r"overloaded|insufficient_system_resource|content_filter_error", r"(over|at) capacity"),
    _Sign("not_json", r"json_validate_failed", r"failed to generate json"),
    _Sign(
        "filtered",
        r"content_?filter|content_?policy(?!_fallback)|moderation|prohibited_content|safety_check_type"
        r"|responsibleaipolicyviolation|data_inspection_failed|bio_policy|invalid_prompt$",
        r"(input|prompt|content) (was|is) flagged|flagged|content management policy|content exists risk"
        r"|(content|prompt|input) violates|blocked (this|the|your) prompt|(prompt|content) (was |is )?blocked"
        r"|(rejected|blocked).{0,30}\bsafety|blocked by content filter",
    ),
    _Sign(
        "prompt_too_long",
        r"exceed_context_size|context_?(length|window)_?exceeded|string_above_max_length",
        r"maximum (context|prompt) length|prompt is too long|exceeds? (the )?(available |models )?context"
        r"|input token count.{0,40} exceeds|longer than the (context|maximum model) length"
        r"|must have less than \d+ tokens|context (size|length|window) (has been |was |is )?exceeded"
        r"|too many (input )?tokens(?!,? (per|please wait))|input is too long",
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
_CONTEXT_SIZE = r"(?:context length (?:is|of)(?: only)?|max_model_len ?=|\d >) ?(\d{1,12})"
_PROMPT_SIZE = r"(\d{1,12}) (?:in the messages|in your prompt|of text input|input tokens|prompt tokens|\+ \d)"


@dataclass(frozen=True)
class Refusal:
    """A request that the gateway would not take, perhaps for a field that could be sent another way."""

    reply: Response
    complaint: Complaint


def read_error(
    error: Mapping[str, Any], response: HttpResponse, redactor: Redactor, sent: Mapping[str, Any]
) -> Response | Refusal:
    """Work out what an error means. `sent` is the request's body, whose words are never taken for the gateway's."""
    # Bedrock names an error's type in a header.
    complaint = Complaint({"type": response.headers.get("x-amzn-errortype"), **error}, sent)
    status = response.status
    if status == 200 and re.fullmatch(r"[45]\d\d", str(error.get("code"))):
        status = int(error["code"])
    message = redactor.message(masked_text(complaint.message, redactor))
    if 300 <= status < 400:
        target = redactor.text(public_url(response.headers.get("location", "")))
        message = f"a redirect to {target}, which is not followed"
    message = f"HTTP {status}: {one_line(message, 300)}"

    wait = _wait_in_headers(response.headers) or _wait_in_body(response.body, complaint)
    kind = _kind(status, complaint, wait)
    if kind in ("wrong_url", "unknown_model") and status == 404:
        return failed(kind, message, may_be_one_off=True)
    if kind == "overloaded":
        may_retry = response.headers.get("x-should-retry") != "false"
        return failed("gateway_error", message, retry_after=wait, retry="backoff" if may_retry else None)
    reply = failed(kind, message, retry_after=wait)
    if kind == "forbidden":
        return replace(reply, failure_kind="bad_key", may_be_one_off=True)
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
        return "request_too_large"  # It is a limit on bytes, which is the gateway's and not the model's.
    if status == 404 and complaint.mentions("model"):
        return "unknown_model"
    if status in (404, 405) or 300 <= status < 400 or (status == 200 and complaint.mentions("endpoint")):
        return "wrong_url"
    return "gateway_error"


def _sign(complaint: Complaint) -> str | None:
    """Find the kind that the error's code or type shows, or else its message. Gateways disagree on statuses."""
    found = (sign.kind for label in complaint.labels for sign in _SIGNS if sign.label and re.search(sign.label, label))
    labelled = next(found, None)
    if labelled and labelled != "rate_limited":
        return labelled
    for sign in _SIGNS:
        if sign.kind == labelled or complaint.says(sign.words) or (sign.label and complaint.says(sign.label)):
            return sign.kind
    return None


def _prompt_alone_fits(complaint: Complaint) -> bool:
    """Tell whether it is only the room kept for the reply that overflows the context."""
    context = complaint.says(_CONTEXT_SIZE)
    prompt = complaint.says(_PROMPT_SIZE)
    if not context or not prompt:
        return False
    return int(prompt[1]) < int(context[1])


# LiteLLM passes its upstream's headers on under a prefix.
_HEADERS = {
    "retry-after-ms": 0.001,
    "retry-after": 1,
    "llm_provider-retry-after-ms": 0.001,
    "llm_provider-retry-after": 1,
}
# Gemini's field, which a proxy may have put inside a string.
_RETRY_DELAY = re.compile(rb'retryDelay[\\"\s:]+(\d{1,9}(?:\.\d+)?)s')
_UNITS = {"ms": 0.001, "millisecond": 0.001, "second": 1, "minute": 60, "hour": 3600, "s": 1, "m": 60, "h": 3600}
_AMOUNT = rf"(\d{{1,9}}(?:\.\d+)?) ?({'|'.join(_UNITS)})s?(?![a-z])"


def _wait_in_headers(headers: Mapping[str, str]) -> float | None:
    for name, unit in _HEADERS.items():
        value = headers.get(name, "")
        try:
            seconds = float(value) * unit
        except ValueError:
            seconds = _seconds_until(value)
        if 0 < seconds < math.inf:
            return seconds
    return None


def _wait_in_body(body: bytes, complaint: Complaint) -> float | None:
    field = _RETRY_DELAY.search(body)
    if field:
        return float(field[1]) or None
    advice = complaint.says(rf"(try again|retry) (in|after) ({_AMOUNT} ?)+")
    if advice:
        return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_AMOUNT, advice[0])) or None
    return None


def _seconds_until(date: str) -> float:
    try:
        moment = parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return 0
    # HTTP's dates are in GMT, even in the form that names no zone.
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - epoch_seconds()
