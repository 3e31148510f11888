"""The lines of a .csv or .tsv file."""

import csv
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from forge_lcdl._util.errors import SetupError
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
        if '"' in text:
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
        """A stray quote can join rows. Spreadsheets quote a TSV's cells, but most programs write them as they are."""
        widths = {line.count(self.delimiter) for line in lines_of(self._text) if not line.isspace()}
        is_a_row_a_line = len(widths) == 1 and widths != {0}
        is_tsv = self.delimiter == "\t"
        if not is_tsv and not is_a_row_a_line:
            return
        try:
            joining = next((number for number, cells in self.lines() if any(map(self._may_hold_rows, cells))), None)
        except SetupError:
            self._has_quoting = not (is_tsv and is_a_row_a_line)
            return
        if joining and is_tsv and is_a_row_a_line:
            self._has_quoting = False
            self.warnings.append(f"{self._name}:{joining}: this quote was read as text, as each line is a whole row")
        elif joining:
            self.warnings.append(
                f"{self._name}:{joining}: a quoted cell seems to hold other rows; is its quote a slip?"
            )

    def _may_hold_rows(self, cell: str) -> bool:
        return "\n" in cell and self.delimiter in cell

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
