"""A scripted gateway on loopback, and small suites to run against it."""

import contextlib
import hashlib
import json
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from forge_lcdl.benchmarks import BenchmarkCase, BenchmarkRunConfig, BenchmarkSuite, run_benchmark_suite

ROOT = Path(__file__).parent.parent
KEY = "sk-test-0a1b2c3d4e5f"
PARITY = ["even", "odd"]
HI = [{"role": "user", "content": "hi"}]


class Http(NamedTuple):
    status: int
    body: object  # An iterator of bytes is sent piece by piece.
    headers: tuple = ()
    drip: float = 0  # seconds of blank lines before the body


class _Unnamed(str):
    """The served model of an answer that names none. A gateway makes it differ with the model that was asked."""


def answer(content, finish="stop", served=None, **message):
    served = _Unnamed("served") if served is None else served
    text = json.dumps(content) if isinstance(content, dict) else content
    choice = {"message": {"content": text, **message}, "finish_reason": finish}
    return Http(200, {"model": served, "choices": [choice], "usage": {"prompt_tokens": 50, "completion_tokens": 5}})


def error(status, message, headers=(), **fields):
    return Http(status, {"error": {"message": message, **fields}}, headers)


class Call(NamedTuple):
    path: str
    headers: dict
    body: dict
    raw: bytes = b""

    @property
    def number(self):
        return int(re.findall(r"number (\d+)", json.dumps(self.body["messages"]))[-1])


def parity_model(wrong=(), delay=0.0):
    """Tells even numbers from odd ones, except those in `wrong`."""

    def respond(call):
        time.sleep(delay)
        return answer({"label": PARITY[(call.number + (call.number in wrong)) % 2]})

    return respond


def sound_judge(call):
    return answer({"reason": "I looked.", "pass": b"painted green" in call.raw})


def in_turn(*responses):
    """Gives each response once, and the last for ever."""
    waiting = list(responses)
    return lambda call: waiting.pop(0) if len(waiting) > 1 else waiting[0]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._reply(Http(200, {"data": [{"id": name} for name in self.server.models]}))

    def do_POST(self):
        gateway, raw = self.server, self.rfile.read(int(self.headers["content-length"]))
        call = Call(self.path, {name.lower(): value for name, value in self.headers.items()}, json.loads(raw), raw)
        if b"Mentions the colour green" in raw:
            gateway.controls.append(call)
            self._reply(gateway.respond_to_control(call))
            return
        with gateway.counting:
            gateway.calls.append(call)
            gateway.busy += 1
            gateway.most_busy = max(gateway.most_busy, gateway.busy)
        response = gateway.respond(call)
        with gateway.counting:
            gateway.busy -= 1
        asked = call.body.get("model", "small")
        is_unnamed = response and isinstance(response.body, dict) and isinstance(response.body.get("model"), _Unnamed)
        if is_unnamed and asked != "small":
            response = response._replace(body={**response.body, "model": f"served-{asked}"})
        self._reply(response)

    def _reply(self, response):
        self.close_connection = True
        if response is None:
            return
        pieces = response.body
        if not isinstance(pieces, Iterator):
            pieces = [(pieces if isinstance(pieces, str) else json.dumps(pieces)).encode()]
        with contextlib.suppress(OSError):
            self.send_response(response.status)
            for header in (*response.headers, ("Connection", "close")):
                self.send_header(*header)
            self.end_headers()
            until = time.monotonic() + response.drip
            while time.monotonic() < until:
                self.wfile.write(b" \n")
                time.sleep(0.02)
            for piece in pieces:
                self.wfile.write(piece)

    def log_message(self, *arguments):
        pass


class Gateway(ThreadingHTTPServer):
    """`respond` maps a Call to an Http, or to None for a dropped connection.

    A judge's controls go to `respond_to_control`, and are listed in `controls` and not in `calls`.
    """

    request_queue_size = 256

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/v1"
        self.respond, self.models, self.calls = parity_model(), ["small"], []
        self.respond_to_control, self.controls = sound_judge, []
        self.counting, self.busy, self.most_busy = threading.Lock(), 0, 0
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()

    @property
    def numbers(self):
        return sorted(call.number for call in self.calls)


_FORWARDER = """
import _thread, socket, sys

def pipe(source, sink):
    try:
        while data := source.recv(65536):
            sink.sendall(data)
    except OSError:
        pass
    try:
        sink.shutdown(socket.SHUT_RDWR)
    except OSError:
        pass

def serve(listener):
    while True:
        ends = listener.accept()[0], socket.create_connection(("127.0.0.1", int(sys.argv[1])))
        for end in ends:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _thread.start_new_thread(pipe, ends)
        _thread.start_new_thread(pipe, ends[::-1])

listener = socket.create_server(("127.0.0.1", 0), backlog=256)
print(listener.getsockname()[1], flush=True)
_thread.start_new_thread(serve, (listener,))
sys.stdin.read()
"""


class Remote(Gateway):
    """A Gateway whose port belongs to a child process, since a server of the test's own process is not intercepted."""

    def __init__(self, tls=None):
        super().__init__(tls)
        command = [sys.executable, "-I", "-S", "-c", _FORWARDER, str(self.server_port)]
        self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{int(self._child.stdout.readline())}"
        self.url = f"{self.origin}/v1"

    def __exit__(self, *details):
        self._child.communicate()  # The child ends with its input.
        super().__exit__(*details)


def parity_cases(count, **extra):
    return [
        {"id": f"n{n}", "input": {"text": f"number {n}"}, "expect": {"label": PARITY[n % 2]}, **extra}
        for n in range(count)
    ]


def parity_suite(count, **settings):
    cases = [BenchmarkCase(case["id"], "llm_enum_route", case["input"], case["expect"]) for case in parity_cases(count)]
    return BenchmarkSuite("parity", cases=cases, **{"input": {"labels": PARITY}, **settings})


def one_case(target=None, max_attempts=1, **fields):
    suite = parity_suite(1, target=target, max_attempts=max_attempts)
    return replace(suite, cases=[replace(suite.cases[0], **fields)])


def write_suite(cases, name="parity.lcdl.json", **settings):
    """`cases` is a list, or the number of parity cases to make."""
    task = {} if "target" in settings else {"task": "llm_enum_route", "input": {"labels": PARITY}}
    cases = parity_cases(cases) if isinstance(cases, int) else cases
    return write(name, json.dumps({**task, "cases": cases, **settings}, indent=1))


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def git(*words):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def run(suite, **options):
    return run_benchmark_suite(suite, BenchmarkRunConfig(**options))


def live(suite, **options):
    return run(parity_suite(suite) if isinstance(suite, int) else suite, live=True, **options)


class Ran(NamedTuple):
    value: object  # what the work returned
    result: object

    @property
    def row(self):
        return self.result.case_results[0]


def in_case(work, fake=None, suite=None, has_chat=True, **options):
    """Run `work(chat)` as the target of a one-case suite. `suite` has more of the suite's keys.

    What `work` raises, such as a failed assert, is raised here too, and not only noted in the row. Unless it
    `has_chat`, the target is one that never uses its chat, and so needs no gateway.
    """
    returned, raised = [], []

    def target(input, chat):
        try:
            returned.append(work(chat))
        except BaseException as problem:
            raised.append(problem)
        return "done"

    used = target if has_chat else lambda input, chat: target(input, None)
    result = run(BenchmarkSuite("s", cases=[BenchmarkCase("a", fake=fake)], target=used, **suite or {}), **options)
    if raised:
        raise raised[0]
    return Ran(returned[0], result)


def chat_result(gateway, response, **options):
    """Give the ChatResult that a target gets when the gateway sends this response."""
    gateway.respond = in_turn(response)
    return in_case(lambda chat: chat(HI), live=True, **options).value


def app_request(api, body, headers=None, method="POST", timeout=20):
    """Send a request where the SDKs' variables point, as an app would, and give the Http that comes back."""
    url = urlsplit(os.environ["OPENAI_BASE_URL"])
    assert url.hostname == "127.0.0.1"
    content = json.dumps(body) if isinstance(body, dict) else body
    headers = {"content-type": "application/json", "x-api-key": os.environ["OPENAI_API_KEY"], **(headers or {})}
    with contextlib.closing(HTTPConnection(url.netloc, timeout=timeout)) as connection:
        connection.request(method, f"{url.path}/{api}", content, headers)
        with connection.getresponse() as response:
            text = response.read().decode()
    with contextlib.suppress(ValueError):
        return Http(response.status, json.loads(text))
    return Http(response.status, text)


def first_hash(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:16]


def write_first_format(name, model, request, reply):
    """Write a recording as releases 0.1 and 0.2 did, of the one call that `in_case` makes with the messages HI."""
    params = request.get("params", {})
    params = {key: f"#{first_hash(value)}" if isinstance(value, list) else value for key, value in params.items()}
    request = {**request, "messages": [f"user:{first_hash(HI[0])}"], "params": params}
    entry = {"suite": "s", "model": model, "case": "a", "repeat": 1, "occurrence": 1, "request": request}
    write(name, f'{{"lcdl_recording": 1}}\n{json.dumps({**entry, "reply": reply})}\n')


def published_schema(name):
    return json.loads((files("forge_lcdl") / "schemas" / f"{name}.schema.json").read_text("utf-8"))


def outcomes(result):
    return [row.outcome for row in result.case_results]


def report(name="out.json"):
    return json.loads(Path(name).read_text("utf-8"))


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never happened")
