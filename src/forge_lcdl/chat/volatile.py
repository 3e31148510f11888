"""What changes from run to run: it is sent, but ignored in finding a reply."""

import re
from collections.abc import Sequence
from typing import Any

from forge_lcdl.chat.call import Call

_STAND_IN = "<volatile>"  # it is hashed into recordings, so it must not change


def steady(call: Call) -> Call:
    """The call as it is counted and found in a recording."""
    if call.app and "prompt_cache_key" in call.options:  # some SDKs draw a new one for each run
        call = call._replace(
            options={name: value for name, value in call.options.items() if name != "prompt_cache_key"}
        )
    patterns = call.caller.scope.volatile
    if not patterns:
        return call
    return call._replace(messages=_without(patterns, call.messages), options=_without(patterns, dict(call.options)))


def _without(patterns: Sequence[str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without(patterns, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without(patterns, item) for item in value]
    if isinstance(value, str):
        for pattern in patterns:
            value = re.sub(pattern, _stand_in, value)
    return value


def _stand_in(match: re.Match[str]) -> str:
    return _STAND_IN if match[0] else ""
