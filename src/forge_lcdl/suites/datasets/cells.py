"""Reading one cell: it is text unless the task's schema says otherwise."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from forge_lcdl._json import dumps, loads
from forge_lcdl._schema import TYPE_WORDS, Shape
from forge_lcdl._text import quote
from forge_lcdl.suites.datasets.tables import loose

_BOOLEANS = dict.fromkeys(("true", "yes", "y", "t", "1"), True) | dict.fromkeys(("false", "no", "n", "f", "0"), False)
_NUMBER_TYPES = {"number", "integer"}


def _number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?P<mark>[{grouping} '\u00a0\u202f\u2019])\d{{3}}(?:(?P=mark)\d{{3}})*"
    return re.compile(rf"([-+]?)(?=\{decimal}?\d)({whole})?(?:\{decimal}(\d*))?([eE][-+]?\d{{1,3}})?", re.ASCII)


_NUMBER_WITH = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


class CellError(ValueError):
    pass


def readings(text: str) -> dict[str, int | float]:
    """The number that this text is with a decimal point, and with a decimal comma, where it is one."""
    found: dict[str, int | float] = {}
    for decimal, pattern in _NUMBER_WITH.items():
        if len(text) < 300 and (match := pattern.fullmatch(text.replace("\u2212", "-"))):
            sign, whole, _, fraction, exponent = match.groups("")
            whole = sign + (re.sub(r"\D", "", whole) or "0")
            number = float(f"{whole}.{fraction}{exponent}") if fraction or exponent else int(whole)
            if math.isfinite(number):
                found[decimal] = number
    return found


def is_numeric(shape: Shape) -> bool:
    return "string" not in shape.types and bool(shape.types & _NUMBER_TYPES)


def as_text(cell: Any) -> str:
    if isinstance(cell, CellError):
        raise cell
    if isinstance(cell, str):
        return cell.replace("\r\n", "\n").strip()
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else dumps(cell)


def read_cell(cell: Any, shape: Shape, decimal_mark: Callable[[str, Shape], str | None]) -> Any:
    """The value of a cell that is not empty. `decimal_mark` settles a number that could be read two ways."""
    types = shape.types
    if isinstance(cell, dict | list):
        return cell
    if not isinstance(cell, str | CellError):
        own_type = {"boolean"} if isinstance(cell, bool) else _NUMBER_TYPES
        if not types or types & own_type:
            return cell
    text = as_text(cell)
    if "string" in types:
        return _offered(text, shape)
    if text[0] in "[{" and (not types or types & {"array", "object"}):
        try:
            return loads(text)
        except ValueError as error:
            if types:
                raise CellError(f"{quote(text, 60)} is not valid JSON: {getattr(error, 'msg', error)}") from None
    if not types:
        return text
    if types & _NUMBER_TYPES and (numbers := readings(text)):
        return _number(text, numbers, lambda: decimal_mark(text, shape))
    if "boolean" in types and loose(text) in _BOOLEANS:
        return _BOOLEANS[loose(text)]
    if "null" in types and loose(text) == "null":
        return None
    wanted = " or ".join(TYPE_WORDS[name] for name in sorted(types))
    raise CellError(f"must be {wanted}{' in JSON' if types & {'array', 'object'} else ''}, not {quote(text, 60)}")


def read_expected_cell(cell: Any, shape: Shape, decimal_mark: Callable[[str, Shape], str | None]) -> Any:
    if isinstance(cell, str) and re.match(r'\s*\{\s*"\$', cell):
        with suppress(ValueError):
            return loads(cell)
    value = read_cell(cell, shape, decimal_mark)
    if isinstance(value, list):
        return [_offered(item, shape.at((0,))) if isinstance(item, str) else item for item in value]
    return value


def _offered(text: str, shape: Shape) -> str:
    """The offered label that this text spells, whatever its case and spacing."""
    if shape.choices is None or text in shape.choices:
        return text
    alike = [choice for choice in shape.choices if isinstance(choice, str) and loose(choice) == loose(text)]
    return alike[0] if len(alike) == 1 else text


def _number(text: str, numbers: dict[str, int | float], settle: Callable[[], str | None]) -> int | float:
    if len(set(numbers.values())) == 1:
        return next(iter(numbers.values()))
    if mark := settle():
        return numbers[mark]
    small, large = sorted(numbers.values())
    plainly = f"{text}0 or {large}"
    raise CellError(f"{quote(text)} could be {small} or {large}, and the file doesn't settle it; write {plainly}")
