"""Per-model settings from pyproject.toml, joined with the environment."""

import base64
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit, urlunsplit

from forge_lcdl._errors import Mistakes, SetupError
from forge_lcdl._files import shown
from forge_lcdl._schema import problems, shipped_schema
from forge_lcdl._secrets import protect, protect_unless_said, protect_url, public_url
from forge_lcdl._text import quote
from forge_lcdl._version import __version__
from forge_lcdl.env import LlmEnvProfile, variable
from forge_lcdl.types import Usage

_SEE_DOCS = "See docs/BENCHMARKS.md."


@dataclass(frozen=True)
class ModelSettings:
    model: str | None = None
    base_url: str | None = field(default=None, repr=False)
    api_key_env: str | None = None
    api_key_header: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    json_mode: str = "json_schema"
    params: Mapping[str, Any] = field(default_factory=dict)
    price: Mapping[str, float] | None = None

    def cost(self, usage: Usage | None) -> float | None:
        if not self.price or not usage or usage.prompt_tokens is None or usage.completion_tokens is None:
            return None
        return (usage.prompt_tokens * self.price["input"] + usage.completion_tokens * self.price["output"]) / 1e6


def read_model_settings(folder: Path) -> dict[str, ModelSettings]:
    """The models of the nearest pyproject.toml that has a [tool.lcdl] table."""
    for path in (parent / "pyproject.toml" for parent in (folder, *folder.parents)):
        try:
            table = tomllib.loads(path.read_text("utf-8-sig")).get("tool", {}).get("lcdl") if path.is_file() else None
        except (OSError, ValueError) as error:
            raise SetupError(f"{shown(path)}: {error}") from None
        if table is not None:
            mistakes = Mistakes()
            for problem in problems(shipped_schema("settings"), table):
                # The value is left out where it may be a secret.
                secret = {"headers", "base_url", "api_key_env"} & set(problem.path[2:])
                if secret and problem.rule:
                    problem = problem._replace(cause=problem.rule)
                mistakes.add(shown(path), f"tool.lcdl.{problem}")
            mistakes.raise_if_any()
            return {name: ModelSettings(**entry) for name, entry in table.get("models", {}).items()}
    return {}


@dataclass(frozen=True)
class Endpoint:
    """Where to call, and with which headers."""

    base_url: str
    headers: Mapping[str, str] = field(repr=False)
    timeout: float

    def url(self, resource: str) -> str:
        parts = urlsplit(self.base_url)
        path = re.sub("/+", "/", parts.path).rstrip("/").removesuffix("/chat/completions")
        host = parts.netloc.rpartition("@")[2]
        return protect_url(urlunsplit((parts.scheme, host, f"{path}/{resource}", parts.query, "")))


def profile_for(settings: ModelSettings, default: LlmEnvProfile) -> LlmEnvProfile:
    """A model that names its own gateway never gets the default key."""
    profile = replace(default, base_url=settings.base_url.strip(), api_key="") if settings.base_url else default
    return replace(profile, api_key=variable(settings.api_key_env)) if settings.api_key_env else profile


def endpoint_for(settings: ModelSettings, default: LlmEnvProfile, *, needs_key: bool) -> Endpoint:
    profile = profile_for(settings, default)
    url, url_name = profile.base_url, "base_url" if settings.base_url else "LLM_BASE_URL"
    key, key_name = profile.api_key, settings.api_key_env or (None if settings.base_url else "LLM_API_KEY")
    needs_key = bool(key_name) and (needs_key or bool(settings.api_key_env))
    if missing := [str(name) for name, lacks in ((url_name, not url), (key_name, needs_key and not key)) if lacks]:
        raise SetupError(f"a live run needs {' and '.join(missing)} in the environment. {_SEE_DOCS}")

    headers = {"Content-Type": "application/json", "User-Agent": f"forge-lcdl/{__version__}"}
    if login := _check_url(url, url_name):
        headers["Authorization"] = protect(f"Basic {protect(base64.b64encode(login.encode()).decode())}")
    if key:
        header = (settings.api_key_header or "Authorization").title()
        headers[header] = protect(f"Bearer {key}") if header == "Authorization" else key
    headers |= {name.title(): protect_unless_said(value) for name, value in settings.headers.items()}
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            culprit = key_name if key and key in value else f"the header {name}"
            raise SetupError(f"{culprit} holds a line break or another character that HTTP cannot carry")
    return Endpoint(profile.base_url, headers, profile.timeout_sec)


def _check_url(url: str, name: str) -> str | None:
    """Refuse a URL that cannot be called. Returns its `user:password`, if any."""
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound or re.search(r"\s", url):
        given = f", not {quote(public_url(url))}" if "@" not in url else ""
        raise SetupError(f"{name} must be an http:// or https:// URL{given}. {_SEE_DOCS}")
    return protect(unquote(f"{parts.username}:{parts.password or ''}")) if parts.username else None
