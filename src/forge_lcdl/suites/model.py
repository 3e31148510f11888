"""What a suite and its cases are."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Literal

from forge_lcdl._config import StrPath
from forge_lcdl.tasks.registry import find_task
from forge_lcdl.tasks.spec import Task, TaskSpec, UserTask
from forge_lcdl.types import Chat


@dataclass(frozen=True, slots=True)
class BenchmarkCase:
    """One question for a model. With neither `expect` nor `check`, it is judged on its contract alone."""

    case_id: str
    task_id: str = ""
    input: Mapping[str, Any] = field(default_factory=dict)
    expect: Any = None
    fake: Any = None
    marks: Sequence[str] = ()
    case_mode: Literal["task", "dogfood"] = "task"
    _: KW_ONLY
    check: Callable[[Any, "BenchmarkCase"], object] | None = None
    timeout: float | None = None
    contract_version: str = "v1"
    location: str | None = None


@dataclass(frozen=True)
class BenchmarkSuite:
    """Cases, and the settings that they share. The keywords mean what they do in a suite file."""

    suite_id: str
    name: str = ""
    cases: Sequence[BenchmarkCase] = ()
    _: KW_ONLY
    task: TaskSpec | None = None
    target: Callable[[dict[str, Any], Chat], Any] | None = None
    input: Mapping[str, Any] = field(default_factory=dict)
    models: Sequence[str] = ()
    params: Mapping[str, Any] = field(default_factory=dict)
    max_attempts: int = 1
    recording: StrPath | None = None
    gate: Mapping[str, Any] = field(default_factory=dict)
    files: Sequence[Path] = ()  # what it was loaded from: the suite file, then any dataset

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or self.suite_id)
        object.__setattr__(self, "cases", tuple(self.cases))


def payload_of(suite: BenchmarkSuite, case: BenchmarkCase) -> dict[str, Any]:
    return {**suite.input, **case.input}


def task_of(suite: BenchmarkSuite, case: BenchmarkCase) -> Task:
    if suite.task and case.task_id in ("", suite.task.task_id):
        return UserTask(suite.task)
    return find_task(case.task_id, case.contract_version)
