"""Deciding whether a request is a model call, and writing the note that tells our server about it."""

from __future__ import annotations

import json
import os
import re
import socket
import stat
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

from .origins import claim_here, origin_here

HOST = "127.0.0.1"
NOTE_HEADER = "x-forge-lcdl"
# This variable has a subprocess install the hooks too.
VARIABLE = "FORGE_LCDL_HOOKS"

_MODEL_PATH = re.compile(
    r"/chat/completions$|/(v1|openai|deployments/[^/]+)/(completions|embeddings|responses|moderations)$"
    r"|/models/[^/]+:\w*([gG]enerateContent|[eE]mbedContents?|[pP]redict|Tokens)$"
    r"|/model/.+/(converse|converse-stream|invoke|invoke-with-response-stream|count-tokens)$"
)
_SDK_AGENT = re.compile(
    r"(OpenAI|Anthropic\w*|Groq|Agents)/Python|google-genai-sdk|ollama-python|mistral-client|^cohere/"
)
_PROMPT_FIELDS = ("messages", "prompt", "input", "contents", "documents", "texts")
_LOOPBACK = ("localhost", "127.0.0.1", "0.0.0.0", "::1")


class Server(NamedTuple):
    """Our server, as the hooks know it. A subprocess knows only its first three fields.

    `watches` says whether the calls under a claim are ours to see. `replayed` takes a request's method, URL, headers
    and body, and gives the status, headers and body of its reply, or None if the request has to go to the server.
    """

    port: int
    token: str
    ignore_urls: Sequence[str]
    watches: Callable[[int | None], bool] = lambda claim: True
    load: Callable[[], object] = lambda: None
    replayed: Callable[[str, str, Mapping[str, str], bytes], Any] = lambda *request: None


servers: list[Server] = []  # The last one is in force, as a test may itself run a suite.
tls_contexts: WeakValueDictionary[str, Any] = WeakValueDictionary()


def server_for(method: str, url: str, headers: Mapping[str, str], body: object) -> Server | None:
    """Find the server to which this request should go, if it is a model call. Header names are in lower case."""
    if not servers or NOTE_HEADER in headers:
        return None
    server = servers[-1]
    parts = urlsplit(url)
    if (parts.hostname, parts.port) == (HOST, server.port):
        return server
    if not server.watches(claim_here()) or "upgrade" in headers:
        return None
    is_model_call = method == "POST" and (_MODEL_PATH.search(parts.path) or _asks_a_model(body, headers))
    if not is_model_call and not _SDK_AGENT.search(headers.get("user-agent", "")):
        return None
    if any(re.search(pattern, url) for pattern in server.ignore_urls):
        return None
    return None if parts.hostname in _LOOPBACK and (parts.port or 0) in _own_ports() else server


def needs_its_body(method: str, headers: Mapping[str, str]) -> bool:
    """Tell whether a body that can be read only once, such as a file, has to be read to see what the request is."""
    is_json = headers.get("content-type", "").startswith("application/json")
    return bool(servers) and method == "POST" and is_json and servers[-1].watches(claim_here())


def _asks_a_model(body: object, headers: Mapping[str, str]) -> bool:
    data = body.encode(errors="replace") if isinstance(body, str) else body
    if isinstance(data, bytes) and headers.get("content-encoding") in ("gzip", "deflate"):
        with suppress(zlib.error):
            data = zlib.decompress(data, zlib.MAX_WBITS | 32)  # The flag has it take either header.
    if not isinstance(data, (bytes, bytearray)) or b'"model"' not in data:
        return False
    try:
        fields = json.loads(data)
        return isinstance(fields["model"], str) and any(name in fields for name in _PROMPT_FIELDS)
    except (ValueError, LookupError, TypeError, RecursionError):
        return False


def _own_ports() -> Iterator[int]:
    """List the ports on which this process listens, where a test's own stand-in for a provider would be."""
    with suppress(OSError):
        for name in os.listdir("/dev/fd"):  # noqa: PTH208 (this runs for each call, and paths are slow to make)
            with suppress(OSError, IndexError):
                if stat.S_ISSOCK(os.fstat(int(name)).st_mode):
                    yield from _listening_port(int(name))


def _listening_port(descriptor: int) -> list[int]:
    # This flag keeps Python from changing the socket's mode. `SocketType` is a class that pytest-socket leaves alone.
    borrowed = socket.SocketType(type=socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0), fileno=descriptor)
    try:
        with suppress(OSError):
            borrowed.getpeername()
            return []
        return [borrowed.getsockname()[1]]
    finally:
        borrowed.detach()


def note_for(server: Server, url: str, timeout: object, proxy: str | None, tls: object) -> str:
    """Write the header that says whose call this is, and how the app's client would have sent it."""
    server.load()  # The app's timeout has not begun yet, so loading the server's code takes nothing from it.
    tls_name = tls and f"{os.getpid()}:{id(tls)}"
    if tls_name:
        tls_contexts[str(tls_name)] = tls
    seconds = timeout if isinstance(timeout, (int, float)) else None
    note = {"token": server.token, "url": url, "timeout": seconds, "proxy": proxy, "tls": tls_name}
    return json.dumps({**note, **origin_here()._asdict()})


def variables_for_a_child(server: Server, environment: Mapping[str, str], origin: Sequence[object]) -> dict[str, str]:
    """Give the variables with which a Python subprocess installs the hooks, and knows whose calls it makes."""
    folder = str(Path(__file__).with_name("startup"))
    others = [path for path in environment.get("PYTHONPATH", "").split(os.pathsep) if path not in ("", folder)]
    return {VARIABLE: json.dumps([server[:3], origin]), "PYTHONPATH": os.pathsep.join([folder, *others])}
