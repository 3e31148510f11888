"""From a marked function to a planned suite, whose trials are pytest's own items."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import quote as percent_encode

import pytest

from forge_lcdl._util.errors import Mistakes, SetupError
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.pytest_plugin.marked.arguments import obstacles_to_concurrency
from forge_lcdl.pytest_plugin.marked.marker import location_of, marks_of, suite_of, variant_param_of
from forge_lcdl.pytest_plugin.marked.parameters import TRIAL_PARAMETER, as_data, case_id_of
from forge_lcdl.pytest_plugin.marked.variants import Identity, identities
from forge_lcdl.pytest_plugin.nodes import ASSIGNMENT, Assignment, CollectedSuite, pasteable_id
from forge_lcdl.pytest_plugin.options import EVAL_MARKER
from forge_lcdl.runner.plan import (
    Arm,
    CaseRef,
    Plan,
    SuiteInfo,
    Trial,
    arms_of,
    known_model_id,
    picked_variants,
    resolve_settings,
    with_planned_names,
)
from forge_lcdl.runner.resources import Resources
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite
from forge_lcdl.suites.warnings import suite_warnings


class _Turn(NamedTuple):
    """One asking of each case. `id` is None where there is only one, so that node ids stay as they are."""

    arm: Arm
    repeat: int
    id: str | None


class _Draft(NamedTuple):
    """A marked function whose items pytest has yet to make."""

    suite: BenchmarkSuite
    info: SuiteInfo
    turns: Sequence[_Turn]
    nodeid: str
    variant_param: str | None


_DRAFTS = pytest.StashKey[dict[str, _Draft]]()  # on a module or class, by the function's name


class MarkedTests:
    def __init__(self, resources: Resources, add_suite: Callable[[CollectedSuite], None]) -> None:
        self._resources = resources
        self._add_suite = add_suite

    def parametrize(self, metafunc: pytest.Metafunc) -> None:
        """Give a marked function an item for each model and repeat."""
        test = metafunc.definition
        try:
            suite = suite_of(test)
            info = resolve_settings(suite, self._resources.config, selector=(pasteable_id(test),))
            turns = _turns(arms_of(suite, info, self._resources), self._resources.config.repeat)
        except SetupError as error:
            raise pytest.Collector.CollectError(str(error)) from None
        assert test.parent
        draft = _Draft(suite, info, turns, test.nodeid, variant_param_of(test))
        test.parent.stash.setdefault(_DRAFTS, {})[test.name] = draft
        if len(turns) > 1:
            metafunc.fixturenames.append(TRIAL_PARAMETER)
            metafunc.parametrize(TRIAL_PARAMETER, turns, ids=[turn.id for turn in turns])

    def adopt(self, collector: pytest.Collector, report: pytest.CollectReport) -> None:
        """Plan the suites among a module's or class's items, before any is deselected."""
        drafts = collector.stash.get(_DRAFTS, {})
        items_of = defaultdict(list)
        for item in report.result:
            if isinstance(item, pytest.Function) and item.originalname in drafts:
                items_of[item.originalname].append(item)
        try:
            for name, items in items_of.items():
                self._add_suite(_collect(drafts[name], items, self._resources.config))
            left_out = {item for items in items_of.values() for item in items if ASSIGNMENT not in item.stash}
            report.result = [node for node in report.result if node not in left_out]
        except SetupError as error:
            report.outcome = "failed"
            report.longrepr = str(error)
            report.result = []


def _turns(arms: Sequence[Arm], repeats: int) -> list[_Turn]:
    turns = []
    for arm in arms:
        for repeat in range(1, repeats + 1):
            parts = []
            if len(arms) > 1:
                parts.append(percent_encode(known_model_id(arm) or "", safe="/:@+=,"))
            if repeats > 1:
                parts.append(str(repeat))
            turns.append(_Turn(arm, repeat, "-".join(parts) or None))
    return turns


def _collect(draft: _Draft, items: Sequence[pytest.Function], config: BenchmarkRunConfig) -> CollectedSuite:
    """Items of a variant that the flags leave out get no assignment."""
    where = f"{location_of(items[0])}: {EVAL_MARKER}"
    if "subtests" in items[0].fixturenames:
        cause = "a case has one outcome, so a marked test cannot use subtests; parametrize it instead"
        raise SetupError(f"{location_of(items[0])}: {cause}")
    if draft.suite.concurrent:
        _refuse_obstacles(items[0])
    # Our parameter was added last, so the items of one parameter set stand together.
    step = len(draft.turns)
    try:
        found = identities(items[::step], draft.variant_param, draft.turns[0].id)
    except SetupError as error:
        raise SetupError(f"{where}: variant_param: {error}") from None
    cases, positions = _cases(items[::step], found)
    suite = replace(draft.suite, cases=cases)
    variants = list(dict.fromkeys(identity.variant for identity in found if identity.variant))
    info = replace(draft.info, is_marked_test=True, variants=variants, warnings=suite_warnings(suite, has_gate=False))
    info = with_planned_names(info, suite, where)

    trials: dict[pytest.Function, Trial] = {}
    picked = picked_variants(variants, config)
    for place, item in enumerate(items):
        parameter_set, turn = divmod(place, step)
        variant = found[parameter_set].variant
        if variant is None or variant in picked:
            case = cases[positions[parameter_set]]
            reference = CaseRef(positions[parameter_set], case.case_id, case.task_id, case.contract_version)
            arm, repeat, _ = draft.turns[turn]
            trials[item] = Trial(reference, arm._replace(variant=variant), repeat, number=len(trials))
    plan = Plan(suite, info, list(trials.values()))
    collected = CollectedSuite(plan, draft.nodeid, _uses_our_chat(items[0]), [item.nodeid for item in trials])
    for item, trial in trials.items():
        item.stash[ASSIGNMENT] = Assignment(collected, trial)
        item.add_marker(pytest.mark.lcdl(suite=suite.suite_id, task=trial.case.task_id, case=trial.case.case_id))
    return collected


def _cases(items: Sequence[pytest.Function], found: Sequence[Identity]) -> tuple[list[BenchmarkCase], list[int]]:
    """The cases, and the position of each parameter set's. Sets that differ only in their variant share one."""
    location = location_of(items[0])
    times_seen = Counter[tuple[str | None, str]]()
    position_of: dict[str, int] = {}
    cases: list[BenchmarkCase] = []
    positions = []
    for item, identity in zip(items, found, strict=True):
        case_id = case_id_of(item, identity.id_parts, identity.parameters)
        times_seen[identity.variant, case_id] += 1
        if times_seen[identity.variant, case_id] > 1:
            case_id = f"{case_id}-{times_seen[identity.variant, case_id]}"
        if identity.variant is None or case_id not in position_of:
            position_of[case_id] = len(cases)
            parameters = as_data(identity.parameters)
            cases.append(BenchmarkCase(case_id, item.originalname, parameters, marks=marks_of(item), location=location))
        positions.append(position_of[case_id])
    return cases, positions


def _uses_our_chat(item: pytest.Function) -> bool:
    """Whether a live run needs the environment's gateway: not where a conftest's chat or profile stands in."""
    return "lcdl_chat" not in item.fixturenames or "_lcdl_environment" in item.fixturenames


def _refuse_obstacles(item: pytest.Function) -> None:
    mistakes = Mistakes()
    for obstacle in obstacles_to_concurrency(item):
        mistakes.add(location_of(item), f"concurrent=True cannot be used with {obstacle}, or drop concurrent")
    mistakes.raise_if_any()
