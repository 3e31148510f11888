"""A `*.lcdl.yaml`, `.yml` or `.json` file as a suite."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from forge_lcdl._errors import Mistakes, SetupError
from forge_lcdl._files import shown
from forge_lcdl._json import digest
from forge_lcdl._schema import Problem, Shape, problems, shipped_schema
from forge_lcdl._text import quote, suggestion
from forge_lcdl.suites.datasets.dataset import Dataset
from forge_lcdl.suites.documents import read_document
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite
from forge_lcdl.suites.user_code import import_function
from forge_lcdl.suites.validation import case_problems, mark_sound
from forge_lcdl.tasks.registry import find_task
from forge_lcdl.tasks.spec import Task, TaskSpec, TaskSpecError, UserTask


def read_suite_file(path: Path) -> BenchmarkSuite:
    reader = _Reader(path.resolve())
    try:
        suite = reader.read()
    except SetupError as error:
        raise reader.mistakes.ending_in(error) from None
    reader.mistakes.raise_if_any()
    return mark_sound(suite)


class _Reader:
    def __init__(self, path: Path) -> None:
        self.mistakes = Mistakes()
        self._path, self._folder = path, path.parent
        self._document = read_document(path, self.mistakes)
        self._data: dict[str, Any] = self._document.data
        self._where = self._document.where
        self._dataset: Dataset | None = None
        self._ids_made = Counter[str]()
        self._import = cache(import_function)

    def read(self) -> BenchmarkSuite:
        self._check_format()
        data = self._data
        spec, task = self._task()
        gate = dict(data.get("gate", {}))
        suite = BenchmarkSuite(
            suite_id=str(data.get("id", re.sub(r"(?i)(\.lcdl)?\.\w+$", "", self._path.name))),
            name=data.get("name", ""),
            task=spec,
            target=self._function("target"),
            input=data.get("input", {}),
            models=tuple(data.get("models", ())),
            params=data.get("params", {}),
            max_attempts=int(data.get("max_attempts", 1)),
            recording=self._beside(data["recording"]) if "recording" in data else None,
            gate=gate | ({"baseline": self._beside(gate["baseline"])} if "baseline" in gate else {}),
            files=(self._path, *([self._beside(data["dataset"]["path"])] if "dataset" in data else [])),
        )
        suite = replace(suite, cases=self._cases(suite, task))
        for position, problem in case_problems(suite):
            self._add_case_problem(suite, position, problem)
        if not suite.cases and not self.mistakes:
            why = f"{shown(suite.files[1])} has no rows" if "dataset" in data else "give it `cases` or a `dataset`"
            self.mistakes.add(self._where("dataset" if "dataset" in data else "cases"), f"the suite is empty: {why}")
        return suite

    def _check_format(self) -> None:
        if self._data is None:
            raise SetupError(f"{self._where()}: the suite file is empty")
        found = problems(shipped_schema("suite"), self._data)
        if isinstance(self._data, dict) and ("task" in self._data) == ("target" in self._data):
            found.append(Problem((), "a suite needs either `task` or `target`, and not both"))
        for problem in found:
            self.mistakes.add(self._where(*problem.path), str(problem))
        # After a mere unknown key the rest can still be read, and its mistakes named in the same go.
        if not all(problem.kind == "additionalProperties" for problem in found):
            self.mistakes.raise_if_any()

    def _task(self) -> tuple[TaskSpec | None, Task | None]:
        given = self._data.get("task")
        try:
            if not isinstance(given, dict):
                return None, None if given is None else find_task(given, "v1")
            spec = TaskSpec(
                given["id"], prompt=given["prompt"], system=given.get("system"), output_schema=given["output_schema"]
            )
        except SetupError as error:
            part = error.part if isinstance(error, TaskSpecError) else ""
            raise SetupError(f"{self._where('task', part)}: {error}") from None
        return spec, UserTask(spec)

    def _function(self, *path: str | int) -> Callable[..., Any] | None:
        holder: Any = self._data
        for step in path[:-1]:
            holder = holder[step]
        try:
            return self._import(holder[path[-1]], self._folder) if path[-1] in holder else None
        except SetupError as error:
            raise SetupError(f"{self._where(*path)}: {error}") from None

    def _beside(self, path: str) -> Path:
        return (self._folder / Path(path.replace("\\", "/")).expanduser()).resolve()

    def _cases(self, suite: BenchmarkSuite, task: Task | None) -> list[BenchmarkCase]:
        check = self._function("check")
        cases = [
            self._case(given, self._where("cases", position), task, self._function("cases", position, "check") or check)
            for position, given in enumerate(self._data.get("cases", ()))
        ]
        if settings := self._data.get("dataset"):
            inputs = Shape.of(task.input_schema if task else {})
            if unknown := [field for field in settings["input"] if not inputs.at((field,)).is_possible]:
                cause = f"the task has no input {quote(unknown[0])}{suggestion(unknown[0], inputs.keys)}"
                raise SetupError(f"{self._where('dataset', 'input', unknown[0])}: {cause}")
            self._dataset = Dataset(suite.files[1], settings, task, suite.input)
            cases += [self._case(row, where, task, check) for where, row in self._dataset.cases(self.mistakes)]
        return cases

    def _case(self, given: dict[str, Any], where: str, task: Task | None, check: Any) -> BenchmarkCase:
        return BenchmarkCase(
            case_id=str(given["id"]) if "id" in given else self._id_from(given.get("input", {})),
            task_id=task.task_id if task else self._data["target"],
            input=given.get("input", {}),
            expect=given.get("expect"),
            fake=given.get("fake"),
            marks=(*self._data.get("marks", ()), *given.get("marks", ())),
            check=check,
            timeout=given.get("timeout", self._data.get("timeout")),
            location=where,
        )

    def _id_from(self, own_input: dict[str, Any]) -> str:
        """From the input alone, so that adding, sorting or relabelling rows changes no id. Never change how."""
        made = f"row-{digest(own_input, 10)}"
        self._ids_made[made] += 1
        return made if self._ids_made[made] == 1 else f"{made}-{self._ids_made[made]}"

    def _add_case_problem(self, suite: BenchmarkSuite, position: int, problem: Problem) -> None:
        case, (part, field) = suite.cases[position], (*problem.path, None, None)[:2]
        is_row = position >= len(self._data.get("cases", ()))
        if part == "input" and field in suite.input and field not in case.input:
            self.mistakes.add(self._where(*problem.path), str(problem))
        elif not is_row:
            self.mistakes.add(self._where("cases", position, *problem.path), str(problem))
        elif self._dataset and (column := self._dataset.columns.get(str(part), {}).get(str(field))):
            if problem.kind == "unknown_field":
                self.mistakes.add(self._where("dataset", *problem.path), problem.cause)
            else:
                self.mistakes.add(
                    str(case.location), f"column {quote(column)}: {Problem(problem.path[2:], problem.cause)}"
                )
        else:
            # What a row's whole input lacks, every row's does.
            where = self._where("dataset", "input") if problem.path == ("input",) else str(case.location)
            self.mistakes.add(where, str(problem))
