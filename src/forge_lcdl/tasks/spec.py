"""What a task is, and the request that it makes of a payload."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from forge_lcdl._errors import SetupError
from forge_lcdl._json import dumps
from forge_lcdl._schema import InvalidSchemaError, Problem, Schema, problems, validator
from forge_lcdl.tasks.describe import describe_output
from forge_lcdl.tasks.templates import TemplateError, compile_template, render
from forge_lcdl.types import Message

Payload = Mapping[str, Any]

_EXAMPLES: Schema = {
    "type": "array",
    "items": {
        "type": "object",
        "properties": {"input": {"type": ["object", "string"]}, "output": {}},
        "required": ["input", "output"],
        "additionalProperties": False,
    },
}


class TaskSpecError(SetupError):
    """A mistake in one `part` of a task, such as its prompt."""

    def __init__(self, message: str, part: str = "") -> None:
        super().__init__(message)
        self.part = part


@dataclass(frozen=True)
class TaskSpec:
    """A structured job for a model.

    `prompt` and `system` are templates whose `{{ field }}` is filled from the input. `verify(output, input)` may
    return a problem that the schema cannot express, which makes the reply invalid.
    """

    task_id: str
    _: KW_ONLY
    prompt: str
    output_schema: Schema
    system: str | None = None
    input_schema: Schema = field(default_factory=lambda: {"type": "object"})
    verify: Callable[[Any, Payload], str | None] | None = None
    version: str = "v1"

    def __post_init__(self) -> None:
        for name in ("input_schema", "output_schema", "prompt", "system"):
            value = getattr(self, name)
            try:
                if name.endswith("schema"):
                    validator(value)
                elif value is not None:
                    compile_template(value)
            except (InvalidSchemaError, TemplateError) as error:
                raise TaskSpecError(f"task {self.task_id}: {name}: {error}", name) from None


class Task:
    """What the runner needs of a task. Catalog tasks and users' tasks each say how they word it."""

    def __init__(self, task_id: str, version: str, input_schema: Schema) -> None:
        self.task_id, self.version, self.input_schema = task_id, version, input_schema

    def opening(self, payload: Payload) -> list[Message]:
        raise NotImplementedError

    def question(self, payload: Payload) -> str:
        raise NotImplementedError

    def output_schema(self, payload: Payload) -> Schema:
        """What a reply must fit."""
        raise NotImplementedError

    def asked_schema(self, payload: Payload) -> Schema:
        """What the gateway is asked to enforce, which may be stricter."""
        return self.output_schema(payload)

    def verify(self, output: Any, payload: Payload) -> str | None:
        """A broken rule that the schema cannot express."""
        return None

    def input_problems(self, payload: Payload) -> list[Problem]:
        if not isinstance(payload, dict):
            return [Problem((), "must be an object")]
        own = {key: value for key, value in payload.items() if key != "examples"}
        return self._field_problems(own) or list(self._example_problems(own, payload.get("examples", [])))

    def _field_problems(self, fields: Payload) -> list[Problem]:
        return problems(self.input_schema, fields)

    def _example_problems(self, fields: Payload, examples: Any) -> Iterator[Problem]:
        if examples != [] and (malformed := problems(_EXAMPLES, examples)):
            yield from (Problem(("examples", *problem.path), problem.cause) for problem in malformed)
            return
        for index, example in enumerate(examples):
            shown = fields if isinstance(example["input"], str) else {**fields, **example["input"]}
            part, found = "input", self._field_problems(shown)
            if not found:
                part, found = "output", problems(self.output_schema(shown), example["output"])
            yield from (Problem(("examples", index, part, *problem.path), problem.cause) for problem in found)

    def messages(self, payload: Payload) -> list[Message]:
        messages = self.opening(payload)
        for example in payload.get("examples", ()):
            given = example["input"]
            asked = given if isinstance(given, str) else self.question({**payload, **given})
            messages += exchange(asked, example["output"])
        return [*messages, {"role": "user", "content": self.question(payload)}]

    def response_format(self, payload: Payload) -> dict[str, Any]:
        name = re.sub(r"[^A-Za-z0-9_-]", "_", self.task_id)[:64] or "output"
        return {"type": "json_schema", "json_schema": {"name": name, "schema": self.asked_schema(payload)}}


def exchange(asked: str, output: Any) -> list[Message]:
    """A worked example, as two earlier turns."""
    return [{"role": "user", "content": asked}, {"role": "assistant", "content": dumps(output)}]


class UserTask(Task):
    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(spec.task_id, spec.version, spec.input_schema)
        self.spec = spec
        # A prompt that speaks of JSON is sent as written; any other needs to be told what to return.
        speaks_of_json = "json" in f"{spec.system} {spec.prompt}".lower()
        self._instructions = [] if speaks_of_json else [describe_output(spec.output_schema)]

    def opening(self, payload: Payload) -> list[Message]:
        parts = ([render(self.spec.system, payload)] if self.spec.system else []) + self._instructions
        return [{"role": "system", "content": "\n\n".join(parts)}] if parts else []

    def question(self, payload: Payload) -> str:
        return render(self.spec.prompt, payload)

    def output_schema(self, payload: Payload) -> Schema:
        return self.spec.output_schema

    def verify(self, output: Any, payload: Payload) -> str | None:
        return self.spec.verify(output, payload) if self.spec.verify else None

    def _field_problems(self, fields: Payload) -> list[Problem]:
        if found := super()._field_problems(fields):
            return found
        try:
            self.opening(fields)
            self.question(fields)
        except TemplateError as error:
            return [Problem((), f"the prompt cannot be filled: {error}")]
        return []
