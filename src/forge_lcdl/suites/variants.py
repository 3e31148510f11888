"""Expand a suite's `variants`, each of which asks the same cases with another task, input or parameters."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.text import quote
from forge_lcdl.core.exchange import TOKEN_CAPS
from forge_lcdl.suites.model import BenchmarkSuite, with_locator
from forge_lcdl.tasks.spec import TaskSpec, TaskSpecError, spec_from


def variant_suites(suite: BenchmarkSuite) -> dict[str, BenchmarkSuite]:
    """Build a copy of a completed suite for each of its variants, by name. Raises SetupError."""
    return {str(name): _variant_suite(suite, name, overrides or {}) for name, overrides in suite.variants.items()}


def _variant_suite(suite: BenchmarkSuite, name: str, overrides: Mapping[str, Any]) -> BenchmarkSuite:
    assert suite._locator
    where = f"{suite._locator.where('variants', name)}: variant {name}"
    own_input = overrides.get("input", {})
    for field in own_input:
        if suite.cases and all(field in case.input for case in suite.cases):
            raise SetupError(f"{where}: every case has its own {quote(field)}, which wins, so this changes nothing")
    params = _merged_params(suite.params, overrides.get("params", {}))
    variant = replace(suite, input={**suite.input, **own_input}, params=params, variants={})
    if "task" in overrides and suite.target:
        raise SetupError(f"{where}: a suite with a `target` has no task; vary its `input` or `params`")
    if "task" in overrides:
        try:
            variant = _with_task(variant, overrides["task"])
        except TaskSpecError as error:
            raise SetupError(f"{where}: {error}") from None
    if isinstance(variant.task, TaskSpec):
        _check_fields_are_used(variant.task, own_input, where)
    return with_locator(variant, suite._locator)


def _check_fields_are_used(task: TaskSpec, fields: Iterable[str], where: str) -> None:
    templates = f"{task.system} {task.prompt}"
    for field in fields:
        if field != "examples" and not task.verify and not re.search(rf"\b{re.escape(field)}\b", templates):
            raise SetupError(f"{where}: the prompt does not use {quote(field)}, so this changes nothing")


def _merged_params(shared: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Lay a variant's parameters over the suite's. A None is kept, since it must still remove the task's default."""
    if any(cap in own for cap in TOKEN_CAPS):
        shared = {name: value for name, value in shared.items() if name not in TOKEN_CAPS}
    return {**shared, **own}


def _with_task(suite: BenchmarkSuite, task: TaskSpec | str | Mapping[str, Any]) -> BenchmarkSuite:
    if isinstance(task, Mapping):
        task = spec_from(task, base=suite.task if isinstance(suite.task, TaskSpec) else None)
    task_id = task if isinstance(task, str) else task.task_id
    cases = [case if case.case_mode == "dogfood" else replace(case, task_id=task_id) for case in suite.cases]
    return replace(suite, task=None if isinstance(task, str) else task, cases=cases)
