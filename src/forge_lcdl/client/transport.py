"""HTTP on the background loop, with a wall-clock deadline."""

import asyncio
import os
import ssl
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.loop import background_loop
from forge_lcdl._util.secrets import secret_url
from forge_lcdl.core.exchange import HttpResponse
from forge_lcdl.env import REPLACED, original_no_proxy

MAX_REPLY_BYTES = 16 * 2**20
_LONGEST_HEADER = 2**18


class TransportError(Exception):
    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Route:
    """The way to one host: its proxy and trusted certificates, read from the environment once."""

    def __init__(self, url: str) -> None:
        self.proxy = _proxy_for(url)
        self._ssl: ssl.SSLContext | bool = True
        if urlsplit(url).scheme == "https":
            self._ssl = _trusted_certificates()

    async def request(self, url: str, headers: Mapping[str, str], body: bytes | None, timeout: float) -> HttpResponse:
        """POST `body`, or GET without one. Raises TransportError."""
        try:
            async with asyncio.timeout(timeout):
                return await self._exchange(url, headers, body)
        except TimeoutError:
            raise TransportError("request_timeout", f"no complete reply within {timeout:g} s") from None
        except aiohttp.ClientConnectorCertificateError as error:
            raise TransportError("bad_certificate", str(error.certificate_error)) from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise TransportError("unreachable", str(error) or type(error).__name__) from None

    async def _exchange(self, url: str, headers: Mapping[str, str], body: bytes | None) -> HttpResponse:
        sending = _session(asyncio.get_running_loop()).request(
            "GET" if body is None else "POST",
            str(url),
            data=body,
            headers=headers,
            proxy=self.proxy and str(self.proxy),
            ssl=self._ssl,
            allow_redirects=False,
        )
        async with sending as response:
            data = bytearray()
            async for chunk in response.content.iter_any():
                data += chunk
                if len(data) > MAX_REPLY_BYTES:
                    raise TransportError("reply_too_large", "the reply is over the limit of 16 MiB")
            received = {name.lower(): value for name, value in response.headers.items()}
            return HttpResponse(response.status, received, bytes(data))


@cache
def _session(loop: asyncio.AbstractEventLoop) -> aiohttp.ClientSession:
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None),
        max_line_size=_LONGEST_HEADER,
        max_field_size=_LONGEST_HEADER,
    )
    background_loop().at_exit(session.close)
    return session


def _proxy_for(url: str) -> str | None:
    # Not aiohttp's trust_env: that also reads .netrc, whose login would clash with the key.
    parts = urlsplit(url)
    if _bypasses_proxy(parts.netloc):
        return None
    proxies = getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy:
        return None
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    scheme = proxy.partition("://")[0].lower()
    if scheme not in ("http", "https"):
        name = f"{parts.scheme}_proxy" if proxies.get(parts.scheme) else "all_proxy"
        raise SetupError(
            f"{name} names a {scheme} proxy, but only http:// and https:// proxies are supported: "
            f"name one of those, or add {parts.hostname} to no_proxy"
        )
    return secret_url(proxy)


def _bypasses_proxy(host: str) -> bool:
    if REPLACED in os.environ:  # the loopback server has added itself to no_proxy, for the app's sake only
        return bool(proxy_bypass_environment(host, {"no": original_no_proxy()}))
    return bool(proxy_bypass(host))


def _trusted_certificates() -> ssl.SSLContext:
    context = ssl.create_default_context()  # reads SSL_CERT_FILE and SSL_CERT_DIR
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        bundle = os.environ.get(name)
        if not bundle:
            continue
        try:
            if Path(bundle).is_dir():
                context.load_verify_locations(capath=bundle)
            else:
                context.load_verify_locations(cafile=bundle)
        except OSError as error:
            raise SetupError(f"{name}: cannot load certificates from {bundle}: {error}") from None
    return context
