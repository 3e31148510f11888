"""The limits on live calls: retries and rate-limit pauses, the run's budget, and the breaker that stops a model."""

import asyncio
import math
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from forge_lcdl._util.clock import monotonic
from forge_lcdl._util.text import plural
from forge_lcdl.core.exchange import Request, Response, failed
from forge_lcdl.providers.usage import total_extras, total_usage

Send = Callable[[Request], Awaitable[Response]]

RETRIES = 3
FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 8.0
PATIENCE = 120.0
_LOOK_FOR_A_STOP_EVERY = 0.1


def _backoff(seconds: float) -> float:
    """Pick a wait of about so many seconds, within the bounds."""
    longest = min(max(seconds, FIRST_BACKOFF), LONGEST_BACKOFF)
    return longest * random.uniform(0.75, 1)


def _with_bill(reply: Response, tries: list[Response]) -> Response:
    """An answer whose own tokens or cost are unknown stays so: a part must not pass for the whole."""
    if reply.usage or not reply.ok:
        reply = replace(reply, usage=total_usage([tried.usage for tried in tries if tried.usage]))
        reply = replace(reply, extras=total_extras([tried.extras for tried in tries if tried.extras]))
    priced = [tried for tried in tries if tried.cost_usd is not None]
    if priced and (reply.cost_usd is not None or not reply.ok):
        cost = sum(tried.cost_usd or 0 for tried in priced)
        reply = replace(reply, cost_usd=cost, price_source=priced[-1].price_source)
    return reply


class Retrying:
    """One of `slots` is held for each request, which bounds the calls in flight. `stopped` says why to send no more."""

    def __init__(
        self, send: Send, slots: asyncio.Semaphore | None = None, stopped: Callable[[], str | None] = lambda: None
    ) -> None:
        self._send = send
        self._slots = slots or nullcontext()
        self._stopped = stopped
        self._resume_at = 0.0
        self._limited_since: float | None = None

    async def send(self, request: Request) -> Response:
        """Return the last reply, with the tokens and the cost of every try."""
        tries: list[Response] = []
        reply = await self._try_until_settled(request, tries)
        if len(tries) == 1 and tries[0] is reply:
            return reply
        return _with_bill(reply, tries)

    async def _try_until_settled(self, request: Request, tries: list[Response]) -> Response:
        allowed = math.inf if request.timeout is None else request.timeout
        spent = 0.0
        failures = 0
        pauses = 0
        reply: Response | None = None
        while spent < allowed:
            if reply and reply.retry == "pause":
                pauses += 1
            reply = await self._send_in_turn(request._replace(timeout=allowed - spent))
            tries.append(reply)
            if request.link and reply.retry:
                request.link.tell("waiting")
            if reply.failure_kind == "stopped":
                return reply
            if spent or failures or pauses:
                reply = replace(reply, seconds=spent + reply.seconds, retries=failures + pauses)

            if reply.retry is None:
                if reply.is_from_model:
                    self._limited_since = None
                return reply
            if reply.retry == "pause" and not self._pause(reply.retry_after):
                return replace(reply, body=f"rate limited for over {PATIENCE:g} s: {reply.body}")
            if reply.retry == "backoff":
                wait = reply.retry_after or _backoff(FIRST_BACKOFF * 2**failures)
                gives_up = failures == RETRIES or wait > PATIENCE or request.is_apps_retry
                if gives_up and reply.seconds < allowed:
                    return reply
                await self._sleep_until(monotonic() + min(wait, allowed - reply.seconds))
                spent = reply.seconds + wait
                failures += 1

        if reply and reply.failure_kind != "request_timeout":
            return reply  # No time is left to retry, but the fault is the gateway's.
        return failed("timeout", "the case's time ran out", source="live", seconds=max(allowed, 0))

    async def _send_in_turn(self, request: Request) -> Response:
        while True:
            await self._sleep_until(self._resume_at)
            async with self._slots:
                reason = self._stopped()
                if reason:
                    return failed("stopped", reason)
                # A pause may have begun while this call waited for its slot.
                if monotonic() >= self._resume_at:
                    return await self._send(request)

    def pause_left(self) -> float:
        return 0 if self._stopped() else max(self._resume_at - monotonic(), 0)

    def _pause(self, asked_for: float | None) -> bool:
        """Hold back every call. False if that would be too long without a success."""
        now = monotonic()
        self._limited_since = self._limited_since or now
        # Waiting as long as the limit has lasted doubles the pauses, and any success makes them short again.
        seconds = asked_for or _backoff(now - self._limited_since)
        if now + seconds - self._limited_since > PATIENCE:
            self._limited_since = None
            return False
        self._resume_at = max(self._resume_at, now + seconds)
        return True

    async def _sleep_until(self, moment: float) -> None:
        while monotonic() < moment and not self._stopped():
            await asyncio.sleep(min(moment - monotonic(), _LOOK_FOR_A_STOP_EVERY))


ERRORS_IN_A_ROW = 10
_FATAL = {"bad_certificate", "bad_key", "no_quota", "rejected_field", "unknown_model", "wrong_url"}
# These say nothing of the gateway's health: the next case may well be answered.
_NOT_COUNTED = {"cap_too_high", "redirected", "request_too_large", "stopped", "timeout"}
_ROUNDING = 1e-9


@dataclass
class _Bill:
    """One suite's requests that may be billed. `open` ones have no reply yet, or came to none before any cost."""

    costs: list[float | None] = field(default_factory=list)
    open: int = 0


class Budget:
    """Limits on requests and money, shared by all of a run's models. It also keeps each suite's bill."""

    def __init__(self, max_calls: int | None, max_cost: float | None) -> None:
        self._max_calls = max_calls
        self._max_cost = max_cost
        self._settled = asyncio.Event()
        self._calls = 0
        self._in_flight = 0
        self._spent = 0.0
        self._dearest: float | None = None
        self._cost_is_unknown = False
        self._bills: dict[str, _Bill] = defaultdict(_Bill)
        self._priced: set[Send] = set()  # These models have shown what a call of theirs costs.

    async def send(self, send: Send, request: Request) -> Response:
        while not self._exhausted() and self._might_overspend(send):
            self._settled.clear()
            await self._settled.wait()
        reason = self._exhausted()
        if reason:
            return failed("stopped", reason)
        self._calls += 1
        self._in_flight += 1
        bill = _Bill() if request.role == "side" else self._bills[request.caller.scope.key]
        bill.open += 1
        reply = None
        try:
            reply = await send(request)
            return reply
        finally:
            if request.role != "side":
                self._charge(bill, reply, send)
            self._in_flight -= 1
            self._settled.set()

    def spent_on(self, suite_key: str) -> dict[str, Any]:
        bill = self._bills.get(suite_key, _Bill())
        costs = [*bill.costs, *[self._dearest] * bill.open]
        return {"calls": len(costs), "cost_usd": None if None in costs else round(math.fsum(filter(None, costs)), 12)}

    def spent_so_far(self) -> tuple[float | None, bool]:
        """Add up the requests that have ended, if any had a cost, and tell whether every answer had one."""
        return None if self._dearest is None else self._spent, not self._cost_is_unknown

    def _exhausted(self) -> str | None:
        if self._max_calls is not None and self._calls >= self._max_calls:
            return f"the limit of {plural(self._max_calls, 'call')} (--lcdl-max-calls) was reached"
        if self._max_cost is None:
            return None
        if self._cost_is_unknown:
            return "the gateway reports no token usage, so --lcdl-max-cost cannot be held"
        if self._spent + (self._dearest or 0) > self._max_cost * (1 + _ROUNDING):
            return f"the limit of ${self._max_cost:g} (--lcdl-max-cost) was reached"
        return None

    def _might_overspend(self, send: Send) -> bool:
        """A call's cost is known only after it, so each in flight is reckoned at the dearest so far."""
        if self._max_cost is None or not self._in_flight:
            return False
        if self._dearest is None or send not in self._priced:
            return True
        return self._spent + (self._in_flight + 1) * self._dearest > self._max_cost

    def _charge(self, bill: _Bill, reply: Response | None, send: Send) -> None:
        """Count a request that has ended. One that was cut short may be billed in full, so it counts as the dearest."""
        if reply is None or (reply.was_cut_short and reply.cost_usd is None):
            if self._dearest is None:
                return
            self._spent += self._dearest
            bill.costs.append(self._dearest)
        elif reply.ok or reply.usage or reply.cost_usd:
            bill.costs.append(reply.cost_usd)
            self._cost_is_unknown |= reply.ok and reply.cost_usd is None
            # A failure that was free says nothing of what an answer costs.
            if reply.cost_usd or (reply.cost_usd == 0 and reply.is_from_model):
                self._priced.add(send)
                self._spent += reply.cost_usd
                self._dearest = max(self._dearest or 0, reply.cost_usd)
        bill.open -= 1


class Breaker:
    """Stops one model's calls after a fatal error, or too many errors in a row. One call reports it."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self._answers = 0
        self._errors_in_a_row = 0

    async def send(self, send: Send, request: Request) -> Response:
        answers_before = self._answers
        reply = await send(request)
        if reply.is_from_model:
            self._answers += 1
            self._errors_in_a_row = 0
        elif self.reason:
            return replace(reply, body=self.reason, failure_kind="stopped")
        elif reply.failure_kind in _FATAL or reply.retry == "pause":
            self.reason = reply.body
        # Retried calls end last, and so in a row, even on a gateway that answered others meanwhile.
        elif reply.failure_kind not in _NOT_COUNTED and self._answers == answers_before:
            self._errors_in_a_row += 1
            if self._errors_in_a_row == ERRORS_IN_A_ROW:
                self.reason = f"{ERRORS_IN_A_ROW} gateway errors in a row, the last being: {reply.body}"
        return reply
