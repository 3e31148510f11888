"""A recording's file: a header and then one reply a line. It survives a kill, a full disk and two runs at once."""

import codecs
import errno
import json
import os
import re
import sys
from collections.abc import Callable, Container, Iterable, Iterator
from io import FileIO
from pathlib import Path
from typing import Any

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import check_writable, display_path, refuse_if_too_large, write_atomically
from forge_lcdl._util.json import dumps
from forge_lcdl._util.problems import validator
from forge_lcdl._util.schema import shipped_schema
from forge_lcdl._util.text import quote
from forge_lcdl.recording.upgrade import Entry, upgraded

VERSION = 2
_HEADERS = [json.dumps({"lcdl_recording": version}).encode() for version in range(1, VERSION + 1)]
HEADER = _HEADERS[-1]
_LONGEST_HEADER = 4096
_CONFLICT_MARKERS = (b"<<<<<<<", b"|||||||", b"=======", b">>>>>>>")
_ENTRY_START = re.compile(rb'(?=\{"(?:suite|shared)": )')
_LINE_SEPARATOR = re.compile("[\x85\u2028\u2029]")


def line_of(entry: Entry) -> bytes:
    """Write an entry as a line, without its newline."""
    # Line separators stay escaped, for the sake of tools that split on them.
    text = _LINE_SEPARATOR.sub(lambda found: f"\\u{ord(found[0]):04x}", dumps(entry))
    return text.encode(errors="backslashreplace")


def text_of(lines: Iterable[bytes], *, is_all_old: bool) -> Iterator[str]:
    """Write the whole file. It keeps the first format's header while it holds only lines of that format."""
    yield f"{_HEADERS[0 if is_all_old else -1].decode()}\n"
    for line in lines:
        yield f"{line.decode(errors='replace')}\n"


def read_entries(path: Path, known: Container[bytes] = ()) -> Iterator[tuple[bytes, Entry]]:
    """List each line with its entry, one at a time, as a recording may be large. Raises SetupError.

    A line that is `known` is not parsed again, and comes with an empty entry.
    """
    if not path.exists():
        return
    if not path.is_file():
        raise SetupError(f"the recording {display_path(path)} is not a regular file")
    try:
        refuse_if_too_large(path, f"the recording {display_path(path)}")
        with path.open("rb") as file:
            first = file.readline(_LONGEST_HEADER).removeprefix(codecs.BOM_UTF8)
            if not first.endswith(b"\n") and any(header.startswith(first.strip()) for header in _HEADERS):
                return  # It is empty, or torn in its header.
            _check_header(path, first)
            yield from _checked_entries(path, file, known)
    except OSError as error:
        raise SetupError(f"cannot read the recording {display_path(path)}: {error.strerror}") from None


def _checked_entries(path: Path, lines: Iterable[bytes], known: Container[bytes]) -> Iterator[tuple[bytes, Entry]]:
    is_entry = validator(shipped_schema("recording")).is_valid
    torn_at = None  # A kill may have torn the last line, but no other.
    for number, line in enumerate(map(bytes.strip, lines), 2):
        if not line:
            continue
        _refuse_conflict(path, number, line)
        if torn_at:
            raise _damaged(path, torn_at)
        if line in _HEADERS:
            continue  # Both sides of a merge had made the file.
        if line in known:
            yield line, {}
            continue
        entries = _entries_in(line)
        if not entries:
            torn_at = number
        for own_line, entry in entries:
            if not is_entry(entry):
                raise _damaged(path, number)
            yield own_line, entry if "shared" in entry else upgraded(entry)


def _damaged(path: Path, number: int) -> SetupError:
    return SetupError(f"{display_path(path)}:{number}: this line of the recording is damaged; repair or delete it")


def _refuse_conflict(path: Path, number: int, line: bytes) -> None:
    if line.startswith(_CONFLICT_MARKERS):
        raise SetupError(
            f"{display_path(path)}:{number}: the recording has git's conflict markers. Keep both sides and "
            f"delete the markers; `{path.name} merge=union` in .gitattributes does that by itself"
        )


def _check_header(path: Path, line: bytes) -> None:
    _refuse_conflict(path, 1, line)
    header = _parsed(line)
    if not isinstance(header, dict) or "lcdl_recording" not in header:
        cause = f"a recording is UTF-8, and its first line is {HEADER.decode()}"
        raise SetupError(f"{display_path(path)} is not a recording of replies, so it is left alone: {cause}")
    version = header["lcdl_recording"]
    if version not in range(1, VERSION + 1):
        raise SetupError(f"{display_path(path)} is a recording of format {quote(version)}: it needs a newer forge-lcdl")


def _entries_in(line: bytes) -> list[tuple[bytes, Any]]:
    """Read a line's entries. It has several if a run was cut off in mid-line and another carried on from there."""
    whole = _parsed(line)
    if whole is not None:
        return [(line, whole)]
    pieces = _ENTRY_START.split(line)[1:]
    parsed = [(piece, _parsed(piece)) for piece in pieces]
    return [(piece, entry) for piece, entry in parsed if entry]


def _parsed(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


if sys.platform != "win32":
    import fcntl


class Journal:
    """Appends to a file that other runs append to as well, and rewrites it if it is the last to finish.

    Each writer holds a shared lock while the file is open, so that a line costs one system call and no wait. Windows
    needs no lock, since it refuses to replace a file that another process has open.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: FileIO | None = None

    def open(self) -> None:
        """Start writing. If no other run has the file, first make it, or mend its end."""
        check_writable(self._path)
        alone = self._locked(exclusive=True)
        if alone:
            with alone:
                self._mend_end(alone)
        self._file = self._locked(exclusive=False)

    def append(self, line: bytes) -> None:
        """Add a line. Raises OSError if it cannot be written whole."""
        line += b"\n"
        try:
            if self._file:
                _write(self._file, line)
                return
        except ValueError:
            pass  # It was closed meanwhile. A reply that comes after its run has ended is saved all the same.
        late = self._locked(exclusive=False)
        if late:
            with late:
                _write(late, line)

    def close(self, rewritten: Callable[[], Iterable[str]]) -> None:
        """Stop writing, and replace the content with `rewritten()` unless another run is still writing."""
        if not self._file:
            return
        self._file.close()
        self._file = None
        alone = self._locked(exclusive=True)
        if alone:
            with alone:
                if sys.platform == "win32":
                    alone.close()
                write_atomically(self._path, rewritten())

    def _locked(self, *, exclusive: bool) -> FileIO | None:
        """Open and lock the file. Return None if it is wanted alone, but another run has it."""
        while True:
            file = FileIO(self._path, "a+")
            try:
                if sys.platform != "win32":
                    if exclusive:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    else:
                        fcntl.flock(file, fcntl.LOCK_SH)
                # It may have been replaced while we waited.
                if os.path.samestat(os.fstat(file.fileno()), self._path.stat()):
                    return file
            except BlockingIOError:
                file.close()
                return None
            except OSError:
                file.close()
                raise
            file.close()

    def _mend_end(self, file: FileIO) -> None:
        """Drop a last line that a kill or a full disk tore, end one that is whole, and start an empty file."""
        file.seek(0)
        data = file.readall()
        before, newline, last = data.rstrip().rpartition(b"\n")
        if not _entries_in(last):
            file.truncate(len(before + newline))
            data = before + newline
        if not data:
            _write(file, HEADER + b"\n")
        elif not data.endswith(b"\n"):
            _write(file, b"\n")


def _write(file: FileIO, data: bytes) -> None:
    if file.write(data) != len(data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
