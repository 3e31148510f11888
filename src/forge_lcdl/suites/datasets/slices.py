"""The tags that a dataset's `slices` columns give its rows."""

from collections.abc import Mapping, Sequence
from typing import Any

from forge_lcdl._util.text import composed
from forge_lcdl.suites.datasets.cells import as_text, is_empty, loose

# A handful of rows may well differ in a column that is meant for slicing.
_FEWEST_ROWS_TO_TELL = 20
_NEARLY_ALL = 0.9


def slice_value(cell: Any) -> str:
    """A cell as the value in a tag. Raises CellError for one that cannot be read."""
    if is_empty(cell):
        return ""
    return composed(as_text(cell))


def unify_spellings(columns: Sequence[str], rows: Sequence[dict[str, str]]) -> None:
    """Give values that differ only in case, spacing or width the spelling of the first of them."""
    for column in columns:
        first_spellings: dict[str, str] = {}
        spelling_of = {}
        for value in dict.fromkeys(row[column] for row in rows):
            spelling_of[value] = first_spellings.setdefault(loose(value), value)
        if len(first_spellings) < len(spelling_of):
            for row in rows:
                row[column] = spelling_of[row[column]]


def unsliceable(columns: Sequence[str], rows: Sequence[Mapping[str, str]]) -> list[str]:
    """The columns in which nearly every row has a value of its own, as in a column of ids."""
    if len(rows) < _FEWEST_ROWS_TO_TELL:
        return []
    found = []
    for column in columns:
        values = {row[column] for row in rows}
        if len(values) >= _NEARLY_ALL * len(rows):
            found.append(column)
    return found


def slice_tags(values: Mapping[str, str], left_out: Sequence[str]) -> tuple[str, ...]:
    """One row's `column=value` for each column that is not left out."""
    return tuple(f"{column}={value}" for column, value in values.items() if column not in left_out)
