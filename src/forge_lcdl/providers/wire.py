"""Reading what went over the wire, in whichever API: an app's request, and a gateway's answer or error."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from forge_lcdl._util.json import lenient_loads, loads
from forge_lcdl._util.secrets import Redactor, Secret, is_credential, masked_text
from forge_lcdl._util.text import one_line
from forge_lcdl.core.exchange import AppRequest, HttpResponse, Request, Response, failed
from forge_lcdl.providers.anthropic import Messages
from forge_lcdl.providers.api import Api, BadRequestError, Json, SideCall, first_of, object_at, without
from forge_lcdl.providers.bedrock import Converse
from forge_lcdl.providers.errors import Refusal, read_error
from forge_lcdl.providers.gemini import Gemini, GeminiEmbeddings
from forge_lcdl.providers.ollama import Ollama, OllamaEmbeddings
from forge_lcdl.providers.openai_chat import ChatCompletions, Completions, Embeddings
from forge_lcdl.providers.openai_responses import Responses
from forge_lcdl.providers.streams import SERVER_SENT, Event, framing_of
from forge_lcdl.providers.usage import read_usage
from forge_lcdl.types import Message

_READ = (ChatCompletions, Completions, Embeddings, Responses, Messages, Gemini, GeminiEmbeddings, Converse)
_KNOWN = [api() for api in (*_READ, Ollama, OllamaEmbeddings)]
APIS = {api.name: api for api in (*_KNOWN, Api(), SideCall())}
CHAT = APIS["chat/completions"]

_SIDE_PATH = re.compile(
    r"/(moderations|count[_-]tokens|input_tokens|tokenize|api/show)$|:co(unt|mpute)Tokens$|/conversations(/|$)"
)
# Paths like a known API's may be another's, such as a thread's messages, or embeddings that are asked of `texts`.
_OF_ANOTHER_API = re.compile(r"/(threads|sessions)/")
# These fields say how a reply is delivered or cached, and not what is asked.
_NOT_OPTIONS = ("model", "stream", "stream_options", "prompt_cache_key")
_BROKEN_OFF = re.compile(r"error|abort|cancel|interrupt|timed?_?out|overload|unavailable|^failed", re.IGNORECASE)


def read_request(
    method: str, url: str, headers: Mapping[str, str], data: bytes
) -> tuple[AppRequest, list[Message], Json]:
    """Split an app's request into what is sent on, its messages and its options. Raises BadRequestError."""
    parts = urlsplit(url)
    api = _api_of(method, parts.path, data)
    is_read = api in _KNOWN
    body = _request_body(data) if is_read else object_at(lenient_loads(data))
    if is_read:
        options = without(body, *api.prompt_fields, *_NOT_OPTIONS)
    else:
        # Nothing is known of this request's shape, so all of it tells it from another.
        query = sorted(pair for pair in parse_qsl(parts.query) if not is_credential(pair[0]))
        options = {**without(body, "model"), "(call)": [method, api.resource(parts.path), query]}
        if data and not body:
            options["(body)"] = _upload_digest(data, headers.get("content-type", ""))
    app = AppRequest(
        api=api.name,
        model=api.model_of(parts.path, body),
        method=method,
        url=Secret(url),
        headers=headers,
        body=data,
        is_stream=api.is_stream(parts.path, body),
        hides_usage=isinstance(api, ChatCompletions) and not object_at(body, "stream_options").get("include_usage"),
    )
    return app, api.messages_of(body), options


def _api_of(method: str, path: str, data: bytes) -> Api:
    if method != "POST" or _SIDE_PATH.search(path):
        return APIS["side"]
    if _OF_ANOTHER_API.search(path) or (b'"texts"' in data and "texts" in object_at(lenient_loads(data))):
        return APIS["other"]
    return next((api for api in _KNOWN if api.path.search(path)), APIS["other"])


def _request_body(data: bytes) -> Json:
    try:
        body = loads(data.decode(), allows_half_pairs=True)  # Providers take text that was cut within an emoji.
    except ValueError as error:
        raise BadRequestError(f"the request's body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise BadRequestError("the request's body is not a JSON object")
    if not isinstance(body.get("model"), str | None):
        raise BadRequestError('the request\'s "model" must be a name')
    return body


def _upload_digest(data: bytes, content_type: str) -> str:
    """Hash a body that is not JSON, without the random boundary that stands between the parts of a form."""
    boundary = content_type.partition("boundary=")[2].strip('"').encode()
    return hashlib.sha256(data.replace(boundary, b"")).hexdigest()


def whole_reply(api: Api, response: HttpResponse) -> tuple[Json, bool]:
    """Give a response's object, put together if it was streamed, and tell whether it came to its end."""
    framing = framing_of(response)
    if framing:
        return api.joined(framing.events(response.body))
    body = lenient_loads(response.body)
    if isinstance(body, list) and isinstance(api, Gemini) and response.status == 200:
        return api.joined([Event("", chunk) for chunk in body])
    # Gemini puts an error in a list.
    return first_of(body if isinstance(body, list) else [body]), True


def delivered(whole: Json, request: Request) -> HttpResponse:
    """Make the response that brings an app a whole reply, which is a stream if the app asked for one."""
    if request.app and request.app.is_stream:
        events = APIS[request.app.api].events_of(whole)
        return HttpResponse(200, {"content-type": "text/event-stream"}, SERVER_SENT.body(events))
    return HttpResponse(200, {"content-type": "application/json"}, json.dumps(whole).encode())


def read_response(
    api: Api, response: HttpResponse, whole: Json, sent: Mapping[str, Any], redactor: Redactor
) -> Response | Refusal:
    """Find the answer or the error in a response. `whole` is its object, and `sent` is the request's body."""
    found = _answer_or_error(api, response, whole, sent, redactor)
    # A try that failed may be billed too.
    usage = read_usage(api.usage(whole))
    if usage and api.kind == "embedding":
        usage = replace(usage, completion_tokens=0, reasoning_tokens=None)
    if isinstance(found, Refusal):
        return replace(found, reply=replace(found.reply, usage=usage))
    return replace(found, usage=usage)


def _answer_or_error(
    api: Api, response: HttpResponse, whole: Json, sent: Mapping[str, Any], redactor: Redactor
) -> Response | Refusal:
    is_success = 200 <= response.status < 300
    answer = api.answer(whole) if is_success else None
    # An error is never searched for deeper, since a good answer can hold one from a content filter that was down.
    error = _error_in(whole)
    if not error and not answer and "choices" not in whole and (whole.get("message") or whole.get("detail")):
        error = {**whole, "message": whole.get("message") or whole.get("detail")}
    if error or not is_success:
        return read_error(error or {"message": _page_text(response, redactor)}, response, redactor, sent)
    choice = first_of(whole.get("choices"))
    error = _error_in(choice) or _broken_off((answer and answer.finish_reason) or str(choice.get("finish_reason")))
    if error:
        return read_error({**error, "code": error.get("code") or 502}, response, redactor, sent)
    if answer is None:
        excerpt = one_line(redactor.message(_page_text(response, redactor)), 120)
        return failed("gateway_error", f"HTTP 200, but no answer in it: {excerpt}", retry="backoff")
    finish = answer.finish_reason and masked_text(answer.finish_reason, redactor)
    return replace(answer, finish_reason=finish, model=_served_model(whole, response.headers, redactor))


def _error_in(body: Json) -> Mapping[str, Any] | None:
    error = body.get("error")
    if not error or isinstance(error, dict):
        return error or None
    return {"code": body.get("code"), "message": error}


def _page_text(response: HttpResponse, redactor: Redactor) -> str:
    """Give the words of a body that is not JSON, such as a proxy's HTML page."""
    page = masked_text(response.body[: 2**20].decode(errors="replace"), redactor)[:4000]
    return " ".join(re.sub(r"<[^<>]*>", " ", page).split()) or "no body"


def _broken_off(finish: str) -> Mapping[str, Any] | None:
    """Make the provider's error, where a finish reason stands for one."""
    if finish == "insufficient_system_resource":
        return {"message": "the provider ran out of resources"}
    if _BROKEN_OFF.search(finish):
        return {"message": f"generation failed ({finish})"}
    return None


def _served_model(whole: Json, headers: Mapping[str, str], redactor: Redactor) -> str | None:
    # LiteLLM puts the alias that we sent in the body, and the model that answered in a header.
    name = headers.get("x-litellm-model-name") or whole.get("model") or whole.get("modelVersion")
    name = short_model_name(name) if isinstance(name, str) else ""
    if headers.get("x-litellm-attempted-fallbacks", "0") != "0":
        name = f"{name} (fallback)".strip()
    return one_line(masked_text(name, redactor)) or None


def short_model_name(name: str) -> str:
    """Drop the folders from a name. llama.cpp names a model by its file's path, which may hold a home folder."""
    if re.match(r"/|[A-Za-z]:\\", name):
        return re.split(r"[/\\]", name)[-1]
    return name
