"""Each API, through the real SDKs."""

import json

import anthropic
import openai
import pydantic
import pytest

from support import HI, answer, app_request

ASK = {"model": "mini", "messages": HI}
SAY = {"model": "mini", "input": "hi"}
CALLS = {"$calls": [{"name": "find", "arguments": {"number": 7}}, {"name": "send"}]}
TEXT = "é\u2028\n\ndata: x"


class Route(pydantic.BaseModel):
    label: str


@pytest.fixture(params=["whole", "streamed"])
def is_streamed(request):
    return request.param == "streamed"


@pytest.fixture
def complete(app, is_streamed):
    def complete():
        if not is_streamed:
            return app.openai.chat.completions.create(**ASK)
        with app.openai.chat.completions.stream(**ASK, stream_options={"include_usage": True}) as stream:
            return stream.get_final_completion()

    return complete


@pytest.fixture
def respond(app, is_streamed):
    def respond():
        if not is_streamed:
            return app.openai.responses.create(model="mini", input="hi")
        with app.openai.responses.stream(model="mini", input="hi") as stream:
            return stream.get_final_response()

    return respond


@pytest.fixture
def message(app, is_streamed):
    def message():
        if not is_streamed:
            return app.anthropic.messages.create(**ASK, max_tokens=9)
        with app.anthropic.messages.stream(**ASK, max_tokens=9) as stream:
            return stream.get_final_message()

    return message


def test_a_fakes_text(app, complete, respond, message):
    completion, response, said = app.run(lambda: (complete(), respond(), message()), fake=TEXT).value
    assert completion.choices[0].message.content == TEXT
    assert response.output_text == TEXT
    assert said.content[0].text == TEXT


def test_a_fakes_tool_calls(app, complete, respond, message):
    completion, response, said = app.run(lambda: (complete(), respond(), message()), fake=CALLS).value
    chat_calls = completion.choices[0].message.tool_calls
    assert [json.loads(call.function.arguments) for call in chat_calls] == [{"number": 7}, {}]
    assert [item.call_id for item in response.output] == ["call_3", "call_4"]
    assert [block.input for block in said.content] == [{"number": 7}, {}]


def test_parse(app):
    def parse():
        return [
            app.openai.chat.completions.parse(**ASK, response_format=Route).choices[0].message.parsed,
            app.openai.responses.parse(model="mini", input="hi", text_format=Route).output_parsed,
            app.anthropic.messages.parse(**ASK, max_tokens=9, output_format=Route).parsed_output,
        ]

    assert app.run(parse, fake={"label": "bug"}).value == [Route(label="bug")] * 3


def test_a_whole_completion_loses_nothing(app, complete):
    call = {"id": "c", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    logprobs = {"content": [{"token": "a", "logprob": -1.0, "top_logprobs": []}]}
    thinks = {"role": "assistant", "content": "a", "reasoning_content": "hm"}
    choices = [
        {"index": 0, "finish_reason": "stop", "message": thinks, "logprobs": logprobs},
        {"index": 1, "finish_reason": "stop", "message": {"role": "assistant", "refusal": "no"}},
        {"index": 2, "finish_reason": "tool_calls", "message": {"role": "assistant", "tool_calls": [call]}},
    ]
    usage = {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5}
    whole = {"id": "x", "object": "chat.completion", "created": 1, "model": "m", "choices": choices, "usage": usage}
    received = app.replayed("chat/completions", whole, complete).value.model_dump(exclude_none=True)
    received["choices"][2]["message"]["tool_calls"][0].pop("index", None)
    assert received == whole


def response_with_reasoning():
    summary = [{"type": "summary_text", "text": "hm"}]
    note = {"type": "file_path", "file_id": "f", "index": 0}
    content = [{"type": "output_text", "text": "a", "annotations": [note]}, {"type": "refusal", "refusal": "no"}]
    output = [
        {"type": "reasoning", "id": "r", "summary": summary, "encrypted_content": "sealed"},
        {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content},
        {"type": "function_call", "id": "f", "call_id": "c", "name": "find", "arguments": "{}"},
    ]
    return {"id": "x", "object": "response", "status": "completed", "output": output, "usage": {"input_tokens": 3}}


def test_a_whole_response_loses_nothing(app, respond):
    received = app.replayed("responses", response_with_reasoning(), respond).value
    assert received.model_dump(exclude_none=True, warnings=False) == response_with_reasoning()


def test_a_responses_deltas_hold_all_its_text(app):
    body = response_with_reasoning() | {"status": "incomplete"}
    events = app.replayed("responses", body, lambda: list(app.openai.responses.create(**SAY, stream=True))).value
    assert [event.delta for event in events if event.type.endswith(".delta")] == ["hm", "a", "no", "{}"]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[-1].type == "response.incomplete"


def test_a_whole_message_loses_nothing(app, message):
    citation = {"type": "char_location", "cited_text": "a", "document_index": 0}
    content = [
        {"type": "thinking", "thinking": "hm", "signature": "signed"},
        {"type": "redacted_thinking", "data": "sealed"},
        {"type": "text", "text": "a", "citations": [citation]},
        {"type": "tool_use", "id": "c", "name": "find", "input": {"number": 7}},
    ]
    usage = {"input_tokens": 3, "output_tokens": 2, "cache_read_input_tokens": 1}
    whole = {"id": "x", "type": "message", "role": "assistant", "content": content, "stop_reason": "tool_use"}
    whole["usage"] = usage
    received = app.replayed("messages", whole, message, max_tokens=9).value
    assert received.model_dump(exclude_none=True, warnings=False) == whole


def test_a_failed_reply_is_one_400(app, complete, respond, message):
    def ask_each():
        for ask in (complete, respond, message):
            with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match="does not exist") as raised:
                ask()
            assert raised.value.response.headers["x-should-retry"] == "false"
        return raised.value.body

    ran = app.run(ask_each, recording="none.jsonl")
    assert ran.value["type"] == "error"
    assert ran.row.failure_kind == "replay_miss"


def test_a_large_completion_is_sent_as_it_came_but_for_asking_its_usage(app, gateway):
    turns = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:," + "A" * 2**21}}]}]
    request = {"model": "mini", "messages": turns, "seed": 1, "stream": True, "prompt_cache_key": "k"}
    app.live(answer("a").body, lambda: list(app.openai.chat.completions.create(**request)))
    sent = {**request, "stream_options": {"include_usage": True}}
    assert [(call.path, call.body) for call in gateway.calls] == [("/v1/chat/completions", sent)]


def test_a_message_keeps_its_system_prompt_and_its_headers(app, gateway):
    request = {**ASK, "system": "Be brief", "max_tokens": 9}

    def create():
        app.anthropic.beta.messages.create(**request, betas=["new"])
        return app.anthropic.default_headers["anthropic-version"]

    version = app.live({"content": [{"type": "text", "text": "a"}]}, create)
    (call,) = gateway.calls
    assert call.body == request
    assert call.headers["anthropic-version"] == version
    assert call.headers["anthropic-beta"] == "new"


ITEMS = [*HI, {"type": "function_call", "call_id": "c"}, {"type": "function_call_output", "call_id": "c"}]


def test_a_response_keeps_its_instructions_and_its_items(app, gateway):
    request = {"model": "mini", "instructions": "Be brief", "input": ITEMS}
    app.live(response_with_reasoning(), lambda: app.openai.responses.create(**request))
    assert gateway.calls[0].body == request


def test_a_row_shows_every_part_of_a_request_with_a_role(app):
    def roles(work):
        return [
            message["role"]
            for message in app.run(work, fake="a", suite={"check": lambda output, case: False}).row.messages
        ]

    message = {**ASK, "system": "Be brief", "max_tokens": 9}
    response = {"model": "mini", "instructions": "Be brief", "input": ITEMS}
    assert roles(lambda: app.anthropic.messages.create(**message)) == ["system", "user"]
    assert roles(lambda: app.openai.responses.create(**response)) == ["system", "user", "assistant", "tool"]


FIND = {"type": "function", "function": {"name": "find"}}


@pytest.mark.parametrize(
    ("choice", "tools", "forced"),
    [
        (FIND, [FIND, FIND], "find"),
        ({"type": "function", "name": "find"}, [], "find"),
        ({"type": "tool", "name": "find"}, [], "find"),
        ("required", [FIND], "find"),
        ({"type": "any"}, [{"name": "find"}], "find"),
        ({"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [FIND]}}, [FIND, FIND], "find"),
        ("required", [FIND, FIND], None),
        ("auto", [FIND], None),
        ("required", [7], None),
    ],
)
def test_a_fake_object_becomes_the_arguments_of_a_forced_tool(app, choice, tools, forced):
    request = {**ASK, "tool_choice": choice, "tools": tools}
    ran = app.run(lambda: app_request("chat/completions", request), fake={"n": 1})
    calls = ran.value.body["choices"][0]["message"].get("tool_calls") or []
    found = [(call["id"], call["function"]["name"], json.loads(call["function"]["arguments"])) for call in calls]
    assert found == ([("call_1", forced, {"n": 1})] if forced else [])


@pytest.mark.parametrize(("fake", "vectors"), [("[0.1, 2]", [[0.1, 2], [0.1, 2]]), ("[[1], [2]]", [[1], [2]])])
def test_a_fake_embedding(app, fake, vectors):
    ran = app.run(lambda: app.openai.embeddings.create(model="e", input=["a", "b"]), fake=fake)
    assert [each.embedding for each in ran.value.data] == vectors


@pytest.mark.parametrize(("fake", "cause"), [("hello", "list of numbers"), ("[[1], [2]]", "has 2 vectors")])
def test_a_fake_that_is_no_embedding(app, fake, cause):
    def embed():
        with pytest.raises(openai.BadRequestError, match=cause):
            app.openai.embeddings.create(model="e", input="a")

    assert cause in app.run(embed, fake=fake).row.error
