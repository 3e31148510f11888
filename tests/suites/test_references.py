import json
from pathlib import Path

import pydantic
import pytest

from forge_lcdl import SetupError, TaskSpec, run_task
from forge_lcdl.benchmarks import BenchmarkSuite, load_suite
from forge_lcdl.types import ChatResult

from support import live, outcomes, parity_cases, run, write, write_suite

pytestmark = pytest.mark.usefixtures("project")
CASES = [{"input": {"text": f"t{total}"}, "fake": {"total": total}} for total in (1, -1, "x")]
OUTCOMES = ["passed", "invalid_output", "invalid_output"]


class Invoice(pydantic.BaseModel):
    total: float

    @pydantic.field_validator("total")
    @classmethod
    def is_owed(cls, total):
        if total < 0:
            raise ValueError("nothing is owed")
        return total


@pytest.mark.parametrize(
    "settings",
    [
        {"task": TaskSpec("bill", prompt="{{ text }}", output_schema=Invoice)},
        {"task": {"id": "bill", "prompt": "{{ text }}", "output_schema": Invoice}},
        {"task": "extract_schema_from_text", "input": {"schema": Invoice}},
    ],
)
def test_a_models_validators_apply(settings):
    result = run(BenchmarkSuite("bills", cases=CASES, **settings))
    assert outcomes(result) == OUTCOMES
    assert result.case_results[1].error == "total: Value error, nothing is owed"


def test_run_task_takes_a_model():
    payload = {"text": "t", "schema": Invoice}
    result = run_task(
        "extract_schema_from_text", "v1", payload, chat=lambda *_, **__: ChatResult(True, '{"total": -1}')
    )
    assert result.error.kind == "broken_rule"


def test_a_file_names_a_model():
    write("bills.py", "import pydantic\nclass Bill(pydantic.BaseModel):\n    total: pydantic.PositiveFloat\n")
    suite = write_suite(CASES, task="extract_schema_from_text", input={"schema": "bills:Bill"})
    assert outcomes(run(load_suite(suite))) == OUTCOMES


def test_files_give_the_same_request_as_what_they_hold(gateway):
    schema = {"type": "object", "properties": {"label": {"type": "string"}}}
    write("prompt.txt", "Sort {{ text }}\r\n".encode("utf-8-sig"))
    write("schema.json", json.dumps(schema))
    in_files = {"id": "t", "prompt": {"$file": "prompt.txt"}, "output_schema": {"$file": "schema.json"}}
    for task in (in_files, {"id": "t", "prompt": "Sort {{ text }}", "output_schema": schema}):
        live(load_suite(write_suite(1, task=task)))
    assert gateway.calls[0].body == gateway.calls[1].body


def test_any_shared_input_of_a_task_may_be_a_file(gateway):
    write("policy.txt", "Be kind.\n")
    task = {"id": "t", "prompt": "{{ policy }} {{ text }}"}
    live(
        load_suite(write_suite([{"input": {"text": "number 1"}}], task=task, input={"policy": {"$file": "policy.txt"}}))
    )
    assert gateway.calls[0].body["messages"][0]["content"] == "Be kind. number 1"


@pytest.mark.parametrize(("name", "content"), [("labels.txt", "even\n\n odd \n"), ("labels.yaml", "[even, odd]")])
def test_labels_in_a_file(name, content):
    write(name, content)
    suite = load_suite(write_suite(parity_cases(2), input={"labels": {"$file": name}}))
    assert suite.input["labels"] == ["even", "odd"]
    with pytest.raises(SetupError, match="a file of the suite"):
        run(suite, out=name)
    assert Path(name).read_text() == content


@pytest.mark.parametrize(
    ("schema", "words"),
    [({"$file": "none.json"}, "cannot read it"), ("json:loads", "not a pydantic"), ("a.json", "file")],
)
def test_a_bad_reference_is_named_with_its_line(schema, words):
    with pytest.raises(SetupError, match=rf"parity.lcdl.json:\d+: output_schema: .*{words}"):
        load_suite(write_suite(1, task={"id": "t", "prompt": "x", "output_schema": schema}))
