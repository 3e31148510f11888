"""The rows of a dataset file, in any of its formats, under the columns that a suite asks for."""

import csv
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from forge_lcdl._errors import SetupError
from forge_lcdl._files import shown
from forge_lcdl._json import loads, loads_at
from forge_lcdl._text import listing, quote, suggestion
from forge_lcdl.suites.text_files import check_size, detect_encoding, open_text

MAX_BYTES = 2**30
MAX_ROWS = 1_000_000
ROWS_ABOVE_HEADER = 50

Line = tuple[int, Sequence[Any]]  # a line number and its cells
Row = tuple[int, dict[str, Any] | str]  # a line number, and its cells by column or what is wrong with it

_SPACE = re.compile(r"\s*")


def loose(text: object) -> str:
    """Text as people compare it: whatever its case and spacing."""
    plain = unicodedata.normalize("NFKC", str(text)).translate({0x200B: None, 0xFEFF: None})
    return " ".join(plain.casefold().split())


def _column_key(name: object) -> str:
    return re.sub(r"[\s_-]+", "_", loose(name))


def is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


class Table:
    """Read afresh by each call of `rows`, so that a huge file can be refused without being held."""

    def __init__(self, path: Path, columns: Sequence[str], sheet: str | None) -> None:
        self.name, self._path, self._columns, self._sheet = shown(path), path, columns, sheet
        self.delimiter: str | None = None
        readers: dict[str, Callable[[], Iterator[Row]]] = {
            ".csv": self._delimited_rows,
            ".tsv": self._delimited_rows,
            ".jsonl": lambda: self._object_rows(self._json_lines()),
            ".json": lambda: self._object_rows(self._json_items()),
            ".xlsx": self._workbook_rows,
        }
        suffix = path.suffix.lower()
        if suffix not in readers:
            raise SetupError(f"{self.name}: a dataset must be one of {', '.join(readers)}")
        if sheet is not None and suffix != ".xlsx":
            raise SetupError(f"{self.name}: only a workbook has a sheet to pick")
        size = check_size(path, MAX_BYTES, "1 GiB for a dataset")
        self._encoding = "" if suffix == ".xlsx" else detect_encoding(path)
        self.rows = readers[suffix]
        must_count = size > MAX_ROWS and self._may_be_too_long(suffix)
        if must_count and next(islice(self._counted(suffix), MAX_ROWS, None), None):
            raise SetupError(f"{self.name}: it is over the limit of {MAX_ROWS:,} rows for a dataset")

    def _may_be_too_long(self, suffix: str) -> bool:
        if suffix == ".xlsx":
            return True
        with open_text(self._path, self._encoding) as file:
            chunks = iter(lambda: file.read(2**20), "")
            return sum(chunk.count("{" if suffix == ".json" else "\n") for chunk in chunks) >= MAX_ROWS

    def _counted(self, suffix: str) -> Iterator[object]:
        """Something for each row, as cheaply as the format allows."""
        if suffix == ".jsonl":
            with open_text(self._path, self._encoding) as file:
                yield from filter(str.strip, file)
        else:
            yield from self._json_items() if suffix == ".json" else self.rows()

    def _delimited_rows(self) -> Iterator[Row]:
        def width_of_header(delimiter: str) -> tuple[int, int]:
            heads = []
            try:
                for line in islice(self._delimited_lines(delimiter, strict=False), ROWS_ABOVE_HEADER):
                    heads.append((len(self._positions(line[1])), len(line[1])))
            except SetupError:
                pass  # if this is the right delimiter, the real reading says so
            return max(heads, default=(0, 0))

        candidates = "\t,;|" if self._path.suffix.lower() == ".tsv" else ",;\t|"
        self.delimiter = self.delimiter or max(candidates, key=width_of_header)
        return self._rows_under_header(self._delimited_lines(self.delimiter, strict=True))

    def _delimited_lines(self, delimiter: str, *, strict: bool) -> Iterator[Line]:
        earlier_limit, line = csv.field_size_limit(MAX_BYTES), 1
        try:
            with open_text(self._path, self._encoding) as file:
                reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=strict)
                for cells in reader:
                    if any(map(str.strip, cells)):
                        yield line, cells
                    line = reader.line_num + 1
        except csv.Error:
            cause = 'a quoted cell is not closed where it should be; a quote inside one is written twice ("")'
            raise SetupError(f"{self.name}:{line}: {cause}") from None
        finally:
            csv.field_size_limit(earlier_limit)

    def _workbook_rows(self) -> Iterator[Row]:
        from forge_lcdl.suites.datasets.workbooks import open_sheets

        with open_sheets(self._path, self._sheet, MAX_BYTES) as sheets:

            def columns_found(lines: Callable[[], Iterator[Line]]) -> int:
                return max((len(self._positions(cells)) for _, cells in islice(lines(), ROWS_ABOVE_HEADER)), default=0)

            yield from self._rows_under_header(max(sheets, key=columns_found)())

    def _positions(self, names: Sequence[Any]) -> dict[str, list[int]]:
        """Where each wanted column stands among these names. An exact name wins over a loose one."""
        keys = [_column_key(name) if not is_empty(name) else None for name in names]
        found = {}
        for column in self._columns:
            places = [place for place, key in enumerate(keys) if key == _column_key(column)]
            if places:
                found[column] = [place for place in places if names[place] == column] or places
        return found

    def _rows_under_header(self, lines: Iterator[Line]) -> Iterator[Row]:
        above: list[Line] = []
        for number, header in islice(lines, ROWS_ABOVE_HEADER):
            above.append((number, header))
            if len(positions := self._positions(header)) == len(set(self._columns)):
                break
        else:
            if not above:
                raise SetupError(f"{self.name}: it is empty")
            filled = [(line, [cell for cell in cells if not is_empty(cell)]) for line, cells in above]
            raise self._missing(*max(filled, key=lambda line: (len(self._positions(line[1])), len(line[1]))))
        self._refuse_repeats(number, positions)
        width = len(header)
        for number, cells in lines:
            if self.delimiter and len(cells) > width and not all(map(is_empty, cells[width:])):
                quoting = f"quote a cell that holds {quote(self.delimiter)}"
                yield number, f"this row has {len(cells)} cells, but the header has {width}; {quoting}"
            elif cells != header:
                yield number, {column: cells[at] if at < len(cells) else None for column, (at,) in positions.items()}

    def _refuse_repeats(self, line: int, positions: dict[str, list[int]]) -> None:
        for column, places in positions.items():
            if len(places) > 1:
                raise SetupError(f"{self.name}:{line}: the column {quote(column)} is repeated")

    def _missing(self, line: int, names: Sequence[Any]) -> SetupError:
        known = [str(name).strip() for name in names]
        absent = [column for column in dict.fromkeys(self._columns) if column not in self._positions(names)]
        hints = {column: suggestion(column, known) or f" (known: {listing(known)})" for column in absent}
        return SetupError("\n".join(f"{self.name}:{line}: no column {quote(name)}{hints[name]}" for name in absent))

    def _json_lines(self) -> Iterator[tuple[int, Any]]:
        with open_text(self._path, self._encoding) as file:
            for number, line in enumerate(file, 1):
                if number == 1 and line.lstrip().startswith("["):
                    raise SetupError(f"{self.name}:1: .jsonl holds one object a line; a list of objects is .json")
                try:
                    if line.strip():
                        yield number, loads(line)
                except ValueError as error:
                    yield number, error

    def _json_items(self) -> Iterator[tuple[int, Any]]:
        with open_text(self._path, self._encoding) as file:
            text = file.read()

        def skip_space(position: int) -> int:
            return _SPACE.match(text, position).end()  # type: ignore[union-attr]

        if (position := skip_space(0)) == len(text):
            raise SetupError(f"{self.name}: it is empty")
        if not text.startswith("[", position):
            raise SetupError(f"{self.name}:1: a .json dataset is a list of objects; one object a line is .jsonl")
        line, counted = 1, 0
        position = skip_space(position + 1)
        try:
            while not text.startswith("]", position):
                line, counted = line + text.count("\n", counted, position), position
                item, position = loads_at(text, position)
                yield line, item
                if text.startswith(",", position := skip_space(position)):
                    position = skip_space(position + 1)
                elif not text.startswith("]", position):
                    raise json.JSONDecodeError("Expecting ',' or ']'", text, position)
            if skip_space(position + 1) < len(text):
                raise json.JSONDecodeError("Extra data", text, skip_space(position + 1))
        except ValueError as error:
            raise SetupError(f"{self.name}:{getattr(error, 'lineno', line)}: {_not_json(error)}") from None

    def _object_rows(self, items: Iterable[tuple[int, Any]]) -> Iterator[Row]:
        layouts: dict[tuple[str, ...], dict[str, list[int]]] = {}
        rows: list[Row] = []
        for number, item in items:
            if not isinstance(item, dict):
                rows.append((number, _not_json(item) if isinstance(item, ValueError) else "a row must be an object"))
            elif not all(map(is_empty, values := list(item.values()))):
                if (keys := tuple(item)) not in layouts:
                    layouts[keys] = self._positions(keys)
                    self._refuse_repeats(number, layouts[keys])
                present = {column: values[at] for column, (at,) in layouts[keys].items()}
                rows.append((number, dict.fromkeys(self._columns) | present))
        names = list({key: None for keys in layouts for key in keys})
        if layouts and len(self._positions(names)) < len(set(self._columns)):
            raise self._missing(rows[0][0], names)
        return iter(rows)


def _not_json(error: ValueError) -> str:
    return f"not valid JSON: {getattr(error, 'msg', error)}"
