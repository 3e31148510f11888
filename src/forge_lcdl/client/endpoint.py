"""Where a model is called and with which headers, from its settings and the environment."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit, urlunsplit

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.secrets import Redactor, Secret, public_url, secret_url
from forge_lcdl._util.text import quote
from forge_lcdl._version import __version__
from forge_lcdl.core.settings import ModelSettings
from forge_lcdl.env import LlmEnvProfile, variable

_SEE_DOCS = "forge-lcdl's docs/reference/live-runs.md has more, and docs/BENCHMARKS.md a first run to try."
_EXAMPLE_URL = "https://api.openai.com/v1"


class NoGatewayError(SetupError):
    """Neither a model's settings nor the environment say where it is served."""


@dataclass(frozen=True)
class Endpoint:
    """A server that we call. If it `is_apps_own`, the app's request says all the rest."""

    base_url: str
    timeout: float
    key: str = field(default="", repr=False)
    key_header: str | None = None
    login: Mapping[str, str] = field(default_factory=dict, repr=False)
    own_headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    is_apps_own: bool = False

    def headers(self, usual_key_header: str = "Authorization", apps: Mapping[str, str] = {}) -> dict[str, str]:
        """Give a request's headers. The key goes where the settings say, or else where the API usually has it."""
        headers = {"Content-Type": "application/json", "User-Agent": f"forge-lcdl/{__version__}", **self.login}
        headers |= {name.title(): value for name, value in apps.items()}
        if self.key:
            name = (self.key_header or usual_key_header).title()
            headers[name] = Secret(f"Bearer {self.key}") if name == "Authorization" else self.key
        return {**headers, **self.own_headers}

    def url(self, resource: str, query: str = "") -> str:
        parts = urlsplit(self.base_url)
        path = re.sub("/+", "/", parts.path).rstrip("/").removesuffix("/chat/completions")
        host = parts.netloc.rpartition("@")[2]
        query = "&".join(filter(None, (parts.query, query)))
        return secret_url(urlunsplit((parts.scheme, host, f"{path}/{resource}", query, "")))


def protect_profile(profile: LlmEnvProfile, redactor: Redactor) -> None:
    redactor.protect(profile.api_key)
    redactor.protect_url(profile.base_url)


def endpoint_for(settings: ModelSettings, default: LlmEnvProfile, redactor: Redactor, *, needs_key: bool) -> Endpoint:
    """Find a model's gateway. `needs_key` says that the default gateway must have a key. Raises SetupError."""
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
        if not settings.api_key_env and variable("OPENAI_API_KEY"):
            advice.append("OPENAI_API_KEY is not sent there, as it belongs to another server.")
    if missing:
        problem = f"a live run needs {' and '.join(missing)} in the environment."
        raise (SetupError if profile.base_url else NoGatewayError)(" ".join([problem, *advice, _SEE_DOCS]))
    _check_url(profile.base_url, url_name)
    _check_header(profile.api_key, key_name)
    for name, value in settings.headers.items():
        redactor.protect_unless_said(value)
        _check_header(value, f"the header {name.title()}")
    own_headers = {name.title(): Secret(value) for name, value in settings.headers.items()}
    login = _login_in(profile.base_url, redactor)
    return Endpoint(profile.base_url, profile.timeout_sec, profile.api_key, settings.api_key_header, login, own_headers)


def _login_in(url: str, redactor: Redactor) -> dict[str, str]:
    parts = urlsplit(url)
    if not parts.username:
        return {}
    login = unquote(f"{parts.username}:{parts.password or ''}")
    encoded = base64.b64encode(login.encode()).decode()
    redactor.protect(login)
    redactor.protect(encoded)
    return {"Authorization": Secret(f"Basic {encoded}")}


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
