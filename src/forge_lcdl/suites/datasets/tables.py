"""Read the rows of a dataset file in any format, and find the columns that a suite asks for in them."""

import gzip
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import display_path
from forge_lcdl._util.json import MISSING
from forge_lcdl._util.text import listing, quote, suggestion
from forge_lcdl.suites.datasets import limits
from forge_lcdl.suites.datasets.binary_formats import Sheet, items_in_parquet, open_sheets
from forge_lcdl.suites.datasets.cells import Line, is_empty, loose
from forge_lcdl.suites.datasets.text_formats import (
    Delimited,
    items_in_lines,
    items_in_list,
    not_json,
    paths_in,
    value_at,
)
from forge_lcdl.suites.documents import check_size, decode, lines_of

# A row is a line number, and either its cells by column or the text of what is wrong with it.
Row = tuple[int, dict[str, Any] | str]

_TEXT_FORMATS = (".csv", ".tsv", ".jsonl", ".json")
_FORMATS = (*_TEXT_FORMATS, ".xlsx", ".parquet")
_LFS_POINTER = b"version https://git-lfs"
_CHUNK = 2**20
_LARGE = 2**26
# A longer cell is data and not a column's name, and would be slow to compare.
_LONGEST_NAME = 2000


class Layout(NamedTuple):
    """Hold the keys of a suite's `dataset` that say how its file is laid out."""

    sheet: str | None = None
    rows: str | None = None
    columns: Sequence[str] = ()
    trim: bool = True
    encoding: str | None = None


class MissingColumnsError(SetupError):
    """Report that the file lacks some of the wanted columns. `present` are the others, and `known` are all it has."""

    def __init__(self, message: str, present: Sequence[str], known: Sequence[str]) -> None:
        super().__init__(message)
        self.present = present
        self.known = known


class Table:
    """Read a dataset file. Each call of `rows` parses it afresh, so that its rows need not be held in memory.

    A row must have each column that is `needed`. Any other column that it lacks is read as empty.
    """

    def __init__(
        self, path: Path, columns: Sequence[str], layout: Layout = Layout(), needed: Sequence[str] = ()
    ) -> None:
        self.name = display_path(path)
        self.delimiter: str | None = None
        self.warnings: list[str] = []
        self._needed = needed
        self._path = path
        self._is_gzipped = path.suffix.lower() == ".gz"
        self._format = (path.with_suffix("") if self._is_gzipped else path).suffix.lower()
        self._wanted = _WantedColumns(self.name, columns)
        self._layout = layout
        self._text = ""
        self._delimited: Delimited | None = None
        self._check_kind()
        if self._format in _TEXT_FORMATS:
            self._load_text()

    @property
    def has_types(self) -> bool:
        """Return whether the format tells text from numbers, and empty text from null."""
        return self._format in (".jsonl", ".json", ".parquet")

    def rows(self) -> Iterator[Row]:
        """Yield each row that is not empty. Raises SetupError if a column is missing, or the file is damaged."""
        try:
            if self._format == ".xlsx":
                yield from self._workbook_rows()
            elif self._delimited:
                yield from self._rows_of_lines(self._delimited.lines())
            else:
                yield from self._rows_of_items(self._items())
        except SetupError:
            # For a binary file, such as a workbook that was renamed .csv, the usual message would quote garbage.
            if "\0" in self._text:
                raise SetupError(f"{self.name}: it is not a text file") from None
            raise

    def _check_kind(self) -> None:
        if self._format not in (_TEXT_FORMATS if self._is_gzipped else _FORMATS):
            raise SetupError(f"{self.name}: a dataset must be one of {', '.join(_FORMATS)}, or a text one in a .gz")
        if self._layout.sheet is not None and self._format != ".xlsx":
            raise SetupError(f"{self.name}: only a workbook has a sheet to pick")
        if self._layout.rows is not None and self._format != ".json":
            raise SetupError(f"{self.name}: only a .json file has its rows under a key")
        if self._layout.encoding is not None and self._format not in _TEXT_FORMATS:
            raise SetupError(f"{self.name}: only a text file has an encoding to name; remove `dataset.encoding`")
        check_size(self._path, limits.MAX_BYTES, "1 GiB for a dataset")
        with self._path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise SetupError(f"{self.name}: it is a Git LFS pointer, not the data; run `git lfs pull`")

    def _load_text(self) -> None:
        try:
            size = self._unpacked_size()
            if size > _LARGE:
                # Check the start of a large file first. If that alone has too many rows, the rest need never be in
                # memory. The cut may split a character, so only the whole file can show that it is unreadable.
                with suppress(SetupError):
                    self._take_text(self._bytes(_LARGE))
                limits.check_rows(self.name, self._count_rows())
            self._take_text(self._bytes(size))
        except (OSError, EOFError, zlib.error) as error:
            raise SetupError(f"{self.name}: it is damaged, or is not packed with gzip ({error})") from None
        limits.check_rows(self.name, self._count_rows())

    def _unpacked_size(self) -> int:
        if not self._is_gzipped:
            return self._path.stat().st_size
        size = 0
        with gzip.open(self._path) as file:
            for chunk in iter(lambda: file.read(_CHUNK), b""):
                size += len(chunk)
                limits.check_bytes(self.name, size)
        return size

    def _bytes(self, count: int) -> bytes:
        with gzip.open(self._path) if self._is_gzipped else self._path.open("rb") as file:
            return file.read(count)

    def _take_text(self, data: bytes) -> None:
        way_out = ", or name its encoding in `dataset.encoding`"
        self._text, self.warnings = decode(data, self.name, self._layout.encoding, way_out)
        if self._format in (".csv", ".tsv"):
            is_tsv = self._format == ".tsv"
            self._delimited = Delimited(
                self.name, self._text, is_tsv=is_tsv, trims=self._layout.trim, fitness=self._rate_line
            )
            self.delimiter = self._delimited.delimiter
            self.warnings += self._delimited.warnings

    def _rate_line(self, line: Line) -> tuple[int, int]:
        if self._layout.columns:
            return len(line[1]) == len(self._layout.columns), 0
        return self._wanted.likeness(line)

    def _count_rows(self) -> int:
        """Count the rows as cheaply as the format allows, and stop just past the limit."""
        upper_bound = self._text.count("," if self._format == ".json" else "\n")
        if upper_bound < limits.MAX_ROWS:
            return upper_bound
        rows: Iterator[object] = self._items() if self._format == ".json" else self.rows()
        if self._format == ".jsonl":
            rows = (line for line in lines_of(self._text) if line.strip())
        count = 0
        # The error is reported when the rows are read in earnest.
        with suppress(SetupError):
            for _ in islice(rows, limits.MAX_ROWS + 1):
                count += 1
        return count

    def _workbook_rows(self) -> Iterator[Row]:
        with open_sheets(self._path, self._layout.sheet) as sheets:
            sheet = max(sheets, key=self._columns_in_sheet)
            if sheet.filled_rows > limits.MAX_ROWS:
                header_line = 0 if self._layout.columns else self._wanted.find_header(iter(sheet.top))[0]
                limits.check_rows(self.name, sheet.filled_rows - sum(number <= header_line for number, _ in sheet.top))
            yield from self._rows_of_lines(sheet.lines())

    def _columns_in_sheet(self, sheet: Sheet) -> int:
        return max((len(self._wanted.positions(cells)) for _, cells in sheet.top), default=0)

    def _rows_of_lines(self, lines: Iterator[Line]) -> Iterator[Row]:
        header_line, header = (1, self._layout.columns) if self._layout.columns else self._wanted.find_header(lines)
        places = self._wanted.places(header_line, header)
        if len(places) < len(self._wanted.columns):
            raise self._wanted.missing(header_line, header)
        width = len(header)
        for number, cells in lines:
            if self.delimiter and len(cells) > width and not all(map(is_empty, cells[width:])):
                expected = f"`columns` names {width}" if self._layout.columns else f"the header has {width}"
                quoting = f"quote a cell that holds {quote(self.delimiter)}"
                yield number, f"this row has {len(cells)} cells, but {expected}; {quoting}"
            elif list(cells) != list(header):
                found = {column: cells[place] for column, place in places.items() if place < len(cells)}
                yield number, self._with_missing_columns(found)

    def _with_missing_columns(self, found: dict[str, Any]) -> dict[str, Any] | str:
        """Give None to each column that the row lacks, or else return the text of what is wrong with the row."""
        for column in self._wanted.columns:
            if found.get(column, MISSING) is MISSING:
                # A workbook stores no empty cells, so a short row is normal there.
                if column in self._needed and self._format != ".xlsx":
                    empty = "null" if self.has_types else "an empty cell"
                    return f"this row lacks the column {quote(column)}; give it a value, or {empty} if it has none"
                found[column] = None
        return found

    def _items(self) -> Iterator[tuple[int, Any]]:
        if self._format == ".parquet":
            return items_in_parquet(self._path, self._parquet_columns)
        if self._format == ".jsonl":
            return items_in_lines(self.name, lines_of(self._text), may_be_lists=bool(self._layout.columns))
        return items_in_list(self.name, self._text, self._layout.rows)

    def _parquet_columns(self, names: Sequence[str]) -> Sequence[str]:
        places = self._wanted.places(1, names)
        nested = [column for column in self._wanted.columns if column not in places]
        holders = [name for name in names if any(column.startswith(f"{name}.") for column in nested)]
        if not all(column.startswith(tuple(f"{name}." for name in holders)) for column in nested):
            raise self._wanted.missing(1, names)
        return list(dict.fromkeys([*(names[place] for place in places.values()), *holders]))

    def _rows_of_items(self, items: Iterable[tuple[int, Any]]) -> Iterator[Row]:
        # Objects mostly have the same keys, so the columns are looked for once for each set of them.
        places_by_keys: dict[tuple[str, ...], dict[str, int]] = {}
        names: dict[str, None] = {}
        rows: list[Row] = []
        for number, given in items:
            item = self._as_object(given)
            if isinstance(item, str):
                rows.append((number, item))
            elif not all(map(is_empty, item.values())):
                keys = tuple(item)
                if keys not in places_by_keys:
                    places_by_keys[keys] = self._wanted.places(number, keys)
                    names.update(dict.fromkeys(paths_in(item)))
                found = self._in_object(item, keys, places_by_keys[keys])
                names.update(dict.fromkeys(column for column in found if found[column] is not MISSING))
                rows.append((number, self._with_missing_columns(found)))
        if names and len(self._wanted.positions(list(names))) < len(self._wanted.columns):
            first_line, _ = rows[0]
            raise self._wanted.missing(first_line, list(names))
        return iter(rows)

    def _in_object(self, item: dict[str, Any], keys: Sequence[str], places: dict[str, int]) -> dict[str, Any]:
        """Pick the wanted columns from an object. A key with the column's whole name wins over a dotted path."""
        return {
            column: item[keys[places[column]]] if column in places else value_at(item, column)
            for column in self._wanted.columns
        }

    def _as_object(self, item: Any) -> dict[str, Any] | str:
        """Return the item as an object, or else the text of what is wrong with it."""
        columns = self._layout.columns
        if isinstance(item, ValueError):
            return not_json(item)
        if isinstance(item, dict):
            return item
        if not isinstance(item, list):
            return "a row must be an object"
        if not columns:
            return "this row is a list, so name its columns in `dataset.columns`"
        if len(item) > len(columns):
            return f"this row has {len(item)} cells, but `columns` names {len(columns)}"
        return dict(zip(columns, item, strict=False))


class _WantedColumns:
    """Find the columns that a suite asks for among the names in the file called `name`."""

    def __init__(self, name: str, columns: Sequence[str]) -> None:
        self.columns = list(dict.fromkeys(columns))
        self._name = name

    def positions(self, names: Sequence[Any]) -> dict[str, list[int]]:
        """Find every position of each wanted column among these names. An exact name wins over a loose one."""
        keys = {place: _column_key(name) for place, name in enumerate(names) if _may_be_a_name(name)}
        found = {}
        for column in self.columns:
            wanted = _column_key(column)
            alike = [place for place, key in keys.items() if key == wanted]
            exact = [place for place in alike if names[place] == column]
            if alike:
                found[column] = exact or alike
        return found

    def places(self, line: int, names: Sequence[Any]) -> dict[str, int]:
        """Find the one position of each wanted column among these names. Raises SetupError if one has two."""
        places = {}
        for column, positions in self.positions(names).items():
            if len(positions) > 1:
                raise SetupError(f"{self._name}:{line}: the column {quote(column)} is repeated")
            places[column] = positions[0]
        return places

    def likeness(self, line: Line) -> tuple[int, int]:
        """Rate a line as a header: by how many wanted columns it names, and then by how many cells it has."""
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
        error = self.missing(number, names)
        raise MissingColumnsError(f"{error}\n{self._name}: {advice}", [], error.known)

    def missing(self, line: int, names: Sequence[Any]) -> MissingColumnsError:
        """Build the error for the wanted columns that are not among these names."""
        known = [str(name).strip()[:_LONGEST_NAME] for name in names]
        present = self.positions(names)
        messages = []
        for column in self.columns:
            if column not in present:
                hint = suggestion(column, known) or f" (known: {listing(known)})"
                messages.append(f"{self._name}:{line}: no column {quote(column)}{hint}")
        return MissingColumnsError("\n".join(messages), list(present), known)


def _may_be_a_name(cell: Any) -> bool:
    return not is_empty(cell) and len(str(cell)) <= _LONGEST_NAME


def _column_key(name: object) -> str:
    return re.sub(r"[\s_-]+", "_", loose(name))
