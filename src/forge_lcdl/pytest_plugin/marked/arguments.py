"""Where a marked test's arguments come from, and whether it can run ahead of its turn with them."""

from collections.abc import Iterator, Sequence
from typing import Any

import pytest

OUR_FIXTURES = ("lcdl_case", "lcdl_chat", "lcdl_fake_chat", "lcdl_profile", "lcdl_runner")


def argument_names(item: pytest.Function) -> Sequence[str]:
    return item._fixtureinfo.argnames


def _definition(item: pytest.Function, name: str) -> pytest.FixtureDef[Any] | None:
    # pytest has no public way to ask for a fixture's scope before it is set up, which is too late for a mistake.
    definitions = item._fixtureinfo.name2fixturedefs.get(name)
    return definitions[-1] if definitions else None


def _home(item: pytest.Function, name: str) -> str:
    definition = _definition(item, name)
    return getattr(definition and definition.func, "__module__", "")


def is_direct_parameter(item: pytest.Function, name: str) -> bool:
    """Whether `parametrize` gives the value itself, and not a fixture that it feeds."""
    is_parameter = hasattr(item, "callspec") and name in item.callspec.params
    return is_parameter and _home(item, name) == pytest.Function.__module__


def is_ours(item: pytest.Function, name: str) -> bool:
    """Whether it is one of our fixtures, and no conftest has replaced it."""
    return name in OUR_FIXTURES and _home(item, name).startswith("forge_lcdl.")


def _outlasts_a_test(item: pytest.Function, name: str) -> bool:
    definition = _definition(item, name)
    if definition is None:
        return name != "request"  # pytest names a fixture that doesn't exist
    if definition.scope == "class":
        return item.cls is not None
    return definition.scope != "function"


def obstacles_to_concurrency(item: pytest.Function) -> Iterator[str]:
    """What would not be in force around a body that runs ahead of its turn."""
    needed = [*argument_names(item), *(name for name in OUR_FIXTURES if name in item.fixturenames)]
    for mark in item.iter_markers("usefixtures"):
        needed.extend(mark.args)
    for name in dict.fromkeys(needed):
        if not (is_direct_parameter(item, name) or is_ours(item, name) or _outlasts_a_test(item, name)):
            yield f"the function-scoped fixture {name}; give that a wider scope"
    if item.cls:
        holder, set_up_names = item.cls, ("setup_method", "teardown_method")
    else:
        holder, set_up_names = item.module, ("setup_function", "teardown_function")
    for name in set_up_names:
        if hasattr(holder, name):
            yield f"{name}; use a fixture of a wider scope"
    if _is_patched(item.function):
        yield "a mock.patch decorator, as the cases would undo each other's patches; patch in a wider fixture"


def _is_patched(function: Any) -> bool:
    while function is not None:
        if getattr(function, "__globals__", {}).get("__name__") in ("unittest.mock", "mock.mock"):
            return True
        function = getattr(function, "__wrapped__", None)
    return False
