"""Retrying passing faults, and pausing all of a model's calls for a rate limit."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import replace

from forge_lcdl.chat.call import Call
from forge_lcdl.chat.reply import Reply, failed
from forge_lcdl.chat.usage import total_usage

Send = Callable[[Call], Awaitable[Reply]]

RETRIES = 3
FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 8.0
PATIENCE = 120.0
_LOOK_FOR_A_STOP_EVERY = 0.1


def _backoff(seconds: float) -> float:
    """About so many seconds, within the bounds."""
    longest = min(max(seconds, FIRST_BACKOFF), LONGEST_BACKOFF)
    return longest * random.uniform(0.75, 1)


def _with_bill(reply: Reply, tries: list[Reply]) -> Reply:
    """An answer whose own tokens or cost are unknown stays so: a part must not pass for the whole."""
    if reply.usage or not reply.ok:
        reply = replace(reply, usage=total_usage([tried.usage for tried in tries if tried.usage]))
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

    async def send(self, call: Call) -> Reply:
        """The last reply, with the tokens and the cost of every try."""
        tries: list[Reply] = []
        reply = await self._try_until_settled(call, tries)
        if len(tries) == 1 and tries[0] is reply:
            return reply
        return _with_bill(reply, tries)

    async def _try_until_settled(self, call: Call, tries: list[Reply]) -> Reply:
        allowed = math.inf if call.timeout is None else call.timeout
        spent = 0.0
        failures = 0
        pauses = 0
        reply: Reply | None = None
        while spent < allowed:
            if reply and reply.retry == "pause":
                pauses += 1
            reply = await self._send_in_turn(call._replace(timeout=allowed - spent))
            tries.append(reply)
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
                gives_up = failures == RETRIES or wait > PATIENCE
                if gives_up and reply.seconds < allowed:
                    return reply
                await self._sleep_until(time.monotonic() + min(wait, allowed - reply.seconds))
                spent = reply.seconds + wait
                failures += 1

        if reply and reply.failure_kind != "request_timeout":
            return reply  # no time is left to retry, but the fault is the gateway's
        return failed("timeout", "the case's time ran out", source="live", seconds=max(allowed, 0))

    async def _send_in_turn(self, call: Call) -> Reply:
        while True:
            await self._sleep_until(self._resume_at)
            async with self._slots:
                reason = self._stopped()
                if reason:
                    return failed("stopped", reason)
                # A pause may have begun while this call waited for its slot.
                if time.monotonic() >= self._resume_at:
                    return await self._send(call)

    def _pause(self, asked_for: float | None) -> bool:
        """Hold back every call. False if that would be too long without a success."""
        now = time.monotonic()
        self._limited_since = self._limited_since or now
        # Waiting as long as the limit has lasted doubles the pauses, and any success makes them short again.
        seconds = asked_for or _backoff(now - self._limited_since)
        if now + seconds - self._limited_since > PATIENCE:
            self._limited_since = None
            return False
        self._resume_at = max(self._resume_at, now + seconds)
        return True

    async def _sleep_until(self, moment: float) -> None:
        while time.monotonic() < moment and not self._stopped():
            await asyncio.sleep(min(moment - time.monotonic(), _LOOK_FOR_A_STOP_EVERY))
