"""The variables that we set while we intercept: stand-ins for keys, the SDKs' URLs, and those for subprocesses."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from forge_lcdl.env import REPLACED, original, original_no_proxy
from forge_lcdl.intercept.hooks.detour import HOST

STAND_IN = "lcdl-stand-in"
_GATEWAY_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY")
_OTHER_KEYS = (
    "AZURE_OPENAI_API_KEY",
    "GEMINI_API_KEY",
    "CO_API_KEY",
    "GROQ_API_KEY",
    "MISTRAL_API_KEY",
    "OPENROUTER_API_KEY",
)
_AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_OTHER_AWS_SOURCES = ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_BEARER_TOKEN_BEDROCK", "AWS_WEB_IDENTITY_TOKEN_FILE")


def stand_ins(further_names: Sequence[str]) -> dict[str, str]:
    """Give a stand-in for each key that is not set, so that a client can be built offline."""
    names = [*_GATEWAY_KEYS, *_OTHER_KEYS, *further_names]
    if os.environ.get("GOOGLE_API_KEY") or os.environ.get("GOOGLE_GENAI_USE_VERTEXAI"):
        names.remove("GEMINI_API_KEY")  # Google's SDK would warn of two keys, or drop its project for this one.
    if os.environ.get("AZURE_OPENAI_AD_TOKEN"):
        names.remove("AZURE_OPENAI_API_KEY")
    if not _has_aws_credentials():
        names += _AWS_KEYS
    # Without credentials, boto3 would ask a cloud's metadata service for some.
    return {**_for_unset(names), "AWS_EC2_METADATA_DISABLED": "true"}


def _for_unset(entries: Sequence[str]) -> dict[str, str]:
    """Give the unset variables their values. An entry is a name, or NAME=VALUE for a setting that needs a type."""
    named = [entry.partition("=") for entry in entries]
    return {name: value or STAND_IN for name, _, value in named if not os.environ.get(name)}


def _has_aws_credentials() -> bool:
    """Look for credentials that a stand-in would hide. The app may need them for other services than models."""
    if any(os.environ.get(name) for name in (*_AWS_KEYS, *_OTHER_AWS_SOURCES)):
        return True
    files = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
    paths = [Path(os.environ.get(name) or default).expanduser() for name, default in files.items()]
    signs = (b"aws_access_key_id", b"credential_process", b"role_arn", b"sso_", b"login_session")
    texts = [path.read_bytes().lower() for path in paths if os.access(path, os.R_OK) and path.is_file()]
    return any(sign in text for text in texts for sign in signs)


def sdk_urls(url: str) -> dict[str, str]:
    """Give the variables that point the OpenAI and Anthropic SDKs at `url`, in any language."""
    hosts = original_no_proxy()
    no_proxy = hosts if hosts == "*" else f"{hosts},{HOST}".lstrip(",")  # A star counts only when it stands alone.
    return {
        **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{url}/v1"),
        **dict.fromkeys(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"), url),
        **dict.fromkeys(("no_proxy", "NO_PROXY"), no_proxy),
        **_for_unset(_GATEWAY_KEYS),
    }


@contextmanager
def variables_set(values: Mapping[str, str]) -> Iterator[None]:
    """Set these variables for the block. `env.original` still gives the user's own values."""
    inherited = json.loads(original(REPLACED) or "{}")  # This raises SetupError if the record is spoilt.
    record = json.dumps({**inherited, **{name: [value, original(name)] for name, value in values.items()}})
    changes = {REPLACED: record, **values}
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        # The record goes last, since another thread may be reading a key.
        for name, value in reversed(before.items()):
            if os.environ.get(name) != changes[name]:
                continue  # The user's code has set it since.
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
