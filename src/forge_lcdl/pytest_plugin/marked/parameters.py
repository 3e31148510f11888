"""Reading a marked test's parameters as a case: its input, its variant, and an id that no other case can change."""

import copy
import dataclasses
import enum
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import pytest

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.json import MAX_DEPTH, canonical, digest
from forge_lcdl._util.text import quote, suggestion
from forge_lcdl.pytest_plugin import compat
from forge_lcdl.runner.user_code import as_json_data

TRIAL_PARAMETER = "_lcdl_trial"  # It gives the model and the repeat, where there are several.
ROW_PARAMETER = "_lcdl_row"  # It gives the row of the marker's dataset.

_LONGEST_IN_AN_ID = 100  # Since 9.2, pytest numbers a longer text.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def parameters_of(item: pytest.Function) -> dict[str, Any]:
    """Give the parameters that the user wrote, without ours."""
    callspec = getattr(item, "callspec", None)
    parameters = dict(callspec.params) if callspec else {}
    parameters.pop(TRIAL_PARAMETER, None)
    parameters.pop(ROW_PARAMETER, None)
    return parameters


def id_parts(item: pytest.Function, trial_id: str | None) -> list[str]:
    """List what each of the user's `parametrize` calls added to the item's id."""
    parts = compat.id_parts(item)
    return parts[:-1] if trial_id else parts


def case_id_of(item: pytest.Function, parts: Sequence[str], parameters: Mapping[str, Any]) -> str:
    """Take pytest's id for the parameter set. Where pytest only numbered a value, use its hash for the number."""
    if not parameters:
        return item.originalname
    case_id = "-".join(parts)
    for name, value in parameters.items():
        if not _names_itself(value):
            numbered = rf"(?<![^-]){re.escape(name)}\d+(?![^-])"
            case_id = re.sub(numbered, f"{name}-{digest(as_data(value), 10)}", case_id, count=1)
    return case_id if case_id.strip() else "(blank)"


def _names_itself(value: object) -> bool:
    if isinstance(value, str | bytes):
        return len(value) <= _LONGEST_IN_AN_ID
    return value is None or isinstance(value, int | float | enum.Enum)


def as_data(value: Any, depth: int = 0, *, hides_bytes: bool = False) -> Any:
    """Convert any value to JSON data that is the same in every run. For a judge, bytes give only their number."""
    if hides_bytes and isinstance(value, bytes | bytearray):
        return f"({len(value):,} bytes)"
    inner = partial(as_data, depth=depth + 1, hides_bytes=hides_bytes)
    try:
        return as_json_data(value)
    except (TypeError, ValueError, RecursionError):
        pass
    if depth > MAX_DEPTH // 10:  # An object may refer to itself.
        return type(value).__name__
    if isinstance(value, Mapping):
        return {str(key): inner(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((inner(item) for item in value), key=repr)
    if isinstance(value, os.PathLike):
        return os.path.basename(value)  # noqa: PTH119 (its folder differs from one checkout to the next)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: inner(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if repr(value) == object.__repr__(value) and hasattr(value, "__dict__"):
        return inner(vars(value))
    return _ADDRESS.sub("", repr(value))


def own_copy(value: Any) -> Any:
    """Copy plain data, so that what one model's run does to it is not seen by the next."""
    is_record = (dataclasses.is_dataclass(value) or hasattr(value, "model_dump")) and not isinstance(value, type)
    if not is_record and not isinstance(value, dict | list | set | tuple):
        return value
    try:
        return copy.deepcopy(value)
    except (TypeError, copy.Error):  # It holds something such as a lock.
        return value


class Identity(NamedTuple):
    """An item's case and variant. The parts of its id and its parameters are those that name the case."""

    id_parts: Sequence[str]
    parameters: dict[str, Any]
    variant: str | None = None


def identities(items: Sequence[pytest.Function], variant_param: str | None, trial_id: str | None) -> list[Identity]:
    """Split the items of one model and repeat into cases and variants, by `variant_param`. Raises SetupError."""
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
    """Tell whether each name stands for one value of the parameter."""
    return len(set(zip(names, _values(whole, parameter), strict=True))) == len(set(names))


def _place_in_id(whole: Sequence[Identity], variant_param: str) -> int:
    """Find the part of the id that changes with the parameter. Each `parametrize` adds one part."""
    variants = len(set(_values(whole, variant_param)))
    if variants < 2:
        raise SetupError(f"the parameter {quote(variant_param)} needs at least two different values")
    parts_by_place = list(zip(*(identity.id_parts for identity in whole), strict=False))
    leaves_cases_apart = len(parts_by_place) > 1 or len(whole[0].parameters) == 1
    for place, names in enumerate(parts_by_place):
        if leaves_cases_apart and len(set(names)) == variants and _goes_with(names, whole, variant_param):
            return place
    raise SetupError(f"give {quote(variant_param)} a parametrize of its own, with a different value for each variant")
