"""What each provider's API sends, whole and streamed. Every reply says "hello", calls `find` and is billed 7 and 2."""

import json
import struct
import zlib
from collections.abc import Callable
from typing import NamedTuple

from support import HI, Http

ARGUMENTS = '{"n": 1}'
SSE = "text/event-stream"


def sse(*events):
    return [f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode() for event in events]


def named_sse(*events):
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]


def json_lines(*events):
    return [f"{json.dumps(event)}\n".encode() for event in events]


def aws_frame(name, payload, kind="event"):
    fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    head = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    body = json.dumps(payload).encode()
    frame = struct.pack(">II", 16 + len(head) + len(body), len(head))
    frame += struct.pack(">I", zlib.crc32(frame)) + head + body
    return frame + struct.pack(">I", zlib.crc32(frame))


def as_json(body, status=200, headers=()):
    return Http(status, body, (("Content-Type", "application/json"), *headers))


def as_stream(pieces, content_type=SSE):
    return Http(200, iter(pieces), (("Content-Type", content_type),))


class Shape(NamedTuple):
    """`whole` and `pieces` take the reason for which the model stopped, as `finishes` spells it for this API."""

    path: str
    request: dict
    whole: Callable
    pieces: Callable
    finishes: dict
    stream_path: str | None = None
    stream_type: str = SSE

    def reply(self, is_stream, finish="done"):
        reason = self.finishes[finish]
        return as_stream(self.pieces(reason), self.stream_type) if is_stream else as_json(self.whole(reason))

    def asking(self, is_stream):
        """Give the path and the body of a request."""
        if self.stream_path:
            return self.stream_path if is_stream else self.path, self.request
        return self.path, {**self.request, "stream": is_stream}


_CHAT_USAGE = {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}
_CHAT_HEAD = {"id": "r1", "created": 1, "model": "served"}
_FIND = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": ARGUMENTS}}
_CHAT_FINISHES = {"done": "stop", "cut_off": "length", "filtered": "content_filter"}
USAGE_CHUNK = sse({**_CHAT_HEAD, "object": "chat.completion.chunk", "choices": [], "usage": _CHAT_USAGE})[0]


def chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return sse({**_CHAT_HEAD, "object": "chat.completion.chunk", "choices": [choice]})[0]


def _chat(finish):
    message = {"role": "assistant", "content": "hello", "tool_calls": [_FIND]}
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {**_CHAT_HEAD, "object": "chat.completion", "choices": [choice], "usage": _CHAT_USAGE}


def _chat_pieces(finish):
    return [
        chunk(role="assistant", content="hel"),
        b": a comment\n\n",
        chunk(content="lo"),
        chunk(tool_calls=[{**_FIND, "index": 0, "function": {"name": "find", "arguments": ARGUMENTS[:3]}}]),
        chunk(tool_calls=[{"index": 0, "function": {"arguments": ARGUMENTS[3:]}}]),
        chunk(finish),
        USAGE_CHUNK,
        *sse("[DONE]"),
    ]


def _completion(finish, text="hello"):
    return {"choices": [{"index": 0, "text": text, "finish_reason": finish}], "usage": _CHAT_USAGE}


def _completion_pieces(finish):
    chunks = [{"choices": _completion(*part)["choices"]} for part in ((None, "hel"), (finish, "lo"))]
    return [*sse(*chunks), USAGE_CHUNK, *sse("[DONE]")]


_USAGE = {"input_tokens": 7, "output_tokens": 2}


def _response(reason):
    output = [
        {"type": "message", "content": [{"type": "output_text", "text": "hello"}]},
        {"type": "function_call", "call_id": "c1", "name": "find", "arguments": ARGUMENTS},
    ]
    details = reason and {"reason": reason}
    status = "incomplete" if reason else "completed"
    return {"status": status, "incomplete_details": details, "output": output, "usage": _USAGE}


def _response_pieces(reason):
    deltas = [{"type": "response.output_text.delta", "delta": text} for text in ("hel", "lo")]
    whole = _response(reason)
    return named_sse(*deltas, {"type": f"response.{whole['status']}", "response": whole})


_USE = {"type": "tool_use", "id": "c1", "name": "find"}
_MESSAGE_HEAD = {"id": "m1", "type": "message", "role": "assistant", "model": "served"}


def _message(reason):
    content = [{"type": "text", "text": "hello"}, {**_USE, "input": {"n": 1}}]
    return {**_MESSAGE_HEAD, "content": content, "stop_reason": reason, "usage": _USAGE}


def _message_pieces(reason):
    def delta(index, **fields):
        return {"type": "content_block_delta", "index": index, "delta": fields}

    return named_sse(
        {"type": "message_start", "message": {**_MESSAGE_HEAD, "content": [], "usage": {**_USAGE, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *(delta(0, type="text_delta", text=text) for text in ("hel", "lo")),
        {"type": "content_block_start", "index": 1, "content_block": {**_USE, "input": {}}},
        *(delta(1, type="input_json_delta", partial_json=text) for text in (ARGUMENTS[:3], ARGUMENTS[3:])),
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 2}},
        {"type": "message_stop"},
    )


def _gemini(reason, text="hello"):
    parts = [{"text": text}, {"functionCall": {"name": "find", "args": {"n": 1}}}]
    usage = {"promptTokenCount": 7, "candidatesTokenCount": 1, "thoughtsTokenCount": 1}
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": reason}],
        "usageMetadata": usage,
    }


def _gemini_pieces(reason):
    return sse({"candidates": [{"content": {"role": "model", "parts": [{"text": "hel"}]}}]}, _gemini(reason, "lo"))


def _ollama(reason, text="hello"):
    calls = [{"function": {"name": "find", "arguments": {"n": 1}}}]
    message = {"role": "assistant", "content": text, "tool_calls": calls}
    return {"message": message, "done": True, "done_reason": reason, "prompt_eval_count": 7, "eval_count": 2}


def _ollama_pieces(reason):
    return json_lines({"message": {"role": "assistant", "content": "hel"}, "done": False}, _ollama(reason, "lo"))


_AWS_BILL = {"usage": {"inputTokens": 7, "outputTokens": 2, "totalTokens": 9}, "metrics": {"latencyMs": 1}}
_AWS_USE = {"toolUseId": "c1", "name": "find"}


def _converse(reason):
    content = [{"text": "hello"}, {"toolUse": {**_AWS_USE, "input": {"n": 1}}}]
    return {"output": {"message": {"role": "assistant", "content": content}}, "stopReason": reason, **_AWS_BILL}


def _converse_pieces(reason):
    def delta(index, **fields):
        return aws_frame("contentBlockDelta", {"contentBlockIndex": index, "delta": fields})

    return [
        aws_frame("messageStart", {"role": "assistant"}),
        *(delta(0, text=text) for text in ("hel", "lo")),
        aws_frame("contentBlockStart", {"contentBlockIndex": 1, "start": {"toolUse": _AWS_USE}}),
        *(delta(1, toolUse={"input": text}) for text in (ARGUMENTS[:3], ARGUMENTS[3:])),
        aws_frame("messageStop", {"stopReason": reason}),
        aws_frame("metadata", _AWS_BILL),
    ]


ASK = {"model": "mini", "messages": HI}
CHAT = Shape("/v1/chat/completions", ASK, _chat, _chat_pieces, _CHAT_FINISHES)
SHAPES = {
    "chat": CHAT,
    "azure": CHAT._replace(path="/openai/deployments/mini/chat/completions?api-version=1"),
    "completions": Shape(
        "/v1/completions", {"model": "mini", "prompt": "hi"}, _completion, _completion_pieces, _CHAT_FINISHES
    ),
    "responses": Shape(
        "/api/v1/responses",
        {"model": "mini", "input": "hi"},
        _response,
        _response_pieces,
        {"done": None, "cut_off": "max_output_tokens", "filtered": "content_filter"},
    ),
    "messages": Shape(
        "/v1/messages",
        ASK,
        _message,
        _message_pieces,
        {"done": "tool_use", "cut_off": "max_tokens", "refused": "refusal"},
    ),
    "gemini": Shape(
        "/v1beta/models/mini:generateContent",
        {"contents": [{"parts": [{"text": "hi"}]}]},
        _gemini,
        _gemini_pieces,
        {"done": "STOP", "cut_off": "MAX_TOKENS", "filtered": "SAFETY"},
        "/v1beta/models/mini:streamGenerateContent?alt=sse",
    ),
    "ollama": Shape(
        "/api/chat", ASK, _ollama, _ollama_pieces, {"done": "stop", "cut_off": "length"}, None, "application/x-ndjson"
    ),
    "converse": Shape(
        "/model/mini/converse",
        {"messages": [{"role": "user", "content": [{"text": "hi"}]}]},
        _converse,
        _converse_pieces,
        {"done": "tool_use", "cut_off": "max_tokens", "filtered": "guardrail_intervened"},
        "/model/mini/converse-stream",
        "application/vnd.amazon.eventstream",
    ),
}


def provider_of_all(call):
    """Answer in whichever API was asked, and as a stream if that was asked for."""
    marks = {"generatecontent": "gemini", "/converse": "converse", "/api/chat": "ollama", "/messages": "messages"}
    marks |= {"/responses": "responses", "/chat/completions": "chat", "/completions": "completions"}
    name = next(name for mark, name in marks.items() if mark in call.path.lower())
    return SHAPES[name].reply(bool(call.body.get("stream")) or "stream" in call.path)
