"""The lines of a .csv or .tsv file."""

import csv
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from forge_lcdl._errors import SetupError
from forge_lcdl.suites.datasets import limits
from forge_lcdl.suites.datasets.cells import Line
from forge_lcdl.suites.text_files import lines_of

# Enough for any header, and no more: the wrong delimiters are tried on it too.
_TOP = 2**18


class Delimited:
    """`fitness` rates a line by how well it shows that the delimiter was the right one."""

    def __init__(
        self, name: str, text: str, *, is_tsv: bool, trims: bool, fitness: Callable[[Line], tuple[int, int]]
    ) -> None:
        self.warnings: list[str] = []
        self._name = name
        self._text = text
        self._trims = trims
        # In a tie the first one wins.
        candidates = "\t,;|" if is_tsv else ",;\t|"
        self.delimiter = max(candidates, key=lambda delimiter: self._best_line_with(delimiter, fitness))
        self._has_quoting = True
        if self.delimiter == "\t" and '"' in text:
            self._settle_quoting()

    def lines(self) -> Iterator[Line]:
        """Each line that is not empty. Raises SetupError where the quoting breaks off."""
        quoting = csv.QUOTE_MINIMAL if self._has_quoting else csv.QUOTE_NONE
        return self._read(self._text, delimiter=self.delimiter, strict=True, quoting=quoting)

    def _best_line_with(self, delimiter: str, fitness: Callable[[Line], tuple[int, int]]) -> tuple[int, int]:
        best = (0, 0)
        with suppress(SetupError):  # if this is the right delimiter, the real reading says so
            for line in islice(self._read(self._text[:_TOP], delimiter=delimiter), limits.ROWS_ABOVE_HEADER):
                best = max(best, fitness(line))
        return best

    def _settle_quoting(self) -> None:
        """Spreadsheets quote a TSV's cells, but most programs write them as they are, stray quotes and all."""
        tabs = {line.count("\t") for line in lines_of(self._text) if line.strip()}
        is_a_row_a_line = len(tabs) == 1 and tabs != {0}
        try:
            swallowing = [number for number, cells in self.lines() if any("\t" in c and "\n" in c for c in cells)]
        except SetupError:
            self._has_quoting = not is_a_row_a_line
            return
        if not swallowing:
            return
        where = f"{self._name}:{swallowing[0]}"
        if is_a_row_a_line:
            self._has_quoting = False
            self.warnings.append(f"{where}: this quote was read as text, since every line of the file is a whole row")
        else:
            self.warnings.append(f"{where}: a quoted cell holds tabs and several lines; is a stray quote joining rows?")

    def _read(self, text: str, **dialect: Any) -> Iterator[Line]:
        earlier_limit = csv.field_size_limit(limits.MAX_BYTES)
        line = 1
        try:
            reader = csv.reader(lines_of(text), skipinitialspace=self._trims, **dialect)
            for cells in reader:
                if any(cell and not cell.isspace() for cell in cells):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error:
            cause = 'a quoted cell is not closed where it should be; a quote inside one is written twice ("")'
            raise SetupError(f"{self._name}:{line}: {cause}") from None
        finally:
            csv.field_size_limit(earlier_limit)
