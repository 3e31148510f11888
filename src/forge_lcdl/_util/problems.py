"""Check a value against a JSON Schema, and say in our own words what is wrong."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from forge_lcdl._util.json import KeyPath, path_text
from forge_lcdl._util.schema import Schema, Shape, schema_text
from forge_lcdl._util.text import listing, one_line, quote, suggestion

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError, Validator

TYPE_WORDS = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "null": "null",
    "number": "a number",
    "object": "an object",
    "string": "text",
}
_LIMIT_WORDS = {
    "minimum": "at least {}",
    "maximum": "at most {}",
    "exclusiveMinimum": "above {}",
    "exclusiveMaximum": "below {}",
    "minLength": "at least {} characters long",
    "maxLength": "at most {} characters long",
    "minItems": "a list of at least {}",
    "maxItems": "a list of at most {}",
    "minProperties": "an object with at least {} keys",
    "maxProperties": "an object with at most {} keys",
}


class InvalidSchemaError(ValueError):
    """Report that the schema itself is not a valid JSON Schema."""


class Problem(NamedTuple):
    """Describe one thing that is wrong at one place in a value."""

    path: KeyPath
    cause: str
    # The kind is the schema's keyword that was broken, or a name of our own, for code that treats some problems apart.
    kind: str = ""
    # The rule is the cause without the offending value, for values that may hold a secret.
    rule: str = ""

    def __str__(self) -> str:
        if not self.path:
            return self.cause
        return f"{path_text(self.path)}: {self.cause}"


def type_words(types: Iterable[str]) -> str:
    """Name JSON types for a message, as in "null or text"."""
    return " or ".join(TYPE_WORDS[name] for name in sorted(types))


# To word a keyword's error we need one detail from the library, and the function puts that detail into words.
_DETAILS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "additionalProperties": ("unexpected", quote),
    "required": ("property", quote),
    "type": ("types", type_words),
    "enum": ("options", lambda options: f"one of {listing(map(quote, options))}"),
    "const": ("expected_value", quote),
    "pattern": ("pattern", lambda pattern: "more than white space" if pattern == r"\S" else f"text like /{pattern}/"),
    **{keyword: ("limit", words.format) for keyword, words in _LIMIT_WORDS.items()},
}


def problems_under(path: KeyPath, found: Iterable[Problem]) -> list[Problem]:
    """Prefix each problem's path, for problems that were found in the part of a value at `path`."""
    return [Problem((*path, *problem.path), problem.cause) for problem in found]


def validator(schema: Schema) -> "Validator":
    """Compile a schema, or fetch it from the cache. Raises InvalidSchemaError."""
    return _compile(schema_text(schema))


@lru_cache(maxsize=256)
def _compile(schema: str) -> "Validator":
    import jsonschema_rs

    try:
        return jsonschema_rs.validator_for(json.loads(schema), offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        cause = one_line(str(error).partition("\n")[0])
        if "retriev" in cause:
            cause = f"a $ref is never fetched, so put its target under $defs ({cause})"
        raise InvalidSchemaError(f"not a valid JSON Schema: {cause}") from None


def problems(
    schema: Schema, value: Any, *, in_branches: bool = False, compiled: "Validator | None" = None
) -> list[Problem]:
    """List what keeps `value` from fitting `schema`, in the order of the problems' paths.

    With `in_branches`, a value that fits no branch of an anyOf or oneOf has the problems of the nearest branch. Pass
    `compiled` to use a validator that was built with other options than the usual ones.
    """
    compiled = compiled or validator(schema)
    try:
        if compiled.is_valid(value):
            return []
        errors = list(islice(compiled.iter_errors(value), 200))
        if in_branches:
            errors = _nearest_causes(errors)
        found = [problem for error in errors for problem in _describe_error(error, schema)]
    except ValueError as error:
        return [Problem((), f"not JSON data ({one_line(str(error))})")]
    return sorted(found, key=_reading_order)


def _reading_order(problem: Problem) -> tuple[list[str], str]:
    # Pad the indexes, so that item 10 comes after item 9.
    steps = [str(part).zfill(9) for part in problem.path]
    return steps, problem.cause


def _describe_error(error: "ValidationError", schema: Schema) -> Iterator[Problem]:
    # Use our own words and not the library's. The model is asked again with them, so recordings depend on them, and the
    # library's may change.
    path = tuple(error.instance_path)
    keyword = error.kind.name
    detail = error.kind.as_dict()
    needed, words = _DETAILS.get(keyword, ("", str))
    if needed and needed not in detail:
        # The keyword could not be applied at all, as when a pattern reaches the limit on backtracking.
        reason = one_line(str(detail.get("error", error.message)))
        cause = f"the schema's {keyword} could not be checked ({reason})"
        if keyword == "pattern":
            cause = f"the schema's pattern gave up on {quote(error.instance, 60)}, so simplify it ({reason})"
        yield Problem(path, cause, keyword)
    elif keyword == "additionalProperties":
        known = Shape.of(schema).at(path).keys
        for key in detail[needed]:
            yield Problem((*path, key), f"unknown key {words(key)}{suggestion(key, known)}", keyword)
    elif keyword == "required":
        yield Problem(path, f"{words(detail[needed])} is missing", keyword)
    elif keyword in ("minLength", "minItems", "minProperties") and detail["limit"] == 1:
        yield Problem(path, "must not be empty", keyword)
    else:
        wanted = "a list without repeats" if keyword == "uniqueItems" else f"what the schema's {keyword} allows"
        if needed:
            wanted = words(detail[needed])
        yield Problem(path, f"must be {wanted}, not {quote(error.instance, 60)}", keyword, rule=f"must be {wanted}")


def branches_of(error: "ValidationError") -> "list[list[ValidationError]]":
    """List the errors in each branch of an anyOf or oneOf. Any other error has no branches."""
    return getattr(error.kind, "context", [])


def _nearest_causes(errors: "list[ValidationError]") -> "list[ValidationError]":
    """Replace each error of an anyOf or oneOf by the errors of the branch that the value comes nearest to."""
    causes = []
    for error in errors:
        depth = len(error.instance_path)
        # A branch for another type of value, such as an optional field's null, is not the one that was meant.
        meant = [branch for branch in branches_of(error) if not _is_for_another_type(branch, depth)]
        is_unclear = len(meant) > 1 and not isinstance(error.instance, dict | list)
        if not meant or not all(meant) or is_unclear:
            causes.append(error)
        else:
            nearest = min(map(_nearest_causes, meant), key=_distance)
            causes += nearest
    return causes


def _is_for_another_type(branch: "list[ValidationError]", depth: int) -> bool:
    return any(error.kind.name == "type" and len(error.instance_path) == depth for error in branch)


def _distance(branch: "list[ValidationError]") -> tuple[int, int]:
    # A wrong constant is most often the tag of another member of a union.
    wrong_tags = sum(error.kind.name == "const" for error in branch)
    return wrong_tags, len(branch)


# A regex that is found in all of these is found in any text.
_UNLIKE_TEXTS = ("a", "Z", "7", "é", "Two words, 10%.")


def regex_problems(key: str, patterns: Sequence[str]) -> Iterator[Problem]:
    """Check a setting that lists regexes, each of which should pick out some text and not all."""
    for position, pattern in enumerate(patterns):
        path = (key, position)
        advice = "name only the text that changes" if key == "volatile" else "name only what it is meant for"
        try:
            regex = re.compile(pattern)
        except (re.error, OverflowError) as error:
            yield Problem(path, f"the regex {quote(pattern)} is not valid: {error}")
            continue
        if regex.search(""):
            yield Problem(path, f"the regex {quote(pattern)} matches empty text; {advice}")
        elif all(regex.search(text) for text in _UNLIKE_TEXTS):
            yield Problem(path, f"the regex {quote(pattern)} matches any text; {advice}")
