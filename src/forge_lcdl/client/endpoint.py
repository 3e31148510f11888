"""Where a model is called and with which headers, from its settings and the environment."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import unquote, urlsplit, urlunsplit

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.secrets import Redactor, Secret, public_url, secret_url
from forge_lcdl._util.text import quote
from forge_lcdl._version import __version__
from forge_lcdl.core.exchange import AppRequest
from forge_lcdl.core.settings import ModelSettings
from forge_lcdl.env import LlmEnvProfile

_ANTHROPIC_VERSION = "2023-06-01"
_SEE_DOCS = "forge-lcdl's docs/BENCHMARKS.md has more."
_EXAMPLE_URL = "https://api.openai.com/v1"


@dataclass(frozen=True)
class Endpoint:
    base_url: str
    headers: Mapping[str, str] = field(repr=False)
    timeout: float
    messages_headers: Mapping[str, str] = field(repr=False)  # Anthropic's API takes the key in another header

    def headers_for(self, request: AppRequest) -> dict[str, str]:
        """Ours win over the app's."""
        theirs = {name.title(): value for name, value in request.headers.items()}
        if request.api == "messages":
            return {"Anthropic-Version": _ANTHROPIC_VERSION, **theirs, **self.messages_headers}
        return {**theirs, **self.headers}

    def url(self, resource: str) -> str:
        parts = urlsplit(self.base_url)
        path = re.sub("/+", "/", parts.path).rstrip("/").removesuffix("/chat/completions")
        host = parts.netloc.rpartition("@")[2]
        return secret_url(urlunsplit((parts.scheme, host, f"{path}/{resource}", parts.query, "")))


def protect_profile(profile: LlmEnvProfile, redactor: Redactor) -> None:
    redactor.protect(profile.api_key)
    redactor.protect_url(profile.base_url)


def endpoint_for(settings: ModelSettings, default: LlmEnvProfile, redactor: Redactor, *, needs_key: bool) -> Endpoint:
    """Raises SetupError. `needs_key` is whether the default gateway must have one."""
    profile = settings.applied_to(default)
    protect_profile(profile, redactor)
    url_name = "base_url" if settings.base_url else "LLM_BASE_URL"
    key_name = settings.api_key_env or "LLM_API_KEY"
    if settings.base_url or settings.api_key_env:
        needs_key = bool(settings.api_key_env)

    missing = []
    advice = []
    if not profile.base_url:
        missing.append(url_name)
        advice.append(f"The URL is that of an OpenAI-compatible gateway, such as {_EXAMPLE_URL}.")
    if needs_key and not profile.api_key:
        missing.append(key_name)
        advice.append("For a server that takes no key, set the key to `none`.")
    if missing:
        problem = f"a live run needs {' and '.join(missing)} in the environment."
        raise SetupError(" ".join([problem, *advice, _SEE_DOCS]))
    _check_url(profile.base_url, url_name)
    _check_header(profile.api_key, key_name)
    headers = _headers(settings, profile, redactor)
    for_messages = replace(settings, api_key_header=settings.api_key_header or "x-api-key")
    return Endpoint(profile.base_url, headers, profile.timeout_sec, _headers(for_messages, profile, redactor))


def _headers(settings: ModelSettings, profile: LlmEnvProfile, redactor: Redactor) -> dict[str, str]:
    headers = {"Content-Type": "application/json", "User-Agent": f"forge-lcdl/{__version__}"}
    url = urlsplit(profile.base_url)
    if url.username:
        login = unquote(f"{url.username}:{url.password or ''}")
        encoded = base64.b64encode(login.encode()).decode()
        redactor.protect(login)
        redactor.protect(encoded)
        headers["Authorization"] = Secret(f"Basic {encoded}")
    if profile.api_key:
        name = (settings.api_key_header or "Authorization").title()
        headers[name] = Secret(f"Bearer {profile.api_key}") if name == "Authorization" else profile.api_key
    for name, value in settings.headers.items():
        redactor.protect_unless_said(value)
        _check_header(value, f"the header {name.title()}")
        headers[name.title()] = Secret(value)
    return headers


def _check_header(value: str, name: str) -> None:
    if not (value.isascii() and value.isprintable()):
        raise SetupError(f"{name} holds a line break or another character that HTTP cannot carry")


def _check_url(url: str, name: str) -> None:
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_sound = False
    if is_sound and not re.search(r"\s", url):
        return
    # Where a URL is malformed, its password cannot be told from the rest.
    given = "" if "@" in url else f", not {quote(public_url(url))}"
    raise SetupError(f"{name} must be an http:// or https:// URL{given}. An example is {_EXAMPLE_URL}. {_SEE_DOCS}")
