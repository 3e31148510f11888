"""Masking what a gateway sent, before anything is saved. A secret may hide behind JSON's escapes."""

import re

from forge_lcdl._json import dumps
from forge_lcdl._secrets import Redactor
from forge_lcdl._text import encodable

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


def _unescaped(escape: re.Match[str]) -> str:
    if not escape[1]:
        return "/"
    letter = chr(int(escape[1], 16))
    if not letter.isprintable():
        return escape[0]
    return dumps(letter)[1:-1]
