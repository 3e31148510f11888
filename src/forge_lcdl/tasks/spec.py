"""Define what a task is: the `TaskSpec` that users write, and the `Task` that builds a request from a payload.

A pydantic model may stand for a schema. The helpers at the end handle one without importing pydantic.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.json import dumps, path_text
from forge_lcdl._util.problems import InvalidSchemaError, Problem, problems, problems_under, validator
from forge_lcdl._util.schema import FixedSchema, Schema
from forge_lcdl.tasks.templates import TemplateError, compile_template, describe_output, render
from forge_lcdl.types import Message

Payload = Mapping[str, Any]

_TEXT: Schema = {"type": "string"}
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
    """Report a mistake in one `part` of a task, such as its prompt."""

    def __init__(self, message: str, part: str = "") -> None:
        super().__init__(message)
        self.part = part


@dataclass(frozen=True)
class TaskSpec:
    """Describe a job for a model. Pass it to `register_task`, and then run it by its id.

    Raises SetupError if a schema or a template is not valid.
    """

    task_id: str
    """The id that `run_task` and suites know the task by."""
    _: KW_ONLY
    prompt: str
    """The user's message: a template whose `{{ field }}` is filled from the input."""
    output_schema: Any = None
    """The JSON Schema or pydantic model that a reply must fit. Without one, the output is the reply's text."""
    system: str | None = None
    """The system message, which is a template too."""
    input_schema: Schema = field(default_factory=lambda: {"type": "object"})
    """The JSON Schema that an input must fit. By default any object does."""
    verify: Callable[[Any, Payload], str | None] | None = None
    """Called as `verify(output, input)`. It returns None, or a problem that makes the reply invalid."""
    version: str = "v1"
    """Tells apart the tasks that share an id."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "output_schema", as_schema(self.output_schema))
        for name in ("input_schema", "output_schema", "prompt", "system"):
            value = getattr(self, name)
            if value is None and name in ("output_schema", "system"):
                continue
            try:
                if name.endswith("schema"):
                    validator(value)
                elif value is not None:
                    compile_template(value)
            except (InvalidSchemaError, TemplateError) as error:
                raise TaskSpecError(f"task {self.task_id}: {name}: {error}", name) from None


def spec_from(written: Mapping[str, Any], base: TaskSpec | None = None) -> TaskSpec:
    """Build the task that a suite's `task` mapping describes. Whatever it leaves out comes from `base`."""
    parts = {"task_id" if key == "id" else key: value for key, value in written.items()}
    if base:
        return replace(base, **parts)
    if "id" not in written or "prompt" not in written:
        raise TaskSpecError("task: it needs an id and a prompt, as the suite has no prompt of its own to change")
    return TaskSpec(**parts)


class Task:
    """Check a payload and build its request. A subclass supplies the wording and the schemas."""

    def __init__(self, task_id: str, version: str, input_schema: Schema) -> None:
        self.task_id = task_id
        self.version = version
        self.input_schema = input_schema
        # A text task's output is the reply's text, and not a JSON value in it.
        self.is_text = False
        # If prose is allowed, JSON may be picked out from among a reply's other words.
        self.allows_prose = True

    def opening(self, payload: Payload) -> list[Message]:
        """Build the messages that come before the user's examples and the question."""
        raise NotImplementedError

    def question(self, payload: Payload) -> str:
        """Build the text of the user's turn for this payload."""
        raise NotImplementedError

    def output_schema(self, payload: Payload) -> Schema:
        """Return the schema that a reply must fit."""
        raise NotImplementedError

    def asked_schema(self, payload: Payload) -> Schema:
        """Return the schema that the gateway is asked to enforce, which may be stricter than `output_schema`."""
        return self.output_schema(payload)

    def verify(self, output: Any, payload: Payload) -> str | None:
        """Check the rules that a schema cannot express, and describe a broken one or return None."""
        return None

    def has_users_rule(self, payload: Payload) -> bool:
        """Return whether `verify` runs the user's code, which may block."""
        return False

    def input_problems(self, payload: Payload) -> list[Problem]:
        """List what is wrong with the payload's own fields, or else with its examples."""
        if not isinstance(payload, dict):
            return [Problem((), "must be an object")]
        own = {key: value for key, value in payload.items() if key != "examples"}
        found = self._field_problems(own)
        if found:
            return found
        return self._example_problems(own, payload.get("examples", []))

    def _field_problems(self, fields: Payload) -> list[Problem]:
        return problems(self.input_schema, fields)

    def _example_problems(self, fields: Payload, examples: Any) -> list[Problem]:
        if examples == []:
            return []
        malformed = problems(_EXAMPLES, examples)
        if malformed:
            return problems_under(("examples",), malformed)
        found = []
        for index, example in enumerate(examples):
            shown = fields
            if not isinstance(example["input"], str):
                shown = {**fields, **example["input"]}
            in_input = self._field_problems(shown)
            if in_input:
                found += problems_under(("examples", index, "input"), in_input)
            else:
                in_output = problems(self.output_schema(shown), example["output"])
                found += problems_under(("examples", index, "output"), in_output)
        return found

    def messages(self, payload: Payload) -> list[Message]:
        """Build the whole conversation: the opening, the examples as earlier turns, and the question."""
        messages = self.opening(payload)
        for example in payload.get("examples", ()):
            asked = example["input"]
            if not isinstance(asked, str):
                asked = self.question({**payload, **asked})
            messages += example_turns(asked, example["output"], is_text=self.is_text)
        return [*messages, {"role": "user", "content": self.question(payload)}]

    def response_format(self, payload: Payload) -> dict[str, Any]:
        """Build the request's `response_format`, which asks the gateway to enforce the schema."""
        name = re.sub(r"[^A-Za-z0-9_-]", "_", self.task_id)[:64] or "output"
        return {"type": "json_schema", "json_schema": {"name": name, "schema": self.asked_schema(payload)}}


def example_turns(asked: str, output: Any, *, is_text: bool = False) -> list[Message]:
    """Write a worked example as a user's turn and the assistant's answer."""
    said = output if is_text else dumps(output)
    return [{"role": "user", "content": asked}, {"role": "assistant", "content": said}]


class UserTask(Task):
    """Ask the task that a `TaskSpec` describes."""

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(spec.task_id, spec.version, spec.input_schema)
        self.spec = spec
        self.is_text = spec.output_schema is None
        # A prompt that speaks of JSON is sent as written; any other needs to be told what to return.
        speaks_of_json = "json" in f"{spec.system} {spec.prompt}".lower()
        self._instructions = [] if self.is_text or speaks_of_json else [describe_output(spec.output_schema)]

    def opening(self, payload: Payload) -> list[Message]:
        own = [render(self.spec.system, payload)] if self.spec.system else []
        parts = own + self._instructions
        return [{"role": "system", "content": "\n\n".join(parts)}] if parts else []

    def question(self, payload: Payload) -> str:
        return render(self.spec.prompt, payload)

    def output_schema(self, payload: Payload) -> Schema:
        return _TEXT if self.is_text else self.spec.output_schema

    def verify(self, output: Any, payload: Payload) -> str | None:
        problem = validators_problem(self.spec.output_schema, output)
        if problem or not self.spec.verify:
            return problem
        return self.spec.verify(output, payload)

    def has_users_rule(self, payload: Payload) -> bool:
        return bool(self.spec.verify) or isinstance(self.spec.output_schema, ModelSchema)

    def _field_problems(self, fields: Payload) -> list[Problem]:
        found = super()._field_problems(fields)
        if found:
            return found
        try:
            self.opening(fields)
            self.question(fields)
        except TemplateError as error:
            return [Problem(error.path, f"the prompt cannot be filled: {error}")]
        return []


class ModelSchema(FixedSchema):
    """Hold a pydantic model's JSON Schema, and remember the model so that its own validators can be run."""

    model: Any


def is_model(value: object) -> bool:
    """Return whether the value is a pydantic 2 model class."""
    return isinstance(value, type) and hasattr(value, "model_json_schema")


def as_schema(value: Any) -> Any:
    """Convert a pydantic model to its JSON Schema, and return any other value as it is."""
    if not is_model(value):
        return value
    try:
        return as_model_schema(value.model_json_schema(), value)
    # pydantic's own exceptions cannot be named here without importing it.
    except Exception as error:
        raise SetupError(f"{value.__name__} has no JSON Schema: {str(error).partition(chr(10))[0]}") from None


def as_model_schema(schema: Schema, model: Any) -> ModelSchema:
    """Copy a schema, and remember the pydantic model that it stands for."""
    copy = ModelSchema(schema)
    copy.model = model
    return copy


def validators_problem(schema: object, output: Any) -> str | None:
    """Run a pydantic model's own validators on an output that fits its schema, and word their complaints."""
    if not isinstance(schema, ModelSchema):
        return None
    try:
        schema.model.model_validate_json(dumps(output))
    except ValueError as error:
        if not hasattr(error, "errors"):
            raise
        causes = [f"{path_text(found['loc']) or 'the output'}: {found['msg']}" for found in error.errors()]
        # pytest adds lines to a failed assert, which must not get into a request.
        return "; ".join(cause.partition("\n")[0] for cause in causes[:3])
    return None
