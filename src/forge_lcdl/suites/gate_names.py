"""The labels, fields and tags that a suite's cases have, and the mistakes of a gate that asks for others."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from forge_lcdl._problems import Problem
from forge_lcdl._text import quote, suggestion
from forge_lcdl.suites.figures import answer_figures, label_text
from forge_lcdl.suites.model import BenchmarkSuite, tags_of, task_id_of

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
