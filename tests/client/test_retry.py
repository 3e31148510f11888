"""How long a rate limit pauses the calls, when the gateway names no time."""

import asyncio
from dataclasses import replace

import pytest

from forge_lcdl.client import limits as retry
from forge_lcdl.core.exchange import Caller, Request, Response, failed

CALL = Request(Caller(), [], {})
ANSWER = Response(ok=True, body="fine")
REFUSAL = replace(failed("rate_limited", "slow down"), retry="pause")


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_BACKOFF", 0.002)
    monkeypatch.setattr(retry, "PATIENCE", 0.5)  # which pauses that keep doubling outlast within ten tries


def test_pauses_stay_short_while_other_calls_are_answered():
    replies = iter([REFUSAL, ANSWER] * 15 + [ANSWER])

    async def send(call):
        reply = next(replies)
        if reply is REFUSAL:
            await retrying.send(CALL)  # another call gets through meanwhile
        return reply

    retrying = retry.Retrying(send)
    reply = asyncio.run(retrying.send(CALL))
    assert (reply.ok, reply.retries) == (True, 15)


def test_pauses_grow_while_no_call_is_answered():
    async def send(call):
        return REFUSAL

    reply = asyncio.run(retry.Retrying(send).send(CALL))
    assert not reply.ok
    assert reply.retries < 20  # pauses of the first one's length would make 250
