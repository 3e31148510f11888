"""Keeps keys, passwords, queries and custom headers out of files and off screens."""

import json
import os
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from forge_lcdl._util.json import dumps, map_texts
from forge_lcdl._util.text import encodable

MASK = "[redacted]"
# Placeholder keys such as "none" or "ollama" are ordinary words, and masking them would change models' answers.
_SHORTEST_IN_ANSWERS = 8
_SHORTEST_IN_MESSAGES = 3
# This is longer than the prefixes that all of a provider's keys share.
_SHORTEST_PIECE = 12
_SHORTEST_VARIABLE = 16
_CREDENTIAL_FIELD = re.compile(
    r"authorization(_token)?|api_?key|(access|auth)_?token|password|client_secret", re.IGNORECASE
)


class Secret(str):
    """Text whose repr is masked, so that a traceback's locals don't show it."""

    __slots__ = ()

    def __repr__(self) -> str:
        return repr(MASK if self else "")


@lru_cache(maxsize=256)  # Every request has much the same headers.
def is_credential(name: str) -> bool:
    """Tell by its name whether a header or a query's parameter holds a credential."""
    return bool(
        re.search("auth|key|token|secret|cookie|password|signature|^sig$", name, re.IGNORECASE)
    ) and not re.search("idempotency|page|tokens", name, re.IGNORECASE)


def secret_variables() -> dict[str, str]:
    """Give the variables that are named like secrets. A short value, as in SORT_KEY=category, is no secret."""
    names = [name for name in list(os.environ) if name.upper().endswith(("KEY", "TOKEN", "SECRET", "PASSWORD"))]
    values = {name: os.environ.get(name, "").strip() for name in names}
    return {name: value for name, value in values.items() if len(value) >= _SHORTEST_VARIABLE or name == "LLM_API_KEY"}


def secret_url(url: str) -> str:
    """Make a URL a `Secret`, if it has a login or a query."""
    if "?" in url or "@" in url:
        return Secret(url)
    return url


def public_url(url: str) -> str:
    """Give a URL without its user, password and query."""
    without_query = re.split("[?#]", url)[0]
    return re.sub(r"(^|(?<=//))[^/]*@", "", without_query, count=1)


class Redactor:
    """The secrets of one run, and the means to mask them. It is falsy while it knows of none."""

    def __init__(self) -> None:
        # The longest come first, so that a secret that holds another is masked whole. Other threads read the
        # tuple, so it is replaced and never changed.
        self._secrets: tuple[str, ...] = ()
        self._perhaps_public: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def protect(self, value: str) -> None:
        """Mask this value from now on, in each spelling that a gateway or pytest might give it."""
        if not value or value in self._secrets:
            return
        escaped = json.dumps(value)[1:-1]
        spellings = {str(value), quote(value, safe=""), unquote(value), escaped, escaped.replace("/", r"\/")}
        spellings |= {dumps(value)[1:-1], repr(str(value))[1:-1]}
        # pytest's diff of two texts shows each line on its own.
        spellings |= {line.strip() for line in value.splitlines() if len(line.strip()) >= _SHORTEST_VARIABLE}
        secrets = {*self._secrets, *spellings} - {""}
        self._secrets = tuple(sorted(secrets, key=len, reverse=True))

    @property
    def secrets(self) -> tuple[str, ...]:
        return self._secrets

    def protect_environment(self) -> None:
        """Mask the variables that are named like secrets."""
        for value in secret_variables().values():
            self.protect(value)

    def protect_fields(self, value: Any, *, is_login: bool = False) -> None:
        """Mask the credentials in a request's options, such as the token of a tool that the provider is to call."""
        pairs = value.items() if isinstance(value, Mapping) else [("", item) for item in value]
        for name, item in pairs:
            if isinstance(item, Mapping | list):
                self.protect_fields(item, is_login=name in ("headers", "authentication"))
            elif isinstance(item, str) and (is_credential(name) if is_login else _CREDENTIAL_FIELD.fullmatch(name)):
                self.protect(_without_scheme(item))

    def protect_unless_said(self, value: str) -> None:
        """Mask a header's or a query's value, which may be a token, or just a word such as a team's name."""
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

    def protect_request(self, url: str, headers: Mapping[str, str]) -> None:
        """Mask the credentials in an app's request."""
        parts = urlsplit(url)
        self.protect(parts.password or "")
        for name, value in (*headers.items(), *parse_qsl(parts.query)):
            if is_credential(name):
                # An AWS signature is new each time and of no further use, but the key's id is a secret.
                aws_key = re.match(r"AWS4-\S+ Credential=([^/]+)", value)
                self.protect(aws_key[1] if aws_key else _without_scheme(value))

    def note_said(self, prompt: str) -> None:
        """Stop masking a word of the user's own prompt. It is no secret, and a mask could spoil a right answer."""
        said = {value for value in tuple(self._perhaps_public) if value in prompt}
        if said:
            self._perhaps_public -= said
            self._secrets = tuple(secret for secret in self._secrets if secret not in said)

    def text(self, text: str, mask: Callable[[str], str] | None = None) -> str:
        """Mask text that may be an answer. `mask` gives what to put in a secret's place, if not the usual word."""
        for secret in self._secrets:
            if len(secret) >= _SHORTEST_IN_ANSWERS and secret in text:
                text = text.replace(secret, mask(secret) if mask else MASK)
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
        """Mask every text in JSON data. `cut` masks each as an excerpt."""
        return map_texts(value, self.excerpt if cut else self.text, keys=True) if self._secrets else value

    def finds_any(self, text: str) -> bool:
        return self.text(text) != text

    def values(self, fields: Mapping[str, object]) -> dict[str, object]:
        """Copy these fields, with each value that holds a secret masked whole."""
        masked = dict(fields)
        for name, value in fields.items():
            if self.finds_any(str(value)):
                masked[name] = MASK
        return masked


def _without_scheme(credential: str) -> str:
    return re.sub(r"^(Bearer|Basic|Token) +", "", credential)


def _without_starts(text: str, secret: str, mask: str = MASK) -> str:
    kept = []
    while True:
        before, found, after = text.partition(secret[:_SHORTEST_PIECE])
        kept.append(before)
        if not found:
            return mask.join(kept)
        rest_of_secret = os.path.commonprefix([after, secret[_SHORTEST_PIECE:]])  # noqa: RUF071
        text = after[len(rest_of_secret) :]


# An escape has several backslashes where JSON was put inside JSON.
_ESCAPE = re.compile(r"(?<!\\)\\++(?:u([0-9a-fA-F]{4})|/)")


def masked_text(text: str, redactor: Redactor, mask: Callable[[str], str] | None = None) -> str:
    """Mask text that a gateway sent, so that it can be saved. Its escapes stay, unless they spell a secret."""
    text = redactor.text(encodable(text), mask)
    if not redactor or "\\" not in text:
        return text
    plain = _ESCAPE.sub(_unescaped, text)
    masked = redactor.text(plain, mask)
    return text if masked == plain else masked


def _unescaped(escape: re.Match[str]) -> str:
    if not escape[1]:
        return "/"
    letter = chr(int(escape[1], 16))
    if not letter.isprintable():
        return escape[0]
    return dumps(letter)[1:-1]
