"""The loopback server. It reads an app's request, finds whose it is, and asks through that case's context."""

import asyncio
import hmac
import logging
import socket
from dataclasses import replace
from typing import Any

from aiohttp import web

from forge_lcdl._util.json import lenient_loads
from forge_lcdl._util.secrets import Redactor
from forge_lcdl.core.exchange import MAX_BODY_BYTES, Request
from forge_lcdl.intercept.hooks.detour import HOST, NOTE_HEADER, tls_contexts
from forge_lcdl.intercept.incoming import read_call
from forge_lcdl.intercept.recipients import Recipient, Recipients
from forge_lcdl.intercept.relay import CONTINUE, Relay, refusal
from forge_lcdl.providers.api import BadRequestError, object_at

_NOT_OURS = (
    "the request lacks this run's token: take the whole of OPENAI_BASE_URL or ANTHROPIC_BASE_URL as the base URL"
)
_NOBODYS = "the request belongs to no running test, fixture or case: a test must wait for the work that it starts"
_ANYBODYS = (
    "a request came from a thread or process that no case started while several cases were running, so it could be "
    "any one's: to run cases one at a time, drop concurrent=True or pass --lcdl-jobs 1"
)
_STILL_WAITING = "the app was still waiting for this call when its case ended"
_LONGEST_HEADER = 2**18
# An app that has just closed a connection gets this long for us to see it.
_SECONDS_TO_SEE_A_HANG_UP = 0.1


class Server(web.Server):
    """All of it runs on the background loop."""

    def __init__(self, recipients: Recipients, token: str, redactor: Redactor) -> None:
        # What aiohttp logs would turn up in the output of whichever test is running.
        silent = logging.Logger(__name__)
        silent.disabled = True
        limits: dict[str, Any] = {"max_line_size": _LONGEST_HEADER, "max_field_size": _LONGEST_HEADER}
        super().__init__(
            self._handle, handler_cancellation=True, access_log=None, logger=silent, tcp_keepalive=False, **limits
        )
        self._recipients = recipients
        self._token = token
        self._redactor = redactor
        self._open: dict[Recipient, set[Relay]] = {}

    async def serve(self, listener: socket.socket, backlog: int) -> None:
        """Serve until cancelled."""
        accepting = await asyncio.get_running_loop().create_server(self, sock=listener, backlog=backlog)
        try:
            await asyncio.Event().wait()
        finally:
            accepting.close()
            for connection in self.connections:
                if connection.transport is not None:
                    connection.transport.abort()
            await asyncio.sleep(0)  # Their sockets close meanwhile.

    def has_open_calls(self, recipient: Recipient) -> bool:
        return recipient in self._open

    async def settle(self, recipient: Recipient) -> None:
        """Cut off a recipient's open calls, and wait until each is in its log."""
        relays = self._open.get(recipient, set()).copy()
        endings = [relay.ended for relay in relays]
        if endings:
            await asyncio.wait(endings, timeout=_SECONDS_TO_SEE_A_HANG_UP)
            for relay in relays:
                relay.cut_off(_STILL_WAITING)
            await asyncio.wait(endings)

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        note = object_at(lenient_loads(http.headers.get(NOTE_HEADER, "")))
        first_segment, _, rest = http.raw_path.lstrip("/").partition("/")
        follows_variables = self._is_token(first_segment)
        if not follows_variables and not self._is_token(note.get("token")):
            return refusal(_NOT_OURS)
        candidates = self._recipients.candidates(note.get("claim"))
        try:
            if len(candidates) != 1:
                raise BadRequestError(_ANYBODYS if candidates else _NOBODYS)
            request = await self._read(http, note, f"http://{HOST}/{rest}" if follows_variables else None)
            if candidates[0] not in self._recipients.candidates(note.get("claim")):
                return refusal(_NOBODYS)  # Its case ended while the body was on its way.
        except BadRequestError as error:
            for recipient in candidates:
                recipient.refuse(str(error))
            return refusal(str(error))
        return await self._relay(http, request, candidates[0], is_hooked=bool(note))

    def _is_token(self, text: object) -> bool:
        return hmac.compare_digest(str(text).encode(errors="replace"), self._token.encode())

    async def _read(self, http: web.BaseRequest, note: dict[str, Any], url_of_ours: str | None) -> Request:
        """Read a request. `url_of_ours` is its URL without the token, if the SDKs' variables sent it to us."""
        body = await _body_of(http)
        url = url_of_ours or note["url"]
        headers = {name.lower(): ", ".join(http.headers.getall(name)) for name in http.headers}
        ours = (NOTE_HEADER, "host") if headers.get("host", "").startswith(HOST) else (NOTE_HEADER,)
        headers = {name: value for name, value in headers.items() if name not in ours}
        request = read_call(http.method, url, headers, body, note.get("step", ()), self._redactor)
        assert request.app
        app = replace(request.app, follows_variables=bool(url_of_ours), timeout=note.get("timeout"))
        if not url_of_ours:
            app = replace(app, proxy=note["proxy"], tls=tls_contexts.get(note["tls"] or ""))
        return request._replace(app=app)

    async def _relay(
        self, http: web.BaseRequest, request: Request, recipient: Recipient, *, is_hooked: bool
    ) -> web.StreamResponse:
        beside = self._open.setdefault(recipient, set())
        relay = Relay(http, request, recipient, beside, is_hooked=is_hooked)
        beside.add(relay)

        def forget(ended: object) -> None:
            beside.discard(relay)
            if not beside and self._open.get(recipient) is beside:
                del self._open[recipient]

        relay.ended.add_done_callback(forget)
        return await relay.respond()


async def _body_of(http: web.BaseRequest) -> bytes:
    if "expect" in http.headers and http.transport:
        http.transport.write(CONTINUE)
    data = bytearray()
    try:
        async for chunk in http.content.iter_any():
            data += chunk
            if len(data) > MAX_BODY_BYTES:
                break
    except Exception as error:  # aiohttp has several kinds, for a bad chunk and a bad encoding.
        raise BadRequestError(f"the request's body could not be read: {error}") from None
    if len(data) > MAX_BODY_BYTES:
        raise BadRequestError("the request is over the limit of 256 MiB")
    return bytes(data)
