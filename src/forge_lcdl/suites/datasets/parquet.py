"""The rows of a .parquet file."""

import datetime
import math
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import display_path
from forge_lcdl.suites.datasets import limits
from forge_lcdl.suites.datasets.cells import CellError, time_text

# Small, since a value that the file holds once may be in every row.
_ROWS_AT_ONCE = 64


def items_in_parquet(path: Path, pick: Callable[[Sequence[str]], Sequence[str]]) -> Iterator[tuple[int, Any]]:
    """Each row as an object, with its number. `pick` chooses the columns to read, as others may hold images."""
    name = display_path(path)
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise SetupError(f"{name}: reading it needs the parquet extra: pip install pyarrow") from None
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            columns = list(pick(file.schema_arrow.names))
            _check_limits(name, file, columns)
            batches = file.iter_batches(_ROWS_AT_ONCE, columns=columns)
            rows = (row for batch in batches for row in _as_shown(batch).to_pylist())
            yield from enumerate(map(_plain, rows), 1)
    except (pyarrow.ArrowException, OSError) as error:
        raise SetupError(f"{name}: it is damaged, or is not a parquet file ({error})") from None


def _check_limits(name: str, file: Any, columns: Sequence[str]) -> None:
    limits.check_rows(name, file.metadata.num_rows)
    size = 0
    for group in map(file.metadata.row_group, range(file.metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            if f"{chunk.path_in_schema}.".startswith(tuple(f"{column}." for column in columns)):
                size += chunk.total_uncompressed_size
    limits.check_bytes(name, size)
    size = 0
    for batch in file.iter_batches(_ROWS_AT_ONCE, columns=columns):
        size += _as_shown(batch).nbytes
        limits.check_bytes(name, size)


def _as_shown(batch: Any) -> Any:
    """The rows with each value written out, and each short float as the decimal that it was made from."""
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


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and math.isnan(value):
        return None  # as pandas writes a missing number
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return time_text(value)
    if isinstance(value, bytes):
        return CellError("it holds bytes, not text")
    return value
