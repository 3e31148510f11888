"""What an answer says field by field, and as a label."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from forge_lcdl._util.json import MISSING, KeyPath, digest, path_text
from forge_lcdl._util.problems import Problem
from forge_lcdl._util.schema import json_type
from forge_lcdl._util.text import composed, quote, suggestion
from forge_lcdl.suites.expect import is_matcher, matches, member_of
from forge_lcdl.suites.model import BenchmarkSuite, tags_of, task_id_of

Label = dict[str, str | None]

_LABEL_FIELDS = {"llm_boolean_gate": "yes", "llm_enum_route": "label"}
_LONGEST_LABEL = 120
_HASH_LENGTH = 8


def answer_figures(
    task_id: str, expected: Any, output: Any, *, is_valid: bool, mask: Callable[[str], str] = str
) -> tuple[dict[str, bool], Label | None]:
    """A row's `fields` and `label`. `mask` hides secrets, and sees each text before it is cut."""
    if expected is None or expected == {}:
        return {}, None
    return _figures(task_id, expected, output, is_valid, mask)


def stated_figures(
    task_id: str, pairs: Sequence[tuple[Any, Any]], *, is_valid: bool, mask: Callable[[str], str] = str
) -> tuple[dict[str, bool], Label | None]:
    """The same for a marked test's expectations and outputs. A field must always match, and the last label counts."""
    fields: dict[str, bool] = {}
    label = None
    for expected, output in pairs:
        if expected == {}:
            continue
        its_fields, label = _figures(task_id, expected, output, is_valid, mask)
        for name, is_right in its_fields.items():
            fields[name] = is_right and fields.get(name, True)
    return fields, label


def _figures(
    task_id: str, expected: Any, output: Any, is_valid: bool, mask: Callable[[str], str]
) -> tuple[dict[str, bool], Label | None]:
    leaves = _leaves(expected, output if is_valid else MISSING)
    fields: dict[str, bool] = {}
    label = None
    for path, wanted, got in leaves:
        name = mask(path_text(path))
        is_right = got is not MISSING and matches(wanted, got)
        # The key "a.b" has the same name as "b" inside "a".
        fields[name] = is_right and fields.get(name, True)
        if len(leaves) == 1 or path == (_LABEL_FIELDS.get(task_id),):
            label = _label(name, wanted, got, is_right, mask)
    return fields, label


def label_text(value: Any, mask: Callable[[str], str] = str) -> str | None:
    """What reports and gates call this value, or None if it is no label."""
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
    """Each leaf's path, what is expected there, and what the output has there."""
    if not isinstance(expected, dict) or not expected or is_matcher(expected):
        return [(path, expected, got)]
    leaves = []
    for key, wanted in expected.items():
        member = MISSING
        if isinstance(got, dict):
            member = member_of(got, key)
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


# The names that the cases have, under "labels", "fields" and "slices". Under "probe_tags" are the tags that only
# probes have.
Names = Mapping[str, Collection[str]]

_KIND_OF_GATE = {
    "min_recall": "labels",
    "min_macro_f1": "labels",
    "min_field_rate": "fields",
    "min_slice_rate": "slices",
    "must_pass": "slices",
}
_NO_SUCH_NAME = {"labels": "expects the label", "fields": "expects the field", "slices": "has the tag"}
_NONE_AT_ALL = {
    "labels": "no case expects a label: one field that holds text, a whole number, true or false",
    "fields": "no case expects a field",
    "slices": "no case has a tag: a mark, or a value in a column of dataset.slices",
}


def with_text_names(gate: Mapping[str, Any]) -> dict[str, Any]:
    """A gate's settings with each name as rows spell it, so that the key True names the label "true"."""
    settings = dict(gate)
    for key, value in gate.items():
        if isinstance(value, Mapping):
            settings[key] = {_spelling(key, name): bound for name, bound in value.items()}
    return settings


def _spelling(key: str, name: Any) -> str:
    if isinstance(name, str) and key != "min_recall":
        return name
    return label_text(name) or str(name)


def names_for_gate(suite: BenchmarkSuite, *, is_marked_test: bool) -> Names:
    """The names of each kind that the gate judges. A marked test says what it expects only when it runs."""
    kinds = {_KIND_OF_GATE[key] for key in suite.gate if key in _KIND_OF_GATE}
    names = {}
    if kinds - {"slices"} and not is_marked_test:
        names.update(_expected_names(suite))
    if "slices" in kinds:
        tags: set[str] = set()
        probe_tags: set[str] = set()
        for case in suite.cases:
            if case.case_mode == "dogfood":
                probe_tags.update(tags_of(case))
            else:
                tags.update(tags_of(case))
        names["slices"] = tags | probe_tags
        if probe_tags:
            kinds.add("probe_tags")
            names["probe_tags"] = probe_tags - tags
    return {kind: sorted(found) for kind, found in names.items() if kind in kinds}


def _expected_names(suite: BenchmarkSuite) -> dict[str, set[str]]:
    labels = set()
    paths: set[str] = set()
    for case in suite.cases:
        fields, label = answer_figures(task_id_of(suite, case), case.expect, None, is_valid=False)
        paths.update(fields)
        if label and label["expected"] is not None:
            labels.add(label["expected"])
    paths.discard("")  # a bare value is no field
    return {"labels": labels, "fields": paths}


def gate_problems(suite: BenchmarkSuite, names: Names, *, is_marked_test: bool) -> Iterator[Problem]:
    """Each part of the gate that no case could give a figure for. A problem's path starts inside the gate."""
    for key, value in with_text_names(suite.gate).items():
        if key == "min_score" and not is_marked_test and not any(case.score for case in suite.cases):
            yield Problem((key,), "no case has a `score` function")
        if _KIND_OF_GATE.get(key) in names:
            yield from _name_problems(suite, key, value, names[_KIND_OF_GATE[key]])


def _name_problems(suite: BenchmarkSuite, key: str, value: Any, known: Collection[str]) -> Iterator[Problem]:
    kind = _KIND_OF_GATE[key]
    named = _named_in(key, value)
    if kind == "slices":
        for column in suite._unsliced_columns:
            if not named or any(name.startswith(f"{column}=") for name in named):
                cause = f"the column {quote(column)} gives no slices, as nearly every row has a value of its own"
                yield Problem((key,), cause)
                return
    if not known:
        yield Problem((key,), _NONE_AT_ALL[kind])
        return
    for name, path in named.items():
        if name not in known:
            yield Problem(path, f"no case {_NO_SUCH_NAME[kind]} {quote(name)}{suggestion(name, known)}")


def _named_in(key: str, value: Any) -> dict[str, tuple[str | int, ...]]:
    """Each name in a gate key's value, and its path. A single bound names none, as it is for all."""
    if isinstance(value, str):
        return {value: (key,)}
    if isinstance(value, Mapping):
        return {name: (key, name) for name in value}
    if isinstance(value, list | tuple):
        return {name: (key, position) for position, name in enumerate(value)}
    return {}
