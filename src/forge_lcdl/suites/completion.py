"""Turn a suite as it was written, in a file or in Python, into one that is ready to run.

References such as `$file` and `module:function` are resolved, the dataset's rows become cases, and shared settings are
copied to each case.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forge_lcdl._util.errors import Mistakes, SetupError
from forge_lcdl._util.files import path_from
from forge_lcdl._util.json import KeyPath
from forge_lcdl._util.schema import Shape
from forge_lcdl._util.text import quote, suggestion
from forge_lcdl.suites.documents import MAX_BYTES, Document, check_size, read_document, read_text
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite, Locator, id_from_input, is_list, with_locator
from forge_lcdl.suites.user_code import import_exception, import_function
from forge_lcdl.tasks.catalog import find_task
from forge_lcdl.tasks.spec import Task, TaskSpec, TaskSpecError, UserTask, as_schema, is_model, spec_from

if TYPE_CHECKING:
    from forge_lcdl.suites.datasets.dataset import Dataset

# These keys go from a case's mapping to its BenchmarkCase under the same name.
_CASE_KEYS = ("input", "expect", "expect_calls", "fake", "check", "score", "timeout", "_slices", "_other_readings")
_TASK_KEYS = ("id", "prompt", "system", "output_schema")
# A case that lacks one of these keys gets the suite's value.
_INHERITED_KEYS = ("check", "score", "timeout")
# These keys of a suite or a case may name a function as module:function.
_FUNCTION_KEYS = ("check", "score")
_TEXT_KEYS = ("prompt", "system")
_SCHEMA_KEYS = ("output_schema", "schema")


def complete(
    suite: BenchmarkSuite, folder: Path, mistakes: Mistakes, document: Document | None = None
) -> BenchmarkSuite:
    """Import the suite's functions, read its dataset, and hand its shared settings down to the cases.

    What was handed down is cleared on the suite, so that a changed copy can be completed again without gaining
    its rows or marks twice. Paths and modules are looked for from `folder`. A row that cannot be read is added
    to `mistakes`, and whatever leaves the cases unknown is raised.
    """
    return _Completion(suite, folder, mistakes, document).run()


def judge_from(folder: Path, judge: Any) -> Any:
    """Return a suite's `judge` setting with the path of its labels resolved against `folder`."""
    if isinstance(judge, Mapping) and "labels" in judge:
        return {**judge, "labels": path_from(folder, judge["labels"])}
    return judge


class _Completion:
    def __init__(self, suite: BenchmarkSuite, folder: Path, mistakes: Mistakes, document: Document | None) -> None:
        self._folder = folder
        self._mistakes = mistakes
        self._locator = Locator(suite.suite_id, document, written_cases=len(suite.cases))
        self._suite = _with_references_read(suite, folder, self._locator)
        self._import = cache(import_function)
        self._ids_made = Counter[str]()

        self._task = self._find_task()
        self._target = self._function(suite.target, ("target",))
        self._task_id = self._shared_task_id()
        self._inherited = {key: getattr(suite, key) for key in _INHERITED_KEYS}
        for key in _FUNCTION_KEYS:
            self._inherited[key] = self._function(getattr(suite, key), (key,))

    def run(self) -> BenchmarkSuite:
        suite = self._suite
        cases = [self._written_case(position, given) for position, given in enumerate(suite.cases)]
        locator = self._locator
        dataset_file = suite._dataset_file
        unsliced_columns = suite._unsliced_columns
        warnings = [*suite._file_warnings, *(locator.document.warnings if locator.document else ())]
        if suite.dataset:
            dataset_file = path_from(self._folder, suite.dataset["path"])
            self._check_dataset_inputs(suite.dataset)
        if self._lacks_labels(cases):
            labels, typo_warnings = self._expected_labels(cases, dataset_file)
            suite = self._suite = replace(suite, input={**suite.input, "labels": labels})
            warnings += typo_warnings
        if suite.dataset and dataset_file:
            dataset = self._dataset(dataset_file, self._task)
            for where, row in dataset.cases(self._mistakes):
                cases.append(self._case_from_mapping(row, where))
            warnings += dataset.warnings
            unsliced_columns = dataset.unsliced_columns
            locator = replace(locator, columns=dataset.columns, key_columns=dataset.key_columns)

        cleared: dict[str, Any] = dict.fromkeys(_INHERITED_KEYS)
        completed = replace(
            suite,
            cases=cases,
            task=self._own_spec(),
            target=self._target,
            raises=self._exceptions(),
            dataset=None,
            marks=(),
            _dataset_file=dataset_file,
            _file_warnings=warnings,
            _unsliced_columns=unsliced_columns,
            **cleared,
        )
        return with_locator(completed, locator)

    def _dataset(self, path: Path, task: Task | None) -> "Dataset":
        from forge_lcdl.suites.datasets.dataset import Dataset

        assert self._suite.dataset
        return Dataset(path, self._suite.dataset, task, self._shared_input())

    def _lacks_labels(self, written: Sequence[BenchmarkCase]) -> bool:
        """Return whether this is a routing suite that offers no `labels`, so they must come from its cases."""
        inputs = [self._shared_input(), (self._suite.dataset or {}).get("input", {}), *(case.input for case in written)]
        is_named = any(isinstance(given, Mapping) and "labels" in given for given in inputs)
        return self._suite.task == "llm_enum_route" and not is_named and bool(written or self._suite.dataset)

    def _expected_labels(self, written: Sequence[BenchmarkCase], dataset: Path | None) -> tuple[list[str], list[str]]:

        expectations = [case.expect for case in written]
        if self._suite.dataset and dataset:
            # Read the dataset once without the task, whose schema cannot be built until the labels are known.
            expectations += [row.get("expect") for _, row in self._dataset(dataset, None).cases(self._mistakes)]
        labels, warnings = _labels_in(expectations)
        if len(labels) < 2:
            cause = '"labels" is missing, and the cases do not expect two different ones to take its place'
            raise SetupError(f"{self._locator.where('input')}: input: {cause}")
        return labels, warnings

    def _shared_input(self) -> dict[str, Any]:
        """Add the first variant's input to the suite's, for reading the dataset.

        Cells are read once for all variants, and the prompt may need a field that only the variants give.
        """
        first_variant = next(iter(self._suite.variants.values()), None) or {}
        return {**first_variant.get("input", {}), **self._suite.input}

    def _find_task(self) -> Task | None:
        given = self._suite.task
        if given is None:
            return None
        if isinstance(given, TaskSpec):
            return UserTask(given)
        try:
            if isinstance(given, str):
                return find_task(given, "v1")
            spec = spec_from({key: given[key] for key in _TASK_KEYS if key in given})
        except TaskSpecError as error:
            raise SetupError(f"{self._locator.where('task', error.part)}: {error}") from None
        except SetupError as error:
            raise SetupError(f"{self._locator.where('task')}: {error}") from None
        return UserTask(spec)

    def _own_spec(self) -> TaskSpec | None:
        """Return the task that the suite defines. A task that it only names is found by each case's `task_id`."""
        if isinstance(self._task, UserTask) and not isinstance(self._suite.task, str):
            return self._task.spec
        return None

    def _shared_task_id(self) -> str:
        target: object = self._suite.target
        if self._task:
            return self._task.task_id
        if isinstance(target, str):
            return target
        return ""

    def _function(self, given: Callable[..., Any] | str | None, path: KeyPath) -> Callable[..., Any] | None:
        if not isinstance(given, str):
            return given
        try:
            return self._import(given, self._folder)
        except SetupError as error:
            raise SetupError(f"{self._locator.where(*path)}: {error}") from None

    def _exceptions(self) -> tuple[type[Exception], ...]:
        given = self._suite.raises
        if isinstance(given, type):
            return (given,)
        found = []
        for position, item in enumerate(given):
            if not isinstance(item, str):
                found.append(item)
                continue
            try:
                found.append(import_exception(item, self._folder))
            except SetupError as error:
                self._mistakes.add(self._locator.where("raises", position), f"raises: {error}")
        return tuple(found)

    def _check_dataset_inputs(self, settings: Mapping[str, Any]) -> None:
        if not self._task:
            return
        inputs = Shape.of(self._task.input_schema)
        for field in settings["input"]:
            if not inputs.at(inputs.path_of(field)).is_possible:
                where = self._locator.where("dataset", "input", field)
                raise SetupError(f"{where}: the task has no input {quote(field)}{suggestion(field, inputs.keys)}")

    def _written_case(self, position: int, given: BenchmarkCase | Mapping[str, Any]) -> BenchmarkCase:
        functions = {}
        for key in _FUNCTION_KEYS:
            named = getattr(given, key) if isinstance(given, BenchmarkCase) else given.get(key)
            if isinstance(named, str):
                functions[key] = self._function(named, ("cases", position, key))
        if isinstance(given, BenchmarkCase):
            return self._filled_in(given, functions)
        location = None
        if self._locator.document:
            location = self._locator.where("cases", position)
        return self._case_from_mapping({**given, **functions}, location)

    def _filled_in(self, case: BenchmarkCase, functions: Mapping[str, Any]) -> BenchmarkCase:
        changes = dict(functions)
        for key, value in self._inherited.items():
            if value is not None and getattr(case, key) is None:
                changes[key] = value
        if self._task_id and not case.task_id and not isinstance(self._suite.task, TaskSpec):
            changes["task_id"] = self._task_id
        # If the case's marks are not a list, leave them for validation to report.
        if self._suite.marks and is_list(case.marks):
            changes["marks"] = (*self._suite.marks, *case.marks)
        return replace(case, **changes) if changes else case

    def _case_from_mapping(self, given: Mapping[str, Any], location: str | None) -> BenchmarkCase:
        settings = dict(self._inherited)
        for key in _CASE_KEYS:
            if given.get(key) is not None:
                settings[key] = given[key]
        marks = (*self._suite.marks, *given.get("marks", ()))
        return BenchmarkCase(self._case_id(given), self._task_id, marks=marks, location=location, **settings)

    def _case_id(self, given: Mapping[str, Any]) -> str:
        if "id" in given:
            return str(given["id"])
        try:
            return id_from_input(given.get("input", {}), self._ids_made)
        except TypeError as error:
            raise SetupError(f"{self._locator.where()}: a case's input must be JSON data: {error}") from None


def _with_references_read(suite: BenchmarkSuite, folder: Path, locator: Locator) -> BenchmarkSuite:
    """Replace each `$file` and pydantic model in the suite and its variants. Raises SetupError."""
    reader = _ReferenceReader(folder, locator)
    own = reader.overrides({"task": suite.task, "input": suite.input}, suite.task, ())
    variants = {
        name: reader.overrides(overrides or {}, suite.task, ("variants", name))
        for name, overrides in suite.variants.items()
    }
    return replace(
        suite,
        **own,
        variants=variants,
        _named_files=(*suite._named_files, *reader.files),
        _file_warnings=(*suite._file_warnings, *reader.warnings),
    )


class _ReferenceReader:
    def __init__(self, folder: Path, locator: Locator) -> None:
        self.files: list[Path] = []
        self.warnings: list[str] = []
        self._folder = folder
        self._locator = locator

    def overrides(self, given: Mapping[str, Any], suite_task: object, path: KeyPath) -> dict[str, Any]:
        """Return the `task` and `input` of a suite or a variant, with their references replaced."""
        read = dict(given)
        task = given.get("task", suite_task)
        if isinstance(given.get("task"), Mapping):
            read["task"] = {key: self._value(key, value, (*path, "task", key)) for key, value in task.items()}
        # A target's input is passed on as written, so only a task's input may hold references.
        if task and isinstance(given.get("input"), Mapping):
            read["input"] = {
                key: self._input(task, key, value, (*path, "input", key)) for key, value in given["input"].items()
            }
        return read

    def _input(self, task: object, key: str, value: Any, path: KeyPath) -> Any:
        if key == "schema" and task != "extract_schema_from_text" and not isinstance(value, Mapping):
            # This is an ordinary field of a prompt that happens to be called "schema".
            return value
        return self._value(key, value, path)

    def _value(self, key: str, value: Any, path: KeyPath) -> Any:
        try:
            if isinstance(value, Mapping) and value.keys() == {"$file"}:
                return self._file(key, path_from(self._folder, str(value["$file"])))
            if key in _SCHEMA_KEYS:
                return self._schema(value)
        except SetupError as error:
            raise SetupError(f"{self._locator.where(*path)}: {key}: {error}") from None
        return value

    def _schema(self, value: Any) -> Any:
        if not isinstance(value, str):
            return as_schema(value)
        if ":" not in value:
            raise SetupError("name a pydantic model as module:Class, or a file as {$file: PATH}")
        model = import_function(value, self._folder)
        if not is_model(model):
            raise SetupError(f"{value} is not a pydantic 2 model")
        return as_schema(model)

    def _file(self, key: str, path: Path) -> Any:
        self.files.append(path)
        is_data = path.suffix.lower() in (".json", ".yaml", ".yml")
        if key == "output_schema" or (is_data and key not in _TEXT_KEYS):
            mistakes = Mistakes()
            document = read_document(path, mistakes)
            mistakes.raise_if_any()
            self.warnings += document.warnings
            if not isinstance(document.data, dict | list):
                raise SetupError(f"{document.name} holds neither an object nor a list")
            return document.data
        check_size(path, MAX_BYTES, "64 MiB")
        text, warnings = read_text(path)
        self.warnings += warnings
        if not text.strip():
            raise SetupError(f"{path.name} is empty")
        if key == "labels":
            return [line.strip() for line in text.split("\n") if line.strip()]
        # Editors differ in whether they end a file with a newline, which must not change the request.
        return text.rstrip("\n")


def _labels_in(expectations: Iterable[Any]) -> tuple[list[str], list[str]]:
    """Collect the expected labels, sorted, and warn of likely typos. Case and spacing do not tell labels apart."""
    from forge_lcdl.suites.datasets.cells import loose

    counts = Counter(label for expected in expectations for label in _labels_expected_by(expected))
    spellings: dict[str, str] = {}
    # Keep the commonest spelling and not the first, so that sorting the file changes no request.
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spellings.setdefault(loose(label), label)
    labels = sorted(spellings.values())
    return labels, list(_typo_warnings(labels, counts))


def _labels_expected_by(expected: Any) -> Iterator[str]:
    from forge_lcdl.suites.datasets.cells import as_text

    label = expected.get("label") if isinstance(expected, dict) else None
    options = label.get("$one_of", [label]) if isinstance(label, dict) else [label]
    for option in options if isinstance(options, list) else ():
        if isinstance(option, dict):
            option = option.get("$ignore_case")
        if isinstance(option, str | int | float) and as_text(option):
            yield as_text(option)


def _typo_warnings(labels: list[str], counts: Counter[str]) -> Iterator[str]:
    from difflib import get_close_matches

    common = [label for label in labels if counts[label] > 2]
    for label in [label for label in labels if counts[label] == 1][:100]:
        for near in get_close_matches(label, common, n=1, cutoff=0.85):
            yield f"only one case expects the label {quote(label)}; is it a typo for {quote(near)}?"
