"""Collecting a marked test: from the marker's keywords to a planned suite, whose trials are pytest's own items."""

import math
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote as percent_encode

import pytest

from forge_lcdl._util.errors import Mistakes, SetupError
from forge_lcdl._util.files import display_path, path_from
from forge_lcdl._util.schema import shipped_schema
from forge_lcdl._util.text import listing, quote, suggestion
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.pytest_plugin.marked.dataset import dataset_problems, parametrize_rows, row_of, with_rows
from forge_lcdl.pytest_plugin.marked.parameters import TRIAL_PARAMETER, Identity, as_data, case_id_of, identities
from forge_lcdl.pytest_plugin.marked.run import obstacles_to_concurrency
from forge_lcdl.pytest_plugin.nodes import TRIAL, CollectedSuite, ItemTrial, own_function_fixtures, pasteable_id
from forge_lcdl.pytest_plugin.options import EVAL_MARKER
from forge_lcdl.runner.plan import (
    Arm,
    CaseRef,
    Plan,
    Resources,
    SuiteInfo,
    Trial,
    arms_of,
    known_model_id,
    picked_variants,
    refuse_too_many_rows,
    resolve_settings,
    with_planned_names,
)
from forge_lcdl.suites.completion import judge_from
from forge_lcdl.suites.model import NOT_NAMED, BenchmarkCase, BenchmarkSuite, is_list
from forge_lcdl.suites.validation import setting_problems
from forge_lcdl.suites.warnings import suite_warnings

_SUITE_KEYS = (
    "id",
    "dataset",
    "models",
    "recording",
    "swap",
    "step",
    "volatile",
    "raises",
    "concurrent",
    "judge",
    "variant_param",
)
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
    """Name the user's own marks on this parameter set, the function, its classes and its module."""
    names = dict.fromkeys(mark.name for mark in item.iter_markers())
    return [name for name in names if name not in _TOOLS_MARKS and not name.startswith("lcdl")]


def suite_of(test: pytest.Function) -> BenchmarkSuite:
    """Make the suite that a marked test stands for, as yet without its cases. Raises SetupError."""
    settings = _checked_settings(test)
    folder = test.path.parent
    gate = settings["gate"]
    if "baseline" in gate:
        gate["baseline"] = path_from(folder, gate["baseline"])
    raises: Any = settings.get("raises", ())
    return BenchmarkSuite(
        settings.get("id") or _default_id(test),
        target=test.function,
        models=tuple(settings["models"]) if "models" in settings else NOT_NAMED,
        recording=path_from(folder, settings["recording"]) if "recording" in settings else None,
        gate=gate,
        swap=settings.get("swap"),
        step=settings.get("step"),
        volatile=tuple(settings.get("volatile", ())),
        raises=tuple(raises) if is_list(raises) else (raises,),
        concurrent=settings.get("concurrent", False),
        judge=judge_from(folder, settings.get("judge")),
        dataset=settings.get("dataset"),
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
    # We go from the module's marker to the test's own, so that the nearest wins.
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
    if isinstance(settings.get("dataset"), str | os.PathLike):
        settings["dataset"] = {"path": settings["dataset"]}
    found = setting_problems({key: value for key, value in settings.items() if key not in ("variant_param", "dataset")})
    if "dataset" in settings:
        found += dataset_problems(settings["dataset"])
    for problem in found:
        if problem.path[:1] == ("gate",):
            problem = problem._replace(path=problem.path[1:])
        mistakes.add(where, str(problem))
    mistakes.raise_if_any()
    return settings


def _without_none(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


class _Asking(NamedTuple):
    """An arm and a repeat, for which each case is asked. `id` is None if there is only one, so node ids stay."""

    arm: Arm
    repeat: int
    id: str | None


class _PendingSuite(NamedTuple):
    """A marked function whose items pytest has yet to make."""

    suite: BenchmarkSuite
    info: SuiteInfo
    askings: Sequence[_Asking]
    nodeid: str
    variant_param: str | None


_PENDING = pytest.StashKey[dict[str, _PendingSuite]]()  # A module or class keeps them by the function's name.


class MarkedTests:
    def __init__(self, resources: Resources, add_suite: Callable[[CollectedSuite], None]) -> None:
        self._resources = resources
        self._add_suite = add_suite

    def parametrize(self, metafunc: pytest.Metafunc) -> None:
        """Give a marked function an item for each row of its dataset, and for each model and repeat."""
        test = metafunc.definition
        try:
            suite, rows = with_rows(suite_of(test), test, f"{location_of(test)}: {EVAL_MARKER}")
            config = self._resources.config
            info = resolve_settings(
                suite, config, (pasteable_id(test),), uses_chat="lcdl_chat" in metafunc.fixturenames
            )
            arms = arms_of(suite, info, self._resources)
            refuse_too_many_rows(suite.suite_id, _parameter_sets(test) * max(len(rows), 1) * len(arms) * config.repeat)
            askings = _askings(arms, config.repeat)
        except SetupError as error:
            raise pytest.Collector.CollectError(str(error)) from None
        assert test.parent
        pending = _PendingSuite(suite, info, askings, test.nodeid, variant_param_of(test))
        test.parent.stash.setdefault(_PENDING, {})[test.name] = pending
        if rows:
            parametrize_rows(metafunc, rows)
        if len(askings) > 1:
            metafunc.fixturenames.append(TRIAL_PARAMETER)
            metafunc.parametrize(TRIAL_PARAMETER, askings, ids=[asking.id for asking in askings])

    def plan_suites(self, collector: pytest.Collector, report: pytest.CollectReport) -> None:
        """Plan the suites among a module's or class's items, before any is deselected."""
        pending_suites = collector.stash.get(_PENDING, {})
        items_of = defaultdict(list)
        for item in report.result:
            if isinstance(item, pytest.Function) and item.originalname in pending_suites:
                items_of[item.originalname].append(item)
        try:
            for name, items in items_of.items():
                self._add_suite(_collect(pending_suites[name], items, self._resources.config))
            left_out = {item for items in items_of.values() for item in items if TRIAL not in item.stash}
            report.result = [node for node in report.result if node not in left_out]
        except SetupError as error:
            report.outcome = "failed"
            report.longrepr = str(error)
            report.result = []


def _parameter_sets(test: pytest.Function) -> int:
    """Count the parameter sets that the test's own marks list."""
    lists = [mark.args[1] for mark in test.iter_markers("parametrize") if len(mark.args) > 1]
    return math.prod(len(values) for values in lists if hasattr(values, "__len__"))


def _askings(arms: Sequence[Arm], repeats: int) -> list[_Asking]:
    askings = []
    for arm in arms:
        for repeat in range(1, repeats + 1):
            parts = []
            if len(arms) > 1:
                parts.append(percent_encode(known_model_id(arm) or "", safe="/:@+=,"))
            if repeats > 1:
                parts.append(str(repeat))
            askings.append(_Asking(arm, repeat, "-".join(parts) or None))
    return askings


def _collect(pending: _PendingSuite, items: Sequence[pytest.Function], config: BenchmarkRunConfig) -> CollectedSuite:
    """Give each item its trial. The items of a variant that the flags leave out get none."""
    where = f"{location_of(items[0])}: {EVAL_MARKER}"
    if "subtests" in items[0].fixturenames:
        cause = "a case has one outcome, so a marked test cannot use subtests; parametrize it instead"
        raise SetupError(f"{location_of(items[0])}: {cause}")
    if sys.flags.optimize:
        raise SetupError(f"{where}: python -O switches asserts off, so run without it and without PYTHONOPTIMIZE")
    notes = []
    if pending.suite.concurrent:
        _refuse_obstacles(items[0])
        around = own_function_fixtures(items[0])
        if around:
            pending = pending._replace(suite=replace(pending.suite, concurrent=False))
            notes.append(f"cases ran one at a time, inside the function-scoped autouse fixture {listing(around)}")
    # Our parameter was added last, so the items of one parameter set stand together.
    step = len(pending.askings)
    try:
        found = identities(items[::step], pending.variant_param, pending.askings[0].id)
    except SetupError as error:
        raise SetupError(f"{where}: variant_param: {error}") from None
    cases, positions = _cases(items[::step], found)
    suite = replace(pending.suite, cases=cases)
    variants = list(dict.fromkeys(identity.variant for identity in found if identity.variant))
    info = replace(pending.info, is_marked_test=True, variants=variants, warnings=suite_warnings(suite, has_gate=False))
    info = with_planned_names(replace(info, notes=notes), suite, where)
    trials: dict[pytest.Function, Trial] = {}
    picked = picked_variants(variants, config)
    for place, item in enumerate(items):
        parameter_set, asking = divmod(place, step)
        variant = found[parameter_set].variant
        if variant is None or variant in picked:
            case = cases[positions[parameter_set]]
            reference = CaseRef(positions[parameter_set], case.case_id, case.task_id, case.contract_version)
            arm, repeat, _ = pending.askings[asking]
            trials[item] = Trial(reference, arm._replace(variant=variant), repeat, number=len(trials))
    plan = Plan(suite, info, list(trials.values()))
    collected = CollectedSuite(plan, pending.nodeid, _uses_our_chat(items[0]), [item.nodeid for item in trials])
    for item, trial in trials.items():
        item.stash[TRIAL] = ItemTrial(collected, trial)
        item.add_marker(pytest.mark.lcdl(suite=suite.suite_id, task=trial.case.task_id, case=trial.case.case_id))
    return collected


def _cases(items: Sequence[pytest.Function], found: Sequence[Identity]) -> tuple[list[BenchmarkCase], list[int]]:
    """List the cases, and the position of each parameter set's. Sets that differ only in their variant share one."""
    location = location_of(items[0])
    times_seen = Counter[tuple[str | None, str]]()
    position_of: dict[str, int] = {}
    cases: list[BenchmarkCase] = []
    positions = []
    for item, identity in zip(items, found, strict=True):
        row = row_of(item)
        case_id = _row_id(item, identity, row) if row else case_id_of(item, identity.id_parts, identity.parameters)
        times_seen[identity.variant, case_id] += 1
        if times_seen[identity.variant, case_id] > 1:
            case_id = f"{case_id}-{times_seen[identity.variant, case_id]}"
        if identity.variant is None or case_id not in position_of:
            position_of[case_id] = len(cases)
            parameters = as_data(identity.parameters)
            case = BenchmarkCase(case_id, item.originalname, parameters, marks=marks_of(item), location=location)
            cases.append(replace(case, location=row.location, _slices=row._slices) if row else case)
        positions.append(position_of[case_id])
    return cases, positions


def _row_id(item: pytest.Function, identity: Identity, row: BenchmarkCase) -> str:
    """Put the row's id, as the file spells it, after pytest's id for the test's other parameters."""
    parts = identity.id_parts[:-1]
    others = {name: value for name, value in identity.parameters.items() if name not in row.input}
    return f"{case_id_of(item, parts, others)}-{row.case_id}" if parts else row.case_id


def _uses_our_chat(item: pytest.Function) -> bool:
    """Tell whether a live run needs the environment's gateway, which it does not if a conftest has its own."""
    return "lcdl_chat" not in item.fixturenames or "_lcdl_environment" in item.fixturenames


def _refuse_obstacles(item: pytest.Function) -> None:
    mistakes = Mistakes()
    for obstacle in obstacles_to_concurrency(item):
        mistakes.add(location_of(item), f"concurrent=True cannot be used with {obstacle}, or drop concurrent")
    mistakes.raise_if_any()
