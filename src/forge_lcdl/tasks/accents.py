"""An accented letter may be one character, or a letter and a mark. People see no difference, so neither do we."""

import unicodedata


def composed(text: str) -> str:
    """The one form in which texts are compared."""
    return unicodedata.normalize("NFC", text)


def caseless(text: str) -> str:
    """Like `composed`, whatever the case."""
    return composed(unicodedata.normalize("NFD", text).casefold())
