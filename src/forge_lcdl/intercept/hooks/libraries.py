"""The hook for each HTTP library. Each sits just above the connection, so that a mock which answers first is not seen.

A hook changes only where the library connects, and adds one header, so the library builds its own response. Only a
blocking httpx client, which most SDKs have, is handed a recorded reply without a connection.

The private attributes that are read here give the client's proxy and certificates. If one went, we would use none.
"""

from __future__ import annotations

import base64
from collections.abc import Mapping
from functools import cache
from typing import Any
from urllib.parse import quote, urlsplit

from .detour import HOST, NOTE_HEADER, needs_its_body, note_for, server_for, servers, variables_for_a_child
from .origins import Wrap, origin_here


def _patch_httpcore(httpcore: Any, wrap: Wrap) -> None:
    """Serve httpx and httpx2, which send through httpcore and httpcore2."""
    from http.client import responses  # It is slow to import, and httpx has loaded it by now.

    def is_to_be_read(request: Any) -> bool:
        return type(request.stream).__name__ == "ByteStream" or needs_its_body(
            request.method.decode(), _lowered(request.headers)
        )

    def readdressed(pool: Any, request: Any, body: bytes | None, *, is_async: bool) -> tuple[Any, Any]:
        url = bytes(request.url).decode()
        headers = _lowered(request.headers)
        if body is not None:
            request.stream = httpcore.Request("POST", url, content=body).stream
        server = None if getattr(pool, "_uds", None) else server_for(request.method.decode(), url, headers, body)
        if not server:
            return pool, request
        # An async app's calls keep their way through the server, where they can overlap and be cancelled as they were.
        reply = None if is_async or body is None else server.replayed(request.method.decode(), url, headers, body)
        if reply:
            said = {**reply.headers, "content-length": str(len(reply.body))}
            about = {"http_version": b"HTTP/1.1", "reason_phrase": responses.get(reply.status, "").encode()}
            return None, httpcore.Response(reply.status, headers=said, content=reply.body, extensions=about)
        proxy = getattr(pool, "_proxy", None)
        proxy_url = getattr(pool, "_proxy_url", None) or (proxy and proxy.url)
        proxy_headers = getattr(pool, "_proxy_headers", None) or (proxy and proxy.headers) or ()
        through = proxy_url and _with_login(bytes(proxy_url).decode(), _lowered(proxy_headers))
        timeout = request.extensions.get("timeout", {}).get("read")
        tls = getattr(pool, "_ssl_context", None)
        added = {NOTE_HEADER: note_for(server, url, timeout, through, tls)}
        # A test's event loop may be closed before the next test, so an async connection is not kept.
        if is_async or proxy_url:
            added["connection"] = "close"
        if proxy_url:
            pool = httpcore.AsyncConnectionPool() if is_async else httpcore.ConnectionPool()
        kept = [pair for pair in request.headers if pair[0].decode().lower() not in added]
        ours = httpcore.URL(scheme="http", host=HOST, port=server.port, target=request.url.target)
        sent = {"headers": [*kept, *added.items()], "content": request.stream, "extensions": request.extensions}
        return pool, httpcore.Request(request.method, ours, **sent)

    def sync_hook(send: Any) -> Any:
        def wrapper(self: Any, request: Any) -> Any:
            body = b"".join(request.stream) if is_to_be_read(request) else None
            pool, request_or_reply = readdressed(self, request, body, is_async=False)
            return send(pool, request_or_reply) if pool else request_or_reply

        return wrapper

    def async_hook(send: Any) -> Any:
        async def wrapper(self: Any, request: Any) -> Any:
            body = b"".join([piece async for piece in request.stream]) if is_to_be_read(request) else None
            return await send(*readdressed(self, request, body, is_async=True))

        return wrapper

    wrap(httpcore.ConnectionPool, "handle_request", sync_hook)
    wrap(httpcore.AsyncConnectionPool, "handle_async_request", async_hook)


def _patch_aiohttp(aiohttp: Any, wrap: Wrap) -> None:
    def hook(connect: Any) -> Any:
        async def wrapper(self: Any, req: Any, traces: Any, timeout: Any) -> Any:
            if not isinstance(self, aiohttp.TCPConnector) or hasattr(self, "is_forge_lcdls_own"):
                return await connect(self, req, traces, timeout)
            req.headers.pop(NOTE_HEADER, None)  # A middleware may send one request twice.
            url, headers, body = req.url, _lowered(req.headers), None
            if isinstance(req.body, aiohttp.BytesPayload) or (req.body and needs_its_body(req.method, headers)):
                body = await req.body.as_bytes()  # This leaves it to be read again.
            server = server_for(req.method, str(url), headers, body)
            if server:
                login = {"proxy-authorization": req.proxy_auth.encode()} if getattr(req, "proxy_auth", None) else {}
                proxy = req.proxy and _with_login(str(req.proxy), login)
                tls = getattr(self, "_ssl", True) if req.ssl is True else req.ssl
                tls = _tls_context(verifies=False) if tls is False else tls if hasattr(tls, "wrap_bio") else None
                req.headers[NOTE_HEADER] = note_for(server, str(url), timeout.sock_read, proxy, tls)
                req.url = type(url)(f"http://{HOST}:{server.port}{url.raw_path_qs}", encoded=True)
                req.proxy = None
            try:
                return await connect(self, req, traces, timeout)
            finally:
                req.url = url

        return wrapper

    wrap(aiohttp.BaseConnector, "connect", hook)


def _patch_urllib3(pools: Any, wrap: Wrap) -> None:
    """Serve requests and boto3 too."""

    def hook(urlopen: Any) -> Any:
        def wrapper(
            self: Any, method: str, url: str, body: Any = None, headers: Any = None, *rest: Any, **options: Any
        ) -> Any:
            host = f"[{self.host}]" if ":" in self.host else self.host
            port = "" if self.port in (None, pools.port_by_scheme.get(self.scheme)) else f":{self.port}"
            full_url = f"{self.scheme}://{host}{port}{url}" if url.startswith("/") else url
            sent = _lowered(self.headers if headers is None else headers)
            body = _read_whole(body) if needs_its_body(method, sent) else body
            server = None if _is_vcrpys(self.ConnectionCls) else server_for(method, full_url, sent, body)
            if not server:
                return urlopen(self, method, url, body, headers, *rest, **options)
            timeout = options.get("timeout", self.timeout)
            proxy = self.proxy and _with_login(self.proxy.url, _lowered(self.proxy_headers))
            note = note_for(server, full_url, getattr(timeout, "_read", timeout), proxy, _tls_of_pool(self))
            ours = pools.HTTPConnectionPool(HOST, server.port, timeout=self.timeout, retries=self.retries)
            sent.update({NOTE_HEADER: note, "connection": "close"})
            return urlopen(ours, method, _target(full_url), body, sent, *rest, **options)

        return wrapper

    wrap(pools.HTTPConnectionPool, "urlopen", hook)


def _patch_urllib(urllib: Any, wrap: Wrap) -> None:
    def hook(do_open: Any) -> Any:
        def wrapper(self: Any, http_class: Any, req: Any, **options: Any) -> Any:
            url, method, headers = req.full_url, req.get_method(), _lowered(req.header_items())
            if needs_its_body(method, headers):
                req._data = _read_whole(req.data)  # Setting `data` would drop the request's Content-Length.
            server = None if _is_vcrpys(http_class) else server_for(method, url, headers, req.data)
            if not server:
                return do_open(self, http_class, req, **options)
            proxy = None if req.host in url else _with_login(f"http://{req.host}", headers)
            headers[NOTE_HEADER] = note_for(server, url, req.timeout, proxy, options.get("context"))
            ours = urllib.Request(f"http://{HOST}:{server.port}{_target(url)}", req.data, headers, method=method)
            ours.timeout = req.timeout
            response = do_open(self, urllib.http.client.HTTPConnection, ours)
            response.url = url
            return response

        return wrapper

    wrap(urllib.AbstractHTTPHandler, "do_open", hook)


def _patch_subprocess(subprocess: Any, wrap: Wrap) -> None:
    """Tell a subprocess whose calls it makes, also where the app gives it an environment of its own."""

    def hook(start: Any) -> Any:
        def wrapper(self: Any, *arguments: Any, **options: Any) -> None:
            origin = origin_here()
            if servers and servers[-1].watches(origin.claim) and len(arguments) <= 10:  # The eleventh is `env`.
                given = subprocess.os.environ if options.get("env") is None else options["env"]
                options["env"] = {**given, **variables_for_a_child(servers[-1], given, origin)}
            start(self, *arguments, **options)

        return wrapper

    wrap(subprocess.Popen, "__init__", hook)


def _lowered(headers: Any) -> dict[str, str]:
    def text(value: object) -> str:
        return value.decode("latin-1") if isinstance(value, bytes) else str(value)

    pairs = headers.items() if hasattr(headers, "items") else headers
    return {text(name).lower(): text(value) for name, value in pairs}


def _read_whole(body: Any) -> Any:
    """Turn a body that is a file or an iterator into bytes."""
    if body is None or isinstance(body, (str, bytes, bytearray, memoryview)):
        return body
    pieces = [body.read()] if hasattr(body, "read") else body
    return b"".join(piece.encode() if isinstance(piece, str) else piece for piece in pieces)


def _target(url: str) -> str:
    return urlsplit(url)._replace(scheme="", netloc="", fragment="").geturl() or "/"


def _is_vcrpys(connection_class: type) -> bool:
    """Recognise vcrpy, which alone answers from below our hooks."""
    return any(base.__module__.startswith("vcr.") for base in getattr(connection_class, "__mro__", ()))


def _with_login(proxy_url: str, headers: Mapping[str, str]) -> str:
    scheme, _, encoded = headers.get("proxy-authorization", "").partition(" ")
    if scheme != "Basic" or "@" in proxy_url:
        return proxy_url
    return proxy_url.replace("://", f"://{quote(base64.b64decode(encoded), safe=':')}@", 1)


def _tls_of_pool(pool: Any) -> Any:
    if pool.scheme != "https":
        return None
    files = tuple(getattr(pool, name, None) for name in ("ca_certs", "ca_cert_dir", "cert_file", "key_file"))
    verifies = getattr(pool, "cert_reqs", None) not in ("CERT_NONE", "NONE", 0)
    given = pool.conn_kw.get("ssl_context")
    # urllib3 loads the files into a given context only when it connects, which this pool now never does.
    return given if given and verifies and not any(files) else _tls_context(*files, verifies=verifies)


@cache
def _tls_context(
    ca_file: Any = None, ca_folder: Any = None, certificate: Any = None, key: Any = None, *, verifies: bool
) -> Any:
    import ssl

    context = ssl.create_default_context(cafile=ca_file, capath=ca_folder)
    if not verifies:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if certificate:
        context.load_cert_chain(certificate, key)
    return context


PATCHERS = {
    "httpcore": _patch_httpcore,
    "httpcore2": _patch_httpcore,
    "aiohttp": _patch_aiohttp,
    "urllib3.connectionpool": _patch_urllib3,
    "urllib.request": _patch_urllib,
    "subprocess": _patch_subprocess,
}
