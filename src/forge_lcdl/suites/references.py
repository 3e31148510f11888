"""What a suite names in place of writing it out: `{$file: PATH}`, and pydantic models as `module:Class`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from forge_lcdl._errors import Mistakes, SetupError
from forge_lcdl._json import KeyPath
from forge_lcdl._paths import path_from
from forge_lcdl.suites.locator import Locator
from forge_lcdl.suites.model import BenchmarkSuite
from forge_lcdl.suites.text_files import check_size, read_text
from forge_lcdl.suites.user_code import import_function
from forge_lcdl.tasks.models import as_schema, is_model

_TEXTS = ("prompt", "system")
_SCHEMAS = ("output_schema", "schema")
_MAX_BYTES = 64 * 2**20


def with_references_read(suite: BenchmarkSuite, folder: Path, locator: Locator) -> BenchmarkSuite:
    """Raises SetupError."""
    reader = _Reader(folder, locator)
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


class _Reader:
    def __init__(self, folder: Path, locator: Locator) -> None:
        self.files: list[Path] = []
        self.warnings: list[str] = []
        self._folder = folder
        self._locator = locator

    def overrides(self, given: Mapping[str, Any], suites_task: object, path: KeyPath) -> dict[str, Any]:
        """The `task` and `input` of a suite or of a variant, written out."""
        read = dict(given)
        task = given.get("task", suites_task)
        if isinstance(given.get("task"), Mapping):
            read["task"] = {key: self._value(key, value, (*path, "task", key)) for key, value in task.items()}
        if task and isinstance(given.get("input"), Mapping):  # a target's input is its own business
            read["input"] = {
                key: self._input(task, key, value, (*path, "input", key)) for key, value in given["input"].items()
            }
        return read

    def _input(self, task: object, key: str, value: Any, path: KeyPath) -> Any:
        if key == "schema" and task != "extract_schema_from_text" and not isinstance(value, Mapping):
            return value  # a field of a prompt that happens to have this name
        return self._value(key, value, path)

    def _value(self, key: str, value: Any, path: KeyPath) -> Any:
        try:
            if isinstance(value, Mapping) and value.keys() == {"$file"}:
                return self._file(key, path_from(self._folder, str(value["$file"])))
            if key in _SCHEMAS:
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
        from forge_lcdl.suites.documents import read_document

        self.files.append(path)
        is_data = path.suffix.lower() in (".json", ".yaml", ".yml")
        if key == "output_schema" or (is_data and key not in _TEXTS):
            mistakes = Mistakes()
            document = read_document(path, mistakes)
            mistakes.raise_if_any()
            self.warnings += document.warnings
            if not isinstance(document.data, dict | list):
                raise SetupError(f"{document.name} holds neither an object nor a list")
            return document.data
        check_size(path, _MAX_BYTES, "64 MiB")
        text, warnings = read_text(path)
        self.warnings += warnings
        if not text.strip():
            raise SetupError(f"{path.name} is empty")
        if key == "labels":
            return [line.strip() for line in text.split("\n") if line.strip()]
        return text.rstrip("\n")  # editors differ in whether they end a file with one
