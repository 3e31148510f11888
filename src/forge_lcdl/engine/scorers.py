"""Giving a valid output its scores. A score is a figure for the summary, and never makes an answer wrong."""

import copy
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

from forge_lcdl._text import one_line, quote
from forge_lcdl.engine.exceptions import failure_from
from forge_lcdl.engine.resources import Resources
from forge_lcdl.engine.user_calls import call_user_code
from forge_lcdl.repair import failure_of
from forge_lcdl.result import Failure
from forge_lcdl.suites.model import BenchmarkCase

Scores = Mapping[str, float]
# Given a case and its valid output, a scorer returns named scores, or why it could not.
Scorer = Callable[[BenchmarkCase, Any, Resources], Scores | Failure]


class BadScoreError(ValueError):
    """A score or its name breaks the rules. The message quotes it, and says which rule."""


def scorers_of(case: BenchmarkCase) -> Sequence[Scorer]:
    if case.score is None:
        return ()
    return (_users_function,)


def run_scorers(case: BenchmarkCase, output: Any, resources: Resources) -> Scores | Failure:
    """The scores of all the case's scorers, or the first failure."""
    scores: dict[str, float] = {}
    for scorer in scorers_of(case):
        given = scorer(case, output, resources)
        if not isinstance(given, Mapping):
            return given
        scores.update(given)
    return scores


def read_score(name: object, value: Any) -> float:
    """A score as a row holds it. Raises BadScoreError."""
    if not isinstance(name, str) or not name.strip():
        raise BadScoreError(f"the name {_shown(name)}, but a score's name must be text that is not blank")
    is_numpy_bool = type(value).__name__ in ("bool", "bool_")
    if isinstance(value, Decimal) or is_numpy_bool:
        value = float(value)
    # NaN is within no range.
    if not isinstance(value, Real) or not 0 <= value <= 1:  # type: ignore[operator]
        raise BadScoreError(f"{_shown(value)} for {quote(name)}, but a score must be a number from 0 to 1")
    return float(value)


def _users_function(case: BenchmarkCase, output: Any, resources: Resources) -> Scores | Failure:
    assert case.score
    function_name = _name_of(case.score)
    try:
        returned = call_user_code(case.score, copy.deepcopy(output), case, loop=resources.loop)
        if not isinstance(returned, Mapping):
            returned = {function_name: returned}
        if not returned:
            raise BadScoreError("an empty mapping, but it must give at least one score")
        return {name: read_score(name, value) for name, value in returned.items()}
    except KeyboardInterrupt:
        raise
    except BadScoreError as error:
        return failure_of("exception", f"score {function_name} returned {error}")
    except BaseException as error:  # a failed assert too, as a score alone fails no case
        return failure_from(error, doer=f"score {function_name}")


def _name_of(function: Callable[..., Any]) -> str:
    if isinstance(function, partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def _shown(value: object) -> str:
    return one_line(repr(value), 80)
