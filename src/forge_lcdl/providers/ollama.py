"""Ollama's own API."""

import re
from collections.abc import Sequence

from forge_lcdl.core.exchange import Response
from forge_lcdl.providers.api import Api, Json, answered, as_turn, object_at, objects_in, text_in, turns_in
from forge_lcdl.providers.openai_chat import calls_in
from forge_lcdl.providers.streams import Event
from forge_lcdl.types import Message


class Ollama(Api):
    name = "ollama"
    kind = "generation"
    path = re.compile(r"/(?P<resource>api/(?:chat|generate))$")
    prompt_fields = ("system", "messages", "prompt")

    def is_stream(self, path: str, body: Json) -> bool:
        return body.get("stream") is not False

    def messages_of(self, body: Json) -> list[Message]:
        # A request with no prompt is valid: it only loads the model.
        turns = turns_in(body) if body.get("messages") else as_turn("user", body.get("prompt"))
        return [*as_turn("system", body.get("system")), *turns]

    def answer(self, whole: Json) -> Response | None:
        message = object_at(whole, "message")
        if not message and "response" not in whole:
            return None
        text = str(message.get("content") or whole.get("response") or "")
        return answered(text, whole.get("done_reason"), calls_in(message))

    def usage(self, whole: Json) -> Json:
        return {"prompt_tokens": whole.get("prompt_eval_count"), "completion_tokens": whole.get("eval_count")}

    def joined(self, events: Sequence[Event]) -> tuple[Json, bool]:
        lines = [event.fields for event in events]
        messages = [object_at(line, "message") for line in lines]
        text = text_in(messages, "content") + text_in(lines, "response")
        calls = [call for message in messages for call in objects_in(message.get("tool_calls"))]
        whole = {name: value for line in lines for name, value in line.items()}
        return {**whole, "message": {"content": text, "tool_calls": calls}, "response": text}, bool(whole.get("done"))


class OllamaEmbeddings(Api):
    name = "ollama/embeddings"
    kind = "embedding"
    path = re.compile(r"/(?P<resource>api/embed(?:dings)?)$")

    def usage(self, whole: Json) -> Json:
        return {"prompt_tokens": whole.get("prompt_eval_count")}
