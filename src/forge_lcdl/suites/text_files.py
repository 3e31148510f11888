"""Opening a text file however it was saved."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from forge_lcdl._errors import SetupError
from forge_lcdl._files import shown

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_UTF8_LETTER = re.compile(rb"[\xc2-\xc5\xce-\xd1][\x80-\xbf]|[\xe2-\xe9][\x80-\xbf]{2}|\xf0[\x80-\xbf]{3}")


def check_size(path: Path, limit: int, limit_in_words: str) -> int:
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise SetupError(f"{shown(path)}: it is not a file")
        path.open("rb").close()
    except OSError as error:
        raise SetupError(f"{shown(path)}: cannot read it: {error.strerror}") from None
    if size > limit:
        raise SetupError(f"{shown(path)}: it is over the limit of {limit_in_words}")
    return size


def open_text(path: Path, encoding: str) -> TextIO:
    """Every kind of line end is read as a newline."""
    return path.open(encoding=encoding)


def detect_encoding(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(4096)
    declared = next((name for mark, name in _MARKS if start.startswith(mark)), None)
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if not declared and abs(even - odd) > len(start) / 8:
        declared = "utf-16-be" if even > odd else "utf-16-le"
    if not declared and (even or odd):
        raise SetupError(f"{shown(path)}: it is not a text file")
    if (line := _first_bad_line(path, declared or "utf-8")) is None:
        return declared or "utf-8"
    # Reading a file that is partly UTF-8 as Windows-1252 would garble that part without a word.
    if declared or any(map(_UTF8_LETTER.search, _chunks(path))) or _first_bad_line(path, "cp1252"):
        raise SetupError(f"{shown(path)}:{line}: the text is damaged or in mixed encodings; save the file as UTF-8")
    return "cp1252"


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            yield chunk


def _first_bad_line(path: Path, encoding: str) -> int | None:
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    try:
        for chunk in _chunks(path):
            line += decoder.decode(chunk).count("\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + error.object[: error.start].count(b"\n")
    return None
