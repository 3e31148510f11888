"""Sending an app's own request on: where to and with which headers, and its stream back as it arrives."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from forge_lcdl._util.clock import monotonic
from forge_lcdl._util.json import lenient_loads
from forge_lcdl._util.secrets import Secret, is_credential
from forge_lcdl.client.endpoint import Endpoint
from forge_lcdl.client.limits import Send
from forge_lcdl.core.exchange import AppLink, HttpResponse, Request, Response, failed, merge_options
from forge_lcdl.core.settings import ModelSettings
from forge_lcdl.providers.api import Api, Json, object_at, without
from forge_lcdl.providers.bedrock import is_signed, signed_again
from forge_lcdl.providers.streams import Framing, framing_of
from forge_lcdl.providers.wire import APIS, whole_reply

_ABOUT_THE_CONNECTION = (
    *("connection", "keep-alive", "expect", "te", "proxy-authorization", "proxy-connection"),
    *("content-length", "content-encoding", "transfer-encoding"),
)
# Another server than the app named gets only these of its headers and of its query.
_HEADERS_THE_API_NEEDS = ("content-type", "accept", "anthropic-version", "anthropic-beta", "openai-beta")
_QUERY_THE_API_NEEDS = ("alt", "beta")


class Outgoing(NamedTuple):
    """An HTTP request that is ready to go. `fields` is its body as data."""

    method: str
    url: str
    headers: Mapping[str, str]
    body: bytes
    fields: Json


def outgoing(
    request: Request, endpoint: Endpoint, settings: ModelSettings, model: str, *, asks_usage: bool
) -> Outgoing:
    """Make the request to send in an app's place. Unless we have to change it, it is the app's own, byte for byte."""
    app = request.app
    assert app
    api = APIS[app.api]
    parts = urlsplit(app.url)
    path = parts.path if endpoint.is_apps_own else f"/{api.resource(parts.path)}"
    asked = fields = object_at(lenient_loads(app.body))
    if model and api.kind in ("generation", "embedding") and model != api.model_of(path, fields):
        path, fields = api.with_model(path, fields, model)
    if request.takes_params:
        fields = {name: None for name, value in fields.items() if value is None} | merge_options(
            fields, settings.params
        )
    if not endpoint.is_apps_own:
        fields = without(fields, "api_key")  # A proxy such as LiteLLM takes the key there.
    if asks_usage:
        fields = {**fields, "stream_options": {**object_at(fields, "stream_options"), "include_usage": True}}
    body = app.body if fields == asked else json.dumps(fields).encode()
    if not endpoint.is_apps_own:
        query = [pair for pair in parse_qsl(parts.query) if pair[0] in _QUERY_THE_API_NEEDS or api.kind == "side"]
        url = endpoint.url(path[1:], urlencode([pair for pair in query if not is_credential(pair[0])]))
        needed = {name: app.headers[name] for name in _HEADERS_THE_API_NEEDS if name in app.headers}
        if app.api == "messages":
            needed.setdefault("anthropic-version", "2023-06-01")
        key_header = "x-api-key" if "anthropic-version" in needed else api.key_header
        return Outgoing(app.method, url, endpoint.headers(key_header, needed), body, fields)
    url = parts._replace(netloc=parts.netloc.rpartition("@")[2], path=path, fragment="").geturl()
    headers = without(dict(app.headers), *_ABOUT_THE_CONNECTION)
    if not is_signed(headers):
        headers.pop("accept-encoding", None)  # We read the reply, so it must come in an encoding that we know.
    elif (path, body) != (parts.path, app.body):
        headers = signed_again(app.method, url, headers, body)
    return Outgoing(app.method, Secret(url), headers, body, fields)


class StreamRelay:
    """Takes a response's bytes as they arrive, and hands an app each whole event of a stream.

    The last events are held back until the call has been logged, so that a test which has read them finds it there.
    """

    def __init__(self, api: Api, link: AppLink) -> None:
        self._api = api
        self._link = link
        self._unsent = b""
        self._framing: Framing | None = None
        self._is_ending = False

    def __call__(self, piece: HttpResponse) -> bool:
        """Return True if nothing more need be read, since a gateway may leave its connection open."""
        self._framing = self._framing or framing_of(piece)
        if not self._framing:
            self._link.tell("sent")
            return False
        frames, self._unsent = self._framing.split(self._unsent + piece.body)
        events = list(map(self._framing.read, frames))
        ready = b""
        for frame, event in zip(frames, events, strict=True):
            self._is_ending = self._is_ending or (self._api.kind == "generation" and self._api.joined([event])[1])
            ready += b"" if self._is_ending else frame
        self._link.tell(piece._replace(body=ready))
        return any(event.data == "[DONE]" for event in events)


async def until_hang_up(send: Send, request: Request) -> Response:
    """Send a request, but end it if its app stops waiting, as closing its own connection would have."""
    link = request.link
    if link is None or request.app is None:
        return await send(request)
    sending = asyncio.ensure_future(send(request))
    hang_up: asyncio.Future[Any] = asyncio.wrap_future(link.hang_up)
    await asyncio.wait([sending, hang_up], return_when=asyncio.FIRST_COMPLETED)
    if sending.done():
        return sending.result()
    seconds = monotonic() - link.sent_at if link.sent_at else 0.0
    sending.cancel()
    await asyncio.wait([sending])
    fault = link.hang_up.result()
    if fault:
        return failed("abandoned", fault, source="live", seconds=seconds)
    so_far = Response(True, "")
    if link.relayed:
        http = link.relayed[0]._replace(body=b"".join(piece.body for piece in link.relayed))
        api = APIS[request.app.api]
        so_far = replace(api.answer(whole_reply(api, http)[0]) or so_far, http=http)
    return replace(so_far, ok=True, failure_kind=None, source="live", seconds=seconds, is_unfinished=True)
