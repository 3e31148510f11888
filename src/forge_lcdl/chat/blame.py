"""Whose doing a gateway's error is, and whether to try again."""

import json
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime
from typing import Any

from forge_lcdl._secrets import Redactor, public_url
from forge_lcdl._text import encodable, one_line
from forge_lcdl.chat.reply import Reply, failed
from forge_lcdl.chat.transport import Response

# Matched against an error's code, type and message. Gateways disagree on statuses, so the body speaks first.
_SIGNS = {
    "no_quota": r"insufficient_(user_)?quota|budget_exceeded|budget has been exceeded|billing_(hard_limit|not_active)"
    r"|credit balance|insufficient (balance|credits?)",
    "not_json": r"json_validate_failed",
    "filtered": r"content_?filter|content_?policy|moderation|flagged",
    "prompt_too_long": r"exceed_context_size|context_?(length|window)_?exceeded|maximum context length"
    r"|prompt is too long|exceeds? the (available |model's )?context|input token count.* exceeds",
    "bad_key": r"invalid_api_key|api_key_invalid|authentication_error|(invalid|incorrect) api key|api key not valid",
    "unknown_model": r"model_not_found|deploymentnotfound|(invalid|unknown|no such) model\b|not a valid model"
    r"|\bmodel \S+ (was |is )?(not found|does not exist)|model not exist",
}
_STATUSES_OF_A_REFUSAL = (200, 400, 422, 500, 501)


@dataclass(frozen=True)
class Refusal:
    """A request that the gateway would not take, perhaps for a field that could be sent another way."""

    reply: Reply
    text: str  # the error's code, type, param and message, in lower case
    param: str


def read_error(error: Mapping[str, Any], response: Response, redactor: Redactor) -> Reply | Refusal:
    code = error.get("code")
    status = response.status
    if status == 200 and re.fullmatch(r"[45]\d\d", str(code)):
        status = int(str(code))
    message = error.get("message") or error
    message = redactor.message(message if isinstance(message, str) else json.dumps(message))
    param = str(error.get("param") or "")
    text = f"{code} {error.get('type')} {param} {message[:4000]}".lower()
    if 300 <= status < 400:
        target = redactor.text(public_url(response.headers.get("location", "")))
        message = f"a redirect to {target}, which is not followed"

    wait = _retry_after(response.headers)
    kind = _kind(status, text, wait)
    reply = failed(kind, f"HTTP {status}: {one_line(message, 300)}", retry_after=wait)
    if kind == "not_json":
        return replace(reply, generated=redactor.text(encodable(str(error.get("failed_generation") or ""))))
    if kind not in ("gateway_error", "rate_limited"):
        return reply
    if _should_retry(kind, status, response.headers):
        reply = replace(reply, retry="pause" if kind == "rate_limited" else "backoff")
    if status in _STATUSES_OF_A_REFUSAL:
        return Refusal(reply, text, param)
    return reply


def _should_retry(kind: str, status: int, headers: Mapping[str, str]) -> bool:
    told = headers.get("x-should-retry")
    if told in ("true", "false"):
        return told == "true"
    return kind == "rate_limited" or status in (200, 408, 409) or status >= 500


def _kind(status: int, text: str, wait: float | None) -> str:
    sign = next((kind for kind, pattern in _SIGNS.items() if re.search(pattern, text)), None)
    if status == 402 and wait is not None:
        return "rate_limited"
    if sign == "no_quota" or status == 402:
        return "no_quota"
    if status == 429:
        return "rate_limited"
    if status in (401, 407):
        return "bad_key"
    # A filter that is down has not judged the prompt.
    if sign and not (sign == "filtered" and (status >= 500 or "content_filter_error" in text)):
        return sign
    if status == 403:
        return "bad_key"
    if status == 413:
        return "prompt_too_long"
    if status == 404 and "model" in text:
        return "unknown_model"
    if status in (404, 405) or 300 <= status < 400 or (status == 200 and "endpoint" in text):
        return "wrong_url"
    return "rate_limited" if "rate_limit" in text else "gateway_error"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        try:
            seconds = float(headers.get(name, "")) * unit
        except ValueError:
            try:
                seconds = parsedate_to_datetime(headers.get(name, "")).timestamp() - time.time()
            except (ValueError, OverflowError):
                continue
        if 0 < seconds < math.inf:
            return seconds
    return None
