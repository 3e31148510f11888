"""Define `BenchmarkSuite` and `BenchmarkCase`, and the small questions that the runner asks of them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Literal, cast

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import StrPath
from forge_lcdl._util.json import KeyPath, digest, is_number
from forge_lcdl._util.text import quote
from forge_lcdl.suites.documents import Document
from forge_lcdl.tasks.catalog import find_task
from forge_lcdl.tasks.spec import Task, TaskSpec, UserTask
from forge_lcdl.types import Chat


class NotNamed(tuple[str, ...]):
    """The default of `models`. It is empty, but unlike `models=[]` it does not say that no model is asked."""


NOT_NAMED = NotNamed()


@dataclass(frozen=True, slots=True)
class BenchmarkCase:
    """Ask a model one question. Without `expect`, `expect_calls` or `check`, any valid output passes."""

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
    # A row of a dataset has a `column=value` tag here for each column of `dataset.slices`.
    _slices: Sequence[str] = field(default=(), repr=False)
    # A cell such as 1 may mean text, a number or true. This holds the other possible values of each expected field, and
    # `expect.as_read_for` picks one once the output's type is known.
    _other_readings: Mapping[str, tuple[Any, ...]] = field(default_factory=dict, repr=False, compare=False)


@dataclass(frozen=True)
class BenchmarkSuite:
    """Group cases with the settings that they share. The keywords mean what they do in a suite file.

    Paths are relative to the working folder. The dataset is read, and `check`, `score`, `marks` and `timeout` reach the
    cases, when a run is planned.
    """

    suite_id: str
    name: str = ""
    cases: Sequence[BenchmarkCase] = ()
    _: KW_ONLY
    task: TaskSpec | str | Mapping[str, Any] | None = None
    target: Callable[[dict[str, Any], Chat], Any] | None = None
    input: Mapping[str, Any] = field(default_factory=dict)
    models: Sequence[str] = NOT_NAMED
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
    step: str | None = None
    volatile: Sequence[str] = ()
    concurrent: bool = False
    judge: str | Mapping[str, Any] | None = None
    variants: Mapping[str, Mapping[str, Any] | None] = field(default_factory=dict)
    # `check_suite` turns this into a tuple of classes.
    raises: Sequence[type[Exception] | str] | type[Exception] = ()
    # A loaded suite lists its suite file and then its dataset. A suite that was written in Python lists none.
    files: Sequence[Path] = ()
    # The rows of this dataset are already among the cases.
    _dataset_file: Path | None = field(default=None, repr=False, compare=False)
    # The suite names these files with `$file`.
    _named_files: Sequence[Path] = field(default=(), repr=False, compare=False)
    # These warnings arose while the suite's files were read.
    _file_warnings: Sequence[str] = field(default=(), repr=False, compare=False)
    # These columns of `dataset.slices` have too many values to give slices.
    _unsliced_columns: Sequence[str] = field(default=(), repr=False, compare=False)
    # Only a completed suite has a locator. `dataclasses.replace` drops it on purpose, because the copy's cases may no
    # longer match the lines of the file.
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
        object.__setattr__(self, "models", NOT_NAMED if self.models is None else self.models)
        object.__setattr__(self, "name", self.name or self.suite_id)
        object.__setattr__(self, "cases", tuple(self.cases))


@dataclass(frozen=True)
class Locator:
    """Find where a suite's keys and its rows' fields were written, so that a mistake can name its line."""

    suite_id: str
    # A suite that was written in Python has no document.
    document: Document | None = None
    # This many cases are written in the suite itself. The dataset's rows come after them.
    written_cases: int = 0
    # This maps a place in a case, such as ("input", "text") or ("expect_calls",), to the column that fills it.
    columns: Mapping[KeyPath, str] = field(default_factory=dict)

    def where(self, *path: str | int) -> str:
        """Return the file and line of the value at this path, or the suite's id if it has no file."""
        if self.document:
            return self.document.where(*path)
        return f"suite {self.suite_id}"


def with_locator(suite: BenchmarkSuite, locator: Locator) -> BenchmarkSuite:
    """Attach a locator to the suite, which also marks the suite as completed."""
    object.__setattr__(suite, "_locator", locator)
    return suite


def is_list(value: object) -> bool:
    """Return whether the value holds several items. Text does not count, although it is a collection."""
    return isinstance(value, Collection) and not isinstance(value, str)


def id_from_input(values: Mapping[str, Any], ids_made: Counter[str]) -> str:
    """Make a case's id, and count it in `ids_made` so that equal inputs are numbered. Raises TypeError."""
    # Derive the id from the input alone, so that adding, sorting or relabelling rows changes no id. Recordings and
    # baselines hold these ids, so the rule must never change.
    made = f"row-{digest(values, 10)}"
    ids_made[made] += 1
    return made if ids_made[made] == 1 else f"{made}-{ids_made[made]}"


def payload_of(suite: BenchmarkSuite, case: BenchmarkCase) -> dict[str, Any]:
    """Return the case's whole input: the suite's shared fields, overridden by the case's own."""
    return {**suite.input, **case.input}


def tags_of(case: BenchmarkCase) -> list[str]:
    """List the case's marks and slices without repeats. Marks that say how to run it, such as `skip`, are left out."""
    tags = dict.fromkeys((*case.marks, *case._slices))
    if case.marks:
        return [tag for tag in tags if tag not in ("skip", "xfail", "lcdl_live")]
    return list(tags)


def judge_of(suite: BenchmarkSuite) -> Mapping[str, Any]:
    """Return the judge's settings, or {} without a judge. A suite may give just the name of the judge's model."""
    if isinstance(suite.judge, str):
        return {"model": suite.judge}
    return suite.judge or {}


def raises_of(suite: BenchmarkSuite) -> tuple[type[Exception], ...]:
    """Return the exceptions that mean an invalid output when the target of a checked suite raises them."""
    return cast("tuple[type[Exception], ...]", suite.raises)


def task_of(suite: BenchmarkSuite, case: BenchmarkCase) -> Task:
    """Find the task that asks this case of a checked suite. Raises SetupError if there is no such task."""
    if isinstance(suite.task, TaskSpec) and case.task_id in ("", suite.task.task_id):
        return UserTask(suite.task)
    return find_task(case.task_id, case.contract_version)


def task_id_of(suite: BenchmarkSuite, case: BenchmarkCase) -> str:
    """Return the name that reports give to the task or the target of this case of a checked suite."""
    if case.task_id:
        return case.task_id
    if isinstance(suite.task, TaskSpec):
        return suite.task.task_id
    return getattr(suite.target, "__name__", "target")


def suite_file_of(suite: BenchmarkSuite) -> Path | None:
    """Return the file that the suite was loaded from, or None if it was written in Python."""
    return suite.files[0] if suite.files else None


def input_files_of(suite: BenchmarkSuite) -> list[Path]:
    """List every file that a checked suite was read from: its suite file, its dataset and each `$file`."""
    files = [*suite.files, *suite._named_files]
    if suite._dataset_file and suite._dataset_file not in files:
        files.append(suite._dataset_file)
    return files
