"""Gemini's own API, at AI Studio and at Vertex."""

import re
from collections.abc import Mapping, Sequence

from forge_lcdl.core.exchange import Response
from forge_lcdl.providers.api import (
    Api,
    BadRequestError,
    Json,
    answered,
    as_turn,
    first_of,
    model_fault,
    object_at,
    objects_in,
    text_in,
    tool_call,
    without,
)
from forge_lcdl.providers.streams import Event
from forge_lcdl.types import Message


class Gemini(Api):
    name = "gemini"
    kind = "generation"
    path = re.compile(r"/(?P<resource>models/(?P<model>[^/]+):(?:streamG|g)enerateContent)$")
    prompt_fields = ("systemInstruction", "contents")
    key_header = "x-goog-api-key"

    def messages_of(self, body: Json) -> list[Message]:
        contents = body.get("contents")
        turns = objects_in(contents if isinstance(contents, list) else [contents])
        if not turns:
            raise BadRequestError('the request lacks its "contents", which must be a list of at least one')
        turns = [{"role": "user", **without(turn, "parts"), "content": turn.get("parts")} for turn in turns]
        return [*as_turn("system", body.get("systemInstruction")), *turns]

    def answer(self, whole: Json) -> Response | None:
        blocked = object_at(whole, "promptFeedback").get("blockReason")
        if blocked:
            return model_fault(Response(True, ""), "filtered", f"a content filter blocked the prompt ({blocked})")
        candidate = first_of(whole.get("candidates"))
        if not candidate:
            return None
        parts = [part for part in objects_in(object_at(candidate, "content").get("parts")) if not part.get("thought")]
        functions = filter(None, (object_at(part, "functionCall") for part in parts))
        calls = [tool_call(function.get("id"), function.get("name"), function.get("args")) for function in functions]
        queries = object_at(candidate, "groundingMetadata").get("webSearchQueries")
        if queries:
            calls.append(tool_call(None, "google_search", {"queries": queries}))
        return answered(text_in(parts, "text"), candidate.get("finishReason"), calls)

    def usage(self, whole: Json) -> Json:
        counts = {name: count for name, count in object_at(whole, "usageMetadata").items() if isinstance(count, int)}
        thoughts = counts.get("thoughtsTokenCount")
        return {
            "prompt_tokens": counts.get("promptTokenCount", 0) + counts.get("toolUsePromptTokenCount", 0),
            "completion_tokens": counts.get("candidatesTokenCount", 0) + (thoughts or 0),
            "prompt_tokens_details": {"cached_tokens": counts.get("cachedContentTokenCount")},
            "completion_tokens_details": {"reasoning_tokens": thoughts},
        }

    def hosted_tools(self, whole: Json) -> Mapping[str, int]:
        queries = object_at(first_of(whole.get("candidates")), "groundingMetadata").get("webSearchQueries")
        if not queries or not isinstance(queries, list):
            return {}
        # Before Gemini 3, a prompt's searches are billed as one.
        return {"web_searches": 1 if re.match(r"gemini-[12]\.", str(whole.get("modelVersion"))) else len(queries)}

    def joined(self, events: Sequence[Event]) -> tuple[Json, bool]:
        whole: Json = {}
        candidate: Json = {}
        parts = []
        for event in events:
            whole |= event.fields
            for each in objects_in(event.fields.get("candidates")):
                if not each.get("index"):  # Only the first of several candidates is read.
                    candidate |= each
                    parts += objects_in(object_at(each, "content").get("parts"))
        whole["candidates"] = [{**candidate, "content": {"parts": parts}}] if candidate else []
        return whole, bool(candidate.get("finishReason") or object_at(whole, "promptFeedback").get("blockReason"))


class GeminiEmbeddings(Api):
    name = "gemini/embeddings"
    kind = "embedding"
    path = re.compile(r"/(?P<resource>models/(?P<model>[^/]+):(?:embedContent|batchEmbedContents))$")
    key_header = "x-goog-api-key"

    def usage(self, whole: Json) -> Json:
        return {"prompt_tokens": object_at(whole, "usageMetadata").get("promptTokenCount")}
