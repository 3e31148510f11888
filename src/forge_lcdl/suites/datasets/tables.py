"""The rows of a dataset file, in any of its formats, under the columns that a suite asks for."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from forge_lcdl._errors import SetupError
from forge_lcdl._files import shown
from forge_lcdl._text import listing, quote, suggestion
from forge_lcdl.suites.datasets.cells import Line, is_empty, loose
from forge_lcdl.suites.datasets.json_items import items_in_lines, items_in_list, not_json
from forge_lcdl.suites.datasets.workbooks import open_sheets
from forge_lcdl.suites.text_files import check_size, read_text

MAX_BYTES = 2**30
MAX_ROWS = 1_000_000
ROWS_ABOVE_HEADER = 50

# A line number, and its cells by column or what is wrong with it.
Row = tuple[int, dict[str, Any] | str]

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".xlsx")
_LINE = re.compile(r".*\n|.+")


class Table:
    """A dataset file. Its rows are parsed afresh by each call of `rows`, so that too many are never held."""

    def __init__(self, path: Path, columns: Sequence[str], sheet: str | None) -> None:
        self.name = shown(path)
        self.delimiter: str | None = None
        self._path = path
        self._suffix = path.suffix.lower()
        self._columns = columns
        self._sheet = sheet
        self._text = ""
        self.warnings: list[str] = []

        if self._suffix not in _SUFFIXES:
            raise SetupError(f"{self.name}: a dataset must be one of {', '.join(_SUFFIXES)}")
        if sheet is not None and self._suffix != ".xlsx":
            raise SetupError(f"{self.name}: only a workbook has a sheet to pick")
        size = check_size(path, MAX_BYTES, "1 GiB for a dataset")
        if self._suffix != ".xlsx":
            self._text, self.warnings = read_text(path)
        if size > MAX_ROWS and self._has_too_many_rows():
            raise SetupError(f"{self.name}: it is over the limit of {MAX_ROWS:,} rows for a dataset")

    def rows(self) -> Iterator[Row]:
        """Each row that is not empty. Raises SetupError if a column is missing, or the file cannot be read on."""
        if self._suffix == ".xlsx":
            return self._workbook_rows()
        if self._suffix == ".jsonl":
            return self._object_rows(items_in_lines(self.name, self._text_lines()))
        if self._suffix == ".json":
            return self._object_rows(items_in_list(self.name, self._text))
        if self.delimiter is None:
            self.delimiter = self._choose_delimiter()
        return self._rows_under_header(self._delimited_lines(self.delimiter, strict=True))

    def _text_lines(self) -> Iterator[str]:
        # Not str.splitlines, which also breaks at form feeds and the like, and copies the whole text.
        return (line.group() for line in _LINE.finditer(self._text))

    def _has_too_many_rows(self) -> bool:
        """Counts as cheaply as the format allows."""
        sign_of_row = "{" if self._suffix == ".json" else "\n"
        if self._suffix != ".xlsx" and self._text.count(sign_of_row) < MAX_ROWS:
            return False
        rows: Iterator[object]
        if self._suffix == ".jsonl":
            rows = (line for line in self._text_lines() if line.strip())
        elif self._suffix == ".json":
            rows = items_in_list(self.name, self._text)
        else:
            rows = self.rows()
        beyond_limit = islice(rows, MAX_ROWS, None)
        return next(beyond_limit, None) is not None

    def _choose_delimiter(self) -> str:
        # In a tie the first one wins.
        candidates = "\t,;|" if self._suffix == ".tsv" else ",;\t|"
        return max(candidates, key=self._best_header_with)

    def _best_header_with(self, delimiter: str) -> tuple[int, int]:
        best = (0, 0)
        try:
            for line in islice(self._delimited_lines(delimiter, strict=False), ROWS_ABOVE_HEADER):
                best = max(best, self._likeness_to_header(line))
        except SetupError:
            pass  # if this is the right delimiter, the real reading says so
        return best

    def _likeness_to_header(self, line: Line) -> tuple[int, int]:
        """How many of the wanted columns the line names, and then how many cells it has."""
        _, cells = line
        return len(self._positions(cells)), len(cells)

    def _delimited_lines(self, delimiter: str, *, strict: bool) -> Iterator[Line]:
        earlier_limit = csv.field_size_limit(MAX_BYTES)
        line = 1
        try:
            reader = csv.reader(self._text_lines(), delimiter=delimiter, skipinitialspace=True, strict=strict)
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error:
            cause = 'a quoted cell is not closed where it should be; a quote inside one is written twice ("")'
            raise self._unreadable(f"{self.name}:{line}: {cause}") from None
        finally:
            csv.field_size_limit(earlier_limit)

    def _unreadable(self, message: str) -> SetupError:
        # Of a workbook that was renamed .csv, say, the message would only quote garbage.
        if "\0" in self._text:
            return SetupError(f"{self.name}: it is not a text file")
        return SetupError(message)

    def _workbook_rows(self) -> Iterator[Row]:
        with open_sheets(self._path, self._sheet, MAX_BYTES) as sheets:
            read_sheet = max(sheets, key=self._columns_in_sheet)
            yield from self._rows_under_header(read_sheet())

    def _columns_in_sheet(self, read_sheet: Callable[[], Iterator[Line]]) -> int:
        top = islice(read_sheet(), ROWS_ABOVE_HEADER)
        return max((len(self._positions(cells)) for _, cells in top), default=0)

    def _positions(self, names: Sequence[Any]) -> dict[str, list[int]]:
        """Where each wanted column stands among these names. An exact name wins over a loose one."""
        keys = {place: _column_key(name) for place, name in enumerate(names) if not is_empty(name)}
        found = {}
        for column in self._columns:
            wanted = _column_key(column)
            alike = [place for place, key in keys.items() if key == wanted]
            exact = [place for place in alike if names[place] == column]
            if alike:
                found[column] = exact or alike
        return found

    def _has_every_column(self, names: Sequence[Any]) -> bool:
        return len(self._positions(names)) == len(set(self._columns))

    def _places(self, line: int, names: Sequence[Any]) -> dict[str, int]:
        """The one place of each wanted column among these names. Raises SetupError if it has two."""
        places = {}
        for column, positions in self._positions(names).items():
            if len(positions) > 1:
                raise SetupError(f"{self.name}:{line}: the column {quote(column)} is repeated")
            places[column] = positions[0]
        return places

    def _find_header(self, lines: Iterator[Line]) -> Line:
        """Read `lines` up to the first that names every column."""
        passed_over: list[Line] = []
        for number, cells in islice(lines, ROWS_ABOVE_HEADER):
            if self._has_every_column(cells):
                return number, cells
            filled = [cell for cell in cells if not is_empty(cell)]
            passed_over.append((number, filled))
        if not passed_over:
            raise SetupError(f"{self.name}: it is empty")
        number, names = max(passed_over, key=self._likeness_to_header)
        raise self._missing(number, names)

    def _rows_under_header(self, lines: Iterator[Line]) -> Iterator[Row]:
        header_line, header = self._find_header(lines)
        places = self._places(header_line, header)
        width = len(header)
        for number, cells in lines:
            if self.delimiter and len(cells) > width and not all(map(is_empty, cells[width:])):
                quoting = f"quote a cell that holds {quote(self.delimiter)}"
                yield number, f"this row has {len(cells)} cells, but the header has {width}; {quoting}"
            elif cells != header:
                yield number, self._by_column(cells, places)

    def _by_column(self, cells: Sequence[Any], places: dict[str, int]) -> dict[str, Any]:
        """A column that the row lacks is None."""
        row = dict.fromkeys(self._columns)
        for column, place in places.items():
            if place < len(cells):
                row[column] = cells[place]
        return row

    def _missing(self, line: int, names: Sequence[Any]) -> SetupError:
        known = [str(name).strip() for name in names]
        present = self._positions(names)
        messages = []
        for column in dict.fromkeys(self._columns):
            if column not in present:
                hint = suggestion(column, known) or f" (known: {listing(known)})"
                messages.append(f"{self.name}:{line}: no column {quote(column)}{hint}")
        return self._unreadable("\n".join(messages))

    def _object_rows(self, items: Iterable[tuple[int, Any]]) -> Iterator[Row]:
        # Objects mostly have the same keys, so the columns are looked for once for each set of them.
        places_by_keys: dict[tuple[str, ...], dict[str, int]] = {}
        seen_keys: dict[str, None] = {}
        rows: list[Row] = []
        for number, item in items:
            if isinstance(item, ValueError):
                rows.append((number, not_json(item)))
            elif not isinstance(item, dict):
                rows.append((number, "a row must be an object"))
            elif not all(map(is_empty, item.values())):
                keys = tuple(item)
                if keys not in places_by_keys:
                    places_by_keys[keys] = self._places(number, keys)
                    seen_keys.update(dict.fromkeys(keys))
                rows.append((number, self._by_column(list(item.values()), places_by_keys[keys])))
        if seen_keys and not self._has_every_column(list(seen_keys)):
            first_line, _ = rows[0]
            raise self._missing(first_line, list(seen_keys))
        return iter(rows)


def _column_key(name: object) -> str:
    return re.sub(r"[\s_-]+", "_", loose(name))
