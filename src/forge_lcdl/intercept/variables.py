"""Pointing the SDKs' variables at the loopback server, and back."""

import json
import os
from collections.abc import Mapping

from forge_lcdl.env import REPLACED, original, original_no_proxy

HOST = "127.0.0.1"


def point_at(port: int, key: str) -> dict[str, str | None]:
    """Set the variables, and return what they held, for `restore`."""
    stand_ins = _stand_ins(f"http://{HOST}:{port}", key)
    # `original` sees through the stand-ins that a parent process left, so the user's values are handed on.
    replaced = {name: [value, original(name)] for name, value in stand_ins.items()}
    changes = {REPLACED: json.dumps(replaced), **stand_ins}
    previous = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    return previous


def restore(previous: Mapping[str, str | None]) -> None:
    # The record of what was replaced goes last, since another thread may be reading a key.
    for name, value in reversed(list(previous.items())):
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _stand_ins(url: str, key: str) -> dict[str, str]:
    no_proxy = _with_loopback(original_no_proxy())
    return {
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_BASE": f"{url}/v1",
        "OPENAI_API_KEY": key,
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_BASE": url,
        "ANTHROPIC_API_URL": url,
        "ANTHROPIC_API_KEY": key,
        "no_proxy": no_proxy,
        "NO_PROXY": no_proxy,
    }


def _with_loopback(hosts: str) -> str:
    if not hosts:
        return HOST
    if hosts == "*":  # it means every host only when it stands alone
        return hosts
    return f"{hosts},{HOST}"
