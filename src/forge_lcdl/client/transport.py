"""HTTP on the background loop, with a wall-clock deadline."""

import asyncio
import io
import os
import ssl
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from yarl import URL

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.loop import background_loop
from forge_lcdl._util.secrets import secret_url
from forge_lcdl.client.forwarding import Outgoing
from forge_lcdl.core.exchange import MAX_BODY_BYTES, AppRequest, HttpResponse
from forge_lcdl.env import original, original_no_proxy

_LONGEST_HEADER = 2**18
_LARGE_BODY = 2**19  # aiohttp warns of a large body unless it is given as a file.
_BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class TransportError(Exception):
    """Says why there is no whole response. `was_sent` is False if the request never got to the server."""

    def __init__(self, kind: str, message: str, *, was_sent: bool = True) -> None:
        super().__init__(message)
        self.was_sent = was_sent
        self.kind = kind


class Route(NamedTuple):
    """The way to a host: through which proxy, and trusting which certificates."""

    proxy: str | None
    tls: ssl.SSLContext | bool

    async def request(
        self, sent: Outgoing, deadline: Callable[[], float], on_piece: Callable[[HttpResponse], bool] | None = None
    ) -> HttpResponse:
        """Make one request. Raises TransportError.

        `deadline` gives the seconds that are left, and is asked again after each piece of the response. `on_piece`
        sees the headers and then each piece, and returns True to read no further.
        """
        seconds = deadline()
        try:
            async with asyncio.timeout(seconds) as timer, self._sending(sent) as response:
                headers = {name.lower(): "\n".join(response.headers.getall(name)) for name in response.headers}
                head = HttpResponse(response.status, headers, b"")
                if on_piece:
                    on_piece(head)
                data = bytearray()
                async for chunk in response.content.iter_any():
                    data += chunk
                    if len(data) > MAX_BODY_BYTES:
                        raise TransportError("reply_too_large", "the reply is over the limit of 256 MiB")
                    if on_piece and on_piece(head._replace(body=chunk)):
                        break
                    timer.reschedule(asyncio.get_running_loop().time() + deadline())
                return head._replace(body=bytes(data))
        except TimeoutError:
            raise TransportError("request_timeout", f"no complete reply within {seconds:.3g} s") from None
        except aiohttp.ClientConnectorCertificateError as error:
            raise TransportError(
                "bad_certificate", f"{error.certificate_error}; name its CA in SSL_CERT_FILE", was_sent=False
            ) from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            never_sent = (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError, ValueError)
            message = str(error) or type(error).__name__
            raise TransportError("unreachable", message, was_sent=not isinstance(error, never_sent)) from None

    def _sending(self, sent: Outgoing) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        return _session(asyncio.get_running_loop()).request(
            sent.method,
            URL(str(sent.url), encoded=sent.url.isascii()),  # A signature covers the URL as it is spelled.
            data=io.BytesIO(sent.body) if len(sent.body) > _LARGE_BODY else sent.body or None,
            headers=sent.headers,
            skip_auto_headers=("Accept", "Content-Type", "User-Agent"),
            proxy=self.proxy and str(self.proxy),
            ssl=self.tls,
            allow_redirects=False,
        )


def route_to(url: str, app: AppRequest | None = None) -> Route:
    """Find the way that the app's own client would have taken, or else the environment's. Raises SetupError."""
    proxy = _checked(app.proxy, "the app's client") if app else _proxy_for(url)
    if urlsplit(url).scheme != "https":
        return Route(proxy, True)
    names = ("SSL_CERT_FILE", "SSL_CERT_DIR", *_BUNDLE_VARIABLES)
    return Route(proxy, (app and app.tls) or _trusted_certificates(tuple(map(os.environ.get, names))))


class _OwnConnector(aiohttp.TCPConnector):
    is_forge_lcdls_own = True  # The hook in aiohttp looks for this, and leaves our requests alone.


@cache
def _session(loop: asyncio.AbstractEventLoop) -> aiohttp.ClientSession:
    session = aiohttp.ClientSession(
        connector=_OwnConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None),
        max_line_size=_LONGEST_HEADER,
        max_field_size=_LONGEST_HEADER,
    )
    background_loop().at_exit(session.close)
    return session


def _proxy_for(url: str) -> str | None:
    # aiohttp's trust_env would also read .netrc, whose login would clash with the key.
    parts = urlsplit(url)
    if _bypasses_proxy(parts.netloc):
        return None
    proxies = getproxies()
    name = f"{parts.scheme}_proxy" if proxies.get(parts.scheme) else "all_proxy"
    return _checked(proxies.get(parts.scheme) or proxies.get("all"), name)


def _checked(proxy: str | None, source: str) -> str | None:
    if not proxy:
        return None
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    scheme = proxy.partition("://")[0].lower()
    if scheme not in ("http", "https"):
        raise SetupError(
            f"{source} names a {scheme} proxy, but only http:// and https:// proxies are supported: "
            "name one of those in https_proxy, or add the host to no_proxy"
        )
    return secret_url(proxy)


def _bypasses_proxy(host: str) -> bool:
    if original("no_proxy") != os.environ.get("no_proxy"):  # We have added our server there, for the app's sake only.
        return bool(proxy_bypass_environment(host, {"no": original_no_proxy()}))
    return bool(proxy_bypass(host))


@cache
def _trusted_certificates(variables: object) -> ssl.SSLContext:
    """Load the certificates once for each state of the variables that name them."""
    context = ssl.create_default_context()  # This reads SSL_CERT_FILE and SSL_CERT_DIR.
    for name in _BUNDLE_VARIABLES:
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
