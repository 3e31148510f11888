"""Whose request it is, bad input, and the variables."""

import contextvars
import functools
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import openai
import pytest

from forge_lcdl import SetupError
from forge_lcdl.benchmarks import BenchmarkSuite
from forge_lcdl.env import read_certificator_profile

from support import HI, ROOT, Gateway, Http, answer, app_request, live, outcomes, run, wait_until, write

ASK = {"model": "mini", "messages": HI}


def ask(**options):
    return app_request("chat/completions", ASK, **options)


def ask_through_a_hook():
    """Ask with a library that we patch, as only those say whose request it is."""
    response = httpx.post(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", json=ASK, verify=False)
    return Http(response.status_code, response.json())


def on_own_thread(work, **options):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.Context().run, work, **options).result()


def connected():
    return socket.create_connection(("127.0.0.1", urlsplit(os.environ["OPENAI_BASE_URL"]).port), timeout=20)


def assert_each_case_is_billed_for_its_own_calls(gateway, target):
    """Case n asks twice about number n, and the gateway counts n tokens each time."""

    def respond(call):
        usage = {"input_tokens": call.number, "output_tokens": 1}
        return Http(200, {**answer("a").body, "content": [{"type": "text", "text": "a"}], "usage": usage})

    gateway.respond = respond
    cases = [{"input": {"messages": [{"role": "user", "content": f"number {n}"}]}} for n in range(1, 25)]
    result = live(BenchmarkSuite("s", cases=cases, target=target), intercept=True, jobs=8)
    assert outcomes(result) == ["passed"] * 24
    assert [row.usage["prompt_tokens"] for row in result.case_results] == [2 * n for n in range(1, 25)]


def test_threads_that_share_clients(app, gateway):
    building = threading.Lock()

    def target(input, chat):
        with building:
            client, claude = app.openai, app.anthropic
        client.chat.completions.create(model="mini", **input)
        return claude.messages.create(model="mini", max_tokens=9, **input).content[0].text

    assert_each_case_is_billed_for_its_own_calls(gateway, target)


def test_tasks_that_share_a_client(app, gateway):
    client = functools.cache(openai.AsyncOpenAI)
    finished = []

    async def target(input, chat):
        for _ in range(2):
            await client().chat.completions.create(model="mini", **input)
        finished.append(input)
        if len(finished) == 24:
            await client().close()
        return "done"

    assert_each_case_is_billed_for_its_own_calls(gateway, target)


def test_a_request_of_nobodys(app, project):
    write("conftest.py", f"from support import app_request\nprint(app_request('chat/completions', {ASK}))")
    project.runpytest("--lcdl-intercept", "-s").stdout.fnmatch_lines(["*400*belongs to no running test*"])


def two_cases(first, second, **settings):
    cases = [{"input": {"step": step}, "fake": "hello"} for step in (0, 1)]
    steps = [first, second]
    suite = BenchmarkSuite("s", cases=cases, target=lambda input, chat: steps[input["step"]](), **settings)
    return run(suite, intercept=True).case_results


def test_a_worker_that_outlives_its_case_serves_the_one_that_is_running(app):
    contexts = []
    first, second = two_cases(
        lambda: contexts.append(contextvars.copy_context()), lambda: contexts[0].run(ask_through_a_hook).status
    )
    assert (first.attempts, second.attempts, second.output) == (0, 1, 200)


def test_a_case_that_timed_out_is_not_running(app):
    next_has_asked, late_reply = threading.Event(), Future()

    def hang():
        next_has_asked.wait(20)
        late_reply.set_result(ask_through_a_hook())

    def ask_meanwhile():
        status = on_own_thread(ask).status
        next_has_asked.set()
        return [status, late_reply.result(20).status]

    hung, row = two_cases(hang, ask_meanwhile, timeout=0.5)
    assert hung.failure_kind == "timeout"
    assert (row.output, row.attempts) == ([200, 400], 1)
    assert "no running test" in late_reply.result().body["error"]["message"]


def test_a_request_without_the_runs_token_is_refused_and_fails_no_case(app, gateway):
    def ask_as_a_stranger():
        with connected() as connection:
            connection.sendall(b"POST /v1/responses HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
            return b"".join(iter(lambda: connection.recv(1000), b""))

    ran = app.run(ask_as_a_stranger, live=True)
    assert b"lacks this run's token" in ran.value
    assert (ran.row.error, ran.row.attempts, gateway.calls) == (None, 0, [])


@pytest.mark.parametrize(
    ("api", "body"),
    [("images/generations", {"prompt": "a"}), ("responses", {"input": "a"}), ("responses", {"model": "m"})],
)
def test_what_only_the_gateway_can_judge_is_sent_on(app, gateway, api, body):
    assert app.live({"output": []}, lambda: app_request(api, body)) == Http(200, {"output": []})
    assert [(call.path, call.body) for call in gateway.calls] == [(f"/v1/{api}", body)]


@pytest.mark.parametrize(
    ("method", "api", "body", "cause"),
    [
        ("POST", "responses", b"{", "not JSON"),
        ("POST", "responses", b"\xff", "not JSON"),
        ("POST", "responses", b"[]", "not a JSON object"),
        ("POST", "responses", b'{"model": 7, "input": "a"}', '"model" must be a name'),
        ("POST", "responses", b'{"model": "m", "input": [1]}', "input[0]"),
        ("POST", "embeddings", b'{"model": "m", "input": []}', 'lacks its "input"'),
        ("POST", "messages", b'{"model": "m"}', 'lacks its "messages"'),
        ("POST", "chat/completions", b'{"model": "m", "messages": ["a"]}', "messages[0]"),
    ],
)
def test_bad_input(app, gateway, method, api, body, cause):
    ran = app.run(lambda: app_request(api, body, method=method), live=True)
    assert ran.value.status == 400
    assert ran.row.failure_kind == "bad_request"
    assert cause in ran.row.error
    assert gateway.calls == []


def test_an_oversize_body(app, set_limits):
    set_limits(request_bytes=1000)
    ran = app.run(lambda: app_request("responses", b" " * 1001))
    assert ran.value.status == 400
    assert "over the limit" in ran.row.error
    assert ran.value.body["error"]["message"].endswith(ran.row.error)


def test_a_reply_that_cannot_be_streamed(app):
    body = {"choices": [*answer("a").body["choices"], 7]}
    ran = app.replayed("chat/completions", body, lambda: app_request("chat/completions", {**ASK, "stream": True}))
    assert ran.value.status == 400
    assert "old.jsonl" in ran.row.error
    assert ran.value.body["error"]["message"].endswith(ran.row.error)


def test_what_is_not_http_is_not_logged(app):
    def send():
        with connected() as connection:
            connection.sendall(b"POST / HTTP/1.1\r\nno header\r\n\r\n")
            return connection.recv(100)

    assert b" 400 " in app.run(send).value


def test_a_reply_that_its_client_never_saw_is_not_recorded(app, gateway):
    has_ended = threading.Event()
    gateway.respond = lambda call: has_ended.wait(20) and answer("too late")

    def leave():
        with pytest.raises(TimeoutError):
            ask(timeout=0.3)
        wait_until(lambda: gateway.calls)

    ran = app.run(leave, live=True, recording="r.jsonl")
    has_ended.set()
    assert (ran.row.outcome, ran.row.failure_kind) == ("gateway_error", "abandoned")
    assert "too late" not in Path("r.jsonl").read_text()


def test_an_open_request_is_cut_off_when_the_run_ends(app):
    def start_a_request():
        connection = connected()
        connection.sendall(b"POST /v1/responses HTTP/1.1\r\n")
        ask()  # by when this is answered, the earlier connection has been accepted
        return connection

    with app.run(start_a_request, fake="a").value as connection, suppress(ConnectionResetError):
        assert connection.recv(100) == b""


def test_the_variables_are_restored(app, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "real")
    monkeypatch.setenv("NO_PROXY", "intranet")
    before = dict(os.environ)
    during = app.run(lambda: dict(os.environ)).value
    assert during["OPENAI_API_KEY"] == "real"
    assert during["ANTHROPIC_API_KEY"]
    assert during["OPENAI_BASE_URL"] != before["OPENAI_BASE_URL"]
    assert during["no_proxy"] == "intranet,127.0.0.1"
    assert dict(os.environ) == before


INNER_RUN = """
from forge_lcdl.env import read_certificator_profile
from support import in_case

print(in_case(lambda chat: read_certificator_profile().api_key, intercept=True).value)
"""


def test_a_profile_has_the_users_key_through_layers(app, monkeypatch):
    monkeypatch.delenv("LLM_API_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", "real")
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    command = [sys.executable, "-Werror", "-c", INNER_RUN]
    child = app.run(lambda: subprocess.run(command, capture_output=True, text=True)).value
    assert (child.stdout, child.stderr) == ("real\n", "")


def test_a_value_that_is_set_later_is_the_users(app, monkeypatch):
    def set_later():
        monkeypatch.setitem(os.environ, "OPENAI_API_KEY", "later")
        return read_certificator_profile().api_key

    monkeypatch.delenv("LLM_API_KEY")
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setenv("OPENAI_API_KEY", "")  # This has the variable removed after the test.
    assert app.run(set_later).value == "later"
    assert os.environ["OPENAI_API_KEY"] == "later"


def test_a_spoilt_record_of_the_replaced_variables_is_named(app, monkeypatch):
    name = "FORGE_LCDL_REPLACED"
    monkeypatch.setenv(name, "[]")
    with pytest.raises(SetupError, match=name):
        app.run(ask)


@pytest.mark.parametrize(("no_proxy", "is_proxied"), [("intranet", True), ("127.0.0.1", False)])
def test_our_own_calls_go_by_the_users_no_proxy(app, gateway, monkeypatch, no_proxy, is_proxied):
    with Gateway() as proxy:
        gateway.respond = proxy.respond = lambda call: answer("a")
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("NO_PROXY", no_proxy)
        app.run(ask, live=True)
    assert (len(proxy.calls), len(gateway.calls)) == ((1, 0) if is_proxied else (0, 1))
