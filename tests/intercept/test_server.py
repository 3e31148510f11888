"""Whose request it is, bad input, and the variables."""

import asyncio
import contextvars
import http.client
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import openai
import pytest

from forge_lcdl import SetupError, env
from forge_lcdl.client.transport import Route
from forge_lcdl.core.exchange import Response
from forge_lcdl.intercept.interceptor import Interceptor

ASK = {"model": "mini", "messages": [{"role": "user", "content": "hi"}]}


def ask(client):
    return client.chat.completions.create(**ASK).choices[0].message.content


def on_own_thread(work, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.Context().run, work, *arguments).result()


def address():
    return "127.0.0.1", urlsplit(os.environ["OPENAI_BASE_URL"]).port


def send(method, path, body):
    with closing(http.client.HTTPConnection(*address(), timeout=20)) as connection:
        connection.request(method, path, body, {"x-api-key": os.environ["OPENAI_API_KEY"]})
        with connection.getresponse() as response:
            assert response.headers["Connection"] == "close"
            return response.status, response.read().decode()


def wait_for(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_threads_that_share_clients(interceptor, make_stub, client, claude):
    def case(name):
        with interceptor.serving(make_stub(name, delay=0.005)):
            return [ask(client), claude.messages.create(**ASK, max_tokens=9).content[0].text]

    names = [f"case {number}" for number in range(48)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(case, names)) == [[name, name] for name in names]
    assert interceptor._recipients._by_client_port == {}


def test_tasks_that_share_a_client(interceptor, make_stub):
    names = [f"case {number}" for number in range(48)]

    async def case(client, name):
        with interceptor.serving(make_stub(name, delay=0.005)):
            await client.chat.completions.create(**ASK)
            return (await client.chat.completions.create(**ASK)).choices[0].message.content

    async def run():
        async with openai.AsyncOpenAI() as client:
            return await asyncio.gather(*(case(client, name) for name in names))

    assert asyncio.run(run()) == names


def test_an_apps_own_thread_belongs_to_the_innermost_recipient(interceptor, stub, make_stub, client):
    with interceptor.serving(make_stub("inner")):
        assert on_own_thread(ask, client) == "inner"
    assert on_own_thread(ask, client) == "hello"


def test_it_is_never_guessed_between_two(interceptor, stub, make_stub, client):
    other = make_stub()

    def case():
        with interceptor.serving(other), pytest.raises(openai.BadRequestError, match="--lcdl-jobs 1"):
            on_own_thread(ask, client)

    on_own_thread(case)
    assert len(stub.refusals) == 1
    assert other.refusals == stub.refusals
    assert stub.requests + other.requests == []


def test_a_request_of_nobodys(client):
    with pytest.raises(openai.BadRequestError, match="belongs to no test or case"):
        ask(client)


def test_an_ended_recipients_request_goes_to_no_other(interceptor, stub, make_stub, client):
    with interceptor.serving(make_stub()):
        left_over = contextvars.copy_context()
    with pytest.raises(openai.BadRequestError, match="has ended"):
        left_over.run(ask, client)
    assert stub.requests == []
    assert stub.refusals == []


def test_a_released_recipient_is_not_running(interceptor, stub, make_stub, client):
    def next_case():
        with interceptor.serving(make_stub("next")):
            return on_own_thread(ask, client)

    interceptor.release(stub)
    assert on_own_thread(next_case) == "next"
    with pytest.raises(openai.BadRequestError, match="timed out"):
        ask(client)


def test_a_wrong_key_is_told_only_to_the_recipient_in_context(stub, client):
    keyed = client.with_options(api_key="mine")
    with pytest.raises(openai.BadRequestError, match="stand-in key"):
        on_own_thread(ask, keyed)
    assert stub.refusals == []
    with pytest.raises(openai.BadRequestError, match="stand-in key"):
        ask(keyed)
    assert len(stub.refusals) == 1
    assert stub.requests == []


@pytest.mark.parametrize(
    ("method", "path", "body", "cause"),
    [
        ("POST", "/v1/images/generations", b"{}", "POST /v1/images/generations"),
        ("GET", "/v1/responses", None, "GET /v1/responses"),
        ("POST", "/v1/responses", b"{", "not JSON"),
        ("POST", "/v1/responses", b"\xff", "not JSON"),
        ("POST", "/v1/responses", b"[]", "not a JSON object"),
        ("POST", "/v1/responses", b'{"input": "a"}', 'lacks its "model"'),
        ("POST", "/v1/responses", b'{"model": "m"}', 'lacks its "input"'),
        ("POST", "/v1/responses", b'{"model": "m", "input": [1]}', "input[0]"),
        ("POST", "/v1/embeddings", b'{"model": "m", "input": []}', 'lacks its "input"'),
        ("POST", "/v1/messages", b'{"model": "m"}', 'lacks its "messages"'),
        ("POST", "/v1/chat/completions", b'{"model": "m", "messages": ["a"]}', "messages[0]"),
    ],
)
def test_bad_input(stub, method, path, body, cause):
    status, _ = send(method, path, body)
    assert status == 400
    assert cause in stub.refusals[0]
    assert stub.requests == []


def test_an_oversize_body(stub):
    status, text = send("POST", "/v1/responses", b" " * 33 * 2**20)
    assert status == 413
    assert stub.refusals[0] in text


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (RuntimeError("boom"), "RuntimeError: boom"),
        (asyncio.CancelledError(), "cancelled"),
        (Response(True, "", whole={}), "not in the shape"),
    ],
)
def test_a_relay_that_goes_wrong(stub, client, reply, cause):
    stub.reply = reply
    with pytest.raises(openai.BadRequestError, match=cause):
        client.chat.completions.create(**ASK, stream=True)
    assert cause in stub.refusals[0]


def test_what_is_not_http_is_not_logged(stub):
    with socket.create_connection(address(), timeout=20) as connection:
        connection.sendall(b"POST / HTTP/1.1\r\nno header\r\n\r\n")
        assert b" 400 " in connection.recv(100)


def test_it_accepts_while_new_sockets_are_forbidden(stub, monkeypatch):
    with socket.socket() as connection, monkeypatch.context() as patch:
        patch.setattr(socket, "socket", None)
        connection.settimeout(20)
        connection.connect(address())
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert b" 400 " in connection.recv(100)


def test_a_client_that_leaves_does_not_cancel_the_call(stub, client):
    ask(client)
    stub.delay = 0.6
    with pytest.raises(openai.APITimeoutError):
        ask(client.with_options(timeout=0.3, max_retries=0))
    wait_for(lambda: stub.finished == 2)


def test_close_cuts_off_open_requests(interceptor, stub, client):
    stub.delay = 60
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask, client.with_options(max_retries=0))
        wait_for(lambda: stub.requests)
        interceptor.close()
        assert isinstance(asking.exception(5), openai.APIConnectionError)


def test_the_variables_are_restored(bare_environment, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "real")
    monkeypatch.setenv("NO_PROXY", "intranet")
    before = dict(os.environ)
    with closing(Interceptor()):
        assert os.environ["OPENAI_API_KEY"] != "real"
        assert os.environ["no_proxy"] == "intranet,127.0.0.1"
    assert dict(os.environ) == before


def test_our_own_code_sees_the_users_values_through_layers(bare_environment, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "real")
    script = (
        "from forge_lcdl import env\n"
        "from forge_lcdl.intercept.interceptor import Interceptor\n"
        "Interceptor()\n"
        "print(env.read_certificator_profile().api_key == 'real', env.original('ANTHROPIC_API_KEY'))"
    )
    with closing(Interceptor()):
        child = subprocess.run([sys.executable, "-Werror", "-c", script], capture_output=True, text=True, check=True)
    assert child.stdout == "True None\n"
    assert child.stderr == ""


def test_a_value_that_is_set_later_is_the_users(interceptor):
    os.environ["OPENAI_API_KEY"] = "later"  # closing the interceptor takes it away
    assert env.variable("OPENAI_API_KEY") == "later"


def test_a_spoilt_record_is_named(bare_environment, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "real")
    monkeypatch.setenv(env.REPLACED, "[]")
    with pytest.raises(SetupError, match=env.REPLACED):
        Interceptor()


def test_our_own_calls_go_by_the_users_no_proxy(bare_environment, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://proxy.invalid")
    monkeypatch.setenv("NO_PROXY", "gateway.invalid")
    with closing(Interceptor()):
        assert Route("http://127.0.0.1:8000").proxy == "http://proxy.invalid"
        assert Route("http://gateway.invalid").proxy is None
