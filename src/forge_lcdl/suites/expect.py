"""Compare an output with a case's `expect`, and word the differences.

Objects match by subset, lists match in order, and an object such as {"$min": 1} is a matcher from `MATCHERS`. `$judge`
accepts any value but null here, because the judge is asked afterwards, about the rubrics that `rubrics_in` finds.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from itertools import takewhile
from typing import Any, NamedTuple

from forge_lcdl._util.json import MISSING, KeyPath, is_number, path_text
from forge_lcdl._util.problems import TYPE_WORDS, Problem
from forge_lcdl._util.schema import json_type
from forge_lcdl._util.text import caseless, composed, plural, quote
from forge_lcdl.suites.model import BenchmarkCase
from forge_lcdl.verdicts.results import WHOLE

_DEFAULT_TOLERANCE = 1e-6
_ITEMS_SHOWN = 3
# A schema that takes a number or text, as a Decimal's does, lets the model write a number as text of this form.
_DECIMAL = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")


def is_matcher(expected: Any) -> bool:
    """Return whether this is an object such as {"$min": 1}, which stands for a rule and not for a value."""
    return isinstance(expected, dict) and any(str(key).startswith("$") for key in expected)


def matches(expected: Any, got: Any) -> bool:
    """Return whether `got` is as expected in every place. Types count, so 1 matches neither "1" nor true."""
    return not any(_mismatches(expected, got, ()))


def _mismatches(expected: Any, got: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any, Any]]:
    """Yield each place where `got` is not as expected, as its path, the expected value and the value that is there."""
    if is_matcher(expected):
        if got is MISSING or not all(MATCHERS[name].holds(expected, got) for name in expected):
            yield path, expected, got
    elif isinstance(expected, dict) and isinstance(got, dict):
        for key, value in expected.items():
            yield from _mismatches(value, member_of(got, key), (*path, key))
    elif isinstance(expected, list | tuple) and isinstance(got, list) and len(expected) == len(got):
        for index, wanted in enumerate(expected):
            yield from _mismatches(wanted, got[index], (*path, index))
    elif not is_equal(expected, got):
        yield path, expected, got


def differences(expected: Any, output: Any) -> Iterator[str]:
    """Describe each place where the output is not as expected."""
    for path, wanted, got in _mismatches(expected, output, ()):
        if got is MISSING:
            yield str(Problem(path, f"expected {quote(wanted)}, but it is missing"))
        elif is_matcher(wanted):
            yield from (str(Problem(path, cause)) for cause in _matcher_differences(wanted, got))
        elif isinstance(wanted, list | tuple) and isinstance(got, list):
            yield str(_length_difference(wanted, got, path))
        else:
            yield str(Problem(path, f"expected {quote(wanted)}, got {quote(got)}"))


def _matcher_differences(matcher: dict[str, Any], got: Any) -> Iterator[str]:
    broken = [name for name in matcher if not MATCHERS[name].holds(matcher, got)]
    if broken == ["$max_length"] and isinstance(got, str | list):
        yield f"expected a length of at most {matcher['$max_length']:,}, got {_length(got):,}"
    elif isinstance(got, list) and {"$unordered", "$contains"}.issuperset(broken):
        if "$unordered" in broken:
            yield _unordered_difference(matcher["$unordered"], got)
        if "$contains" in broken:
            yield f"no item matches {quote(matcher['$contains'])} (got {plural(len(got), 'item')})"
    else:
        unmet = {name: argument for name, argument in matcher.items() if name in broken or name == "$tolerance"}
        yield f"expected {quote(unmet)}, got {quote(got)}"


def _length_difference(wanted: Sequence[Any], got: list[Any], path: KeyPath) -> Problem:
    """Name the first missing item of a list that is too short, or the first extra item of one that is too long."""
    start = 0
    while start < min(len(wanted), len(got)) and matches(wanted[start], got[start]):
        start += 1
    missing, extra = _unpaired(wanted[start:], got[start:])
    counts = f"expected {plural(len(wanted), 'item')}, got {len(got):,}"
    if len(wanted) > len(got):
        index = start + missing[0]
        return Problem((*path, index), f"{quote(wanted[index])} is missing ({counts})")
    index = start + extra[0]
    return Problem((*path, index), f"{quote(got[index])} is extra ({counts})")


def _unordered_difference(wanted: Sequence[Any], got: list[Any]) -> str:
    missing, extra = _unpaired(wanted, got)
    parts = []
    if missing:
        parts.append(f"no item matches {_some_items(wanted, missing)}")
    if extra:
        parts.append(f"left over: {_some_items(got, extra)}")
    return "; ".join(parts)


def _some_items(items: Sequence[Any], places: list[int]) -> str:
    text = ", ".join(quote(items[place]) for place in places[:_ITEMS_SHOWN])
    if len(places) > _ITEMS_SHOWN:
        text += f" and {len(places) - _ITEMS_SHOWN:,} more"
    return text


def is_equal(expected: Any, got: Any) -> bool:
    if isinstance(expected, str) and isinstance(got, str):
        return composed(expected) == composed(got)
    return bool(expected == got) and isinstance(expected, bool) == isinstance(got, bool)


def as_spelt_in(got: dict[Any, Any], key: Any) -> Any:
    """Return the object's own spelling of a key, since Unicode can encode an accent in two ways."""
    if key in got:
        return key
    return next((given for given in got if is_equal(key, given)), key)


def member_of(got: dict[Any, Any], key: Any) -> Any:
    """Return the value under a key, or MISSING. `vendor.name` is a path unless a key has that very name."""
    given_key = as_spelt_in(got, key)
    if given_key in got:
        return got[given_key]
    if isinstance(key, str) and "." in key:
        for parent, inner in got.items():
            if isinstance(inner, dict) and key.startswith(f"{parent}."):
                return member_of(inner, key.removeprefix(f"{parent}."))
    return MISSING


def _contains(matcher: Any, got: Any) -> bool:
    part = matcher["$contains"]
    if isinstance(got, list):
        return any(matches(part, item) for item in got)
    text = sought_text(part)
    if text is None:
        return False
    if isinstance(part, str):
        return composed(text) in composed(got)
    return caseless(text) in caseless(got)


def sought_text(part: Any) -> str | None:
    """Return the text that `$contains` looks for, or None if its argument can only match an item of a list."""
    if isinstance(part, dict) and part.keys() == {"$ignore_case"}:
        part = part["$ignore_case"]
    return part if isinstance(part, str) else None


def _length(got: str | list[Any]) -> int:
    return len(composed(got) if isinstance(got, str) else got)


def _not(matcher: Any, got: Any) -> bool:
    if is_judged(matcher["$not"]):
        return got is not None
    return _refutes(matcher["$not"], got)


def is_judged(expected: Any) -> bool:
    """Return whether this is a `$judge` matcher on its own."""
    return isinstance(expected, dict) and expected.keys() == {"$judge"}


def _refutes(expected: Any, got: Any) -> bool:
    """Return whether `got` plainly differs, which is what `$not` requires.

    A value that is missing or of another type neither matches nor differs, so that a broken output cannot pass a
    `$not`.
    """
    if is_matcher(expected):
        return any(_refutes_matcher(name, expected, got) for name in expected)
    if expected is None:
        return got is not None
    if _kind(expected) != _kind(got):
        return False
    if isinstance(expected, dict):
        members = [(value, member_of(got, key)) for key, value in expected.items()]
        return any(member is not MISSING and _refutes(value, member) for value, member in members)
    if isinstance(expected, list | tuple):
        return len(expected) != len(got) or any(map(_refutes, expected, got))
    return not is_equal(expected, got)


def _refutes_matcher(name: str, matcher: Any, got: Any) -> bool:
    argument = matcher[name]
    if name == "$not":
        return matches(argument, got)
    if MATCHERS[name].holds(matcher, got) or json_type(got) not in MATCHERS[name].value_types:
        return False
    if name == "$one_of":
        return any(_refutes(option, got) for option in argument)
    if name == "$contains" and isinstance(got, list):
        return all(_refutes(argument, item) for item in got)
    if name == "$contains":
        return sought_text(argument) is not None
    return True


def _kind(value: Any) -> str:
    return "number" if is_number(value) else json_type(value)


def _unordered(matcher: Any, got: Any) -> bool:
    return len(got) == len(matcher["$unordered"]) and _unpaired(matcher["$unordered"], got) == ([], [])


def _unpaired(wanted: Sequence[Any], got: list[Any]) -> tuple[list[int], list[int]]:
    """Pair as many items as possible, and return the indexes that are left in `wanted` and in `got`."""
    fits = [[place for place, item in enumerate(got) if matches(one, item)] for one in wanted]
    taken_by: dict[int, int] = {}

    def assign(index: int, tried: set[int]) -> bool:
        # A loose matcher may have taken the only item that a strict one fits, so try to move it to another item.
        for place in sorted(fits[index], key=taken_by.__contains__):
            if place not in tried:
                tried.add(place)
                if place not in taken_by or assign(taken_by[place], tried):
                    taken_by[place] = index
                    return True
        return False

    missing = [index for index in range(len(wanted)) if not assign(index, set())]
    extra = [place for place in range(len(got)) if place not in taken_by]
    return missing, extra


def _approx(matcher: Any, got: Any) -> bool:
    # Compare in decimal, so that 1.1 is within 0.1 of 1.
    wanted = Decimal(str(matcher["$approx"]))
    tolerance = Decimal(str(matcher.get("$tolerance", _DEFAULT_TOLERANCE)))
    return abs(Decimal(str(got)) - wanted) <= tolerance


class _Matcher(NamedTuple):
    # The test is given the whole matcher, and only ever a value of one of `value_types`.
    test: Callable[[Any, Any], bool]
    argument_types: tuple[str, ...]
    value_types: tuple[str, ...]

    def holds(self, matcher: dict[str, Any], got: Any) -> bool:
        return json_type(got) in self.value_types and self.test(matcher, got)


_ANY = tuple(TYPE_WORDS)
_NUMBER = ("number", "integer")
_TEXT = ("string",)
_LIST = ("array",)
MATCHERS = {
    "$one_of": _Matcher(lambda matcher, got: any(matches(option, got) for option in matcher["$one_of"]), _LIST, _ANY),
    "$contains": _Matcher(_contains, _ANY, _TEXT + _LIST),
    "$regex": _Matcher(lambda matcher, got: bool(re.search(composed(matcher["$regex"]), composed(got))), _TEXT, _TEXT),
    "$ignore_case": _Matcher(lambda matcher, got: caseless(got) == caseless(matcher["$ignore_case"]), _TEXT, _TEXT),
    "$unordered": _Matcher(_unordered, _LIST, _LIST),
    "$min": _Matcher(lambda matcher, got: got >= matcher["$min"], _NUMBER, _NUMBER),
    "$max": _Matcher(lambda matcher, got: got <= matcher["$max"], _NUMBER, _NUMBER),
    "$approx": _Matcher(_approx, _NUMBER, _NUMBER),
    "$tolerance": _Matcher(lambda matcher, got: True, _NUMBER, _ANY),  # $approx reads it
    "$max_length": _Matcher(lambda matcher, got: _length(got) <= matcher["$max_length"], ("integer",), _TEXT + _LIST),
    "$not": _Matcher(_not, _ANY, _ANY),
    "$judge": _Matcher(lambda matcher, got: got is not None, _TEXT, _ANY),
}


class Rubric(NamedTuple):
    """Describe one `$judge`: its text, the path of the part that is judged, and the verdict that passes."""

    text: str
    path: KeyPath = ()
    # Under `$not`, the verdict that passes is a no.
    wanted: bool = True

    @property
    def field(self) -> str:
        """Return the rubric's name among a row's `fields`, where a whole list counts as one field."""
        return path_text(takewhile(lambda key: isinstance(key, str), self.path))

    def part_of(self, output: Any) -> Any:
        """Pick the value to judge from an output that matches the rest of its expectation."""
        for key in self.path:
            output = member_of(output, key) if isinstance(output, dict) else output[key]
        return output


def rubrics_in(expected: Any, path: KeyPath = ()) -> list[Rubric]:
    """List each `$judge` that stands at a known place of the output, on its own or under `$not`."""
    rubrics: list[Rubric] = []
    if is_matcher(expected):
        if "$judge" in expected:
            rubrics.append(Rubric(expected["$judge"], path))
        if is_judged(expected.get("$not")):
            rubrics.append(Rubric(expected["$not"]["$judge"], path, wanted=False))
    else:
        for key, part in parts_of(expected):
            if isinstance(part, dict | list | tuple):
                rubrics += rubrics_in(part, (*path, key))
    return rubrics


def judge_problems(expected: Any, *, has_judge: bool, path: KeyPath = ()) -> Iterator[Problem]:
    """Yield the reason why a `$judge` in this expectation could not be asked, if there is one."""
    places = list(judge_places(expected))
    if not places:
        return
    if not has_judge:
        yield Problem((*path, *places[0]), "a judge model is needed: give the suite `judge: {model: NAME}`")
    elif len(places) > len(rubrics_in(expected)):
        rule = "stands on the output or on one of its fields, or alone under $not there, and not inside another matcher"
        yield Problem(path, f"$judge {rule}")


def judge_places(expected: Any, path: KeyPath = ()) -> Iterator[KeyPath]:
    """Yield the path of every `$judge`, whether or not it is allowed there."""
    for key, part in parts_of(expected):
        if key == "$judge":
            yield (*path, key)
        elif isinstance(part, dict | list | tuple):
            yield from judge_places(part, (*path, key))


def parts_of(expected: Any) -> list[tuple[Any, Any]]:
    """List the members of an object or the items of a list, each with its key. Any other value has none."""
    if isinstance(expected, dict):
        return list(expected.items())
    if isinstance(expected, list | tuple):
        return list(enumerate(expected))
    return []


def as_read_for(case: BenchmarkCase, output: Any) -> tuple[Any, Any]:
    """Return the expectation and the output to compare, once the output has settled how to read each cell.

    A dataset's cell such as 1 is read as the type that the output has in its place. A field that the output leaves out
    counts as null, if its cell is empty and the schema lets it be left out.
    """
    expected = case.expect
    for field, readings in case._other_readings.items():
        if field == WHOLE:
            return _reading_of_same_type(output, readings, expected), output
        if not isinstance(output, dict):
            break
        got = member_of(output, field)
        if got is not MISSING:
            expected = {**expected, field: _reading_of_same_type(got, readings, expected[field])}
        elif MISSING in readings and not _has_a_wrong_parent(output, field):
            output = {**output, field: None}
    return expected, output


def without_absent_fields(case: BenchmarkCase) -> Any:
    """Drop the fields that the case expects to be left out, since the schema need not allow null for them."""
    absent = [field for field, readings in case._other_readings.items() if MISSING in readings]
    if not absent:
        return case.expect
    return {field: value for field, value in case.expect.items() if field not in absent}


def _has_a_wrong_parent(output: dict[str, Any], field: str) -> bool:
    """Return whether the field is missing only because one of its parents is not an object."""
    parents = [member_of(output, field[:end]) for end, letter in enumerate(field) if letter == "."]
    return any(parent is not MISSING and parent is not None and not isinstance(parent, dict) for parent in parents)


def _reading_of_same_type(got: Any, readings: tuple[Any, ...], otherwise: Any) -> Any:
    for reading in readings:
        is_decimal_text = isinstance(reading, Decimal) and isinstance(got, str) and _DECIMAL.fullmatch(got)
        if is_decimal_text and Decimal(got) == reading:
            return got
        if type(reading) is type(got) or (is_number(reading) and is_number(got)):
            return reading
    return otherwise
