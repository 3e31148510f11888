"""The default gateway, as the environment describes it."""

import json
import math
import os
from dataclasses import dataclass
from urllib.parse import urlsplit

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.secrets import Secret, secret_url
from forge_lcdl._util.text import quote

__all__ = ["LlmEnvProfile", "read_certificator_profile", "read_taxonomy_profile"]

DEFAULT_TIMEOUT_SEC = 120.0
# What the loopback server has put in the environment, as JSON: name -> [the stand-in, the user's value or null].
REPLACED = "FORGE_LCDL_REPLACED"


@dataclass(frozen=True)
class LlmEnvProfile:
    """Where a model is served, for `run_task(profile=...)` and the `lcdl_profile` fixture.

    What is not set is empty. `timeout_sec` is the deadline of one request. The repr shows no key, password or query.
    """

    base_url: str = ""
    api_key: str = ""
    model: str = ""
    timeout_sec: float = DEFAULT_TIMEOUT_SEC
    kind: str = "certificator"

    def __post_init__(self) -> None:
        object.__setattr__(self, "base_url", secret_url(self.base_url))
        object.__setattr__(self, "api_key", Secret(self.api_key))


def read_certificator_profile() -> LlmEnvProfile:
    """Read LLM_BASE_URL, LLM_API_KEY (else OPENAI_API_KEY), LLM_MODEL and LLM_TIMEOUT_SEC."""
    return _read("certificator")


def read_taxonomy_profile() -> LlmEnvProfile:
    """Read the same variables as `read_certificator_profile`, into a profile whose `kind` is "taxonomy"."""
    return _read("taxonomy")


def _read(kind: str) -> LlmEnvProfile:
    timeout = _timeout()
    return LlmEnvProfile(
        base_url=variable("LLM_BASE_URL"),
        api_key=variable("LLM_API_KEY") or _openai_key_for(variable("LLM_BASE_URL")),
        model=variable("LLM_MODEL"),
        timeout_sec=timeout,
        kind=kind,
    )


def _openai_key_for(url: str) -> str:
    """Give OPENAI_API_KEY, unless it is known to be the key of another server than this one."""
    key, its_url = variable("OPENAI_API_KEY"), variable("OPENAI_BASE_URL")
    if not url:
        return key
    host, port = _server_of(url)
    if its_url and _server_of(its_url) != (host, port):
        return ""
    return "" if key.startswith(("sk-proj-", "sk-svcacct-")) and not host.endswith(".openai.com") else key


def _server_of(url: str) -> tuple[str, int]:
    try:
        parts = urlsplit(url)
        return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return "", 0


def variable(name: str) -> str:
    """The user's value of a variable, without surrounding space. It is empty if the variable is not set."""
    return (original(name) or "").strip()


def original(name: str) -> str | None:
    """The value of a variable, or what the user had there if it holds a stand-in of the loopback server's."""
    value = os.environ.get(name)
    if value is None or REPLACED not in os.environ:
        return value
    try:
        stand_in, theirs = json.loads(os.environ[REPLACED]).get(name, (None, None))
    except (AttributeError, TypeError, ValueError):
        raise SetupError(f"{REPLACED} is for forge-lcdl's own use, and cannot be read: unset it") from None
    if value != stand_in:
        return value
    return None if theirs is None else str(theirs)


def original_no_proxy() -> str:
    """The hosts that the user exempts from a proxy. As in urllib, the lower-case name wins even if it is empty."""
    hosts = original("no_proxy")
    if hosts is None:
        hosts = original("NO_PROXY")
    return hosts or ""


def _timeout() -> float:
    text = variable("LLM_TIMEOUT_SEC")
    try:
        seconds = float(text or DEFAULT_TIMEOUT_SEC)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise SetupError(f"LLM_TIMEOUT_SEC must be a positive number of seconds, not {quote(text)}")
    return seconds
