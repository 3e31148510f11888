"""A marked test's `variant_param`: which of its items are one case, asked in several ways."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pytest

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.json import canonical
from forge_lcdl._util.text import quote, suggestion
from forge_lcdl.pytest_plugin.marked.parameters import as_data, id_parts, parameters_of


class Identity(NamedTuple):
    """What one item is of its suite, apart from its model and repeat."""

    id_parts: Sequence[str]  # those of pytest's id that name the case
    parameters: dict[str, Any]  # the case's
    variant: str | None = None


def identities(items: Sequence[pytest.Function], variant_param: str | None, trial_id: str | None) -> list[Identity]:
    """`items` are those of one model and repeat. Raises SetupError."""
    whole = [Identity(id_parts(item, trial_id), parameters_of(item)) for item in items]
    if variant_param is None:
        return whole
    known = whole[0].parameters
    if variant_param not in known:
        raise SetupError(f"the test has no parameter {quote(variant_param)}{suggestion(variant_param, known)}")
    place = _place_in_id(whole, variant_param)
    names = [identity.id_parts[place] for identity in whole]
    # Whatever is parametrized together with it, such as a temperature, belongs to the variant too.
    varying = [name for name in known if _goes_with(names, whole, name) and len(set(_values(whole, name))) > 1]
    return [
        Identity(
            [*identity.id_parts[:place], *identity.id_parts[place + 1 :]],
            {name: value for name, value in identity.parameters.items() if name not in varying},
            identity.id_parts[place],
        )
        for identity in whole
    ]


def _values(whole: Sequence[Identity], name: str) -> list[str]:
    return [canonical(as_data(identity.parameters[name])) for identity in whole]


def _goes_with(names: Sequence[str], whole: Sequence[Identity], parameter: str) -> bool:
    """Whether each name stands for one value of the parameter."""
    return len(set(zip(names, _values(whole, parameter), strict=True))) == len(set(names))


def _place_in_id(whole: Sequence[Identity], variant_param: str) -> int:
    """Each `parametrize` adds one part to an id. This finds the part that changes with the parameter."""
    variants = len(set(_values(whole, variant_param)))
    if variants < 2:
        raise SetupError(f"the parameter {quote(variant_param)} needs at least two different values")
    parts_by_place = list(zip(*(identity.id_parts for identity in whole), strict=False))
    leaves_cases_apart = len(parts_by_place) > 1 or len(whole[0].parameters) == 1
    for place, names in enumerate(parts_by_place):
        if leaves_cases_apart and len(set(names)) == variants and _goes_with(names, whole, variant_param):
            return place
    raise SetupError(f"give {quote(variant_param)} a parametrize of its own, with a different value for each variant")
