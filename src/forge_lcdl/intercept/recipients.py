"""Whose request is it? The tests and cases that are running, and which of them opened each connection."""

import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

from forge_lcdl.core.exchange import AppRequest, Response
from forge_lcdl.intercept.variables import HOST


class Recipient(Protocol):
    """A test or a case, which answers for the requests that the app makes while it runs."""

    async def relay(self, request: AppRequest) -> Response: ...

    def refuse(self, message: str) -> None:
        """A request of this recipient's was turned away, which fails its case."""


@dataclass(eq=False)
class _Turn:
    """One `serving` block."""

    recipient: Recipient
    thread: int
    replaces: "_Turn | None" = None


class Recipients:
    """The recipients of the server on one port. Any thread may call its methods."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._lock = threading.Lock()
        self._current: ContextVar[_Turn | None] = ContextVar("lcdl_turn", default=None)
        self._turns: list[_Turn] = []
        self._released: dict[int, Recipient] = {}  # by id, which holding the recipient keeps unique
        self._by_client_port: dict[int, Recipient] = {}
        _add_audit_hook()
        _watched[port] = self

    def close(self) -> None:
        del _watched[self._port]
        with self._lock:
            self._turns.clear()
            self._released.clear()
        self._by_client_port.clear()

    @contextmanager
    def serving(self, recipient: Recipient) -> Iterator[None]:
        turn = _Turn(recipient, threading.get_ident())
        outer = self._current.get()
        # Where the context was only copied from another thread, that thread's recipient may still be at work.
        if outer is not None and outer.thread == turn.thread:
            turn.replaces = outer
        token = self._current.set(turn)
        with self._lock:
            if id(recipient) not in self._released:
                self._turns.append(turn)
        try:
            yield
        finally:
            # No lock: the garbage collector may close an abandoned coroutine anywhere, in any context.
            with suppress(ValueError):
                self._turns.remove(turn)
            with suppress(ValueError):
                self._current.reset(token)

    def release(self, recipient: Recipient) -> None:
        with self._lock:
            self._released[id(recipient)] = recipient
            for turn in self._turns.copy():
                if turn.recipient is recipient:
                    with suppress(ValueError):  # it has just ended by itself
                        self._turns.remove(turn)

    def is_served(self, recipient: Recipient) -> bool:
        return any(turn.recipient is recipient for turn in self._turns.copy())

    def running(self) -> list[Recipient]:
        """Those that a request with no context could belong to."""
        turns = self._turns.copy()
        replaced = {turn.replaces for turn in turns}
        by_id = {id(turn.recipient): turn.recipient for turn in turns if turn not in replaced}
        return list(by_id.values())

    def note(self, client: socket.socket) -> None:
        """Remember whose socket this is. It is about to connect, in its caller's context."""
        turn = self._current.get()
        if turn is None:
            return
        # It would get its port only on connecting, and may be closed again before the server looks.
        with suppress(OSError):  # it has a port already
            client.bind((HOST, 0))
        _, client_port = client.getsockname()
        self._by_client_port[client_port] = turn.recipient

    def claim(self, client_port: int) -> Recipient | None:
        """The recipient in whose context a new connection was opened, if any. The note is then forgotten."""
        return self._by_client_port.pop(client_port, None)


_watched: dict[int, Recipients] = {}


@cache
def _add_audit_hook() -> None:
    """Once for the process, since a hook cannot be removed."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "socket.connect" or not _watched:
        return
    client, address = arguments
    if client.family != socket.AF_INET or address[0] != HOST:
        return
    recipients = _watched.get(address[1])
    if recipients is not None:
        recipients.note(client)
