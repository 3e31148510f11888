import json
from types import SimpleNamespace

import pytest

import forge_lcdl
from forge_lcdl import (
    ConfigFailure,
    GatewayFailure,
    Ok,
    ParseFailure,
    SchemaFailure,
    SetupError,
    TaskRunner,
    TaskSpec,
    TransportFailure,
    register_task,
    run_task,
)
from forge_lcdl.env import read_certificator_profile
from forge_lcdl.types import ChatResult

pytestmark = pytest.mark.usefixtures("project")
ROUTE = {"text": "number 4", "labels": ["even", "odd"]}


class ScriptedChat:
    """Give each reply in turn, as a user's own chat function would, and keep what was asked."""

    def __init__(self, *replies):
        self.replies = list(replies)
        self.calls = []

    def __call__(self, messages, **options):
        self.calls.append(SimpleNamespace(messages=list(messages), options=options))
        reply = self.replies.pop(0)
        if isinstance(reply, ChatResult):
            return reply
        return ChatResult(True, reply if isinstance(reply, str) else json.dumps(reply, ensure_ascii=False))


def route(*replies, payload=ROUTE, **options):
    chat = ScriptedChat(*replies)
    return run_task("llm_enum_route", "v1", payload, chat=chat, **options), chat.calls


def test_every_exported_name_exists():
    assert all(getattr(forge_lcdl, name) for name in forge_lcdl.__all__)


def test_what_the_package_imports_is_not_exported():
    assert not hasattr(forge_lcdl, "dataclass")


def test_further_keys_are_kept_and_confidence_is_optional():
    assert route({"label": "even", "mood": "calm"})[0] == Ok({"label": "even", "mood": "calm"})


@pytest.mark.parametrize(
    ("reply", "failure"),
    [
        ("even", ParseFailure),
        ({"label": "Even"}, SchemaFailure),
        ({"label": "even", "confidence": 90}, SchemaFailure),
        (ChatResult(False, "down"), GatewayFailure),
        (ChatResult(True, '{"label": "ev', finish_reason="length"), ParseFailure),
    ],
)
def test_failures_are_typed(reply, failure):
    assert type(route(reply)[0].error) is failure


def test_a_chat_that_cannot_connect_is_a_transport_failure():
    def offline(messages, **options):
        raise ConnectionRefusedError("no route")

    result = TaskRunner(chat=offline).run("llm_enum_route", "v1", ROUTE)
    assert isinstance(result.error, TransportFailure)


def test_a_chat_that_returns_nonsense_is_told_what_to_return():
    result = TaskRunner(chat=lambda *_, **__: "even").run("llm_enum_route", "v1", ROUTE)
    assert "ChatResult" in result.error.message


@pytest.mark.parametrize(
    ("task", "version", "payload", "words"),
    [
        ("llm_enum_rout", "v1", ROUTE, 'did you mean "llm_enum_route"'),
        ("llm_enum_route", "v9", ROUTE, "known: v1"),
        ("llm_enum_route", "v1", {"text": "x"}, '"labels" is missing'),
        ("llm_enum_route", "v1", {**ROUTE, "text": " "}, "text: must be more than white space"),
        ("llm_enum_route", "v1", {**ROUTE, "instruction": "x"}, 'did you mean "instructions"'),
        ("llm_enum_route", "v1", {**ROUTE, "text": object()}, "not JSON data"),
        (
            "llm_enum_route",
            "v1",
            {**ROUTE, "examples": [{"input": {}, "output": {"label": "x"}}]},
            "examples[0].output",
        ),
        ("extract_schema_from_text", "v1", {"text": "x"}, '"schema" or "schema_description" is missing'),
        ("extract_schema_from_text", "v1", {"text": "x", "schema": {"type": "text"}}, "not a valid JSON Schema"),
    ],
)
def test_bad_input_costs_no_call(task, version, payload, words):
    chat = ScriptedChat()
    failure = run_task(task, version, payload, chat=chat).error
    assert type(failure) is ConfigFailure
    assert chat.calls == []
    assert words in failure.message


def test_a_ref_is_never_fetched(gateway):
    payload = {"text": "x", "schema": {"$ref": f"{gateway.url}/models"}}
    assert "never fetched" in run_task("extract_schema_from_text", "v1", payload, chat=ScriptedChat()).error.message


def test_the_gateway_is_called_only_through_a_profile(gateway):
    assert isinstance(run_task("llm_enum_route", "v1", ROUTE).error, ConfigFailure)
    assert gateway.calls == []
    assert run_task("llm_enum_route", "v1", ROUTE, profile=read_certificator_profile()) == Ok({"label": "even"})


def test_reading_the_value_of_a_failure_names_the_failure():
    with pytest.raises(AttributeError, match="holds no valid JSON"):
        _ = route("hm")[0].value


def test_examples_are_earlier_turns():
    examples = [{"input": {"text": "number 7"}, "output": {"label": "odd"}}]
    _, (call,) = route({"label": "even"}, payload={**ROUTE, "examples": examples})
    turns = [turn["content"].removesuffix("\n\nWhich label fits the text best?") for turn in call.messages[1:]]
    assert turns == ["Text:\nnumber 7", '{"label": "odd"}', "Text:\nnumber 4"]
    assert "- even\n- odd" in call.messages[0]["content"]


def test_an_invalid_reply_is_asked_again_with_its_problem():
    result, calls = route({"label": "whole"}, {"label": "even"}, max_attempts=3)
    assert result == Ok({"label": "even"})
    assert len(calls) == 2
    assert 'must be one of "even", "odd", not "whole"' in calls[1].messages[-1]["content"]


@pytest.mark.parametrize("reply", [ChatResult(False, "down"), ChatResult(False, "no", failure_kind="refused")])
def test_a_fault_or_a_refusal_is_not_asked_again(reply):
    assert len(route(reply, {"label": "even"}, max_attempts=2)[1]) == 1


def steps(*graph):
    return {"subproblems": [{"id": name, "description": "Work.", "depends_on": needs} for name, needs in graph]}


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (steps(), "must not be empty"),
        (steps(("a", []), ("a", [])), "used twice"),
        (steps(("a", ["z"])), "not an id"),
        (steps(("a", ["a"])), "cycle"),
        (steps(("a", []), ("b", []), ("c", [])), "at most 2"),
    ],
)
def test_broken_decompositions(reply, words):
    result = run_task("decompose_problem", "v1", {"problem": "x", "max_steps": 2}, chat=ScriptedChat(reply))
    assert words in result.error.message


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ({}, "must not be empty"),
        ({"a": {"type": "kernel"}}, "terminal"),
        ({"a": {"type": "terminal", "task_id": "fly"}}, "available tasks are: walk"),
        ({"a": {"type": "terminal", "depends_on": ["b"]}, "b": {"type": "rank", "depends_on": ["a"]}}, "cycle"),
    ],
)
def test_broken_packs(nodes, words):
    chat = ScriptedChat({"draft_pack": {"schema_version": 2, "nodes": nodes}})
    result = run_task("plan_decision_pack", "v1", {"goal": "x", "available_tasks": ["walk"]}, chat=chat)
    assert words in result.error.message


def must_be_even(output, payload):
    return "odd" * (output["n"] % 2)


ORDER = {"order": {"items": ["{{ 7 * 7 }}", None]}}
COUNT = TaskSpec(
    "count",
    prompt="Count {{ order.items }}",
    output_schema={"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]},
    verify=must_be_even,
)


def count(reply, payload=ORDER):
    register_task(COUNT)
    chat = ScriptedChat(reply)
    return run_task("count", "v1", payload, chat=chat), chat.calls


def test_a_task_may_be_registered_twice():
    register_task(COUNT)
    result, _ = count({"n": 2})
    assert result == Ok({"n": 2})


def test_a_registered_task_sends_its_fields_in_words_and_its_filled_prompt():
    _, calls = count({"n": 2})
    assert [turn["content"] for turn in calls[0].messages] == [
        "Reply with JSON only: an object with these fields:\n- n (a whole number)",
        'Count ["{{ 7 * 7 }}", null]',
    ]


def test_a_problem_from_verify_is_a_broken_rule():
    result, _ = count({"n": 3})
    assert result.error.kind == "broken_rule"


def test_a_field_that_the_prompt_needs_is_named():
    result, _ = count({"n": 2}, payload={})
    assert "'order' is undefined" in result.error.message


def test_a_catalog_task_cannot_be_replaced():
    with pytest.raises(SetupError, match="already registered"):
        register_task(TaskSpec("llm_enum_route", prompt="x", output_schema={}))


def test_a_prompt_that_speaks_of_json_is_sent_as_written():
    register_task(TaskSpec("mine", prompt="JSON, please", output_schema={}))
    chat = ScriptedChat({})
    run_task("mine", "v1", {}, chat=chat)
    assert chat.calls[0].messages == [{"role": "user", "content": "JSON, please"}]


def test_a_template_cannot_reach_python():
    register_task(TaskSpec("spy", prompt="{{ text.__class__.__mro__ }}", output_schema={}))
    assert "unsafe" in run_task("spy", "v1", {"text": "x"}, chat=ScriptedChat()).error.message
