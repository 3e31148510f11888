"""Masking what a gateway sent, before anything is saved. A secret may hide behind JSON's escapes."""

import math
import re
from typing import Any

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
