"""Whose request is it? This tracks the tests, fixtures and cases that are running, each under a claim's number."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol
from weakref import WeakKeyDictionary

from forge_lcdl.core.exchange import HttpResponse, Request, Response
from forge_lcdl.intercept.hooks.origins import current_claim

_numbers = itertools.count(1)


class Recipient(Protocol):
    """A test or a case, which answers for the requests that the app makes while it runs."""

    @property
    def replays(self) -> bool: ...

    def replay(self, request: Request) -> HttpResponse | None: ...

    async def relay(self, request: Request) -> Response: ...

    def refuse(self, message: str, kind: str = "bad_request") -> Response:
        """Note that a request of this recipient's was turned away, which fails its case."""


@dataclass(eq=False)
class _Turn:
    """One `serving` block. It has no recipient if it is a test that we leave alone."""

    claim: int
    recipient: Recipient | None
    thread: int
    replaces: int | None


class Recipients:
    """Any thread may call these methods. `watches_all` says that no model call at all may go past us."""

    def __init__(self, *, watches_all: bool) -> None:
        self._watches_all = watches_all
        self._claims: WeakKeyDictionary[Recipient, int] = WeakKeyDictionary()
        self._turns: list[_Turn] = []
        self._ended: set[int] = set()
        self._left_alone: set[int] = set()

    @contextmanager
    def serving(self, recipient: Recipient | None) -> Iterator[None]:
        """Give `recipient` the requests that are made within the block, in place of an enclosing block's."""
        claim = next(_numbers)
        if recipient is None:
            self._left_alone.add(claim)
        else:
            claim = self._claims.setdefault(recipient, claim)
        thread, outer = threading.get_ident(), current_claim.get()
        # Where the claim was only copied from another thread, that thread's recipient may still be at work.
        is_nested = outer != claim and any((turn.claim, turn.thread) == (outer, thread) for turn in self._turns.copy())
        turn = _Turn(claim, recipient, thread, outer if is_nested else None)
        self._turns.append(turn)
        token = current_claim.set(claim)
        try:
            yield
        finally:
            self._turns.remove(turn)
            with suppress(ValueError):  # The garbage collector may close an abandoned coroutine in any context.
                current_claim.reset(token)

    def end(self, recipient: Recipient) -> None:
        """Refuse a recipient's requests from now on, although its code is still running."""
        if recipient in self._claims:
            self._ended.add(self._claims[recipient])

    def candidates(self, claim: int | None) -> list[Recipient]:
        """List those that a request may belong to: the holder of its claim, or else all that are running."""
        if claim in self._ended:
            return []
        running = self._running()
        holders = [running[claim]] if claim in running else running.values()
        return [recipient for recipient in holders if recipient is not None]

    def watches(self, claim: int | None) -> bool:
        """Tell whether a model call under this claim is ours. A case's is, even after the case has ended."""
        if self._watches_all or (claim is not None and claim not in self._left_alone):
            return True
        return bool(self.candidates(claim))

    def _running(self) -> dict[int, Recipient | None]:
        turns = self._turns.copy()
        passed_over = {turn.replaces for turn in turns}
        return {
            turn.claim: turn.recipient
            for turn in turns
            if turn.claim not in passed_over and turn.claim not in self._ended
        }
