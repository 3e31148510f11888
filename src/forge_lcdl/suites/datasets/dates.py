"""A date as spreadsheets spell it."""

import datetime
import re
import warnings
from collections.abc import Callable, Iterable

from forge_lcdl._util.text import quote
from forge_lcdl.suites.datasets.cells import CellError

_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_NUMBERS_WITH_YEAR_LAST = re.compile(r"(\d\d?) ?[./-] ?(\d\d?) ?[./-]")
# A part that the text leaves out comes from the default, and so differs between these two.
_DEFAULTS = (datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 3))


def iso_date(text: str, column_has_day_first: Callable[[], bool | None]) -> str:
    """Raises CellError, also for a date that could be read two ways. Text with no digit is left as it is."""
    if _ISO.fullmatch(text) or not re.search(r"\d", text):
        return text
    if not _NUMBERS_WITH_YEAR_LAST.match(text):
        return _parsed(text, day_first=False)
    day_first, month_first = _parsed(text, day_first=True), _parsed(text, day_first=False)
    if day_first == month_first:
        return day_first
    settled = column_has_day_first()
    if settled is None:
        raise CellError(f"{quote(text)} could be {day_first} or {month_first}, and the file doesn't settle it")
    return day_first if settled else month_first


def has_day_first(texts: Iterable[str]) -> bool | None:
    """What a column's dates say of their order, where one has a day above 12 and none says otherwise."""
    orders = set()
    for found in filter(None, map(_NUMBERS_WITH_YEAR_LAST.match, texts)):
        first, second = map(int, found.groups())
        if max(first, second) > 12:
            orders.add(first > 12)
    return orders.pop() if len(orders) == 1 else None


def _parsed(text: str, *, day_first: bool) -> str:
    from dateutil import parser

    try:
        with warnings.catch_warnings(action="ignore"):  # about time zones, which a date does not need
            (date,) = {parser.parse(text, default=default, dayfirst=day_first).date() for default in _DEFAULTS}
    except (ValueError, OverflowError):
        raise CellError(f"must be a date with its day, month and year, not {quote(text, 60)}") from None
    return date.isoformat()
