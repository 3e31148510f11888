"""The progress line of a live run. A thread of its own writes it, so that it goes on while a call hangs."""

import math
import os
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from typing import TextIO

from forge_lcdl.client.replay import ReplayClient
from forge_lcdl.reports.wording import money
from forge_lcdl.runner.ledger import Ledger

LOG_EVERY = 30.0
_REDRAW_EVERY = 0.5


def _describe(ledgers: Collection[Ledger], client: ReplayClient) -> str:
    """Word the line, with what matters most first, since a narrow window cuts its end off."""
    tallies = [ledger.tally() for ledger in list(ledgers)]
    rows = [row for its_rows, _, _ in tallies for row in its_rows]
    left = sum(its_left for _, its_left, _ in tallies)
    cost, is_whole_cost, pause = client.activity()
    parts = [f"{len(rows):,}/{len(rows) + left:,} done"] if tallies else []
    if pause > 0:
        parts.append(f"paused {math.ceil(pause)} s for a rate limit")
    if rows:
        parts.append(f"{100 * sum(row.ok for row in rows) // len(rows)}% pass")
    if not is_whole_cost:
        parts.append(f"at least {money(cost)} spent" if cost else "cost unknown")
    elif cost is not None:
        parts.append(f"{money(cost)} spent")
    asked = sum(row.source != "replay" for row in rows)  # A resumed case takes no time, so it does not set the pace.
    if asked and left:
        elapsed = max(seconds for _, _, seconds in tallies)
        parts.append(f"{timedelta(seconds=math.ceil(elapsed / asked * left))} left")
    return f"lcdl: {', '.join(parts)}" if parts else ""


class _BottomRow:
    """Takes a terminal's last row out of its scrolling region, as apt does, so that other output passes above it.

    rich's `Live` would have to replace `sys.stdout` to see that output, and would erase pytest's unfinished line.
    """

    def __init__(self, file: TextIO) -> None:
        from rich.console import Console

        self._console = Console(file=file, markup=False, highlight=False)
        self._size: tuple[int, int] | None = None
        self.is_possible = not (self._console.is_dumb_terminal or self._console.legacy_windows)

    def draw(self, line: str) -> str:
        """Give the codes that show the line. ESC 7 and ESC 8 save and restore the cursor, which is never hidden."""
        width, height = os.get_terminal_size(self._console.file.fileno())
        width, height = self._console.size = (width or 80, height or 24)
        codes = ""
        if self._size != (width, height):
            # Going a row down and up again moves the cursor off the last row, and keeps its column.
            codes = f"{self.release()}\x1bD\x1b[A\x1b7\x1b[1;{height - 1}r\x1b8"
            self._size = (width, height)
        with self._console.capture() as text:
            self._console.print(line, style="bold", no_wrap=True, overflow="ellipsis", end="")
        return f"{codes}\x1b7\x1b[{height};1H\x1b[2K{text.get()}\x1b8"

    def release(self) -> str:
        """Give the codes that let the whole window scroll again, and erase what is below the cursor."""
        was_taken, self._size = self._size, None
        return "\x1b7\x1b[r\x1b8\x1b[J" if was_taken else ""


class Progress:
    """Shows the line on a terminal's last row, or else logs it. Nothing is written while `lock` is held."""

    def __init__(self, ledgers: Collection[Ledger], client: ReplayClient) -> None:
        self.lock = threading.RLock()
        self._ledgers = ledgers
        self._client = client

    @contextmanager
    def shown(self, stream: TextIO, as_logged: Callable[[str], str] = "{}\n".format) -> Iterator[None]:
        """Write through a copy of the stream's descriptor, which pytest's capturing does not redirect."""
        with ExitStack() as stack:
            with suppress(OSError):  # A stream may have no descriptor, and a run must not fail for its progress line.
                file = os.fdopen(os.dup(stream.fileno()), "w", encoding=stream.encoding, errors="replace")
                ended = threading.Event()
                # Some CI services give a job a terminal, but show what it prints as a log.
                row = _BottomRow(file) if file.isatty() and not os.environ.get("CI") else None
                arguments = (file, row if row and row.is_possible else None, as_logged, ended)
                thread = threading.Thread(target=self._write, args=arguments, name="lcdl-progress", daemon=True)
                thread.start()
                stack.callback(thread.join)
                stack.callback(ended.set)
            yield

    def _write(
        self, file: TextIO, row: _BottomRow | None, as_logged: Callable[[str], str], ended: threading.Event
    ) -> None:
        with suppress(OSError), file:  # The reader of a pipe may have gone.
            try:
                while not ended.wait(_REDRAW_EVERY if row else LOG_EVERY):
                    # A debugger that starts inside the lock waits for this thread, which must not wait for ever.
                    if not self.lock.acquire(timeout=_REDRAW_EVERY):
                        continue
                    try:
                        if line := _describe(self._ledgers, self._client):
                            print(row.draw(line) if row else as_logged(line), end="", file=file, flush=True)
                    finally:
                        self.lock.release()
            finally:
                file.write(row.release() if row else "")
