"""Each API, through the real SDKs."""

import anthropic
import openai
import pydantic
import pytest

from forge_lcdl.core.exchange import Response, failed
from forge_lcdl.types import ToolCall

TURNS = [{"role": "user", "content": "hi"}]
ASK = {"model": "mini", "messages": TURNS}
CALLS = Response(True, "", tool_calls=[ToolCall("c1", "find", {"number": 7}), ToolCall("c2", "send", {})])
TEXT = "é\u2028\n\ndata: x"


class Route(pydantic.BaseModel):
    label: str


@pytest.fixture(params=["whole", "streamed"])
def is_streamed(request):
    return request.param == "streamed"


@pytest.fixture
def complete(client, is_streamed):
    def complete():
        if not is_streamed:
            return client.chat.completions.create(**ASK)
        with client.chat.completions.stream(**ASK, stream_options={"include_usage": True}) as stream:
            return stream.get_final_completion()

    return complete


@pytest.fixture
def respond(client, is_streamed):
    def respond():
        if not is_streamed:
            return client.responses.create(model="mini", input="hi")
        with client.responses.stream(model="mini", input="hi") as stream:
            return stream.get_final_response()

    return respond


@pytest.fixture
def message(claude, is_streamed):
    def message():
        if not is_streamed:
            return claude.messages.create(**ASK, max_tokens=9)
        with claude.messages.stream(**ASK, max_tokens=9) as stream:
            return stream.get_final_message()

    return message


def test_a_fakes_text(stub, complete, respond, message):
    stub.reply = Response(True, TEXT)
    assert complete().choices[0].message.content == TEXT
    assert respond().output_text == TEXT
    assert message().content[0].text == TEXT


def test_a_fakes_tool_calls(stub, complete, respond, message):
    stub.reply = CALLS
    chat_calls = complete().choices[0].message.tool_calls
    assert [call.function.arguments for call in chat_calls] == ['{"number": 7}', "{}"]
    assert [item.call_id for item in respond().output] == ["c1", "c2"]
    assert [block.input for block in message().content] == [{"number": 7}, {}]


def test_parse(stub, client, claude):
    stub.reply = Response(True, '{"label": "bug"}')
    route = Route(label="bug")
    assert client.chat.completions.parse(**ASK, response_format=Route).choices[0].message.parsed == route
    assert client.responses.parse(model="mini", input="hi", text_format=Route).output_parsed == route
    assert claude.messages.parse(**ASK, max_tokens=9, output_format=Route).parsed_output == route


def test_a_whole_completion_loses_nothing(stub, complete):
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
    stub.reply = failed("refused", "the model refused", whole=whole)
    received = complete().model_dump(exclude_none=True)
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


def test_a_whole_response_loses_nothing(stub, respond):
    stub.reply = Response(True, "a", whole=response_with_reasoning())
    assert respond().model_dump(exclude_none=True, warnings=False) == response_with_reasoning()


def test_a_responses_deltas_hold_all_its_text(stub, client):
    stub.reply = Response(True, "a", whole=response_with_reasoning() | {"status": "incomplete"})
    events = list(client.responses.create(model="mini", input="hi", stream=True))
    assert [event.delta for event in events if event.type.endswith(".delta")] == ["hm", "a", "no", "{}"]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[-1].type == "response.incomplete"


def test_a_whole_message_loses_nothing(stub, message):
    citation = {"type": "char_location", "cited_text": "a", "document_index": 0}
    content = [
        {"type": "thinking", "thinking": "hm", "signature": "signed"},
        {"type": "redacted_thinking", "data": "sealed"},
        {"type": "text", "text": "a", "citations": [citation]},
        {"type": "tool_use", "id": "c", "name": "find", "input": {"number": 7}},
    ]
    usage = {"input_tokens": 3, "output_tokens": 2, "cache_read_input_tokens": 1}
    whole = {"id": "x", "type": "message", "role": "assistant", "content": content, "stop_reason": "tool_use"}
    stub.reply = Response(True, "a", whole=whole | {"usage": usage})
    assert message().model_dump(exclude_none=True, warnings=False) == stub.reply.whole


def test_a_failed_reply_is_one_400(stub, complete, respond, message):
    stub.reply = failed("replay_miss", "nothing was recorded")
    for ask in (complete, respond, message):
        with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match="nothing was recorded") as raised:
            ask()
        assert raised.value.response.headers["x-should-retry"] == "false"
    assert raised.value.body["type"] == "error"
    assert len(stub.requests) == 3
    assert stub.refusals == []


def test_a_completion_is_split(stub, client):
    turns = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:," + "A" * 2**21}}]}]
    list(client.chat.completions.create(model="mini", messages=turns, seed=1, stream=True, prompt_cache_key="k"))
    [request] = stub.requests
    assert request.api == "chat/completions"
    assert request.model == "mini"
    assert request.conversation == {"messages": turns}
    assert request.messages == turns
    assert request.options == {"seed": 1}
    assert request.headers == {}


def test_a_message_is_split(stub, claude):
    claude.beta.messages.create(**ASK, system="Be brief", max_tokens=9, betas=["new"])
    [request] = stub.requests
    assert request.conversation == {"system": "Be brief", "messages": TURNS}
    assert request.messages == [{"role": "system", "content": "Be brief"}, *TURNS]
    assert request.options == {"max_tokens": 9}
    version = claude.default_headers["anthropic-version"]
    assert request.headers == {"anthropic-version": version, "anthropic-beta": "new"}


def test_every_item_of_a_response_gets_a_role(stub, client):
    items = [*TURNS, {"type": "function_call", "call_id": "c"}, {"type": "function_call_output", "call_id": "c"}]
    client.responses.create(model="mini", instructions="Be brief", input=items)
    [request] = stub.requests
    assert [turn["role"] for turn in request.messages] == ["system", "user", "assistant", "tool"]
    assert request.conversation == {"instructions": "Be brief", "input": items}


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
def test_the_forced_tool(stub, client, choice, tools, forced):
    client.chat.completions.create(**ASK, extra_body={"tool_choice": choice, "tools": tools})
    assert stub.requests[0].forced_tool == forced


@pytest.mark.parametrize(("fake", "vectors"), [("[0.1, 2]", [[0.1, 2], [0.1, 2]]), ("[[1], [2]]", [[1], [2]])])
def test_a_fake_embedding(stub, client, fake, vectors):
    stub.reply = Response(True, fake)
    assert [each.embedding for each in client.embeddings.create(model="e", input=["a", "b"]).data] == vectors


@pytest.mark.parametrize(("fake", "cause"), [("hello", "list of numbers"), ("[[1], [2]]", "has 2 vectors")])
def test_a_fake_that_is_no_embedding(stub, client, fake, cause):
    stub.reply = Response(True, fake)
    with pytest.raises(openai.BadRequestError, match=cause):
        client.embeddings.create(model="e", input="a")
    assert cause in stub.refusals[0]
