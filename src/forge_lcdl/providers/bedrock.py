"""Amazon Bedrock's Converse API, and signing a request again after we have changed it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from forge_lcdl._util.errors import SetupError
from forge_lcdl.core.exchange import Response
from forge_lcdl.providers.api import Api, Json, answered, as_turn, object_at, objects_in, text_in, tool_call, turns_in
from forge_lcdl.providers.streams import Event
from forge_lcdl.types import Message

_SIGNATURE = re.compile(r"AWS4-\S+ Credential=[^/]+/\d+/(?P<region>[^/]+)/(?P<service>[^/]+)/")
_SIGNING_HEADERS = ("authorization", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256")


class Converse(Api):
    name = "converse"
    kind = "generation"
    path = re.compile(r"/(?P<resource>model/(?P<model>.+)/converse(?:-stream)?)$")
    prompt_fields = ("system", "messages")

    def messages_of(self, body: Json) -> list[Message]:
        # A prompt that Bedrock stores needs no messages.
        return [*as_turn("system", body.get("system")), *(turns_in(body) if body.get("messages") else ())]

    def answer(self, whole: Json) -> Response | None:
        message = object_at(whole, "output", "message")
        if not message:
            return None
        uses = filter(None, (object_at(block, "toolUse") for block in objects_in(message.get("content"))))
        calls = [tool_call(use.get("toolUseId"), use.get("name"), use.get("input")) for use in uses]
        return answered(text_in(message.get("content"), "text"), whole.get("stopReason"), calls)

    def usage(self, whole: Json) -> Json:
        counts = object_at(whole, "usage")
        return {
            "input_tokens": counts.get("inputTokens"),
            "output_tokens": counts.get("outputTokens"),
            "cache_read_input_tokens": counts.get("cacheReadInputTokens"),
            "cache_creation_input_tokens": counts.get("cacheWriteInputTokens"),
        }

    def joined(self, events: Sequence[Event]) -> tuple[Json, bool]:
        whole: Json = {}
        text = ""
        uses: dict[str, Json] = {}
        for event in events:
            fields = event.fields
            failure = re.search(r":exception-type...(\w+)", event.head, re.DOTALL)
            if failure:
                return {"error": {"code": failure[1], **fields}}, True
            whole |= fields
            text += str(object_at(fields, "delta").get("text") or "")
            piece = object_at(fields, "start", "toolUse") or object_at(fields, "delta", "toolUse")
            if piece:
                use = uses.setdefault(str(fields.get("contentBlockIndex")), {**piece, "input": ""})
                use["input"] += str(piece.get("input") or "")
        content = [{"text": text}, *({"toolUse": use} for use in uses.values())]
        return {**whole, "output": {"message": {"content": content}}}, "stopReason" in whole


def is_signed(headers: Mapping[str, str]) -> bool:
    return bool(_SIGNATURE.match(headers.get("authorization", "")))


def signed_again(method: str, url: str, headers: Mapping[str, str], body: bytes) -> dict[str, str]:
    """Give the headers a signature for this URL and body, in the region of the old one. Raises SetupError."""
    old = _SIGNATURE.match(headers["authorization"])
    assert old
    try:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        credentials = _credentials()
    except Exception as error:  # botocore has many kinds for a profile that it cannot use, and may itself be missing.
        raise SetupError(f"a changed Bedrock request must be signed again, with botocore: {error}") from None
    kept = {name: value for name, value in headers.items() if name not in _SIGNING_HEADERS}
    request = AWSRequest(method, url, kept, body)
    SigV4Auth(credentials.get_frozen_credentials(), old["service"], old["region"]).add_auth(request)
    return {name.lower(): value for name, value in request.headers.items()}


def _credentials() -> Any:
    from botocore.session import Session

    credentials = Session().get_credentials()
    if credentials is None:
        raise LookupError("it finds no credentials, so set AWS_PROFILE or AWS_ACCESS_KEY_ID")
    return credentials
