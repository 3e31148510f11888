"""What holds for a model's output beyond plain validation: formats, and the spelling of accents."""

import copy
import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from forge_lcdl._util.json import KeyPath, dumps
from forge_lcdl._util.problems import Problem, branches_of, problems, validator
from forge_lcdl._util.schema import Schema, schema_text
from forge_lcdl._util.text import composed

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError, Validator

_FORMAT = re.compile(r'"format": "([\w-]+)"')


class _FormatValidators(NamedTuple):
    every_format: "Validator"
    dates_only: "Validator"


@lru_cache(maxsize=256)
def _format_validators(schema: str) -> _FormatValidators | None:
    """None if the schema names no format."""
    import jsonschema_rs

    names = set(_FORMAT.findall(schema))
    if not names:
        return None
    data = json.loads(schema)
    unchecked = dict.fromkeys(names - {"date"}, _accept)
    return _FormatValidators(
        jsonschema_rs.validator_for(data, validate_formats=True, offline=True),
        jsonschema_rs.validator_for(data, validate_formats=True, formats=dict(unchecked), offline=True),
    )


def _accept(text: str) -> bool:
    return True


def output_problems(schema: Schema, output: Any, *, in_branches: bool = False) -> list[Problem]:
    """Like `problems`, but `format: date` is checked under every draft."""
    # Dates come second, so that a reply with other faults is asked again in the words that recordings hold.
    found = problems(schema, output, in_branches=in_branches)
    if found:
        return found
    validators = _format_validators(schema_text(schema))
    if validators is None or validators.every_format.is_valid(output):
        return []
    return problems(schema, output, in_branches=in_branches, compiled=validators.dates_only)


def broken_formats(schema: Schema, output: Any) -> list[tuple[KeyPath, str]]:
    """The place and the format of each value that breaks one, in an output that is otherwise valid."""
    validators = _format_validators(schema_text(schema))
    if validators is None:
        return []
    found = []
    for error in validators.every_format.iter_errors(output):
        for cause in _format_errors(error):
            found.append((tuple(cause.instance_path), cause.kind.as_dict()["format"]))
    return found


def _format_errors(error: "ValidationError") -> list["ValidationError"]:
    """The errors of format that this error comes down to. There are none if anything else is wrong."""
    if error.kind.name == "format":
        return [error]
    found = []
    for branch in branches_of(error):
        causes = [_format_errors(inner) for inner in branch]
        if all(causes):
            for cause in causes:
                found.extend(cause)
    return found


def with_offered_spelling(schema: Schema, output: Any) -> Any:
    """The output, with each label spelt as the schema offers it where only the encoding of accents differs."""
    if dumps(output).isascii():
        return output
    # In a list, so that an output that is itself a label has a place to be replaced in.
    holder = [copy.deepcopy(output)]
    for path, label in _offered_spellings(validator(schema).iter_errors(output)):
        *steps, last = (0, *path)
        place: Any = holder
        for step in steps:
            place = place[step]
        # An error about an object's key has the path of the object.
        if isinstance(place[last], str):
            place[last] = label
    return holder[0]


def _offered_spellings(errors: Iterable["ValidationError"]) -> Iterator[tuple[KeyPath, str]]:
    for error in errors:
        for branch in branches_of(error):
            yield from _offered_spellings(branch)
        if error.kind.name not in ("enum", "const") or not isinstance(error.instance, str):
            continue
        detail = error.kind.as_dict()
        for label in detail.get("options", [detail.get("expected_value")]):
            if isinstance(label, str) and composed(label) == composed(error.instance):
                yield tuple(error.instance_path), label
