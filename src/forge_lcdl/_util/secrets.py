"""Keeps keys, passwords, queries and custom headers out of files and off screens."""

import json
import math
import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from forge_lcdl._util.json import dumps
from forge_lcdl._util.text import encodable

MASK = "[redacted]"
# Placeholder keys such as "none" or "ollama" are ordinary words, and masking them would change models' answers.
_SHORTEST_IN_ANSWERS = 8
_SHORTEST_IN_MESSAGES = 3
# Longer than the prefixes that all of a provider's keys share.
_SHORTEST_PIECE = 12


class Secret(str):
    """Text whose repr is masked, so that a traceback's locals don't show it."""

    __slots__ = ()

    def __repr__(self) -> str:
        return repr(MASK if self else "")


def secret_url(url: str) -> str:
    """A URL as a `Secret`, if it has a login or a query."""
    if "?" in url or "@" in url:
        return Secret(url)
    return url


def public_url(url: str) -> str:
    """A URL without its user, password and query."""
    without_query = re.split("[?#]", url)[0]
    return re.sub(r"(^|(?<=//))[^/]*@", "", without_query, count=1)


class Redactor:
    """The secrets of one run, and the means to mask them. It is falsy while it knows of none."""

    def __init__(self) -> None:
        # Longest first, so that a secret that holds another is masked whole. Replaced, never changed: threads read it.
        self._secrets: tuple[str, ...] = ()
        self._perhaps_public: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def protect(self, value: str) -> None:
        """Mask this value from now on, in each spelling that a gateway might echo."""
        escaped = json.dumps(value)[1:-1]
        spellings = {str(value), quote(value, safe=""), unquote(value), escaped, escaped.replace("/", r"\/")}
        secrets = {*self._secrets, *spellings} - {""}
        self._secrets = tuple(sorted(secrets, key=len, reverse=True))

    def protect_unless_said(self, value: str) -> None:
        """For a header's or a query's value, which may be a token, or just a word such as a team's name."""
        if value not in self._secrets:
            self._perhaps_public.add(value)
        self.protect(value)

    def protect_url(self, url: str) -> None:
        """Mask a URL's password and query."""
        try:
            parts = urlsplit(url)
        except ValueError:
            self.protect(url)
            return
        self.protect(parts.password or parts.username or "")
        self.protect(parts.query)
        for pair in parts.query.split("&"):
            name, _, value = pair.partition("=")
            if value and name != "api-version":  # Azure's is a date, which an answer may well hold
                self.protect_unless_said(value)

    def note_said(self, prompt: str) -> None:
        """A word of the user's own prompt is no secret, and masking it could turn a right answer into a wrong one."""
        said = {value for value in tuple(self._perhaps_public) if value in prompt}
        if said:
            self._perhaps_public -= said
            self._secrets = tuple(secret for secret in self._secrets if secret not in said)

    def text(self, text: str) -> str:
        """Mask text that may be an answer."""
        for secret in self._secrets:
            if len(secret) >= _SHORTEST_IN_ANSWERS and secret in text:
                text = text.replace(secret, MASK)
        return text

    def message(self, text: str) -> str:
        """Mask a gateway's error message. It is never scored, so short secrets go too."""
        text = self.text(text)
        for secret in self._secrets:
            if _SHORTEST_IN_MESSAGES <= len(secret) < _SHORTEST_IN_ANSWERS:
                text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", MASK, text)
        return text

    def excerpt(self, text: str) -> str:
        """Mask text that others may have cut, as pytest cuts a long value: a secret's start or end goes too."""
        text = self.text(text)
        for secret in self._secrets:
            if len(secret) > _SHORTEST_PIECE:
                text = _without_starts(text, secret)
            if len(secret) > _SHORTEST_PIECE and secret[-_SHORTEST_PIECE:] in text:
                text = _without_starts(text[::-1], secret[::-1], MASK[::-1])[::-1]
        return text

    def data(self, value: Any, *, cut: bool = False) -> Any:
        """JSON data with every text in it masked. `cut` masks it as an excerpt."""
        if not self._secrets:
            return value
        if isinstance(value, str):
            return self.excerpt(value) if cut else self.text(value)
        if isinstance(value, dict):
            return {self.data(key, cut=cut): self.data(item, cut=cut) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.data(item, cut=cut) for item in value]
        return value

    def finds_any(self, text: str) -> bool:
        return self.text(text) != text

    def values(self, fields: Mapping[str, object]) -> dict[str, object]:
        """These fields, with each value that holds a secret masked whole."""
        masked = dict(fields)
        for name, value in fields.items():
            if self.finds_any(str(value)):
                masked[name] = MASK
        return masked


def _without_starts(text: str, secret: str, mask: str = MASK) -> str:
    kept = []
    while True:
        before, found, after = text.partition(secret[:_SHORTEST_PIECE])
        kept.append(before)
        if not found:
            return mask.join(kept)
        rest_of_secret = os.path.commonprefix([after, secret[_SHORTEST_PIECE:]])  # noqa: RUF071
        text = after[len(rest_of_secret) :]


# Several backslashes, where JSON was put inside JSON.
_ESCAPE = re.compile(r"(?<!\\)\\++(?:u([0-9a-fA-F]{4})|/)")


def masked_text(text: str, redactor: Redactor) -> str:
    """Text that can be saved. Its escapes are left as they are, unless they spell a secret."""
    text = redactor.text(encodable(text))
    if not redactor or "\\" not in text:
        return text
    plain = _ESCAPE.sub(_unescaped, text)
    if redactor.finds_any(plain):
        return redactor.text(plain)
    return text


def masked_data(value: Any, redactor: Redactor) -> Any:
    """JSON data that can be saved: its texts are masked, and a number that JSON lacks is None."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str):
        return masked_text(value, redactor)
    if isinstance(value, list):
        return [masked_data(item, redactor) for item in value]
    if isinstance(value, dict):
        return {masked_text(key, redactor): masked_data(item, redactor) for key, item in value.items()}
    return value


def _unescaped(escape: re.Match[str]) -> str:
    if not escape[1]:
        return "/"
    letter = chr(int(escape[1], 16))
    if not letter.isprintable():
        return escape[0]
    return dumps(letter)[1:-1]
