"""Reading a text file however it was saved."""

import json
from collections.abc import Iterator
from pathlib import Path

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import display_path


def check_size(path: Path, limit: int, limit_in_words: str) -> int:
    """Return the file's size in bytes. Raises SetupError if it cannot be read, or is over the limit."""
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise SetupError(f"{display_path(path)}: it is not a file")
        path.open("rb").close()
    except OSError as error:
        raise SetupError(f"{display_path(path)}: cannot read it: {error.strerror}") from None
    if size > limit:
        raise SetupError(f"{display_path(path)}: it is over the limit of {limit_in_words}")
    return size


def read_text(path: Path) -> tuple[str, list[str]]:
    """The file's text, with every kind of line end as a newline, and a warning if its encoding was a guess."""
    return decode(path.read_bytes(), display_path(path))


def lines_of(text: str) -> Iterator[str]:
    """Not str.splitlines, which also breaks at form feeds and the like, and copies the whole text."""
    start = 0
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        yield text[start:end]
        start = end


def decode(data: bytes, name: str) -> tuple[str, list[str]]:
    """Like `read_text`, for the content of the file called `name`."""
    from bs4.dammit import UnicodeDammit  # slow to import

    decoded = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "cp1252"])
    text = decoded.unicode_markup
    assert text is not None  # its last resort replaces the bytes that it cannot read
    encoding = str(decoded.original_encoding)
    warnings = []
    if decoded.contains_replacement_characters:
        warnings.append(f"{name} has bytes that are not {encoding}, which were replaced; save it as UTF-8")
    elif not encoding.startswith(("utf-", "ascii")):
        warnings.append(f"{name} is not UTF-8, so it was read as {encoding}; if that garbles it, save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n"), warnings
