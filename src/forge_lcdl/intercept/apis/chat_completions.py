"""OpenAI's /chat/completions."""

import json
from collections.abc import Iterator, Mapping

from forge_lcdl.core.exchange import AppRequest, Response
from forge_lcdl.intercept.apis import common
from forge_lcdl.intercept.apis.common import Json, only, without
from forge_lcdl.types import ToolCall


def read(body: Json, headers: Mapping[str, str]) -> AppRequest:
    model = common.model_of(body)
    turns = common.turns_of(body)
    conversation = only(body, "messages")
    options = common.options_of(body, conversation)
    return AppRequest("chat/completions", model, conversation, turns, options, headers, common.forced_tool(body))


def build(request: AppRequest, reply: Response) -> Json:
    message: Json = {"role": "assistant", "content": reply.body, "refusal": None}
    finish_reason = "stop"
    calls = common.calls_of(reply)
    if calls:
        message["content"] = reply.body or None
        message["tool_calls"] = [_tool_call(call) for call in calls]
        finish_reason = "tool_calls"
    choice = {"index": 0, "message": message, "finish_reason": reply.finish_reason or finish_reason, "logprobs": None}
    prompt, completion = common.tokens_of(reply)
    return {
        "id": "chatcmpl-fake",
        "object": "chat.completion",
        "created": 1,
        "model": reply.model or request.model,
        "choices": [choice],
        "usage": {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion},
    }


def _tool_call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": common.arguments_text(call)}
    return {"id": call.id, "type": "function", "function": function}


def stream(whole: Json, body: Json) -> Iterator[str]:
    shared = without(whole, "choices", "usage") | {"object": "chat.completion.chunk"}
    for index, choice in enumerate(whole["choices"]):
        delta = {"role": "assistant", **choice["message"]}
        if delta.get("tool_calls"):
            delta["tool_calls"] = [{**call, "index": number} for number, call in enumerate(delta["tool_calls"])]
        yield _event(shared, choices=[{"index": index, "delta": delta, "finish_reason": None}])
        ending = without(choice, "message") | {"index": index, "delta": {}}
        yield _event(shared, choices=[ending])
    # This chunk has no choice, which would trip an app that did not ask for it.
    stream_options = body.get("stream_options")
    if isinstance(stream_options, dict) and stream_options.get("include_usage"):
        yield _event(shared, choices=[], usage=whole.get("usage"))
    yield "data: [DONE]\n\n"


def _event(shared: Json, **fields: object) -> str:
    return f"data: {json.dumps(shared | fields)}\n\n"
