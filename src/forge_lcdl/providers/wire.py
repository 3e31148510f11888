"""Reading a gateway's response: an answer, the model's failure, or an error."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from forge_lcdl._util.secrets import Redactor, masked_data, masked_text
from forge_lcdl._util.text import one_line
from forge_lcdl.core.exchange import HttpResponse, Response, failed
from forge_lcdl.providers.answers import READERS, finish_reason, first_choice
from forge_lcdl.providers.errors import Refusal, read_error
from forge_lcdl.providers.usage import read_usage

_BROKEN_OFF = re.compile(r"error|abort|cancel|interrupt|timed?_?out|overload|unavailable|^failed", re.IGNORECASE)


def read_response(
    response: HttpResponse, redactor: Redactor, sent: Mapping[str, Any] | None = None, api: str | None = None
) -> Response | Refusal:
    """What a response holds. `sent` is the request's body. `api` is that of an app, which needs the whole response."""
    body = json_body(response)
    failure = read_failure(body, response, redactor, sent or {})
    found = failure or _read_answer(body, response, redactor, sent or {}, api)
    # A try that failed may be billed too.
    usage = read_usage(body.get("usage"))
    if usage and api == "embeddings":
        usage = replace(usage, completion_tokens=0, reasoning_tokens=None)
    if isinstance(found, Refusal):
        return replace(found, reply=replace(found.reply, usage=usage))
    return replace(found, usage=usage)


def read_failure(
    body: Mapping[str, Any], response: HttpResponse, redactor: Redactor, sent: Mapping[str, Any]
) -> Response | Refusal | None:
    """The error in a response of any API, or None where it has none."""
    error = _error_in(body)
    if error is None and response.status == 200:
        return None
    return read_error(error or {"message": _page_text(response, redactor)}, response, redactor, sent)


def json_body(response: HttpResponse) -> dict[str, Any]:
    """The response's object, or an empty one where it has none."""
    try:
        body = json.loads(response.body.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        return {}
    if isinstance(body, list) and body:  # Gemini puts an error in a list
        body = body[0]
    return body if isinstance(body, dict) else {}


def _error_in(body: Mapping[str, Any]) -> Mapping[str, Any] | None:
    # Never searched for deeper: a good answer can hold an `error` from a content filter that was down.
    error = body.get("error")
    if isinstance(error, dict) and error:
        return error
    if error:
        return {"code": body.get("code"), "message": error}
    message = body.get("message") or body.get("detail")
    if message and "choices" not in body:
        return {**body, "message": message}
    return None


def _page_text(response: HttpResponse, redactor: Redactor) -> str:
    """The words of a body that is not JSON, such as a proxy's HTML page."""
    page = masked_text(response.body.decode(errors="replace"), redactor)[:4000]
    return " ".join(re.sub(r"<[^<>]*>", " ", page).split()) or "no body"


def _read_answer(
    body: Mapping[str, Any], response: HttpResponse, redactor: Redactor, sent: Mapping[str, Any], api: str | None
) -> Response | Refusal:
    try:
        whole = masked_data(body, redactor)
    except RecursionError:
        whole = {}
    error = _error_in({"error": first_choice(body).get("error")}) or _broken_off(finish_reason(whole) or "")
    if error:
        return read_error({**error, "code": error.get("code") or 502}, response, redactor, sent)
    answer = READERS[api or "chat/completions"](whole)
    if answer is None:
        excerpt = one_line(redactor.message(_page_text(response, redactor)), 120)
        return failed("gateway_error", f"HTTP 200, but no answer in it: {excerpt}", retry="backoff")
    return replace(answer, model=served_model(body, response.headers, redactor), whole=whole if api else None)


def _broken_off(finish: str) -> Mapping[str, Any] | None:
    """The provider's error, where a finish reason stands for one."""
    if finish == "insufficient_system_resource":
        return {"message": "the provider ran out of resources"}
    if _BROKEN_OFF.search(finish):
        return {"message": f"generation failed ({finish})"}
    return None


def served_model(body: Mapping[str, Any], headers: Mapping[str, str], redactor: Redactor) -> str | None:
    """The model that answered, in a response of any API."""
    # LiteLLM puts the alias that we sent in the body.
    name = headers.get("x-litellm-model-name") or body.get("model")
    name = short_model_name(name) if isinstance(name, str) else ""
    if headers.get("x-litellm-attempted-fallbacks", "0") != "0":
        name = f"{name} (fallback)".strip()
    return one_line(masked_text(name, redactor)) or None


def short_model_name(name: str) -> str:
    """llama.cpp names a model by its file's path, which would put a home folder in reports."""
    if re.match(r"/|[A-Za-z]:\\", name):
        return re.split(r"[/\\]", name)[-1]
    return name
