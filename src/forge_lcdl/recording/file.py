"""A recording's format: a header, and then one reply a line."""

import codecs
import errno
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import check_writable, display_path, write_atomically
from forge_lcdl._util.json import canonical, dumps
from forge_lcdl._util.problems import validator
from forge_lcdl._util.schema import shipped_schema
from forge_lcdl._util.text import quote
from forge_lcdl.recording.entries import Entry

VERSION = 1
HEADER = json.dumps({"lcdl_recording": VERSION}).encode()
_CONFLICT_MARKERS = (b"<<<<<<<", b"|||||||", b"=======", b">>>>>>>")
_ENTRY_START = b'{"suite": '
_LINE_SEPARATOR = re.compile("[\x85\u2028\u2029]")


class Identity(NamedTuple):
    """Equal for two replies to one request. It is also the order of the file."""

    suite: str
    model: str
    case: str
    variant: str
    repeat: int
    turns: int
    request: str
    occurrence: int

    @property
    def trial(self) -> tuple[str, str, str, str, int]:
        return self.suite, self.model, self.case, self.variant, self.repeat


def identity_of(entry: Entry) -> Identity:
    request = entry["request"]
    whose = (entry["suite"], entry["model"], entry["case"], entry.get("variant", ""), entry["repeat"])
    return Identity(*whose, len(request["messages"]), canonical(request), entry["occurrence"])


def line_of(entry: Entry) -> bytes:
    """The entry as a line, without its newline."""
    # Line separators stay escaped, for the sake of tools that split on them.
    text = _LINE_SEPARATOR.sub(lambda found: f"\\u{ord(found[0]):04x}", dumps(entry))
    return text.encode(errors="replace")


def text_of(lines: Iterable[bytes]) -> Iterator[str]:
    """The whole file that holds these lines."""
    yield f"{HEADER.decode()}\n"
    for line in lines:
        yield f"{line.decode(errors='replace')}\n"


def is_whole(line: bytes) -> bool:
    """Whether the line was written to its end."""
    return bool(_entries_in(line))


def read_entries(path: Path) -> Iterator[tuple[bytes, Entry]]:
    """Each entry after its line, one at a time, as a recording may be large. Raises SetupError."""
    if not path.exists():
        return
    if not path.is_file():
        raise SetupError(f"the recording {display_path(path)} is not a regular file")
    try:
        with path.open("rb") as file:
            first = file.readline().removeprefix(codecs.BOM_UTF8)
            if not first.endswith(b"\n") and HEADER.startswith(first.strip()):
                return  # empty, or torn in its header
            _check_header(path, first)
            yield from _checked_entries(path, file)
    except OSError as error:
        raise SetupError(f"cannot read the recording {display_path(path)}: {error.strerror}") from None


def _checked_entries(path: Path, lines: Iterable[bytes]) -> Iterator[tuple[bytes, Entry]]:
    is_entry = validator(shipped_schema("recording")).is_valid
    torn_at = None  # a kill may have torn the last line, but no other
    for number, line in enumerate(map(bytes.strip, lines), 2):
        if not line:
            continue
        _refuse_conflict(path, number, line)
        if torn_at:
            raise _damaged(path, torn_at)
        if line == HEADER:
            continue  # both sides of a merge had made the file
        entries = _entries_in(line)
        if not entries:
            torn_at = number
        for own_line, entry in entries:
            if not is_entry(entry):
                raise _damaged(path, number)
            yield own_line, entry


def _damaged(path: Path, number: int) -> SetupError:
    return SetupError(f"{display_path(path)}:{number}: this line of the recording is damaged; mend or delete it")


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
        raise SetupError(f"{display_path(path)} is not a recording of replies, so it is left alone")
    version = header["lcdl_recording"]
    if version != VERSION:
        raise SetupError(f"{display_path(path)} is a recording of format {quote(version)}: it needs a newer forge-lcdl")


def _entries_in(line: bytes) -> list[tuple[bytes, Any]]:
    """One, unless a run was cut off in mid-line and another run carried on from there."""
    whole = _parsed(line)
    if whole is not None:
        return [(line, whole)]
    pieces = [_ENTRY_START + rest for rest in line.split(_ENTRY_START)[1:]]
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
    """Each writer holds a shared lock while the file is open, so that a line costs one system call and no wait.

    Windows needs no lock: it refuses to replace a file that another process has open.
    """

    def __init__(self, path: Path, header: bytes, is_whole: Callable[[bytes], bool]) -> None:
        """`header` is a new file's first line. `is_whole` tells a complete line from a torn one."""
        self._path = path
        self._header = header
        self._is_whole = is_whole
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
        """Add a line, which brings its own newline. Raises OSError if it cannot be written whole."""
        try:
            if self._file:
                _write(self._file, line)
                return
        except ValueError:
            pass  # closed meanwhile: a reply that comes after its run has ended is saved all the same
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
        """The open file. None if it is wanted alone, but another run has it."""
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
        if not self._is_whole(last):
            file.truncate(len(before + newline))
            data = before + newline
        if not data:
            _write(file, self._header + b"\n")
        elif not data.endswith(b"\n"):
            _write(file, b"\n")


def _write(file: FileIO, data: bytes) -> None:
    if file.write(data) != len(data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
