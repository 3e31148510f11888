"""Define the five built-in tasks, each from its contract and its prompt, and find any task by its id."""

from collections.abc import Sequence
from functools import cache, lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.problems import InvalidSchemaError, Problem, validator
from forge_lcdl._util.schema import FixedSchema, Schema
from forge_lcdl._util.text import listing, quote, suggestion
from forge_lcdl.contracts_api import load_contract_spec
from forge_lcdl.tasks import prompts_v1 as prompts
from forge_lcdl.tasks.spec import ModelSchema, Payload, Task, TaskSpec, UserTask, as_model_schema, validators_problem
from forge_lcdl.types import Message


def _strict_object(**properties: Any) -> FixedSchema:
    """Build an object schema that gateways can enforce strictly. The model writes its keys in this order."""
    return FixedSchema(type="object", properties=properties, required=list(properties), additionalProperties=False)


_TEXT = {"type": "string"}
_IDS = {"type": "array", "items": _TEXT}
_CONFIDENCE = {"type": "number", "minimum": 0, "maximum": 1}


class _CatalogTask(Task):
    def __init__(self, task_id: str, prompt: prompts.Prompt) -> None:
        contract = load_contract_spec(task_id, "v1")
        super().__init__(task_id, contract.version, FixedSchema(contract.input_schema))
        self._contract_output = FixedSchema(contract.output_schema)
        self._prompt = prompt

    def opening(self, payload: Payload) -> list[Message]:
        return self._prompt.opening(payload)

    def question(self, payload: Payload) -> str:
        return self._prompt.question(payload)

    def output_schema(self, payload: Payload) -> Schema:
        return self._contract_output


class _BooleanGate(_CatalogTask):
    def __init__(self) -> None:
        super().__init__("llm_boolean_gate", prompts.BOOLEAN_GATE)
        self._asked = _strict_object(reason=_TEXT, yes={"type": "boolean"}, confidence=_CONFIDENCE)

    def asked_schema(self, payload: Payload) -> Schema:
        return self._asked


class _EnumRoute(_CatalogTask):
    def __init__(self) -> None:
        super().__init__("llm_enum_route", prompts.ENUM_ROUTE)
        self._schemas = lru_cache(maxsize=64)(self._output_and_asked_schemas)

    def output_schema(self, payload: Payload) -> Schema:
        output, _ = self._schemas(*payload["labels"])
        return output

    def asked_schema(self, payload: Payload) -> Schema:
        _, asked = self._schemas(*payload["labels"])
        return asked

    def _output_and_asked_schemas(self, *labels: str) -> tuple[Schema, Schema]:
        label = {**_TEXT, "enum": list(labels)}
        properties = {**self._contract_output["properties"], "label": label}
        output = FixedSchema(self._contract_output, properties=properties)
        asked = _strict_object(reason=_TEXT, label=label, confidence=_CONFIDENCE)
        return output, asked


class _Extraction(_CatalogTask):
    def __init__(self) -> None:
        super().__init__("extract_schema_from_text", prompts.EXTRACTION)

    def output_schema(self, payload: Payload) -> Schema:
        schema = {**self._contract_output, **payload.get("schema", {})}
        # A pydantic model decides what fits its formats, so its schema must still be known as a model's.
        return as_model_schema(schema, payload["schema"].model) if self.has_users_rule(payload) else schema

    def verify(self, output: Any, payload: Payload) -> str | None:
        return validators_problem(payload.get("schema"), output)

    def has_users_rule(self, payload: Payload) -> bool:
        return isinstance(payload.get("schema"), ModelSchema)

    def _field_problems(self, fields: Payload) -> list[Problem]:
        found = super()._field_problems(fields)
        if "schema" not in fields and "schema_description" not in fields:
            # The contract asks for one of the two with an anyOf, whose problem names neither.
            others = [problem for problem in found if problem.kind != "anyOf"]
            return [*others, Problem((), '"schema" or "schema_description" is missing')]
        if found:
            return found
        try:
            validator(self.output_schema(fields))
        except InvalidSchemaError as error:
            return [Problem(("schema",), str(error))]
        return []


class _Decomposition(_CatalogTask):
    def __init__(self) -> None:
        super().__init__("decompose_problem", prompts.DECOMPOSITION)

    def asked_schema(self, payload: Payload) -> Schema:
        step = _strict_object(id=_TEXT, description=_TEXT, depends_on=_IDS)
        steps = {"type": "array", "items": step, "minItems": 1}
        if "max_steps" in payload:
            steps["maxItems"] = int(payload["max_steps"])
        return _strict_object(subproblems=steps)

    def verify(self, output: Any, payload: Payload) -> str | None:
        steps = output["subproblems"]
        if len(steps) > payload.get("max_steps", len(steps)):
            return f"there are {len(steps)} subproblems, but at most {payload['max_steps']} are allowed"
        return _graph_problem([(step["id"], step["depends_on"]) for step in steps])


class _DecisionPack(_CatalogTask):
    def __init__(self) -> None:
        super().__init__("plan_decision_pack", prompts.DECISION_PACK)

    def asked_schema(self, payload: Payload) -> Schema:
        task_id: dict[str, Any] = dict(_TEXT)
        if payload.get("available_tasks"):
            task_id["enum"] = list(payload["available_tasks"])
        kind = {**_TEXT, "enum": ["kernel", "rank", "invoke_pack", "terminal"]}
        node = {**_strict_object(type=kind, task_id=task_id, depends_on=_IDS), "required": ["type"]}
        nodes = {"type": "object", "additionalProperties": node}
        pack = _strict_object(schema_version={"type": "integer", "enum": [2]}, nodes=nodes)
        return _strict_object(draft_pack=pack)

    def verify(self, output: Any, payload: Payload) -> str | None:
        nodes = output["draft_pack"]["nodes"]
        offered = payload.get("available_tasks")
        for name, node in nodes.items():
            task_id = node.get("task_id")
            if offered is not None and task_id is not None and task_id not in offered:
                return f"{quote(name)} uses {quote(task_id)}, but the available tasks are: {listing(offered)}"
        if all(node["type"] != "terminal" for node in nodes.values()):
            return 'no node has the type "terminal"'
        return _graph_problem([(name, node.get("depends_on", [])) for name, node in nodes.items()])


def _graph_problem(nodes: Sequence[tuple[str, Sequence[str]]]) -> str | None:
    """Describe a repeated id, an unknown id or a cycle in these (id, dependencies) pairs, or return None.

    The model is asked again with these words, so recordings depend on them.
    """
    graph: dict[str, Sequence[str]] = {}
    for node, needs in nodes:
        if node in graph:
            return f"the id {quote(node)} is used twice"
        graph[node] = needs
    for node, needs in nodes:
        for need in needs:
            if need not in graph:
                return f"{quote(node)} depends on {quote(need)}, which is not an id"
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        cycle = sorted(set(error.args[1]))
        return f"these depend on each other in a cycle: {', '.join(map(quote, cycle))}"
    return None


@cache
def _tasks() -> dict[tuple[str, str], Task]:
    tasks = [_BooleanGate(), _EnumRoute(), _Extraction(), _Decomposition(), _DecisionPack()]
    return {(task.task_id, task.version): task for task in tasks}


def register_task(spec: TaskSpec) -> None:
    """Make a task available to `run_task` and to suites. Registering an equal task again does nothing."""
    known = _tasks().setdefault((spec.task_id, spec.version), UserTask(spec))
    if not isinstance(known, UserTask) or known.spec != spec:
        raise SetupError(f"another task {quote(spec.task_id)} {spec.version} is already registered")


def find_task(task_id: str, version: str) -> Task:
    """Find the task with this id and version. Raises SetupError, which suggests what may have been meant."""
    task = _tasks().get((task_id, version))
    if task:
        return task
    versions = [known_version for known_id, known_version in _tasks() if known_id == task_id]
    if versions:
        raise SetupError(f"task {task_id} has no version {quote(version)} (known: {', '.join(versions)})")
    known_ids = [known_id for known_id, _ in _tasks()]
    raise SetupError(f"unknown task {quote(task_id)}{suggestion(str(task_id), known_ids)}")
