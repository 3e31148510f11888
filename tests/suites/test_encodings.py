import codecs

import pytest

from forge_lcdl import SetupError
from forge_lcdl.suites.documents import read_text

from support import write

pytestmark = pytest.mark.usefixtures("project")
TEXT = "message,price\n“Café” à Noël,€5\n"


@pytest.mark.parametrize(
    "encoding",
    ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_every_encoding_and_line_end_gives_the_same_text(encoding, line_end):
    data = TEXT.replace("\n", line_end).encode(encoding)
    text_read, _ = read_text(write("t.csv", data))
    assert text_read == TEXT


@pytest.mark.parametrize("data", [b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE])
def test_an_empty_file_has_no_text(data):
    text_read, _ = read_text(write("t.csv", data))
    assert text_read == ""


def test_an_encoding_that_the_text_mentions_is_not_obeyed():
    text = '<?xml version="1.0" encoding="koi8-r"?> é'
    text_read, _ = read_text(write("t.csv", text.encode("cp1252")))
    assert text_read == text


@pytest.mark.parametrize(
    "data",
    [
        "“é”".encode() + b"\xe9",
        "こんにちは、世界。".encode("cp932"),
        '<?xml version="1.0" encoding="cp932"?>こんにちは、世界。'.encode("cp932"),
        codecs.BOM_UTF8 + "é".encode("cp1252"),
        "café".encode("utf-16")[:-1],
    ],
)
def test_no_encoding_is_guessed_beyond_windows_1252(data):
    with pytest.raises(SetupError, match=r"t\.csv: it is not a text file in .*; save it as UTF-8"):
        read_text(write("t.csv", data))
