"""Parse strict JSON, and write one canonical form for comparing and hashing values."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from forge_lcdl._util.text import quote

MAX_DEPTH = 100
TOO_DEEP = f"nested more than {MAX_DEPTH} deep, which is the limit"
KeyPath = tuple[str | int, ...]
# This stands for a value that is not there, which is not the same as null.
MISSING: Any = ...

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]|[\ud800-\udfff]")


class NotStrictError(ValueError):
    """Refuse JSON that Python would read but that has no single meaning, such as a repeated key."""


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise NotStrictError(f"the key {quote(key)} is repeated")
            seen.add(key)
    return result


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise NotStrictError(f"{text[:20]} is not a JSON number")
    return number


_DECODER = json.JSONDecoder(object_pairs_hook=_unique, parse_constant=_finite, parse_float=_finite)
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"))
# `dumps` writes a value on one line, with its keys in their own order and its letters unescaped.
dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def loads(text: str, *, allows_half_pairs: bool = False) -> Any:
    """Parse strict JSON: no NaN, repeated key, lone surrogate or deep nesting. Raises ValueError."""
    text = text.rstrip()
    start = len(text) - len(text.lstrip())
    value, end = loads_at(text, start, allows_half_pairs=allows_half_pairs)
    if end < len(text):
        extra = text[end:].lstrip()
        raise json.JSONDecodeError("Extra data", text, len(text) - len(extra))
    return value


def loads_at(text: str, start: int, *, allows_half_pairs: bool = False) -> tuple[Any, int]:
    """Parse the strict JSON value that starts at `start`; also return where it ends."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except RecursionError:
        raise NotStrictError(TOO_DEEP) from None
    # Each level takes two brackets, so a short value need not be measured.
    if end - start > 2 * MAX_DEPTH and _depth(value) > MAX_DEPTH:
        raise NotStrictError(TOO_DEEP)
    if not allows_half_pairs and _SURROGATE_ESCAPE.search(text, start, end):
        try:
            dumps(value).encode()
        except UnicodeEncodeError:
            raise NotStrictError("a string holds half of a surrogate pair") from None
    return value, end


def _depth(value: Any) -> int:
    """Count the lists and objects that enclose the innermost part of `value`, which is 0 for a scalar."""
    levels = 0
    values = [value]
    while True:
        containers = [item for item in values if isinstance(item, dict | list)]
        if not containers:
            return levels
        levels += 1
        values = []
        for container in containers:
            if isinstance(container, dict):
                values.extend(container.values())
            else:
                values.extend(container)


def is_number(value: object) -> bool:
    """Return whether JSON would call this a number. Python counts a bool as an int, and JSON does not."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def canonical(value: Any) -> str:
    """Write JSON that is equal for equal values: the order of keys doesn't count, and 40.0 is 40."""
    text = _CANONICAL.encode(value)
    may_hold_whole_float = ".0" in text or "e+" in text
    if may_hold_whole_float:
        return _CANONICAL.encode(_whole_numbers(value))
    return text


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_whole_numbers(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def digest(value: Any, length: int = 16) -> str:
    """Hash a value's canonical form to `length` hex digits. Files store the result, so it must never change."""
    return digest_of_canonical(canonical(value), length)


def digest_of_canonical(text: str, length: int = 16) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def path_text(path: Iterable[str | int]) -> str:
    """Write a path such as ("items", 0, "price") as items[0].price."""
    text = ""
    for part in path:
        if isinstance(part, int):
            text += f"[{part}]"
        else:
            text += f".{part}"
    return text.removeprefix(".")


def lenient_loads(text: str | bytes) -> Any:
    """Parse what a server sent, as its clients would. Return None if it is not JSON, and None for a NaN within it."""
    if isinstance(text, bytes):
        text = text.decode("utf-8-sig", "replace")
    try:
        return _LENIENT.decode(text)
    except (ValueError, RecursionError):
        return None


_LENIENT = json.JSONDecoder(parse_constant=lambda name: None)


def map_texts(value: Any, change: Callable[[str], str], *, keys: bool = False) -> Any:
    """Copy JSON data with each of its texts changed, and with `keys` each key too."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(key) if keys else key: map_texts(item, change, keys=keys) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [item if type(item) is float else map_texts(item, change, keys=keys) for item in value]
    return value


def texts_in(value: Any) -> Iterator[str]:
    """List every text in JSON data, without the keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
