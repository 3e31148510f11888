"""Turn a suite as it was written, in a file or in Python, into one that is ready to run.

References such as `$file` and `module:function` are resolved, the dataset's rows become cases, and shared settings are
copied to each case.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from forge_lcdl._util.errors import Mistakes, SetupError
from forge_lcdl._util.files import path_from
from forge_lcdl._util.schema import Shape
from forge_lcdl._util.text import quote, suggestion
from forge_lcdl.suites.documents import MAX_BYTES, Document, check_size, read_document, read_text
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite, Locator, id_from_input, is_list, with_locator
from forge_lcdl.suites.user_code import import_exception, import_function
from forge_lcdl.tasks.catalog import find_task
from forge_lcdl.tasks.spec import Task, TaskSpec, TaskSpecError, UserTask, as_schema, is_model, spec_from

# These keys go from a case's mapping to its BenchmarkCase under the same name.
_CASE_KEYS = ("input", "expect", "expect_calls", "fake", "check", "score", "timeout", "_slices", "_other_readings")
_TASK_KEYS = ("id", "prompt", "system", "output_schema")
# These keys of a suite or a case may name a function as module:function.
_FUNCTION_KEYS = ("check", "score")
_TEXT_KEYS = ("prompt", "system")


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
        self._import = cache(import_function)
        self._ids_made = Counter[str]()
        self._named_files = list(suite._named_files)
        self._warnings = list(suite._file_warnings)

        own = self._with_references_read({"task": suite.task, "input": suite.input}, suite.task)
        variants = {
            name: self._with_references_read(overrides or {}, suite.task, "variants", name)
            for name, overrides in suite.variants.items()
        }
        self._suite = replace(suite, **own, variants=variants)
        self._warnings += document.warnings if document else ()
        self._task = self._find_task()
        self._target = self._function(suite.target, "target")
        named: object = self._task.task_id if self._task else suite.target
        self._task_id = named if isinstance(named, str) else ""
        # A case that lacks one of these keys gets the suite's value.
        self._inherited: dict[str, Any] = {key: self._function(getattr(suite, key), key) for key in _FUNCTION_KEYS}
        self._inherited["timeout"] = suite.timeout

    def run(self) -> BenchmarkSuite:
        cases = [self._written_case(position, given) for position, given in enumerate(self._suite.cases)]
        if self._suite.dataset:
            cases += self._row_cases(self._suite.dataset, cases)
        elif cases and self._lacks_labels(cases):
            self._offer_expected_labels([case.expect for case in cases])
        # A task that the suite only names is found by each case's `task_id`.
        is_named = isinstance(self._suite.task, str)
        cleared: dict[str, Any] = dict.fromkeys(self._inherited)
        completed = replace(
            self._suite,
            cases=cases,
            task=self._task.spec if isinstance(self._task, UserTask) and not is_named else None,
            target=self._target,
            raises=tuple(self._exceptions()),
            dataset=None,
            marks=(),
            _named_files=tuple(self._named_files),
            _file_warnings=self._warnings,
            **cleared,
        )
        return with_locator(completed, self._locator)

    @contextmanager
    def _at(self, *path: str | int, prefix: str = "") -> Iterator[None]:
        """Start the message of a SetupError with the place where the value at this path was written."""
        try:
            yield
        except SetupError as error:
            if isinstance(error, TaskSpecError):
                path = (*path, error.part)
            raise SetupError(f"{self._locator.where(*path)}: {prefix}{error}") from None

    def _row_cases(self, settings: Mapping[str, Any], written: Sequence[BenchmarkCase]) -> list[BenchmarkCase]:
        from forge_lcdl.suites.datasets.dataset import Dataset

        path = path_from(self._folder, settings["path"])
        inputs = Shape.of(self._task.input_schema if self._task else {})
        for field in settings["input"]:
            if not inputs.at(inputs.path_of(field)).is_possible:
                where = self._locator.where("dataset", "input", field)
                raise SetupError(f"{where}: the task has no input {quote(field)}{suggestion(field, inputs.keys)}")
        if "labels" not in settings["input"] and self._lacks_labels(written):
            # Read the dataset once without the task, whose schema cannot be built until the labels are known.
            rows = Dataset(path, settings, None, self._shared_input()).cases(self._mistakes)
            self._offer_expected_labels([case.expect for case in written] + [row.get("expect") for _, row in rows])
        dataset = Dataset(path, settings, self._task, self._shared_input())
        cases = [self._case_from_mapping(row, where) for where, row in dataset.cases(self._mistakes)]
        self._warnings += dataset.warnings
        self._locator = replace(self._locator, columns=dataset.columns())
        self._suite = replace(self._suite, _dataset_file=path, _unsliced_columns=dataset.unsliced_columns)
        return cases

    def _lacks_labels(self, written: Sequence[BenchmarkCase]) -> bool:
        """Return whether this is a routing suite that offers no `labels`, so they must come from its cases."""
        inputs = [self._shared_input(), *(case.input for case in written)]
        is_named = any(isinstance(given, Mapping) and "labels" in given for given in inputs)
        return self._suite.task == "llm_enum_route" and not is_named

    def _offer_expected_labels(self, expectations: Iterable[Any]) -> None:
        """Offer the labels that are expected, sorted. Case and spacing do not tell labels apart."""
        from forge_lcdl.suites.datasets.cells import as_text, loose

        counts = Counter(filter(None, (as_text(label) for each in expectations for label in _labels_expected_by(each))))
        spellings: dict[str, str] = {}
        # Keep the commonest spelling and not the first, so that sorting the file changes no request.
        for label in sorted(counts, key=lambda label: (-counts[label], label)):
            spellings.setdefault(loose(label), label)
        labels = sorted(spellings.values())
        if len(labels) < 2:
            cause = '"labels" is missing, and the cases do not expect two different ones to take its place'
            raise SetupError(f"{self._locator.where('input')}: input: {cause}")
        self._warnings += _typo_warnings(labels, counts)
        self._suite = replace(self._suite, input={**self._suite.input, "labels": labels})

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
        with self._at("task"):
            if isinstance(given, str):
                return find_task(given, "v1")
            return UserTask(spec_from({key: given[key] for key in _TASK_KEYS if key in given}))

    def _function(self, given: Callable[..., Any] | str | None, *path: str | int) -> Callable[..., Any] | None:
        if not isinstance(given, str):
            return given
        with self._at(*path):
            return self._import(given, self._folder)

    def _exceptions(self) -> Iterator[type[Exception]]:
        given = self._suite.raises
        for position, item in enumerate([given] if isinstance(given, type) else given):
            try:
                yield import_exception(item, self._folder) if isinstance(item, str) else item
            except SetupError as error:
                self._mistakes.add(self._locator.where("raises", position), f"raises: {error}")

    def _written_case(self, position: int, given: BenchmarkCase | Mapping[str, Any]) -> BenchmarkCase:
        changes: dict[str, Any] = {}
        for key in _FUNCTION_KEYS:
            named = getattr(given, key) if isinstance(given, BenchmarkCase) else given.get(key)
            if isinstance(named, str):
                changes[key] = self._function(named, "cases", position, key)
        if not isinstance(given, BenchmarkCase):
            location = self._locator.where("cases", position) if self._locator.document else None
            return self._case_from_mapping({**given, **changes}, location)
        for key, value in self._inherited.items():
            if value is not None and getattr(given, key) is None:
                changes[key] = value
        if self._task_id and not given.task_id and not isinstance(self._suite.task, TaskSpec):
            changes["task_id"] = self._task_id
        # If the case's marks are not a list, leave them for validation to report.
        if self._suite.marks and is_list(given.marks):
            changes["marks"] = (*self._suite.marks, *given.marks)
        return replace(given, **changes) if changes else given

    def _case_from_mapping(self, given: Mapping[str, Any], location: str | None) -> BenchmarkCase:
        settings = self._inherited | {key: given[key] for key in _CASE_KEYS if given.get(key) is not None}
        marks = (*self._suite.marks, *given.get("marks", ()))
        return BenchmarkCase(self._case_id(given), self._task_id, marks=marks, location=location, **settings)

    def _case_id(self, given: Mapping[str, Any]) -> str:
        if "id" in given:
            return str(given["id"])
        try:
            return id_from_input(given.get("input", {}), self._ids_made)
        except TypeError as error:
            raise SetupError(f"{self._locator.where()}: a case's input must be JSON data: {error}") from None

    def _with_references_read(self, given: Mapping[str, Any], suite_task: object, *path: str) -> dict[str, Any]:
        """Replace each `$file` and pydantic model in the `task` and `input` of the suite or of a variant."""
        read = dict(given)
        task = given.get("task", suite_task)
        for part in ("task", "input"):
            # A target's input is passed on as written, so only a task's input may hold references.
            if task and isinstance(given.get(part), Mapping):
                read[part] = {}
                for key, value in given[part].items():
                    with self._at(*path, part, key, prefix=f"{key}: "):
                        read[part][key] = self._referred_to(key, value, task)
        return read

    def _referred_to(self, key: str, value: Any, task: object) -> Any:
        if isinstance(value, Mapping) and value.keys() == {"$file"}:
            return self._file(key, path_from(self._folder, str(value["$file"])))
        # In the input of any other task, "schema" is an ordinary field of a prompt.
        if key == "output_schema" or (key == "schema" and task == "extract_schema_from_text"):
            return self._schema(value)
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
        self._named_files.append(path)
        is_data = path.suffix.lower() in (".json", ".yaml", ".yml")
        if key == "output_schema" or (is_data and key not in _TEXT_KEYS):
            mistakes = Mistakes()
            document = read_document(path, mistakes)
            mistakes.raise_if_any()
            self._warnings += document.warnings
            if not isinstance(document.data, dict | list):
                raise SetupError(f"{document.name} holds neither an object nor a list")
            return document.data
        check_size(path, MAX_BYTES, "64 MiB")
        text, warnings = read_text(path)
        self._warnings += warnings
        if not text.strip():
            raise SetupError(f"{path.name} is empty")
        if key == "labels":
            return [line.strip() for line in text.split("\n") if line.strip()]
        # Editors differ in whether they end a file with a newline, which must not change the request.
        return text.rstrip("\n")


def _labels_expected_by(expected: Any) -> Iterator[str | float]:
    label = expected.get("label") if isinstance(expected, dict) else None
    options = label.get("$one_of", [label]) if isinstance(label, dict) else [label]
    for option in options if isinstance(options, list) else ():
        if isinstance(option, dict):
            option = option.get("$ignore_case")
        if isinstance(option, str | int | float):
            yield option


def _typo_warnings(labels: list[str], counts: Counter[str]) -> Iterator[str]:
    from difflib import get_close_matches

    common = [label for label in labels if counts[label] > 2]
    for label in [label for label in labels if counts[label] == 1][:100]:
        for near in get_close_matches(label, common, n=1, cutoff=0.85):
            yield f"only one case expects the label {quote(label)}; is it a typo for {quote(near)}?"
