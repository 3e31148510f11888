"""The HTTP front: a request becomes an `AppRequest` for its recipient, whose `Response` is written back."""

import asyncio
import hmac
import json
import logging
import socket
from contextvars import ContextVar
from typing import Any

from aiohttp import web

from forge_lcdl._util.json import loads
from forge_lcdl._util.text import listing, one_line
from forge_lcdl.core.exchange import AppRequest, Response
from forge_lcdl.intercept.apis import chat_completions, embeddings, messages, responses
from forge_lcdl.intercept.apis.common import Api, Json, Refusal, openai_error
from forge_lcdl.intercept.recipients import Recipient, Recipients

MAX_REQUEST_BYTES = 32 * 2**20

_APIS: dict[str, Api] = {
    "/v1/chat/completions": chat_completions,
    "/v1/responses": responses,
    "/v1/embeddings": embeddings,
    "/v1/messages": messages,
}
_HEADERS_THAT_MATTER = ("anthropic-version", "anthropic-beta", "openai-beta")

_WRONG_KEY = (
    "the request lacks this run's stand-in key: under --lcdl-intercept, "
    "the app must take its key from OPENAI_API_KEY or ANTHROPIC_API_KEY"
)
_NOBODYS = "the request belongs to no test or case: under --lcdl-intercept, a model can be called only while one runs"
_TOO_LATE = "the request belongs to a test or case that has ended or timed out"
_ANYBODYS = (
    "a request came from a thread or process of the app's own while several cases were running, so it could be "
    "any one's: to run cases one at a time, drop concurrent=True or pass --lcdl-jobs 1"
)

# Who opened the connection that a task is handling.
_opener: ContextVar[Recipient | None] = ContextVar("lcdl_opener")


class Server(web.Server):
    """All of it runs on the background loop."""

    def __init__(self, recipients: Recipients, key: str) -> None:
        # What aiohttp logs would turn up in the output of whichever test is running.
        silent = logging.Logger(__name__)
        silent.disabled = True
        # A call is paid for even if its client has gone, so handlers are not cancelled.
        super().__init__(self._handle, handler_cancellation=False, access_log=None, logger=silent, tcp_keepalive=False)
        self._recipients = recipients
        self._key = key.encode()
        self._accepting: asyncio.Server | None = None

    async def start(self, listener: socket.socket, backlog: int) -> None:
        self._accepting = await asyncio.get_running_loop().create_server(self, sock=listener, backlog=backlog)

    async def stop(self) -> None:
        if self._accepting is not None:
            self._accepting.close()
        for connection in self.connections:
            if connection.transport is not None:
                connection.transport.abort()
        await asyncio.sleep(0)  # in which their sockets close

    def connection_made(self, handler: Any, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        _, client_port = transport.get_extra_info("peername")
        _opener.set(self._recipients.claim(client_port))  # the connection's task starts next, and inherits it

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        opener = _opener.get()
        concerned: list[Recipient] = []
        try:
            if opener is not None and self._recipients.is_served(opener):
                concerned = [opener]
            self._check_key(request)
            if opener is None:
                concerned = self._recipients.running()
            if len(concerned) > 1:
                raise Refusal(_ANYBODYS)
            if not concerned:
                raise Refusal(_NOBODYS if opener is None else _TOO_LATE)
            return await self._answer(request, concerned[0])
        except Refusal as refusal:
            for recipient in concerned:
                if self._recipients.is_served(recipient):
                    recipient.refuse(str(refusal))
            return _error(request, str(refusal), refusal.status)

    def _check_key(self, request: web.BaseRequest) -> None:
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        for offered in (bearer, request.headers.get("x-api-key", "")):
            if hmac.compare_digest(offered.encode(errors="replace"), self._key):
                return
        raise Refusal(_WRONG_KEY)

    async def _answer(self, request: web.BaseRequest, recipient: Recipient) -> web.Response:
        api = _api_for(request)
        body = await _read_body(request)
        headers = {name: request.headers[name] for name in _HEADERS_THAT_MATTER if name in request.headers}
        asked = api.read(body, headers)
        if not self._recipients.is_served(recipient):  # it ended while the body was on its way
            raise Refusal(_TOO_LATE)
        reply = await _relay(recipient, asked)
        if reply.whole is None and not reply.ok:
            return _error(request, reply.body)
        try:
            return _success(api, asked, reply, body)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise Refusal(f"the reply is not in the shape of {request.path}: {_describe(error)}") from None


def _api_for(request: web.BaseRequest) -> Api:
    if request.method != "POST" or request.path not in _APIS:
        asked = one_line(f"{request.method} {request.path}")
        raise Refusal(f"--lcdl-intercept does not serve {asked}, only a POST to {listing(_APIS)}")
    return _APIS[request.path]


async def _read_body(request: web.BaseRequest) -> Json:
    data = bytearray()
    try:
        async for chunk in request.content.iter_any():
            data += chunk
            if len(data) > MAX_REQUEST_BYTES:
                raise Refusal("the request is over the limit of 32 MiB", status=413)
    except Refusal:
        raise
    except Exception as error:  # aiohttp has several, for a lost connection, a bad chunk and a bad encoding
        raise Refusal(f"the request's body could not be read: {_describe(error)}") from None
    try:
        body = loads(data.decode())
    except ValueError as error:
        raise Refusal(f"the request's body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise Refusal("the request's body is not a JSON object")
    return body


async def _relay(recipient: Recipient, asked: AppRequest) -> Response:
    try:
        return await recipient.relay(asked)
    except Exception as error:
        raise Refusal(f"the request could not be passed on: {_describe(error)}") from None
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if task is not None and task.cancelling():  # the process is exiting
            raise
        raise Refusal("the call was cancelled") from None


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _success(api: Api, asked: AppRequest, reply: Response, body: Json) -> web.Response:
    if reply.whole is None:
        whole = api.build(asked, reply)
    else:
        whole = dict(reply.whole)
    if body.get("stream"):
        return _response(200, "".join(api.stream(whole, body)), "text/event-stream")
    return _response(200, json.dumps(whole), "application/json")


def _error(request: web.BaseRequest, message: str, status: int = 400) -> web.Response:
    if request.path.startswith("/v1/messages") or "anthropic-version" in request.headers:
        error = messages.error(message)
    else:
        error = openai_error(message)
    response = _response(status, json.dumps(error), "application/json")
    response.headers["x-should-retry"] = "false"
    return response


def _response(status: int, text: str, content_type: str) -> web.Response:
    # A connection tells whose request it carries only if it is never used again.
    headers = {"Content-Type": content_type, "Connection": "close"}
    response = web.Response(status=status, body=text.encode(), headers=headers)
    response.force_close()
    return response
