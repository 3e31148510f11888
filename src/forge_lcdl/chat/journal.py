"""A file of lines that several runs append to at once, and that the last of them rewrites."""

import errno
import os
import sys
from collections.abc import Callable, Iterable
from io import FileIO
from pathlib import Path

from forge_lcdl._files import check_writable, write_atomically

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
