"""Read the binary formats of a dataset (.xlsx and .parquet). Each needs an extra, which is imported on first use."""

import datetime
import math
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from decimal import Decimal
from functools import cached_property, partial
from itertools import repeat
from pathlib import Path
from typing import IO, Any, NamedTuple

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import display_path
from forge_lcdl._util.text import quote, suggestion
from forge_lcdl.suites.datasets import limits
from forge_lcdl.suites.datasets.cells import CellError, Line, is_empty, loose, time_text

_CHUNK = 2**20
# The header is looked for in this many rows, which also give the width to read.
_ROWS_SEARCHED = 200
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_FORMULA = re.compile(rb"<(\w+:)?f[ >/]")
# Excel stores a control character, such as the CR of a pasted line break, in this form.
_ESCAPE = re.compile("_x00[01][0-9A-Fa-f]_")
# Keep batches small, since a large value that the file stores once may be in every row.
_ROWS_AT_ONCE = 64


class Sheet:
    """Read one sheet of a workbook. `formulas` opens the same sheet with its formulas in place of their values."""

    def __init__(self, name: str, values: Any, formulas: Callable[[], Any]) -> None:
        self._name = name
        self._values = values
        self._formulas = formulas
        # Some programs write a wrong size for the sheet, which would drop rows.
        values.reset_dimensions()

    @cached_property
    def top(self) -> list[Line]:
        """Return the first lines that are not empty, as they are stored, without the empty cells at their ends."""
        lines: list[Line] = []
        for number, row in enumerate(self._values.iter_rows(values_only=True), 1):
            if row.count(None) < len(row):
                width = max(place for place, value in enumerate(row) if value is not None) + 1
                lines.append((number, row[:width]))
            if len(lines) == limits.ROWS_ABOVE_HEADER or (lines and number >= _ROWS_SEARCHED):
                break
        return lines

    @property
    def filled_rows(self) -> int:
        return self._survey.filled_rows

    def lines(self) -> Iterator[Line]:
        """Yield each line that is not empty. A cell that is merged down gives its value to each row that it spans."""
        width = max((len(cells) for _, cells in self.top), default=1)
        rows = self._values.iter_rows(max_col=width)
        written: Any = repeat(repeat(None))
        # A formula that was never calculated has an empty value, so only its source tells it from an empty cell.
        if self._survey.has_formulas:
            formulas = self._formulas()
            formulas.reset_dimensions()
            written = formulas.iter_rows(max_col=width)
        size = 0
        # For each column, remember the last row of its merged cell, and that cell's value.
        merged: dict[int, tuple[int, Any]] = {}
        for number, (row, sources) in enumerate(zip(rows, written, strict=False), 1):
            cells = [_workbook_value(cell, source) for cell, source in zip(row, sources, strict=False)]
            if all(map(is_empty, cells)):
                continue
            for place, cell in enumerate(cells):
                if (number, place) in self._survey.merged_down:
                    merged[place] = (self._survey.merged_down[number, place], cell)
                elif place in merged and number <= merged[place][0]:
                    cells[place] = merged[place][1]
            # Count the text as it is read, since one stored string may fill many cells.
            size += sum(len(cell) for cell in cells if isinstance(cell, str))
            limits.check_bytes(self._name, size)
            yield number, cells

    @cached_property
    def _survey(self) -> "_Survey":
        """Scan the sheet's raw XML, since openpyxl takes a minute for a million rows and reports no merged cells."""
        from openpyxl.utils import range_boundaries

        filled_rows = 0
        has_formulas = False
        merged_down = {}
        with self._values._get_source() as source:
            for rows in _rows_in_xml(source):
                filled_rows += sum(b"v>" in row or b"is>" in row for row in rows)
                text = b"".join(rows)
                has_formulas = has_formulas or bool(_FORMULA.search(text))
                for reference in _MERGED.findall(text):
                    column, first, _, last = range_boundaries(reference.decode())
                    if column and first and last and last > first:
                        merged_down[first, column - 1] = last
        return _Survey(filled_rows, has_formulas, merged_down)


class _Survey(NamedTuple):
    filled_rows: int
    has_formulas: bool
    # This maps a merged cell's first row and its column to its last row.
    merged_down: dict[tuple[int, int], int]


def _rows_in_xml(source: IO[bytes]) -> Iterator[list[bytes]]:
    rest = b""
    for chunk in iter(partial(source.read, _CHUNK), b""):
        *rows, rest = (rest + chunk).split(b"row>")
        yield rows
        if len(rest) > _CHUNK:
            yield [rest]
            rest = b""
    yield [rest]


@contextmanager
def open_sheets(path: Path, wanted: str | None) -> Iterator[list[Sheet]]:
    """Open the wanted sheet, or else each visible one."""
    name = display_path(path)
    try:
        import openpyxl
    except ImportError:
        raise SetupError(f"{name}: reading a workbook needs the xlsx extra: pip install openpyxl") from None

    def open_workbook(stack: ExitStack, *, data_only: bool) -> Any:
        file = stack.enter_context(path.open("rb"))
        book = openpyxl.load_workbook(file, read_only=True, data_only=data_only)
        return stack.enter_context(closing(book))

    def with_formulas(title: str) -> Any:
        return open_workbook(stack, data_only=False)[title]

    with ExitStack() as stack, warnings.catch_warnings():
        # openpyxl warns about styles and extensions, which we don't read.
        warnings.filterwarnings("ignore", module="openpyxl")
        try:
            with zipfile.ZipFile(path) as archive:
                limits.check_bytes(name, sum(member.file_size for member in archive.infolist()))
            values = open_workbook(stack, data_only=True)
            titles = [sheet.title for sheet in values.worksheets if sheet.sheet_state == "visible"]
            if wanted is not None:
                titles = [title for title in values.sheetnames if loose(title) == loose(wanted)]
            if not titles:
                raise SetupError(f"{name}: no sheet {quote(wanted)}{suggestion(str(wanted), values.sheetnames)}")
            yield [Sheet(name, values[title], partial(with_formulas, title)) for title in titles]
        except SetupError:
            raise
        except Exception as error:  # openpyxl has no error type of its own for a damaged file
            raise SetupError(f"{name}: it is damaged, or is not an .xlsx workbook ({error})") from None


def _workbook_value(cell: Any, source: Any) -> Any:
    value = cell.value
    if cell.data_type == "e":
        return CellError(f"it holds the error {value}")
    if value is None and source and source.data_type == "f" and cell.data_type != "str":
        return CellError("it holds a formula that was never calculated; open and save the workbook")
    if isinstance(value, str) and "_x00" in value:
        return _ESCAPE.sub(lambda found: chr(int(found[0][2:6], 16)), value).replace("\r\n", "\n").replace("\r", "\n")
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return time_text(value)
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, float):
        # Round to the 15 digits that a spreadsheet shows.
        return float(f"{value:.15g}")
    return value


def items_in_parquet(path: Path, pick: Callable[[Sequence[str]], Sequence[str]]) -> Iterator[tuple[int, Any]]:
    """Yield each row's number, and the row as an object. `pick` chooses the columns, as others may hold images."""
    name = display_path(path)
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise SetupError(f"{name}: reading it needs the parquet extra: pip install pyarrow") from None
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            columns = list(pick(file.schema_arrow.names))
            _check_parquet_limits(name, file, columns)
            batches = file.iter_batches(_ROWS_AT_ONCE, columns=columns)
            rows = (row for batch in batches for row in _decoded_batch(batch).to_pylist())
            yield from enumerate(map(_parquet_value, rows), 1)
    except (pyarrow.ArrowException, OSError) as error:
        raise SetupError(f"{name}: it is damaged, or is not a parquet file ({error})") from None


def _check_parquet_limits(name: str, file: Any, columns: Sequence[str]) -> None:
    limits.check_rows(name, file.metadata.num_rows)
    size = 0
    for group in map(file.metadata.row_group, range(file.metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            if f"{chunk.path_in_schema}.".startswith(tuple(f"{column}." for column in columns)):
                size += chunk.total_uncompressed_size
    limits.check_bytes(name, size)
    size = 0
    for batch in file.iter_batches(_ROWS_AT_ONCE, columns=columns):
        size += _decoded_batch(batch).nbytes
        limits.check_bytes(name, size)


def _decoded_batch(batch: Any) -> Any:
    """Expand dictionary columns, and turn each 32-bit float into the decimal that it was made from."""
    import pyarrow

    columns = []
    for stored in batch.columns:
        if pyarrow.types.is_dictionary(stored.type):
            columns.append(stored.dictionary_decode())
        elif pyarrow.types.is_float32(stored.type):
            columns.append(stored.cast("string").cast("float64"))
        else:
            columns.append(stored)
    return pyarrow.RecordBatch.from_arrays(columns, batch.schema.names)


def _parquet_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _parquet_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_parquet_value(item) for item in value]
    if isinstance(value, float) and math.isnan(value):
        # pandas writes a missing number as NaN.
        return None
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return time_text(value)
    if isinstance(value, bytes):
        return CellError("it holds bytes, not text")
    return value
