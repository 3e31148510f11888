"""The marker's keywords, as a suite's settings."""

from pathlib import Path
from typing import Any

import pytest

from forge_lcdl._util.errors import Mistakes
from forge_lcdl._util.files import display_path, path_from
from forge_lcdl._util.schema import shipped_schema
from forge_lcdl._util.text import quote, suggestion
from forge_lcdl.pytest_plugin.options import EVAL_MARKER
from forge_lcdl.suites.completion import judge_from
from forge_lcdl.suites.model import BenchmarkSuite, is_list
from forge_lcdl.suites.validation import setting_problems

_SUITE_KEYS = ("id", "models", "recording", "swap", "volatile", "raises", "concurrent", "judge", "variant_param")
# These tell pytest or a plugin how to run a test, and say nothing of the case.
_TOOLS_MARKS = {
    "parametrize",
    "skip",
    "skipif",
    "xfail",
    "usefixtures",
    "filterwarnings",
    "timeout",
    "asyncio",
    "anyio",
    "enable_socket",
    "allow_hosts",
}


def location_of(test: pytest.Function) -> str:
    _, line, _ = test.reportinfo()
    return f"{display_path(test.path)}:{(line or 0) + 1}"


def marks_of(item: pytest.Function) -> list[str]:
    """The names of the user's own marks on this parameter set, the function, its classes and its module."""
    names = dict.fromkeys(mark.name for mark in item.iter_markers())
    return [name for name in names if name not in _TOOLS_MARKS and not name.startswith("lcdl")]


def suite_of(test: pytest.Function) -> BenchmarkSuite:
    """The suite that a marked test stands for, as yet without its cases. Raises SetupError."""
    settings = _checked_settings(test)
    folder = test.path.parent
    gate = settings["gate"]
    if "baseline" in gate:
        gate["baseline"] = path_from(folder, gate["baseline"])
    raises: Any = settings.get("raises", ())
    return BenchmarkSuite(
        settings.get("id") or _default_id(test),
        target=test.function,
        models=tuple(settings.get("models", ())),
        recording=path_from(folder, settings["recording"]) if "recording" in settings else None,
        gate=gate,
        swap=settings.get("swap"),
        volatile=tuple(settings.get("volatile", ())),
        raises=tuple(raises) if is_list(raises) else (raises,),
        concurrent=settings.get("concurrent", False),
        judge=judge_from(folder, settings.get("judge")),
        files=[Path(test.path)],
    )


def variant_param_of(test: pytest.Function) -> str | None:
    name: str | None = _checked_settings(test).get("variant_param")
    return name


def _default_id(test: pytest.Function) -> str:
    classes = [node.name for node in test.listchain() if isinstance(node, pytest.Class)]
    return ".".join([*classes, test.originalname])


def _checked_settings(test: pytest.Function) -> dict[str, Any]:
    where = f"{location_of(test)}: {EVAL_MARKER}"
    gate_keys = shipped_schema("suite")["properties"]["gate"]["properties"]
    mistakes = Mistakes()
    settings: dict[str, Any] = {"gate": {}}
    # From the module's marker to the test's own, so that the nearest wins.
    for mark in reversed(list(test.iter_markers(EVAL_MARKER))):
        if mark.args:
            mistakes.add(where, "it takes keywords only, such as min_pass_rate=0.9")
        for key, value in mark.kwargs.items():
            if key in gate_keys:
                settings["gate"][key] = value
            elif key in _SUITE_KEYS:
                settings[key] = value
            else:
                mistakes.add(where, f"unknown keyword {quote(key)}{suggestion(key, [*gate_keys, *_SUITE_KEYS])}")
    settings = _without_none(settings)
    settings["gate"] = _without_none(settings["gate"])
    if not isinstance(settings.get("variant_param", ""), str):
        mistakes.add(where, f"variant_param: must be a parameter's name, not {quote(settings['variant_param'])}")
    for problem in setting_problems({key: value for key, value in settings.items() if key != "variant_param"}):
        if problem.path[:1] == ("gate",):
            problem = problem._replace(path=problem.path[1:])
        mistakes.add(where, str(problem))
    mistakes.raise_if_any()
    return settings


def _without_none(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}
