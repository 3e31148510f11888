"""Giving an app the response to one request, as its provider would have: whole, streamed, or not at all."""

import asyncio
from collections.abc import Collection

from aiohttp import web

from forge_lcdl._util.clock import monotonic
from forge_lcdl.core.exchange import AppLink, HttpResponse, News, Request, Response
from forge_lcdl.intercept.recipients import Recipient
from forge_lcdl.providers.openai_chat import is_usage_chunk
from forge_lcdl.providers.streams import SERVER_SENT, framing_of

# Every HTTP library skips this interim response, and starts its timeout again with each byte of it.
_INTERIM_LINE, _INTERIM_END = b"HTTP/1.1 100 Continue", b"\r\n\r\n"
CONTINUE = _INTERIM_LINE + _INTERIM_END
# Without us, the app would meet these failures as a broken connection.
_NO_RESPONSE = ("unreachable", "request_timeout", "bad_certificate")
_ABOUT_THE_CONNECTION = ("connection", "keep-alive", "transfer-encoding", "content-length", "content-encoding")
_SECONDS_TO_GIVE_UP = 5
_WANTS_MORE = (
    "the app waits for the rest of a reply that it had given up on when it was recorded: record it again with --live"
)


class Relay:
    """One request on its way. `beside` are its case's open ones, and `ended` is done once it is in the case's log."""

    def __init__(
        self,
        http: web.BaseRequest,
        request: Request,
        recipient: Recipient,
        beside: Collection["Relay"],
        *,
        is_hooked: bool,
    ) -> None:
        assert request.app
        loop = asyncio.get_running_loop()
        self.ended = loop.create_future()
        self._http = http
        self._app = request.app
        self._recipient = recipient
        self._beside = beside
        self._is_hooked = is_hooked  # Only these clients are known to take an interim response.
        self._news: asyncio.Queue[News | None] = asyncio.Queue()
        self._link = AppLink(lambda news: loop.call_soon_threadsafe(self._news.put_nowait, news))
        self._stream: web.StreamResponse | None = None
        self._bytes_relayed = 0
        self._last_written = monotonic()
        self._is_overtaken = False
        self._is_in_interim = False
        self._sending = loop.create_task(recipient.relay(request._replace(link=self._link)))
        self._sending.add_done_callback(lambda _: self._news.put_nowait(None))

    async def respond(self) -> web.StreamResponse:
        try:
            await self._pass_on_news()
            return await self._finish(self._sending.result())
        except (asyncio.CancelledError, ConnectionError):  # The app has closed its connection.
            self._hang_up(self._why_the_app_left())
            raise
        except Exception as error:
            message = f"the request could not be passed on: {type(error).__name__}: {error}"
            self._recipient.refuse(message)
            return refusal(message)
        finally:
            self._end_interim()
            self._sending.add_done_callback(lambda _: self.ended.set_result(None))

    def cut_off(self, cause: str) -> None:
        """End the call from our side. An app that has begun to read a stream may just have left it open."""
        if not self.ended.done():
            self._hang_up(None if self._stream else cause)
            self._abort()

    def _hang_up(self, fault: str | None) -> None:
        if not self._link.hang_up.done():
            self._link.hang_up.set_result(fault)

    def _why_the_app_left(self) -> str | None:
        """Name the fault, unless the app no longer needed the reply."""
        timeout = self._app.timeout
        if timeout and monotonic() - self._last_written > 0.9 * timeout:
            return f"no reply came within the app's timeout of {timeout:g} s"
        return None if self._stream or self._is_overtaken else "the app gave up waiting for a reply"

    async def _pass_on_news(self) -> None:
        """Relay a live stream, and keep the app's timeout from running while the call waits in our queue."""
        is_ours_to_wait = True
        while True:
            patience = self._app.timeout / 4 if self._app.timeout and is_ours_to_wait else None
            try:
                async with asyncio.timeout(patience):
                    news = await self._news.get()
            except TimeoutError:
                news = "waiting"
            if news is None:
                return
            is_ours_to_wait = news == "waiting"
            if isinstance(news, HttpResponse):
                await self._write(news)
            elif self._is_hooked and self._app.timeout and not self._stream and self._http.transport:
                # It is left unfinished until the real response, as aiohttp stops its timer at the end of one.
                self._http.transport.write(b"." if self._is_in_interim else _INTERIM_LINE)
                self._is_in_interim = True
                self._last_written = monotonic()

    def _end_interim(self) -> None:
        if self._is_in_interim and self._http.transport and not self._http.transport.is_closing():
            self._http.transport.write(_INTERIM_END)
        self._is_in_interim = False

    async def _finish(self, response: Response) -> web.StreamResponse:
        http = response.http
        if http and framing_of(http):
            await self._write(http._replace(body=http.body[self._bytes_relayed :]))
        if response.is_unfinished and response.source == "replay":
            # The app gave up here when this was recorded. It gets as long again to do the same.
            await asyncio.sleep(response.seconds + _SECONDS_TO_GIVE_UP)
            self._recipient.refuse(_WANTS_MORE, "replay_miss")
            self._abort()
        elif not http and (self._stream or response.failure_kind in _NO_RESPONSE):
            self._abort()
        if self._stream:
            return self._stream
        if not http:
            return refusal(response.body)
        if response.is_from_model:
            self._overtake_others()
        whole = web.Response(status=http.status, headers=_headers_of(http), body=http.body)
        if response.retries and not response.is_from_model:
            whole.headers["x-should-retry"] = "false"  # We have retried already.
        return whole

    async def _write(self, piece: HttpResponse) -> None:
        """Write whole events of a stream."""
        if self._stream is None:
            self._end_interim()
            self._stream = web.StreamResponse(status=piece.status, headers=_headers_of(piece))
            await self._stream.prepare(self._http)
        self._bytes_relayed += len(piece.body)
        data = piece.body
        if self._app.hides_usage and b'"usage"' in data:
            frames, rest = SERVER_SENT.split(data)
            data = b"".join(frame for frame in frames if not is_usage_chunk(SERVER_SENT.read(frame))) + rest
        if data:
            await self._stream.write(data)
            self._overtake_others()
        self._last_written = monotonic()

    def _overtake_others(self) -> None:
        for other in self._beside:
            other._is_overtaken = True

    def _abort(self) -> None:
        self._end_interim()
        if self._http.transport:
            self._http.transport.close()


def _headers_of(http: HttpResponse) -> list[tuple[str, str]]:
    kept = {name: value for name, value in http.headers.items() if name not in _ABOUT_THE_CONNECTION}
    return [(name, line) for name, value in kept.items() for line in value.split("\n")]


def refusal(message: str) -> web.Response:
    """Make an error of our own, in a shape that every SDK can read. No SDK retries a 400."""
    error = {"type": "invalid_request_error", "message": message, "param": None, "code": None}
    body = {"type": "error", "error": error, "message": message}
    return web.json_response(body, status=400, headers={"x-should-retry": "false"})
