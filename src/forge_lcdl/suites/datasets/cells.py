"""Read one cell of a dataset, which is text unless the task's schema gives it another type."""

import ast
import datetime
import json
import math
import re
import unicodedata
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from forge_lcdl._util.json import dumps, loads
from forge_lcdl._util.problems import type_words
from forge_lcdl._util.schema import Shape
from forge_lcdl._util.text import quote

# A line is its number in the file, and its cells.
Line = tuple[int, Sequence[Any]]
# Such a function says whether "." or "," is the decimal mark in a number like 1,234, or returns None if it cannot tell.
DecimalMark = Callable[[str, Shape], str | None]

_BOOLEANS = dict.fromkeys(("true", "yes", "y", "t", "1"), True) | dict.fromkeys(("false", "no", "n", "f", "0"), False)
_NUMBER_TYPES = {"number", "integer"}
_PYTHON_TEXT = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
NEEDS_SEPARATOR = 'if the cell joins its items with a mark such as ";", write {column: NAME, separator: ";"}'


def _number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?P<mark>[{grouping} '\u00a0\u202f\u2019])\d{{3}}(?:(?P=mark)\d{{3}})*"
    return re.compile(rf"([-+]?)(?=\{decimal}?\d)({whole})?(?:\{decimal}(\d*))?([eE][-+]?\d{{1,3}})?", re.ASCII)


_NUMBER_WITH = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


class CellError(ValueError):
    """Say why a cell cannot be read. The readers of binary formats yield one in place of such a cell."""


def loose(text: object) -> str:
    """Normalise text so that case, spacing and invisible characters do not count when it is compared."""
    plain = unicodedata.normalize("NFKC", str(text)).translate({0x200B: None, 0xFEFF: None})
    return " ".join(plain.casefold().split())


def is_empty(cell: Any) -> bool:
    """Return whether the cell holds nothing but white space."""
    return cell is None or (isinstance(cell, str) and not cell.strip())


def number_readings(text: str) -> dict[str, int | float]:
    """Read text as a number with a decimal point and with a decimal comma, and return what works, by mark."""
    found: dict[str, int | float] = {}
    if len(text) >= 300:
        return found
    for decimal, pattern in _NUMBER_WITH.items():
        match = pattern.fullmatch(text.replace("\u2212", "-"))
        if not match:
            continue
        number = _number_in(match)
        if math.isfinite(number):
            found[decimal] = number
    return found


def _number_in(match: re.Match[str]) -> int | float:
    sign, whole, _, fraction, exponent = match.groups("")
    digits = re.sub(r"\D", "", whole) or "0"
    if fraction or exponent:
        return float(f"{sign}{digits}.{fraction}{exponent}")
    return int(sign + digits)


def is_numeric(shape: Shape) -> bool:
    """Return whether a cell of this shape is read as a number."""
    return "string" not in shape.types and bool(shape.types & _NUMBER_TYPES)


def time_text(value: datetime.date | datetime.time | datetime.timedelta) -> str:
    """Write a date or a time from a workbook or a parquet file as ISO text."""
    if isinstance(value, datetime.timedelta):
        return str(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, datetime.time) and not value.second:
        return value.isoformat("minutes")
    return value.isoformat()


def as_text(cell: Any) -> str:
    """Convert any cell to trimmed text. Raises CellError for one that cannot be read."""
    if isinstance(cell, CellError):
        raise cell
    if isinstance(cell, str):
        return cell.replace("\r\n", "\n").strip()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return dumps(cell)


def as_boolean(cell: Any) -> bool | None:
    """Read a cell such as "yes", "F" or 1 as a boolean, or return None if it is not one."""
    return _BOOLEANS.get(loose(as_text(cell)))


def as_json(cell: Any) -> Any:
    """Parse a cell that must hold JSON, or the same data as Python prints it. Raises CellError."""
    if isinstance(cell, dict | list):
        return cell
    text = as_text(cell)
    try:
        return loads(text)
    except ValueError as error:
        cause = getattr(error, "msg", error)
    # Python would join the texts of ['a' 'b'], which is how numpy prints two items.
    if re.search(r"\0\s*\0", _PYTHON_TEXT.sub("\0", text)):
        raise CellError(f"{quote(text, 60)} needs a comma between its items")
    try:
        with warnings.catch_warnings(action="ignore"):
            return loads(json.dumps(ast.literal_eval(text)))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise CellError(f"{quote(text, 60)} is not valid JSON, nor as Python prints it: {cause}") from None


def split(cell: Any, separator: str, item_shape: Shape, decimal_mark: DecimalMark) -> list[Any]:
    """Read a cell as the list of the items that `separator` parts. Raises CellError."""
    if isinstance(cell, list):
        return cell
    if isinstance(cell, dict):
        raise CellError(f"must be a list, not {quote(cell, 60)}")
    texts = [] if is_empty(cell) else [text.strip() for text in as_text(cell).split(separator)]
    return [read_cell(text, item_shape, decimal_mark) if item_shape.types else text for text in texts if text]


def read_cell(cell: Any, shape: Shape, decimal_mark: DecimalMark, *, trims: bool = True) -> Any:
    """Read a cell that is not empty as the type that `shape` allows. Raises CellError.

    `decimal_mark` settles a number such as 1,234, which could be read two ways.
    """
    types = shape.types
    if isinstance(cell, dict | list):
        return cell
    if not isinstance(cell, str | CellError):
        own_type = {"boolean"} if isinstance(cell, bool) else _NUMBER_TYPES
        if not types or types & own_type:
            return cell
    text = as_text(cell)
    if not trims and isinstance(cell, str) and not shape.choices and (not types or "string" in types):
        is_json = not types and text[0] in "[{"
        if not is_json:
            return cell.replace("\r\n", "\n")
    if "string" in types:
        return offered(text, shape)
    if text[0] in "[{" and types & {"array", "object"}:
        return as_json(text)
    if not types:
        with suppress(ValueError):
            return loads(text) if text[0] in "[{" else text
        return text
    if types & _NUMBER_TYPES:
        numbers = number_readings(text)
        if numbers:
            return _number(text, numbers, lambda: decimal_mark(text, shape))
    if "boolean" in types and loose(text) in _BOOLEANS:
        return _BOOLEANS[loose(text)]
    if "null" in types and loose(text) == "null":
        return None
    wanted = type_words(types)
    if types & {"array", "object"}:
        wanted += " in JSON"
    advice = f"; {NEEDS_SEPARATOR}" if "array" in types else ""
    raise CellError(f"must be {wanted}, not {quote(text, 60)}{advice}")


def offered(text: str, shape: Shape) -> str:
    """Return the schema's own spelling of a label, if the text differs from it only in case or spacing."""
    if shape.choices is None or text in shape.choices:
        return text
    alike = [choice for choice in shape.choices if isinstance(choice, str) and loose(choice) == loose(text)]
    if len(alike) == 1:
        return alike[0]
    return text


def _number(text: str, numbers: dict[str, int | float], settle: Callable[[], str | None]) -> int | float:
    if len(set(numbers.values())) == 1:
        return next(iter(numbers.values()))
    mark = settle()
    if mark:
        return numbers[mark]
    small, large = sorted(numbers.values())
    plainly = f"{text}0 or {large}"
    raise CellError(f"{quote(text)} could be {small} or {large}, and the file doesn't settle it; write {plainly}")
