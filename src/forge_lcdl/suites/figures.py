"""Break an answer down into the fields that it got right, and the label that it gave, for a report's row."""

from collections.abc import Callable, Sequence
from typing import Any

from forge_lcdl._util.json import MISSING, KeyPath, digest, path_text
from forge_lcdl._util.schema import json_type
from forge_lcdl._util.text import composed
from forge_lcdl.suites.expect import is_matcher, matches, member_of

Label = dict[str, str | None]

_LABEL_FIELDS = {"llm_boolean_gate": "yes", "llm_enum_route": "label"}
_LONGEST_LABEL = 120
_HASH_LENGTH = 8


def answer_figures(
    task_id: str, expected: Any, output: Any, *, is_valid: bool, mask: Callable[[str], str] = str
) -> tuple[dict[str, bool], Label | None]:
    """Compute a row's `fields` and `label`. `mask` hides secrets, and sees each text before it is shortened."""
    return stated_figures(task_id, [] if expected is None else [(expected, output)], is_valid=is_valid, mask=mask)


def stated_figures(
    task_id: str, pairs: Sequence[tuple[Any, Any]], *, is_valid: bool, mask: Callable[[str], str] = str
) -> tuple[dict[str, bool], Label | None]:
    """Compute a row's `fields` and `label` from each (expected, output) pair that a marked test stated.

    A field is right only if it matched every time, and the label is that of the last pair.
    """
    fields: dict[str, bool] = {}
    label = None
    for expected, output in pairs:
        if expected == {}:
            continue
        leaves = _leaves(expected, output if is_valid else MISSING)
        label = None
        for path, wanted, got in leaves:
            name = mask(path_text(path))
            is_right = matches(wanted, got)
            # A name may also repeat within a pair, since the key "a.b" has the same name as "b" inside "a".
            fields[name] = is_right and fields.get(name, True)
            if len(leaves) == 1 or path == (_LABEL_FIELDS.get(task_id),):
                label = _label(name, wanted, got, is_right, mask)
    return fields, label


def label_text(value: Any, mask: Callable[[str], str] = str) -> str | None:
    """Spell a value as reports and gates do, or return None if it cannot be a label."""
    if isinstance(value, str):
        return _shortened(mask(composed(value)))
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return _shortened(str(int(value)))
    if value is None:
        return "null"
    return None


def _leaves(expected: Any, got: Any, path: KeyPath = ()) -> list[tuple[KeyPath, Any, Any]]:
    """List each leaf of the expectation as its path, the expected value, and the output's value there."""
    if not isinstance(expected, dict) or not expected or is_matcher(expected):
        return [(path, expected, got)]
    leaves = []
    for key, wanted in expected.items():
        member = member_of(got, key) if isinstance(got, dict) else MISSING
        leaves += _leaves(wanted, member, (*path, key))
    return leaves


def _label(field: str, wanted: Any, got: Any, is_right: bool, mask: Callable[[str], str]) -> Label:
    expected = label_text(wanted, mask)
    if is_right and expected is not None:
        return {"field": field, "expected": expected, "given": expected}
    given = label_text(got, mask)
    if given is not None and given == expected:
        # A wrong answer must not read as the right one, as the text "1" would for the number 1.
        given = f"{given} ({json_type(got)})"
    return {"field": field, "expected": expected, "given": given}


def _shortened(text: str) -> str:
    if len(text) <= _LONGEST_LABEL:
        return text
    start = text[: _LONGEST_LABEL - _HASH_LENGTH - 1]
    return f"{start}…{digest(text, _HASH_LENGTH)}"
