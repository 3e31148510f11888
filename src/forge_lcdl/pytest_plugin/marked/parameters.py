"""A test's parameters as a case: its input, and an id that no other case can change."""

import copy
import dataclasses
import enum
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pytest

from forge_lcdl._util.json import MAX_DEPTH, digest
from forge_lcdl.runner.user_code import as_json_data

TRIAL_PARAMETER = "_lcdl_trial"  # the model and the repeat, where there are several

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def parameters_of(item: pytest.Function) -> dict[str, Any]:
    """Those that the user gave."""
    callspec = getattr(item, "callspec", None)
    parameters = dict(callspec.params) if callspec else {}
    parameters.pop(TRIAL_PARAMETER, None)
    return parameters


def id_parts(item: pytest.Function, trial_id: str | None) -> list[str]:
    """What each of the user's `parametrize` calls added to the item's id."""
    if not hasattr(item, "callspec"):
        return []
    parts = list(item.callspec._idlist)  # the public id joins them with "-", which they may hold themselves
    return parts[:-1] if trial_id else parts


def case_id_of(item: pytest.Function, parts: Sequence[str], parameters: Mapping[str, Any]) -> str:
    """pytest's id for the parameter set. Where pytest only numbered a value, its hash stands in for the number."""
    if not parameters:
        return item.originalname
    case_id = "-".join(parts)
    for name, value in parameters.items():
        if not _names_itself(value):
            numbered = rf"(?<![^-]){re.escape(name)}\d+(?![^-])"
            case_id = re.sub(numbered, f"{name}-{digest(as_data(value), 10)}", case_id, count=1)
    return case_id if case_id.strip() else "(blank)"


def _names_itself(value: object) -> bool:
    return value is None or isinstance(value, str | bytes | int | float | enum.Enum)


def as_data(value: Any, depth: int = 0) -> Any:
    """Any value as JSON data that is the same in every run."""
    try:
        return as_json_data(value)
    except (TypeError, ValueError, RecursionError):
        pass
    if depth > MAX_DEPTH // 10:  # as where an object refers to itself
        return type(value).__name__
    if isinstance(value, Mapping):
        return {str(key): as_data(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_data(item, depth + 1) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((as_data(item, depth + 1) for item in value), key=repr)
    if isinstance(value, os.PathLike):
        return os.path.basename(value)  # noqa: PTH119 (its folder differs from one checkout to the next)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: as_data(getattr(value, field.name), depth + 1) for field in dataclasses.fields(value)}
    if repr(value) == object.__repr__(value) and hasattr(value, "__dict__"):
        return as_data(vars(value), depth + 1)
    return _ADDRESS.sub("", repr(value))


def own_copy(value: Any) -> Any:
    """A copy of plain data, so that what one model's run does to it is not seen by the next."""
    is_record = (dataclasses.is_dataclass(value) or hasattr(value, "model_dump")) and not isinstance(value, type)
    if not is_record and not isinstance(value, dict | list | set | tuple):
        return value
    try:
        return copy.deepcopy(value)
    except (TypeError, copy.Error):  # it holds something such as a lock
        return value
