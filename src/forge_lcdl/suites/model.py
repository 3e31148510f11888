"""Where the parts of a suite were written, for naming its mistakes."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Literal, cast

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import StrPath
from forge_lcdl._util.json import is_number
from forge_lcdl._util.text import quote
from forge_lcdl.suites.documents import Document
from forge_lcdl.tasks.catalog import find_task
from forge_lcdl.tasks.spec import Task, TaskSpec, UserTask
from forge_lcdl.types import Chat


@dataclass(frozen=True, slots=True)
class BenchmarkCase:
    """One question for a model. With no `expect`, `expect_calls` or `check`, it is judged on its contract alone."""

    case_id: str
    task_id: str = ""
    input: Mapping[str, Any] = field(default_factory=dict)
    expect: Any = None
    fake: Any = None
    marks: Sequence[str] = ()
    case_mode: Literal["task", "dogfood"] = "task"
    _: KW_ONLY
    check: Callable[[Any, "BenchmarkCase"], object] | None = None
    expect_calls: Any = None
    timeout: float | None = None
    contract_version: str = "v1"
    location: str | None = None
    score: Callable[[Any, "BenchmarkCase"], object] | None = None
    # A dataset row's `column=value` tags.
    _slices: Sequence[str] = field(default=(), repr=False)
    # By expected field, what else a dataset's cell may mean. See `readings.py`.
    _other_readings: Mapping[str, tuple[Any, ...]] = field(default_factory=dict, repr=False, compare=False)


@dataclass(frozen=True)
class BenchmarkSuite:
    """Cases, and the settings that they share. The keywords mean what they do in a suite file.

    Paths are relative to the working folder. The dataset is read, and `check`, `score`, `marks` and `timeout`
    reach the cases, when a run is planned.
    """

    suite_id: str
    name: str = ""
    cases: Sequence[BenchmarkCase] = ()
    _: KW_ONLY
    task: TaskSpec | str | Mapping[str, Any] | None = None
    target: Callable[[dict[str, Any], Chat], Any] | None = None
    input: Mapping[str, Any] = field(default_factory=dict)
    models: Sequence[str] = ()
    params: Mapping[str, Any] = field(default_factory=dict)
    max_attempts: int = 1
    recording: StrPath | None = None
    gate: Mapping[str, Any] = field(default_factory=dict)
    dataset: Mapping[str, Any] | None = None
    check: Callable[[Any, BenchmarkCase], object] | None = None
    score: Callable[[Any, BenchmarkCase], object] | None = None
    marks: Sequence[str] = ()
    timeout: float | None = None
    swap: str | None = None
    volatile: Sequence[str] = ()
    concurrent: bool = False
    judge: str | Mapping[str, Any] | None = None
    variants: Mapping[str, Mapping[str, Any] | None] = field(default_factory=dict)
    # A checked suite has a tuple of classes here.
    raises: Sequence[type[Exception] | str] | type[Exception] = ()
    # What it was loaded from: the suite file, then any dataset. Empty for a suite that was written in Python.
    files: Sequence[Path] = ()
    # The dataset whose rows are already among the cases.
    _dataset_file: Path | None = field(default=None, repr=False, compare=False)
    # Those that it names with `$file`.
    _named_files: Sequence[Path] = field(default=(), repr=False, compare=False)
    # What was doubtful in reading its files.
    _file_warnings: Sequence[str] = field(default=(), repr=False, compare=False)
    # The columns of `dataset.slices` that have too many values to give slices.
    _unsliced_columns: Sequence[str] = field(default=(), repr=False, compare=False)
    # Set once the suite is complete. `dataclasses.replace` drops it, as the copy's cases may stand elsewhere.
    _locator: "Locator | None" = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if is_number(self.suite_id):
            object.__setattr__(self, "suite_id", str(self.suite_id))
        if not isinstance(self.suite_id, str):
            raise SetupError(f"a suite's id must be text, not {quote(self.suite_id)}")
        if not isinstance(self.cases, Iterable) or isinstance(self.cases, str | Mapping):
            raise SetupError(f"suite {self.suite_id}: cases: must be a list, not {quote(self.cases, 60)}")
        if isinstance(self.max_attempts, float) and self.max_attempts % 1 == 0:
            object.__setattr__(self, "max_attempts", int(self.max_attempts))
        object.__setattr__(self, "models", self.models or ())
        object.__setattr__(self, "name", self.name or self.suite_id)
        object.__setattr__(self, "cases", tuple(self.cases))


@dataclass(frozen=True)
class Locator:
    """Finds a suite's keys in its file, and its rows' fields in its dataset."""

    suite_id: str
    # None for a suite that was written in Python.
    document: Document | None = None
    # How many of the cases stand in the suite itself. The dataset's rows come after them.
    written_cases: int = 0
    # The column of each field, under "input" and "expect".
    columns: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # The column of each key that one cell holds whole, such as "expect_calls".
    key_columns: Mapping[str, str] = field(default_factory=dict)

    def where(self, *path: str | int) -> str:
        """The file and line of the value at this path, or else the suite's id."""
        if self.document:
            return self.document.where(*path)
        return f"suite {self.suite_id}"


def with_locator(suite: BenchmarkSuite, locator: Locator) -> BenchmarkSuite:
    """Mark a suite as complete."""
    object.__setattr__(suite, "_locator", locator)
    return suite


def is_list(value: object) -> bool:
    """Whether the value holds several things, as a list does and text does not."""
    return isinstance(value, Collection) and not isinstance(value, str)


def payload_of(suite: BenchmarkSuite, case: BenchmarkCase) -> dict[str, Any]:
    """The case's whole input: what the suite shares, overridden by the case's own."""
    return {**suite.input, **case.input}


def tags_of(case: BenchmarkCase) -> list[str]:
    """The case's marks and slices, each once. A mark that says how to run the case is no tag."""
    tags = dict.fromkeys((*case.marks, *case._slices))
    if case.marks:
        return [tag for tag in tags if tag not in ("skip", "xfail", "lcdl_live")]
    return list(tags)


def judge_of(suite: BenchmarkSuite) -> Mapping[str, Any]:
    """The judge's settings, which a suite may give as its model's name alone. They are empty if it has no judge."""
    if isinstance(suite.judge, str):
        return {"model": suite.judge}
    return suite.judge or {}


def raises_of(suite: BenchmarkSuite) -> tuple[type[Exception], ...]:
    """The exceptions that mean an invalid output when the target of a checked suite raises them."""
    return cast("tuple[type[Exception], ...]", suite.raises)


def task_of(suite: BenchmarkSuite, case: BenchmarkCase) -> Task:
    """The task that asks this case of a checked suite. Raises SetupError if there is no such task."""
    if isinstance(suite.task, TaskSpec) and case.task_id in ("", suite.task.task_id):
        return UserTask(suite.task)
    return find_task(case.task_id, case.contract_version)


def task_id_of(suite: BenchmarkSuite, case: BenchmarkCase) -> str:
    """What reports call the task or the target of this case of a checked suite."""
    if case.task_id:
        return case.task_id
    if isinstance(suite.task, TaskSpec):
        return suite.task.task_id
    return getattr(suite.target, "__name__", "target")


def suite_file_of(suite: BenchmarkSuite) -> Path | None:
    """The file that the suite was loaded from, or None if it was written in Python."""
    return suite.files[0] if suite.files else None


def input_files_of(suite: BenchmarkSuite) -> list[Path]:
    """Every file that a checked suite was read from: any suite file, then any dataset."""
    files = [*suite.files, *suite._named_files]
    if suite._dataset_file and suite._dataset_file not in files:
        files.append(suite._dataset_file)
    return files
