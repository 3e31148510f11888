"""What stops the spending: a budget, and a gateway that is plainly broken."""

import asyncio
from dataclasses import replace

from forge_lcdl._text import plural
from forge_lcdl.chat.call import Call
from forge_lcdl.chat.reply import Reply, failed
from forge_lcdl.chat.retry import Send

ERRORS_IN_A_ROW = 10
_FATAL = {"bad_certificate", "bad_key", "no_quota", "rejected_field", "unknown_model", "wrong_url"}
# These say nothing of the gateway's health: the next case may well be answered.
_NOT_COUNTED = {"cap_too_high", "request_too_large", "stopped", "timeout"}
_ROUNDING = 1e-9


class Budget:
    """Limits on requests and money, shared by all of a run's models."""

    def __init__(self, max_calls: int | None, max_cost: float | None) -> None:
        self._max_calls = max_calls
        self._max_cost = max_cost
        self._settled = asyncio.Event()
        self._calls = 0
        self._in_flight = 0
        self._spent = 0.0
        self._dearest: float | None = None
        self._cost_is_unknown = False
        self._priced: set[Send] = set()  # the models that have shown what a call of theirs costs

    async def send(self, send: Send, call: Call) -> Reply:
        while not self._exhausted() and self._might_overspend(send):
            self._settled.clear()
            await self._settled.wait()
        reason = self._exhausted()
        if reason:
            return failed("stopped", reason)
        self._calls += 1
        self._in_flight += 1
        try:
            reply = await send(call)
            self._charge(reply, send)
            return reply
        finally:
            self._in_flight -= 1
            self._settled.set()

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

    def _charge(self, reply: Reply, send: Send) -> None:
        # A failure that was free says nothing of what an answer costs.
        if reply.cost_usd or (reply.cost_usd == 0 and reply.is_from_model):
            self._priced.add(send)
            self._spent += reply.cost_usd
            self._dearest = max(self._dearest or 0, reply.cost_usd)
        elif reply.ok:
            self._cost_is_unknown = True


class Breaker:
    """Stops one model's calls after a fatal error, or too many errors in a row. One call reports it."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self._answers = 0
        self._errors_in_a_row = 0

    async def send(self, send: Send, call: Call) -> Reply:
        answers_before = self._answers
        reply = await send(call)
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
