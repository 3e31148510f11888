"""Finding the columns that a suite asks for among a file's names."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.text import listing, quote, suggestion
from forge_lcdl.suites.datasets import limits
from forge_lcdl.suites.datasets.cells import Line, is_empty, loose

_LONGEST_NAME = 2000  # a longer cell is data, which would be slow to compare


class Wanted:
    """The columns to read from the file called `name`."""

    def __init__(self, name: str, columns: Sequence[str]) -> None:
        self.columns = list(dict.fromkeys(columns))
        self._name = name

    def positions(self, names: Sequence[Any]) -> dict[str, list[int]]:
        """Where each wanted column stands among these names. An exact name wins over a loose one."""
        keys = {place: _key(name) for place, name in enumerate(names) if _may_be_a_name(name)}
        found = {}
        for column in self.columns:
            wanted = _key(column)
            alike = [place for place, key in keys.items() if key == wanted]
            exact = [place for place in alike if names[place] == column]
            if alike:
                found[column] = exact or alike
        return found

    def places(self, line: int, names: Sequence[Any]) -> dict[str, int]:
        """The one place of each wanted column among these names. Raises SetupError if it has two."""
        places = {}
        for column, positions in self.positions(names).items():
            if len(positions) > 1:
                raise SetupError(f"{self._name}:{line}: the column {quote(column)} is repeated")
            places[column] = positions[0]
        return places

    def likeness(self, line: Line) -> tuple[int, int]:
        """How many of the wanted columns the line names, and then how many cells it has."""
        _, cells = line
        return len(self.positions(cells)), len(cells)

    def find_header(self, lines: Iterator[Line]) -> Line:
        """Read `lines` up to the first that names every column."""
        passed_over: list[Line] = []
        for number, cells in islice(lines, limits.ROWS_ABOVE_HEADER):
            if len(self.positions(cells)) == len(self.columns):
                return number, cells
            passed_over.append((number, [cell for cell in cells if not is_empty(cell)]))
        if not passed_over:
            raise SetupError(f"{self._name}: it is empty")
        number, names = max(passed_over, key=self.likeness)
        if self.positions(names):
            raise self.missing(number, names)
        number, names = next(line for line in passed_over if len(line[1]) == len(names))
        advice = "if the file has no header, name its columns in `dataset.columns`"
        raise SetupError(f"{self.missing(number, names)}\n{self._name}: {advice}")

    def missing(self, line: int, names: Sequence[Any]) -> SetupError:
        """The error for the wanted columns that are not among these names."""
        known = [str(name).strip()[:_LONGEST_NAME] for name in names]
        present = self.positions(names)
        messages = []
        for column in self.columns:
            if column not in present:
                hint = suggestion(column, known) or f" (known: {listing(known)})"
                messages.append(f"{self._name}:{line}: no column {quote(column)}{hint}")
        return SetupError("\n".join(messages))


def _may_be_a_name(cell: Any) -> bool:
    return not is_empty(cell) and len(str(cell)) <= _LONGEST_NAME


def _key(name: object) -> str:
    return re.sub(r"[\s_-]+", "_", loose(name))
