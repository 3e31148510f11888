"""The `$judge` matchers of an expectation: where they may stand, and what each asks of an output."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from forge_lcdl._json import KeyPath, path_text
from forge_lcdl._problems import Problem
from forge_lcdl.suites.expect import is_judged, is_matcher, member_of


class Rubric(NamedTuple):
    text: str
    path: KeyPath = ()  # of the part of the output that is judged
    wanted: bool = True  # the verdict that passes, which `$not` turns round

    @property
    def field(self) -> str:
        """Its name among a row's `fields`, where a list is one field."""
        return path_text(takewhile(lambda key: isinstance(key, str), self.path))

    def part_of(self, output: Any) -> Any:
        """The value to judge, in an output that matches the rest of its expectation."""
        for key in self.path:
            output = member_of(output, key) if isinstance(output, dict) else output[key]
        return output


def rubrics_in(expected: Any, path: KeyPath = ()) -> list[Rubric]:
    """Each `$judge` that stands at a known place of the output, on its own or under `$not`."""
    rubrics: list[Rubric] = []
    if is_matcher(expected):
        if "$judge" in expected:
            rubrics.append(Rubric(expected["$judge"], path))
        if is_judged(expected.get("$not")):
            rubrics.append(Rubric(expected["$not"]["$judge"], path, wanted=False))
    else:
        for key, part in _parts(expected):
            if isinstance(part, dict | list | tuple):
                rubrics += rubrics_in(part, (*path, key))
    return rubrics


def judge_problems(expected: Any, *, has_judge: bool, path: KeyPath = ()) -> Iterator[Problem]:
    """Why a `$judge` in this expectation could not be asked."""
    places = list(judge_places(expected))
    if not places:
        return
    if not has_judge:
        yield Problem((*path, *places[0]), "a judge model is needed: give the suite `judge: {model: NAME}`")
    elif len(places) > len(rubrics_in(expected)):
        rule = "stands on the output or on one of its fields, or alone under $not there, and not inside another matcher"
        yield Problem(path, f"$judge {rule}")


def judge_places(expected: Any, path: KeyPath = ()) -> Iterator[KeyPath]:
    """Where `$judge` is written, whether or not it may stand there."""
    for key, part in _parts(expected):
        if key == "$judge":
            yield (*path, key)
        elif isinstance(part, dict | list | tuple):
            yield from judge_places(part, (*path, key))


def _parts(expected: Any) -> list[tuple[Any, Any]]:
    if isinstance(expected, dict):
        return list(expected.items())
    if isinstance(expected, list | tuple):
        return list(enumerate(expected))
    return []
