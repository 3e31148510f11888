"""A dataset's cell may have several meanings, such as "0" and 0. The answer's own type settles which is meant."""

import re
from decimal import Decimal
from typing import Any

from forge_lcdl._json import MISSING, is_number
from forge_lcdl.suites.expect import member_of
from forge_lcdl.suites.model import BenchmarkCase
from forge_lcdl.verdicts.results import WHOLE

# How a schema that takes a number or text, as a Decimal's does, lets a number be written.
_DECIMAL = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")


def as_read_for(case: BenchmarkCase, output: Any) -> tuple[Any, Any]:
    """The expectation and the output to compare. A field that is left out, as it may be, counts as null."""
    expected = case.expect
    for field, readings in case._other_readings.items():
        if field == WHOLE:
            return _of_its_type(output, readings, expected), output
        if not isinstance(output, dict):
            break
        got = member_of(output, field)
        if got is not MISSING:
            expected = {**expected, field: _of_its_type(got, readings, expected[field])}
        elif MISSING in readings and not _has_a_wrong_parent(output, field):
            output = {**output, field: None}
    return expected, output


def without_absent_fields(case: BenchmarkCase) -> Any:
    """The expectation without the fields that it expects to be left out, which no schema need allow to be null."""
    absent = [field for field, readings in case._other_readings.items() if MISSING in readings]
    if not absent:
        return case.expect
    return {field: value for field, value in case.expect.items() if field not in absent}


def _has_a_wrong_parent(output: dict[str, Any], field: str) -> bool:
    """Whether the field is missing only because something other than an object stands above it."""
    parents = [member_of(output, field[:end]) for end, letter in enumerate(field) if letter == "."]
    return any(parent is not MISSING and parent is not None and not isinstance(parent, dict) for parent in parents)


def _of_its_type(got: Any, readings: tuple[Any, ...], otherwise: Any) -> Any:
    for reading in readings:
        if (
            isinstance(reading, Decimal)
            and isinstance(got, str)
            and _DECIMAL.fullmatch(got)
            and Decimal(got) == reading
        ):
            return got
        if type(reading) is type(got) or (is_number(reading) and is_number(got)):
            return reading
    return otherwise
