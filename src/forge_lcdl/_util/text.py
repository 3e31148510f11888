"""Shorten, quote and compare the text that users and models wrote."""

import json
import re
import unicodedata
from collections.abc import Iterable

CUT_MARK = "…[cut]"
# Control characters, line separators, direction overrides and lone surrogates can all fool or break a terminal.
_UNPRINTABLE = "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"


def encodable(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot hold."""
    if text.isascii():
        return text
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def first_bytes(text: str, limit: int) -> str:
    """Return the longest start of `text` that fits in `limit` bytes of UTF-8."""
    return encodable(text[:limit]).encode()[:limit].decode(errors="ignore")


def clip_bytes(text: str, limit: int) -> str:
    """Bound `text` to `limit` bytes of UTF-8, marking it if it was cut."""
    kept = first_bytes(text, limit)
    if len(kept) == len(text):
        return kept
    room = limit - len(CUT_MARK.encode())
    return first_bytes(kept, room) + CUT_MARK


def clip_middle(text: str, limit: int) -> str:
    """Bound `text` to about `limit` characters, keeping its end, where a model that reasons gives its answer."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n{CUT_MARK}…\n{text[-limit // 2 :]}"


def one_line(text: str, limit: int = 240) -> str:
    """Make one printable line of at most `limit` characters, escaping what a terminal would obey."""
    line = text[: limit + 1]
    if not line.isprintable():
        line = re.sub(_UNPRINTABLE, lambda found: ascii(found.group())[1:-1], line)
    if len(line) <= limit:
        return line
    return line[: limit - 1] + "…"


def quote(value: object, limit: int = 120) -> str:
    """Write a value as one short line of JSON, for a message."""
    return one_line(json.dumps(value, ensure_ascii=False, default=repr), limit)


def markdown_text(text: str, limit: int = 240) -> str:
    """Escape text into one line that Markdown shows as written, with no markup, link, mention or table cell."""
    line = one_line(text, limit).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # An underscore inside a word is no markup, so it stays as it is.
    line = re.sub(r"[\\`*\[\]|~$!#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)
    # A zero-width space keeps a mention or an address from becoming a link.
    return re.sub(r"(?i)(@|:(?=//)|www(?=\.))", r"\1&#8203;", line)


def listing(names: Iterable[object], most: int = 12) -> str:
    """Join the first `most` names with commas, and count the rest."""
    shown = [one_line(str(name), 80) for name in names]
    text = ", ".join(shown[:most])
    if len(shown) > most:
        text += f" and {len(shown) - most:,} more"
    return text


def suggestion(name: str, known: Iterable[str]) -> str:
    """Word the end of a message about an unknown name: suggest the nearest known one, or else list them."""
    from difflib import get_close_matches

    names = {candidate.casefold(): candidate for candidate in known}
    if not names:
        return ""
    nearest = get_close_matches(name[:200].casefold(), names, n=1)
    if nearest:
        return f"; did you mean {quote(names[nearest[0]])}?"
    return f" (known: {listing(names.values(), 20)})"


def plural(number: int, noun: str) -> str:
    """Write a count with its noun, such as "1 case" or "2,000 cases"."""
    if number == 1:
        return f"{number:,} {noun}"
    return f"{number:,} {noun}s"


def composed(text: str) -> str:
    """Normalise text to NFC, so that the two encodings of an accent compare equal."""
    return unicodedata.normalize("NFC", text)


def caseless(text: str) -> str:
    """Normalise text as `composed` does, and fold its case."""
    return composed(unicodedata.normalize("NFD", text).casefold())
