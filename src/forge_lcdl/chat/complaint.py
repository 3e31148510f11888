"""What an error says, once it is unwrapped and told apart from what we sent. Nothing here depends on one API."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

_DEEPEST = 5
_LONGEST = 8000
# A word is taken for a quotation when this much of the text beside it is ours too.
_NEIGHBOURS = 14


class Complaint:
    """An error, with every error that proxies nested in it.

    Attributes:
        labels: Their codes and types in lower case, the innermost first.
        message: Their messages, the outermost first. Secrets are not yet masked.
        param: The field that is blamed, if any.
    """

    def __init__(self, error: Mapping[str, Any], sent: Mapping[str, Any]) -> None:
        layers = _unwrap(error)
        self.labels: list[str] = []
        self.param = ""
        messages: list[str] = []
        for layer in reversed(layers):
            self.labels += [str(layer[key]).lower() for key in ("code", "type", "status") if layer.get(key)]
            self.param = self.param or str(layer.get("param") or "")
        for layer in layers:
            message = _as_text(layer.get("message") or "")
            if message and not any(message in earlier for earlier in messages):
                messages.append(message)
        self.message = ": ".join(messages) or _as_text(error)
        self._words = _plain(self.message[:_LONGEST])
        self._ours = {_plain(text) for text in _our_texts(sent)} - {""}
        self._request = _plain(json.dumps(sent, ensure_ascii=False))

    def says(self, pattern: str) -> re.Match[str] | None:
        """The first match in the message that is the gateway's own wording, and not ours quoted back."""
        for match in re.finditer(pattern, self._words):
            if not self._is_quoted(match):
                return match
        return None

    def mentions(self, pattern: str) -> bool:
        """Whether the pattern is in a code, a type, the blamed field or the gateway's own wording."""
        fields = " ".join([*self.labels, self.param.lower()])
        return bool(re.search(pattern, fields) or self.says(pattern))

    def _is_quoted(self, match: re.Match[str]) -> bool:
        start, end = match.span()
        for text in self._ours:
            # Only a copy that covers the whole match fits between these ends.
            if text in self._words[max(end - len(text), 0) : start + len(text)]:
                return True
        # A long text is often quoted only in part.
        length = end - start + _NEIGHBOURS
        for first in range(max(start - _NEIGHBOURS, 0), start + 1):
            passage = self._words[first : first + length]
            if len(passage) == length and passage in self._request:
                return True
        return False


def _unwrap(error: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    layers = [error]
    while len(layers) < _DEEPEST:
        outer = layers[-1]
        metadata = outer.get("metadata")
        raw = metadata.get("raw") if isinstance(metadata, dict) else None
        inner = raw or outer.get("provider_specific_fields") or outer.get("innererror") or outer.get("error")
        if not inner:
            break
        layers.append(_as_error(inner))
    return layers


def _as_error(value: Any) -> Mapping[str, Any]:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, list) and value:
        value = value[0]
    if isinstance(value, dict):
        return {"message": value.get("detail"), **value}
    return {"message": value}


def _as_text(message: Any) -> str:
    return message if isinstance(message, str) else json.dumps(message, ensure_ascii=False)


def _plain(text: str) -> str:
    """Text without the case, quotes and escapes that change when it is echoed."""
    spaced = re.sub(r"\\+[nrt]", " ", text).lower()
    return " ".join(re.sub(r"[\\\"'`]", "", spaced).split())


def _our_texts(value: Any) -> Iterator[str]:
    """The names and texts in a request that we or the user chose. The API's own vocabulary is left out."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _our_texts(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key in ("properties", "$defs") and isinstance(item, dict):
                yield from map(str, item)
            if key not in ("type", "role") or isinstance(item, dict):
                yield from _our_texts(item)
