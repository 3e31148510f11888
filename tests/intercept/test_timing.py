"""Streams as they arrive, apps that stop waiting, and clocks that a test has stopped."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import httpx
import openai
import pytest
from freezegun import freeze_time

from apps import FILE, post, recorded, replayed, trusting
from shapes import ASK, CHAT, as_json, as_stream
from support import answer, in_turn, report, wait_until, write

FIRST, *REST = CHAT.pieces("stop")


@pytest.fixture
def released():
    """What a slow provider waits for. It is set when the test ends, at the latest."""
    event = threading.Event()
    yield event
    event.set()


def stalling(released):
    def pieces():
        yield FIRST
        if released.wait(20):
            yield from REST

    return as_stream(pieces())


def slow_at_first(released, later):
    numbers = count()
    return lambda call: later if next(numbers) else released.wait(20) and as_json(answer("abandoned").body)


def streaming(remote):
    return httpx.stream("POST", remote.origin + CHAT.path, json={**ASK, "stream": True}, verify=trusting(None))


def test_a_stream_is_relayed_as_it_arrives(remote, released):
    def ask():
        with streaming(remote) as response:
            pieces = response.iter_raw()
            first = next(pieces)
            released.set()
            return first, b"".join(pieces)

    remote.respond = lambda call: stalling(released)
    ran = recorded(ask)
    assert (ran.value[0], ran.row.raw_output) == (FIRST, "hello")


def test_a_stream_that_is_closed_early_is_no_fault_and_replays_alike(remote, released):
    def ask():
        with streaming(remote) as response:
            return next(response.iter_raw())

    remote.respond = lambda call: stalling(released)
    for ran in (recorded(ask), replayed(ask)):
        assert (ran.value, ran.row.outcome, ran.row.raw_output) == (FIRST, "passed", "hel")
    assert len(remote.calls) == 1


def test_a_stream_that_falls_silent_for_the_apps_timeout_is_a_fault(remote, released):
    def ask():
        with pytest.raises(httpx.ReadTimeout):
            post(remote.origin + CHAT.path, {**ASK, "stream": True}, timeout=0.3)

    remote.respond = lambda call: stalling(released)
    assert recorded(ask).row.outcome == "gateway_error"


def test_a_timeout_is_made_good_by_asking_again(remote, released):
    def ask():
        with suppress(httpx.ReadTimeout):
            return post(remote.origin + CHAT.path, timeout=0.3)
        return post(remote.origin + CHAT.path)

    remote.respond = slow_at_first(released, CHAT.reply(False))
    for ran in (recorded(ask), replayed(ask)):
        assert (ran.row.outcome, json.loads(ran.value.body)) == ("passed", CHAT.whole("stop"))
    assert len(remote.calls) == 2


def test_a_call_that_is_still_open_when_its_case_ends_is_a_fault(remote, released):
    def leave_one_open():
        waiting = pool.submit(post, remote.origin + CHAT.path)
        wait_until(lambda: remote.calls)
        return waiting

    remote.respond = slow_at_first(released, None)
    with ThreadPoolExecutor() as pool:
        ran = recorded(leave_one_open)
    assert ran.row.outcome == "gateway_error"
    assert "still waiting" in ran.row.error
    assert isinstance(ran.value.exception(), httpx.TransportError)


@pytest.mark.parametrize("second_model", ["mini", "other"])
def test_a_call_that_is_cancelled_once_another_has_answered_is_no_fault(remote, released, second_model):
    async def hedge():
        async with httpx.AsyncClient(base_url=remote.origin, verify=trusting(None)) as client:
            calls = [asyncio.create_task(client.post(CHAT.path, json=ASK))]
            await asyncio.to_thread(wait_until, lambda: remote.calls)
            calls.append(asyncio.create_task(client.post(CHAT.path, json={**ASK, "model": second_model})))
            done, waiting = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
            for call in waiting:
                call.cancel()
            await asyncio.wait(calls)
            return [call.result().json() for call in done]

    remote.respond = slow_at_first(released, CHAT.reply(False))
    for mode in (recorded, replayed):
        ran = mode(lambda: asyncio.run(hedge()))
        assert (ran.value, ran.row.outcome) == ([CHAT.whole("stop")], "passed")


def test_time_in_our_queue_is_not_the_providers(remote, released):
    def ask():
        with ThreadPoolExecutor() as pool:
            slow = pool.submit(post, remote.origin + CHAT.path)
            wait_until(lambda: remote.calls)
            threading.Timer(0.8, released.set).start()
            return post(remote.origin + CHAT.path, timeout=0.6).status, slow.result().status

    remote.respond = slow_at_first(released, CHAT.reply(False))
    ran = recorded(ask, jobs=1)
    assert (ran.value, ran.row.outcome, remote.most_busy) == ((200, 200), "passed", 1)


@pytest.mark.parametrize(("response", "most"), [(as_json({"error": "down"}, 500), 4), (None, 6)])
def test_our_retries_and_the_sdks_are_not_multiplied(remote, monkeypatch, response, most):
    def ask():
        with openai.OpenAI(base_url=remote.url, api_key="none") as client, pytest.raises(openai.APIError):
            client.chat.completions.create(**ASK)

    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # The SDK would wait between its tries.
    remote.respond = in_turn(response)
    assert recorded(ask).row.outcome == "gateway_error"
    assert len(remote.calls) == most


def test_under_a_frozen_clock_a_retry_goes_out_and_latency_is_true(remote):
    def ask():
        with freeze_time("2001-01-01"):
            return post(remote.origin + CHAT.path).status

    replies = in_turn(as_json({"error": "down"}, 503), CHAT.reply(False))
    remote.respond = lambda call: time.sleep(0.05) or replies(call)
    ran = recorded(ask)
    assert (ran.value, ran.row.retries) == (200, 1)
    assert 0.1 <= ran.row.elapsed_seconds < 3600
    assert "2001-01-01" not in Path(FILE).read_text()


ON_WORKERS = """
import json, pytest, urllib.request

def opened(way, timeout=20):
    body = {"model": "mini", "messages": [{"role": "user", "content": way}], "stream": True}
    return urllib.request.urlopen(URL, json.dumps(body).encode(), timeout=timeout)

@pytest.mark.lcdl_eval(recording="r.jsonl")
@pytest.mark.parametrize("way", ["reads all", "closes early", "times out"])
def test_it(way):
    with opened(way, 0.3 if way == "times out" else 20) as response:
        assert b"hel" in response.readline()
        assert way == "closes early" or response.read().endswith(b"[DONE]\\n\\n")
"""


def test_streams_and_hang_ups_under_xdist(project, remote, released):
    def respond(call):
        way = call.body["messages"][0]["content"]
        if way == "times out":
            released.wait(20)
        return stalling(released) if way == "closes early" else CHAT.reply(True)

    remote.respond = respond
    write("test_it.py", f"URL = '{remote.origin}{CHAT.path}'\n{ON_WORKERS}")
    for flags, last in ((["--live"], "abandoned"), ([], "replay_miss")):
        project.runpytest("-n1", "--lcdl-out=out.json", *flags)
        rows = [(row["failure_kind"], row["raw_output"] or "") for row in report()["case_results"]]
        assert rows == [(None, "hello"), (None, "hel"), (last, "")]
    assert len(remote.calls) == 3
