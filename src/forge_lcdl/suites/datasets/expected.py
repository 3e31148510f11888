"""Turn a cell of an `expect` column into an expectation, by what the output's schema allows in its place."""

import datetime
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from forge_lcdl._util.json import MISSING, is_number, loads
from forge_lcdl._util.schema import Shape
from forge_lcdl._util.text import quote
from forge_lcdl.suites.datasets import cells
from forge_lcdl.suites.datasets.cells import CellError, DecimalMark
from forge_lcdl.suites.expect import is_matcher

_NUMBER = Shape.of({"type": "number"})
_TEXT = Shape.of({"type": "string"})
_LIST = Shape.of({"type": "array"})
_MATCHER = re.compile(r'\s*\{\s*"\$')
_PADDED_NUMBER = re.compile(r"[-+]?0\d")
_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_NUMBERS_WITH_YEAR_LAST = re.compile(r"(\d\d?) ?[./-] ?(\d\d?) ?[./-]")
# dateutil fills a missing day, month or year from a default. Parsing with two defaults exposes such a gap, since the
# results then differ.
_DEFAULTS = (datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 3))


class Expected(NamedTuple):
    value: Any
    # The cell may also mean one of these, and the type of the model's answer decides. MISSING stands for a field that
    # is left out.
    other_readings: tuple[Any, ...] = ()


class ExpectedColumn(NamedTuple):
    """Read one column of expectations, given its options and what the rest of its file says."""

    options: Mapping[str, Any]  # such as {"$tolerance": 0.01}
    file_has_types: bool
    trims: bool
    decimal_mark: DecimalMark
    has_day_first: Callable[[], bool | None]
    separator: str | None

    def read(self, cell: Any, shape: Shape, *, may_be_left_out: bool) -> Expected:
        """Read a cell as an expectation for a value of this shape. Raises CellError."""
        is_one_of = self.options.get("$one_of")
        if cells.is_empty(cell) and not self._is_split():
            return self._empty(cell, shape, may_be_left_out)
        if isinstance(cell, str) and _MATCHER.match(cell):
            with suppress(ValueError):
                return Expected(loads(cell))
        if is_matcher(cell):
            return Expected(cell)
        if self.separator:
            cell = cells.split(cell, self.separator, _TEXT if is_one_of else self._item_shape(shape), self.decimal_mark)
        if is_one_of:
            return Expected({"$one_of": [self._with_options(option, shape) for option in self._accepted(cell)]})
        if any(self.options.values()) or "$tolerance" in self.options:
            return Expected(self._with_options(cell, shape))
        return Expected(self._value(cell, shape), self._other_readings(cell, shape))

    def _empty(self, cell: Any, shape: Shape, may_be_left_out: bool) -> Expected:
        allows_null = (not shape.types or "null" in shape.types) and (not shape.choices or None in shape.choices)
        if isinstance(cell, str) and self.file_has_types and not allows_null and "string" in shape.types:
            return Expected("")
        if not allows_null and not may_be_left_out:
            raise CellError("the cell is empty, but the output cannot be null here, or leave the field out")
        others: list[Any] = [MISSING] if may_be_left_out else []
        if not shape.types and (isinstance(cell, str) or not self.file_has_types):
            others.append("")
        return Expected(None, tuple(others))

    def _is_split(self) -> bool:
        """Tell whether each expected value is a list of separated items. Under `$one_of` it is one of them."""
        return bool(self.separator) and not self.options.get("$one_of")

    def _item_shape(self, shape: Shape) -> Shape:
        return _NUMBER if "$tolerance" in self.options else shape.at((0,))

    def _accepted(self, cell: Any) -> list[Any]:
        """List the answers in a cell of a `$one_of` column."""
        if not isinstance(cell, list) and cells.as_text(cell).startswith("["):
            cell = cells.as_json(cell)
        if not isinstance(cell, list):
            raise CellError(f"$one_of needs a list, not {quote(cell, 60)}; {cells.NEEDS_SEPARATOR}")
        return cell

    def _with_options(self, cell: Any, shape: Shape) -> Any:
        if cell is None:
            return None
        if self.options.get("$unordered"):
            items = self._value(cell, shape if shape.types else _LIST)
            if not isinstance(items, list):
                raise CellError(f"$unordered needs a list, not {quote(items, 60)}")
            return {"$unordered": [self._as_matcher(item) for item in items]}
        if "$tolerance" in self.options and "array" not in shape.types and not self._is_split():
            shape = _NUMBER
        elif self.options.get("$ignore_case") and not shape.types and not isinstance(cell, list):
            shape = _TEXT
        value = self._value(cell, shape)
        if isinstance(value, list):
            return [self._as_matcher(item) for item in value]
        return self._as_matcher(value)

    def _as_matcher(self, value: Any) -> Any:
        if isinstance(value, str) and self.options.get("$ignore_case"):
            return {"$ignore_case": value}
        if type(value) in (int, float) and "$tolerance" in self.options:
            return {"$approx": value, "$tolerance": self.options["$tolerance"]}
        return value

    def _value(self, cell: Any, shape: Shape) -> Any:
        value = cells.read_cell(cell, shape, self.decimal_mark, trims=self.trims)
        value = self._with_iso_dates(value, shape)
        if not isinstance(value, list):
            return value
        if shape.types and "array" not in shape.types:
            raise CellError("it holds a list; if any one of them is right, write {column: NAME, $one_of: true}")
        return [cells.offered(item, shape.at((0,))) if isinstance(item, str) else item for item in value]

    def _with_iso_dates(self, value: Any, shape: Shape) -> Any:
        if isinstance(value, str) and shape.says("format") == "date":
            return iso_date(value.strip(), self.has_day_first)
        if isinstance(value, list):
            return [self._with_iso_dates(item, shape.at((0,))) for item in value]
        if isinstance(value, dict) and not is_matcher(value):
            return {key: self._with_iso_dates(item, shape.at((key,))) for key, item in value.items()}
        return value

    def _other_readings(self, cell: Any, shape: Shape) -> tuple[Any, ...]:
        """Read the cell as each type that the schema allows, if the schema gives no single type."""
        types = shape.types - {"null"} or {"string", "number", "boolean"}
        if len(types) == 1 or (self.file_has_types and not is_number(cell)):
            return ()
        if isinstance(cell, dict | list):
            return ()
        text = cells.as_text(cell)
        others: list[Any] = (
            [text] if "string" in types and not isinstance(cell, str) and not self.file_has_types else []
        )
        if "boolean" in types and not self.file_has_types and cells.as_boolean(text) is not None:
            others.append(cells.as_boolean(text))
        if text.startswith("[") and not self.file_has_types and (not shape.types or "array" in types):
            with suppress(CellError):
                others.append(cells.as_json(text))
        if types & {"number", "integer"} and not _PADDED_NUMBER.match(text):
            with suppress(CellError):
                number = cells.read_cell(cell, _NUMBER, self.decimal_mark)
                others.append(number)
                if shape.types >= {"number", "string"}:
                    others.insert(0, Decimal(str(number)))
        return tuple(others)


def iso_date(text: str, column_has_day_first: Callable[[], bool | None]) -> str:
    """Convert a date as a spreadsheet spells it to ISO form. Text with no digit is left as it is.

    Raises CellError if it is no date, or if it could be read two ways and the rest of its column does not settle which.
    """
    if _ISO.fullmatch(text) or not re.search(r"\d", text):
        return text
    if not _NUMBERS_WITH_YEAR_LAST.match(text):
        return _parse_date(text, day_first=False)
    day_first, month_first = _parse_date(text, day_first=True), _parse_date(text, day_first=False)
    if day_first == month_first:
        return day_first
    settled = column_has_day_first()
    if settled is None:
        raise CellError(f"{quote(text)} could be {day_first} or {month_first}, and the file doesn't settle it")
    return day_first if settled else month_first


def has_day_first(texts: Iterable[str]) -> bool | None:
    """Infer from a column's days above 12 whether its dates put the day first. Return None if it is unclear."""
    orders = set()
    for found in filter(None, map(_NUMBERS_WITH_YEAR_LAST.match, texts)):
        first, second = map(int, found.groups())
        if max(first, second) > 12:
            orders.add(first > 12)
    return orders.pop() if len(orders) == 1 else None


def _parse_date(text: str, *, day_first: bool) -> str:
    from dateutil import parser

    try:
        # dateutil warns about unknown time zones, which a date does not need.
        with warnings.catch_warnings(action="ignore"):
            (date,) = {parser.parse(text, default=default, dayfirst=day_first).date() for default in _DEFAULTS}
    except (ValueError, OverflowError):
        raise CellError(f"must be a date with its day, month and year, not {quote(text, 60)}") from None
    return date.isoformat()
