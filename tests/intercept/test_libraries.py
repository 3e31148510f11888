"""Each HTTP library, with a URL of the app's own, and what we leave alone."""

import asyncio
import base64
import gzip
import io
import json
import os
import ssl
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp
import httpcore
import httpx
import pytest
import responses
import trustme
import urllib3
import vcr

from forge_lcdl import SetupError

from apps import FILE, LIBRARIES, TIMEOUTS, post, recorded, replayed, trusting
from shapes import ASK, CHAT, as_json, provider_of_all
from support import KEY, Gateway, Http, Remote, in_turn, write

EACH_LIBRARY = pytest.mark.parametrize("library", LIBRARIES)


@EACH_LIBRARY
@pytest.mark.parametrize("is_stream", [False, True], ids=["whole", "streamed"])
def test_a_call_goes_as_it_would_have_and_is_replayed(remote, library, is_stream):
    def ask():
        body = {**ASK, "stream": is_stream, "stream_options": {"include_usage": True}}
        got = post(f"{remote.url}/chat/completions?a=%2F", body, {"authorization": f"Bearer {KEY}"}, library)
        return got.status, got.headers["content-type"], got.body

    remote.respond = provider_of_all
    direct = ask()
    for source, ran in (("live", recorded(ask)), ("replay", replayed(ask))):
        assert ran.value == direct
        assert (ran.row.source, ran.row.raw_output, ran.row.outcome) == (source, "hello", "passed")
    without_us, with_us = remote.calls
    assert (with_us.path, with_us.raw) == (without_us.path, without_us.raw)
    for name in (without_us.headers.keys() | with_us.headers.keys()) - {"accept-encoding", "connection"}:
        assert with_us.headers.get(name) == without_us.headers.get(name), name
    assert [path for path in Path().rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()] == []


@EACH_LIBRARY
def test_only_model_calls_are_held_back_offline(remote, library):
    def ask():
        unrelated = post(f"{remote.origin}/cars", {"model": "T", "year": 1908}, library=library)
        return unrelated.status, post(f"{remote.origin}/rerank", {"model": "m", "texts": []}, library=library).status

    remote.respond = in_turn(as_json({}))
    ran = replayed(ask)
    assert (ran.value, ran.row.failure_kind) == ((200, 400), "replay_miss")
    assert [call.path for call in remote.calls] == ["/cars"]


@pytest.fixture
def private(project):
    """A provider whose certificate comes from the CA in ca.pem."""
    ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1").configure_cert(context)
    ca.cert_pem.write_to_path("ca.pem")
    with Remote(context) as server:
        server.respond = provider_of_all
        yield server


@EACH_LIBRARY
def test_a_ca_that_only_the_app_names(private, library):
    ran = recorded(lambda: post(private.origin + CHAT.path, library=library, ca=str(Path("ca.pem").resolve())))
    assert (ran.value.status, ran.row.raw_output) == (200, "hello")


def test_a_ca_that_the_app_does_not_trust_is_not_trusted(private):
    def ask():
        with pytest.raises(httpx.TransportError):
            post(private.origin + CHAT.path)

    assert "SSL_CERT_FILE" in recorded(ask).row.error
    assert private.calls == []


@EACH_LIBRARY
def test_a_proxy_that_only_the_app_names(remote, library):
    has_login = library != "urllib3"  # That library reads no login from a URL.
    with Gateway() as proxy:
        proxy.respond = provider_of_all
        address = f"http://{'me:secret-word@' * has_login}127.0.0.1:{proxy.server_port}"
        ran = recorded(lambda: post(remote.origin + CHAT.path, library=library, proxy=address))
    assert (ran.row.raw_output, remote.calls) == ("hello", [])
    (call,) = proxy.calls
    assert call.path == remote.origin + CHAT.path
    login = f"Basic {base64.b64encode(b'me:secret-word').decode()}"
    assert call.headers.get("proxy-authorization") == (login if has_login else None)


@EACH_LIBRARY
def test_the_apps_timeout_holds_for_the_provider(remote, library):
    def ask():
        with pytest.raises(TIMEOUTS):
            post(remote.origin + CHAT.path, library=library, timeout=0.15)

    released = threading.Event()
    remote.respond = lambda call: released.wait(20) and CHAT.reply(False)
    row = recorded(ask).row
    released.set()
    assert row.outcome == "gateway_error"
    assert "hello" not in Path(FILE).read_text()


@EACH_LIBRARY
def test_the_apps_timeout_does_not_hold_for_our_pause(remote, library):
    remote.respond = in_turn(as_json({"error": "wait"}, 429, [("retry-after-ms", "750")]), CHAT.reply(False))
    ran = recorded(lambda: post(remote.origin + CHAT.path, library=library, timeout=0.6))
    assert (ran.value.status, ran.row.outcome, ran.row.retries) == (200, "passed", 1)


def by_a_mock_transport(url):
    with httpx.Client(transport=httpx.MockTransport(lambda request: httpx.Response(201))) as client:
        return client.post(url, json=ASK).status_code


def by_responses(url):
    with responses.RequestsMock() as mock:
        mock.post(url, status=201)
        return post(url, library="requests").status


def by_an_own_server(url):
    with Gateway() as server:
        server.respond = in_turn(as_json({}, 201))
        (status,) = {post(f"{server.url}/chat/completions", library=library).status for library in LIBRARIES}
        return status


@pytest.mark.parametrize("answered", [by_a_mock_transport, by_responses, by_an_own_server])
def test_what_never_reaches_another_process_is_left_alone(remote, answered):
    ran = replayed(lambda: answered(remote.origin + CHAT.path))
    assert (ran.value, ran.row.attempts, remote.calls) == (201, 0, [])


@pytest.mark.parametrize("library", ["httpx", "aiohttp", "requests", "urllib"])
def test_what_vcrpy_answers_is_left_alone(remote, library):
    def ask():
        with vcr.use_cassette("cassette.yaml"):
            return json.loads(post(remote.origin + CHAT.path, library=library).body)

    remote.respond = provider_of_all
    direct = ask()
    ran = replayed(ask)
    assert (ran.value, ran.row.attempts, len(remote.calls)) == (direct, 0, 1)


def test_a_client_that_was_built_and_used_before_the_run(remote):
    remote.respond = provider_of_all
    with httpx.Client(base_url=remote.url, verify=trusting(None)) as client:
        client.post("chat/completions", json=ASK)
        assert recorded(lambda: client.post("chat/completions", json=ASK)).row.raw_output == "hello"
        assert client.post("chat/completions", json=ASK).status_code == 200
    assert len(remote.calls) == 3


def test_ignore_urls(remote):
    write("pyproject.toml", "[tool.lcdl]\nignore_urls = ['/ours/']")
    remote.respond = provider_of_all
    ran = replayed(lambda: [post(f"{remote.origin}/{name}{CHAT.path}").status for name in ("ours", "theirs")])
    assert ran.value == [200, 400]


@pytest.mark.parametrize("line", ["ignore_urls = ['(']", "ignore_urls = 'a'", "stand_ins = [1]"])
def test_a_bad_setting_is_named(project, line):
    write("pyproject.toml", f"[tool.lcdl]\n{line}")
    with pytest.raises(SetupError, match=line.split()[0]):
        replayed(list)


def test_stand_ins_are_for_unset_keys_and_only_offline(project, monkeypatch):
    def keys():
        return [os.environ.get(name) for name in ("ANTHROPIC_API_KEY", "GEMINI_API_KEY", "OUR_KEY", "OPENAI_API_KEY")]

    write("pyproject.toml", "[tool.lcdl]\nstand_ins = ['OUR_KEY']")
    monkeypatch.setenv("OPENAI_API_KEY", "real")
    *stand_ins, real = replayed(keys).value
    assert all(stand_ins)
    assert real == "real"
    assert recorded(keys).value == [None, None, None, "real"]


def test_a_stand_in_may_have_a_value_of_its_own(project, monkeypatch):
    def settings():
        return [os.environ.get(name) for name in ("OUR_URL", "OUR_CAP")]

    write("pyproject.toml", "[tool.lcdl]\nstand_ins = ['OUR_URL=https://x.invalid/?a=b', 'OUR_CAP=50']")
    monkeypatch.setenv("OUR_CAP", "7")
    assert replayed(settings).value == ["https://x.invalid/?a=b", "7"]
    assert recorded(settings).value == [None, "7"]


def test_a_replay_without_a_connection_is_like_one_with_it(remote):
    def ask(user):
        try:
            extensions = httpx.post(remote.origin + CHAT.path, json=ASK, headers={"x-user": user}).extensions
        except httpx.LocalProtocolError:
            return "not sent"
        return [extensions["http_version"].decode(), extensions["reason_phrase"].decode()]

    remote.respond = provider_of_all
    assert recorded(lambda: ask("bob")).value == replayed(lambda: ask("bob")).value == ["HTTP/1.1", "OK"]
    assert replayed(lambda: [ask("bob\n"), ask("bob")]).value == ["not sent", ["HTTP/1.1", "OK"]]


@pytest.mark.parametrize(("text", "has_stand_in"), [("region = x", True), ("aws_access_key_id = x", False)])
def test_a_stand_in_hides_no_aws_credentials(project, monkeypatch, text, has_stand_in):
    monkeypatch.setenv("AWS_CONFIG_FILE", str(write("config", f"[default]\n{text}").resolve()))
    variables = replayed(lambda: dict(os.environ)).value
    assert ("AWS_ACCESS_KEY_ID" in variables) == has_stand_in
    assert variables["AWS_EC2_METADATA_DISABLED"] == "true"


def patchable():
    methods = [
        httpcore.ConnectionPool.handle_request,
        aiohttp.BaseConnector.connect,
        urllib3.HTTPConnectionPool.urlopen,
        urllib.request.AbstractHTTPHandler.do_open,
        subprocess.Popen.__init__,
        threading.Thread.start,
        ThreadPoolExecutor.submit,
        asyncio.BaseEventLoop.create_task,
    ]
    return methods, {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}


@pytest.mark.parametrize(
    ("marker", "flags", "is_patched"),
    [("", [], False), ("", ["--live"], False), ("", ["--lcdl-intercept"], True), ("@pytest.mark.lcdl_eval", [], True)],
)
def test_only_a_run_of_ours_patches_and_it_undoes_all(project, marker, flags, is_patched):
    class Look:
        def pytest_runtest_call(self):
            self.methods, self.variables = patchable()

    write("test_it.py", f"import pytest\n{marker}\ndef test_it(): assert True")
    (methods, variables), finders, during = patchable(), list(sys.meta_path), Look()
    project.runpytest_inprocess(*flags, plugins=[during])
    assert {old is not new for old, new in zip(methods, during.methods, strict=True)} == {is_patched}
    assert (during.variables != variables) == is_patched
    assert (patchable(), sys.meta_path) == ((methods, variables), finders)


@pytest.mark.parametrize(("flags", "status"), [([], 200), (["--lcdl-intercept"], 400)])
def test_an_unmarked_test_is_intercepted_only_under_the_flag(project, remote, flags, status):
    remote.respond = provider_of_all
    ask = f"apps.post('{remote.origin}{CHAT.path}').status"
    tests = [f"@pytest.mark.lcdl_eval\ndef test_a(): print('marked', {ask})", f"def test_b(): print('plain', {ask})"]
    write("test_it.py", "\n".join(["import apps, pytest", *tests]))
    project.runpytest("-s", *flags).stdout.fnmatch_lines(["*marked 400", f"*plain {status}"])


@pytest.mark.parametrize("library", ["httpx", "aiohttp", "urllib3", "urllib", "gzip"])
def test_a_body_that_is_a_file_or_compressed_is_looked_at_too(remote, library):
    headers = {"content-type": "application/json"}

    def send(path, fields):
        url, data = remote.origin + path, json.dumps(fields).encode()
        sized = {**headers, "content-length": str(len(data))}

        async def by_aiohttp():
            async with aiohttp.ClientSession() as session:
                (await session.post(url, data=io.BytesIO(data), headers=headers)).close()

        if library == "httpx":
            httpx.post(url, content=iter([data]), headers=sized)
        elif library == "aiohttp":
            asyncio.run(by_aiohttp())
        elif library == "urllib3":
            with urllib3.PoolManager() as pool:
                pool.request("POST", url, body=io.BytesIO(data), headers=sized)
        elif library == "urllib":
            try:
                urllib.request.urlopen(urllib.request.Request(url, io.BytesIO(data), sized)).close()
            except urllib.error.HTTPError as error:
                error.close()
        elif "messages" in fields:
            httpx.post(url, content=gzip.compress(data), headers={**headers, "content-encoding": "gzip"})
        else:
            httpx.post(url, json=fields)

    remote.respond = in_turn(as_json({}))
    ran = replayed(lambda: (send("/cars", {"model": "T"}), send("/v2/chat", ASK)))
    assert ran.row.failure_kind == "replay_miss"
    assert [(call.path, call.body) for call in remote.calls] == [("/cars", {"model": "T"})]


@pytest.mark.parametrize("ending", ["\n\n", "\r\n\r\n"])
def test_a_replay_spells_its_json_as_the_provider_did(remote, ending):
    chunk = '{"choices":[{"index":0,"delta":{"content":"café"},"finish_reason":"stop"}]}'
    sent = f"data: {chunk}{ending}data: [DONE]{ending}"
    remote.respond = in_turn(Http(200, sent, [("Content-Type", "text/event-stream")]))

    def ask():
        return httpx.post(remote.origin + CHAT.path, json={**ASK, "stream": True}).content

    assert recorded(ask).value == replayed(ask).value == sent.encode()


def test_text_that_was_cut_within_an_emoji_is_sent_on(remote):
    remote.respond = provider_of_all
    body = json.dumps({**ASK, "messages": [{"role": "user", "content": "so \ud83d"}]})
    for run in (recorded, replayed):
        assert run(lambda: httpx.post(remote.origin + CHAT.path, content=body)).row.raw_output == "hello"


def test_a_key_in_the_body_does_not_follow_a_model_to_its_own_server(remote, gateway):
    write("pyproject.toml", f'[tool.lcdl.models."{ASK["model"]}"]\nbase_url = "{gateway.url}"')
    gateway.respond = provider_of_all
    recorded(lambda: post(remote.origin + CHAT.path, {**ASK, "api_key": KEY}))
    assert [call.body for call in gateway.calls] == [ASK]
