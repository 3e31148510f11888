import codecs

import pytest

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
    ("data", "text", "words"),
    [
        ("“é”".encode() + b"\xe9", "“é”\ufffd", "bytes that are not utf-8"),
        ("こんにちは、世界。".encode("cp932"), None, "bytes that are not utf-8"),
        (codecs.BOM_UTF8 + "é".encode("cp1252"), "é", "read as cp1252"),
    ],
)
def test_without_a_detector_no_encoding_is_guessed_beyond_windows_1252(data, text, words, monkeypatch):
    monkeypatch.setattr("bs4.dammit.chardet_module", None)
    text_read, (warning,) = read_text(write("t.csv", data))
    assert text in (None, text_read)
    assert words in warning
