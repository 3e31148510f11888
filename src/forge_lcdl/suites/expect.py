"""Comparing an output with a case's `expect`."""

import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from forge_lcdl._json import KeyPath, is_number
from forge_lcdl._schema import ANY_SHAPE, TYPE_WORDS, Problem, Shape, json_type
from forge_lcdl._text import listing, plural, quote, suggestion
from forge_lcdl.tasks.accents import caseless, composed

_DEFAULT_TOLERANCE = 1e-6
_ITEMS_SHOWN = 3


def is_matcher(expected: Any) -> bool:
    """Whether this is an object such as {"$min": 1}, which stands for a rule and not for a value."""
    return isinstance(expected, dict) and any(str(key).startswith("$") for key in expected)


def differences(expected: Any, got: Any, path: KeyPath = ()) -> Iterator[str]:
    """Each place where `got` is not as expected. Objects match by subset, lists in order, and types count."""
    if is_matcher(expected):
        yield from _matcher_differences(expected, got, path)
    elif isinstance(expected, dict) and isinstance(got, dict):
        for key, value in expected.items():
            given_key = as_spelt_in(got, key)
            if given_key in got:
                yield from differences(value, got[given_key], (*path, key))
            else:
                yield str(Problem((*path, key), f"expected {quote(value)}, but it is missing"))
    elif isinstance(expected, list | tuple) and isinstance(got, list) and len(expected) == len(got):
        for index, (wanted, item) in enumerate(zip(expected, got, strict=True)):
            yield from differences(wanted, item, (*path, index))
    elif isinstance(expected, list | tuple) and isinstance(got, list):
        yield str(_length_difference(expected, got, path))
    elif not _equal(expected, got):
        yield str(Problem(path, f"expected {quote(expected)}, got {quote(got)}"))


def _matcher_differences(matcher: dict[str, Any], got: Any, path: KeyPath) -> Iterator[str]:
    broken = [name for name in matcher if not _MATCHERS[name].holds(matcher, got)]
    if not broken:
        return
    if not isinstance(got, list) or not {"$unordered", "$contains"}.issuperset(broken):
        yield str(Problem(path, f"expected {quote(matcher)}, got {quote(got)}"))
        return
    if "$unordered" in broken:
        yield str(Problem(path, _unordered_difference(matcher["$unordered"], got)))
    if "$contains" in broken:
        cause = f"no item matches {quote(matcher['$contains'])} (got {plural(len(got), 'item')})"
        yield str(Problem(path, cause))


def _length_difference(wanted: Sequence[Any], got: list[Any], path: KeyPath) -> Problem:
    """The first missing item of a list that is too short, or the first extra one of a list that is too long."""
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


def _equal(expected: Any, got: Any) -> bool:
    if isinstance(expected, str) and isinstance(got, str):
        return composed(expected) == composed(got)
    return bool(expected == got) and isinstance(expected, bool) == isinstance(got, bool)


def as_spelt_in(got: dict[Any, Any], key: Any) -> Any:
    """The object's own spelling of a key, whose accents may be encoded in another way."""
    if key in got:
        return key
    return next((given for given in got if _equal(key, given)), key)


def matches(expected: Any, got: Any) -> bool:
    """Whether `got` is as expected in every place."""
    # The same walk as `differences`, without the cost of wording what it finds.
    if isinstance(expected, dict):
        if is_matcher(expected):
            return all(_MATCHERS[name].holds(expected, got) for name in expected)
        if not isinstance(got, dict):
            return False
        for key, value in expected.items():
            given_key = as_spelt_in(got, key)
            if given_key not in got or not matches(value, got[given_key]):
                return False
        return True
    if isinstance(expected, list | tuple) and isinstance(got, list):
        return len(expected) == len(got) and all(map(matches, expected, got))
    return _equal(expected, got)


def _contains(matcher: Any, got: Any) -> bool:
    part = matcher["$contains"]
    if isinstance(got, list):
        return any(matches(part, item) for item in got)
    return isinstance(got, str) and isinstance(part, str) and composed(part) in composed(got)


def _places_matching(expected: Any, items: list[Any]) -> list[int]:
    return [place for place, item in enumerate(items) if matches(expected, item)]


def _unordered(matcher: Any, got: Any) -> bool:
    wanted = matcher["$unordered"]
    if not isinstance(got, list) or len(got) != len(wanted):
        return False
    missing, _ = _unpaired(wanted, got)
    return not missing


def _unpaired(wanted: Sequence[Any], got: list[Any]) -> tuple[list[int], list[int]]:
    """Pair as many items as can be. Returns the places that are left, in `wanted` and in `got`."""
    fits = [_places_matching(one, got) for one in wanted]
    taken_by: dict[int, int] = {}

    def seat(index: int, tried: set[int]) -> bool:
        # A loose matcher may have taken the only item that a strict one fits, so earlier ones can be moved.
        for place in sorted(fits[index], key=taken_by.__contains__):
            if place not in tried:
                tried.add(place)
                if place not in taken_by or seat(taken_by[place], tried):
                    taken_by[place] = index
                    return True
        return False

    missing = [index for index in range(len(wanted)) if not seat(index, set())]
    extra = [place for place in range(len(got)) if place not in taken_by]
    return missing, extra


def _approx(matcher: Any, got: Any) -> bool:
    if not is_number(got):
        return False
    # In decimal, so that 1.1 is within 0.1 of 1.
    wanted = Decimal(str(matcher["$approx"]))
    tolerance = Decimal(str(matcher.get("$tolerance", _DEFAULT_TOLERANCE)))
    return abs(Decimal(str(got)) - wanted) <= tolerance


def _one_of(matcher: Any, got: Any) -> bool:
    return any(matches(option, got) for option in matcher["$one_of"])


def _regex(matcher: Any, got: Any) -> bool:
    return isinstance(got, str) and re.search(composed(matcher["$regex"]), composed(got)) is not None


def _ignore_case(matcher: Any, got: Any) -> bool:
    return isinstance(got, str) and caseless(got) == caseless(matcher["$ignore_case"])


class _Matcher(NamedTuple):
    holds: Callable[[Any, Any], bool]
    argument_types: tuple[str, ...]
    # The types of value that it can match.
    value_types: tuple[str, ...]


_NUMBER = ("number", "integer")
_MATCHERS = {
    "$one_of": _Matcher(_one_of, ("array",), tuple(TYPE_WORDS)),
    "$contains": _Matcher(_contains, tuple(TYPE_WORDS), ("string", "array")),
    "$regex": _Matcher(_regex, ("string",), ("string",)),
    "$ignore_case": _Matcher(_ignore_case, ("string",), ("string",)),
    "$unordered": _Matcher(_unordered, ("array",), ("array",)),
    "$min": _Matcher(lambda matcher, got: is_number(got) and got >= matcher["$min"], _NUMBER, _NUMBER),
    "$max": _Matcher(lambda matcher, got: is_number(got) and got <= matcher["$max"], _NUMBER, _NUMBER),
    "$approx": _Matcher(_approx, _NUMBER, _NUMBER),
    "$tolerance": _Matcher(lambda matcher, got: True, _NUMBER, tuple(TYPE_WORDS)),  # $approx reads it
}


def expectation_problems(expected: Any, shape: Shape, path: KeyPath = ()) -> Iterator[Problem]:
    """Why no valid output could ever match: a malformed matcher, or a value that the schema rules out."""
    if is_matcher(expected):
        yield from _matcher_problems(expected, shape, path)
        return
    kind = json_type(expected)
    if shape.choices is not None and kind not in ("object", "array"):
        if not any(_equal(expected, choice) for choice in shape.choices):
            texts = [choice for choice in shape.choices if isinstance(choice, str)]
            hint = suggestion(str(expected), texts) or f" (known: {listing(map(quote, shape.choices))})"
            yield Problem(path, f"{quote(expected)} is not one of the offered values{hint}")
    elif not _allows(shape, kind):
        wanted = " or ".join(TYPE_WORDS[name] for name in sorted(shape.types))
        yield Problem(path, f"must be {wanted}, not {quote(expected)}")
    elif kind == "object":
        for key, value in expected.items():
            yield from _member_problems(key, value, shape, path)
    elif kind == "array":
        for index, value in enumerate(expected):
            yield from _member_problems(index, value, shape, path)


def misplaced_matchers(expected: Any, shape: Shape, path: KeyPath = ()) -> Iterator[Problem]:
    """Each matcher that stands where no value is of a type that it matches. `expected` must be well formed."""
    if is_matcher(expected):
        for name, argument in expected.items():
            yield from _misplacements(name, argument, shape, path)
    elif isinstance(expected, dict):
        for key, value in expected.items():
            yield from misplaced_matchers(value, shape.at((key,)), (*path, key))
    elif isinstance(expected, list | tuple):
        for index, value in enumerate(expected):
            yield from misplaced_matchers(value, shape.at((index,)), (*path, index))


def _misplacements(name: str, argument: Any, shape: Shape, path: KeyPath) -> Iterator[Problem]:
    if not any(_allows(shape, kind) for kind in _MATCHERS[name].value_types):
        here = " or ".join(TYPE_WORDS[kind] for kind in sorted(shape.types))
        yield Problem(path, f"{name} never matches {here}")
    elif name == "$one_of":
        for option in argument:
            yield from misplaced_matchers(option, shape, path)
    elif name == "$unordered":
        yield from misplaced_matchers(argument, shape, path)
    elif name == "$contains" and shape.types == {"array"}:
        yield from misplaced_matchers(argument, shape.at((0,)), path)
    elif name == "$contains" and shape.types == {"string"} and not isinstance(argument, str):
        yield Problem(path, f"$contains takes text here, not {quote(argument)}")


def _allows(shape: Shape, kind: str) -> bool:
    if not shape.types or kind in shape.types:
        return True
    return kind == "integer" and "number" in shape.types


def _member_problems(key: str | int, expected: Any, holder: Shape, path: KeyPath) -> Iterator[Problem]:
    shape = holder.at((as_spelt_in(dict.fromkeys(holder.keys), key),))
    if shape.is_possible:
        yield from expectation_problems(expected, shape, (*path, key))
    else:
        cause = f"the output has no field {quote(key)}{suggestion(str(key), holder.keys)}"
        yield Problem((*path, key), cause, "unknown_field")


def _matcher_problems(matcher: dict[str, Any], shape: Shape, path: KeyPath) -> Iterator[Problem]:
    for name, argument in matcher.items():
        if name not in _MATCHERS:
            yield Problem(path, f"unknown matcher {quote(name)}{suggestion(str(name), _MATCHERS)}")
            continue
        kinds = _MATCHERS[name].argument_types
        if json_type(argument) not in kinds:
            yield Problem(path, f"{name} takes {TYPE_WORDS[kinds[0]]}, not {quote(argument)}")
        elif name == "$regex":
            try:
                re.compile(composed(argument))
            except re.error as error:
                yield Problem(path, f"$regex {quote(argument)} is not valid: {error}")
        elif name == "$tolerance" and ("$approx" not in matcher or argument < 0):
            yield Problem(path, "$tolerance goes with $approx, and must not be negative")
        elif name == "$one_of":
            if not argument:
                yield Problem(path, "$one_of must not be empty")
            for option in argument:
                yield from expectation_problems(option, shape, path)
        elif name == "$unordered":
            yield from expectation_problems(argument, shape, path)
        elif name == "$contains":
            items = shape.at((0,)) if shape.types == {"array"} else ANY_SHAPE
            yield from expectation_problems(argument, items, path)
