"""An app's ways of sending a request, one for each HTTP library. Each gives the status, the headers and the body."""

import asyncio
import json
import ssl
import urllib.error
import urllib.request
from functools import cache, partial
from typing import NamedTuple

import aiohttp
import httpcore2  # noqa: F401 (httpx2 would import it during a test, and pytester would then forget it)
import httpx
import httpx2
import requests
import urllib3

from shapes import ASK
from support import in_case

FILE = "replies.jsonl"
JSON = {"content-type": "application/json"}


class Got(NamedTuple):
    status: int
    headers: object
    body: bytes


@cache
def trusting(ca):
    """Trust only this file's CA, which spares each client the loading of all the usual ones."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca:
        context.load_verify_locations(ca)
    return context


def _httpx(library, url, data, headers, timeout, ca, proxy):
    with library.Client(verify=trusting(ca), proxy=proxy, timeout=timeout) as client:
        response = client.post(url, content=data, headers=headers)
    return response.status_code, response.headers, response.content


async def _async_httpx(library, url, data, headers, timeout, ca, proxy):
    async with library.AsyncClient(verify=trusting(ca), proxy=proxy, timeout=timeout) as client:
        response = await client.post(url, content=data, headers=headers)
    return response.status_code, response.headers, response.content


async def _aiohttp(url, data, headers, timeout, ca, proxy):
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_read=timeout)) as session,
        session.post(url, data=data, headers=headers, ssl=trusting(ca), proxy=proxy) as response,
    ):
        return response.status, response.headers, await response.read()


def _requests(url, data, headers, timeout, ca, proxy):
    with requests.Session() as session:
        session.trust_env = False
        proxies = proxy and {"http": proxy}
        response = session.post(url, data, headers=headers, timeout=timeout, verify=ca or True, proxies=proxies)
    return response.status_code, response.headers, response.content


def _urllib3(url, data, headers, timeout, ca, proxy):
    with urllib3.ProxyManager(proxy) if proxy else urllib3.PoolManager(ca_certs=ca) as pools:
        response = pools.request("POST", url, body=data, headers=headers, timeout=timeout, retries=False)
    return response.status, response.headers, response.data


def _urllib(url, data, headers, timeout, ca, proxy):
    proxies = urllib.request.ProxyHandler({"http": proxy} if proxy else {})
    opener = urllib.request.build_opener(proxies, urllib.request.HTTPSHandler(context=trusting(ca)))
    try:
        response = opener.open(urllib.request.Request(url, data, headers), timeout=timeout)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.headers, response.read()


LIBRARIES = {
    "httpx": partial(_httpx, httpx),
    "httpx2": partial(_httpx, httpx2),
    "async httpx": partial(_async_httpx, httpx),
    "async httpx2": partial(_async_httpx, httpx2),
    "aiohttp": _aiohttp,
    "requests": _requests,
    "urllib3": _urllib3,
    "urllib": _urllib,
}
TIMEOUTS = (
    TimeoutError,
    httpx.TimeoutException,
    httpx2.TimeoutException,
    requests.Timeout,
    urllib3.exceptions.TimeoutError,
)


def post(url, body=ASK, headers=None, library="httpx", timeout=20, ca=None, proxy=None):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    got = LIBRARIES[library](url, data, JSON | (headers or {}), timeout, ca, proxy)
    return Got(*(asyncio.run(got) if asyncio.iscoroutine(got) else got))


def recorded(work, **options):
    """Run `work()` as a target, live and with no flag."""
    return replayed(work, live=True, **options)


def replayed(work, **options):
    return in_case(lambda chat: work(), has_chat=False, recording=FILE, **options)
