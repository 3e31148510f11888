"""Starting and stopping the loopback server, and saying whose requests it is serving."""

import secrets
import socket
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Any

from forge_lcdl._util.loop import background_loop
from forge_lcdl.intercept import variables
from forge_lcdl.intercept.recipients import Recipient, Recipients

if TYPE_CHECKING:
    from forge_lcdl.intercept.server import Server

__all__ = ["Interceptor", "Recipient"]

_BACKLOG = 1024
_SECONDS_TO_STOP = 5


class Interceptor:
    """Listens on loopback and points the SDKs' variables there, until it is closed."""

    def __init__(self) -> None:
        self._loop = background_loop()  # its own sockets are made now, before a plugin can forbid new ones
        self._key = f"lcdl-stand-in-{secrets.token_hex(16)}"
        self._listener = _Listener()
        try:
            self._listener.bind((variables.HOST, 0))
            self._listener.listen(_BACKLOG)  # early requests wait here until the server is up
            _, port = self._listener.getsockname()
            self._previous = variables.point_at(port, self._key)
        except BaseException:
            self._listener.close()
            raise
        self._recipients = Recipients(port)
        self._is_closed = False
        self._server: Server | None = None
        self._started = self._loop.submit(self._start())

    def close(self) -> None:
        """Restore the variables and stop the server. Open requests are cut off, and their relays left to finish."""
        if self._is_closed:
            return
        self._is_closed = True
        variables.restore(self._previous)
        self._recipients.close()
        with suppress(TimeoutError):
            self._started.exception(_SECONDS_TO_STOP)
            self._loop.submit(self._stop()).result(_SECONDS_TO_STOP)

    def serving(self, recipient: Recipient) -> AbstractContextManager[None]:
        """Give `recipient` the requests that are made within the block, in place of an enclosing block's."""
        if self._started.done():
            self._started.result()  # raises what kept the server from starting
        return self._recipients.serving(recipient)

    def release(self, recipient: Recipient) -> None:
        """Stop serving a recipient for good, though its block has not ended."""
        self._recipients.release(recipient)

    async def _start(self) -> None:
        try:
            # aiohttp is slow to import, so it loads here, on the background loop.
            from forge_lcdl.intercept.server import Server

            self._server = Server(self._recipients, self._key)
            await self._server.start(self._listener, _BACKLOG)
        except BaseException:
            self._listener.close()  # or clients would wait for ever
            raise

    async def _stop(self) -> None:
        if self._server is not None:
            await self._server.stop()


class _Listener(socket.socket):
    def accept(self) -> tuple[socket.socket, Any]:
        """The usual one calls `socket.socket`. Where pytest-socket forbids that, the client would wait for ever."""
        descriptor, address = self._accept()  # type: ignore[attr-defined]
        return _Listener(self.family, self.type, self.proto, descriptor), address
