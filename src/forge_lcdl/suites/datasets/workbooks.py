"""The lines of an .xlsx workbook's sheets."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from forge_lcdl._errors import SetupError
from forge_lcdl._files import shown
from forge_lcdl._text import quote, suggestion
from forge_lcdl.suites.datasets.cells import CellError, Line, is_empty, loose


@contextmanager
def open_sheets(path: Path, wanted: str | None, max_bytes: int) -> Iterator[list[Callable[[], Iterator[Line]]]]:
    """The wanted sheet, or else each visible one, as a function that reads it from the top."""
    name = shown(path)
    try:
        import openpyxl
    except ImportError:
        raise SetupError(f"{name}: reading a workbook needs the xlsx extra: pip install openpyxl") from None

    def open_workbook(stack: ExitStack, *, data_only: bool) -> Any:
        file = stack.enter_context(path.open("rb"))
        book = openpyxl.load_workbook(file, read_only=True, data_only=data_only)
        return stack.enter_context(closing(book))

    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions that we don't read
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > max_bytes:
                    raise SetupError(f"{name}: unpacked, it is over the limit of 1 GiB for a dataset")
            # The second reading shows formulas, which the first gives as empty cells if they were never calculated.
            values = open_workbook(stack, data_only=True)
            formulas = open_workbook(stack, data_only=False)
            titles = [sheet.title for sheet in values.worksheets if sheet.sheet_state == "visible"]
            if wanted is not None:
                titles = [title for title in values.sheetnames if loose(title) == loose(wanted)]
            if not titles:
                raise SetupError(f"{name}: no sheet {quote(wanted)}{suggestion(str(wanted), values.sheetnames)}")
            yield [partial(_lines, values[title], formulas[title]) for title in titles]
        except SetupError:
            raise
        except Exception as error:  # openpyxl has no error type of its own for a damaged file
            raise SetupError(f"{name}: it is damaged, or is not an .xlsx workbook ({error})") from None


def _lines(values: Any, formulas: Any) -> Iterator[Line]:
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # some programs write a wrong size, which would drop rows
    rows = zip(values.iter_rows(), formulas.iter_rows(), strict=True)
    for number, (row, written) in enumerate(rows, 1):
        cells = [_value(cell, source) for cell, source in zip(row, written, strict=True)]
        if not all(map(is_empty, cells)):
            yield number, cells


def _value(cell: Any, source: Any) -> Any:
    value = cell.value
    if cell.data_type == "e":
        return CellError(f"it holds the error {value}")
    if value is None and source.data_type == "f" and cell.data_type != "str":
        return CellError("it holds a formula that was never calculated; open and save the workbook")
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, datetime.time) and not value.second:
        return value.isoformat("minutes")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, float):
        return float(f"{value:.15g}")  # as a spreadsheet shows it
    if isinstance(value, datetime.timedelta):
        return str(value)
    return value
