"""OpenAI's /embeddings."""

from collections.abc import Iterator, Mapping
from typing import Any

from forge_lcdl._util.json import is_number, loads
from forge_lcdl._util.text import plural, quote
from forge_lcdl.core.exchange import AppRequest, Response
from forge_lcdl.intercept.apis import common
from forge_lcdl.intercept.apis.common import Json, Refusal, only

_NO_STREAM = "embeddings cannot be streamed"


def read(body: Json, headers: Mapping[str, str]) -> AppRequest:
    model = common.model_of(body)
    inputs = body.get("input")
    if isinstance(inputs, str) or _is_vector(inputs):  # one text, or the tokens of one
        inputs = [inputs]
    if not isinstance(inputs, list) or not inputs:
        raise Refusal('the request lacks its "input", which must be text or a list of at least one')
    if body.get("stream"):
        raise Refusal(_NO_STREAM)
    turns = [{"role": "user", "content": each} for each in inputs]
    conversation = only(body, "input")
    return AppRequest("embeddings", model, conversation, turns, common.options_of(body, conversation), headers)


def build(request: AppRequest, reply: Response) -> Json:
    # OpenAI's SDK asks for base64 but also takes numbers. Unlike base64's 32 bits, they keep a fake's 0.1 as it is.
    vectors = _vectors(reply.body, len(request.messages))
    data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
    prompt, _ = common.tokens_of(reply)
    usage = {"prompt_tokens": prompt, "total_tokens": prompt}
    return {"object": "list", "model": reply.model or request.model, "data": data, "usage": usage}


def stream(whole: Json, body: Json) -> Iterator[str]:
    raise Refusal(_NO_STREAM)


def _vectors(fake: str, count: int) -> list[Any]:
    """A vector for each input. A single one serves for all."""
    try:
        value = loads(fake)
    except ValueError:
        value = None
    if _is_vector(value):
        return [value] * count
    if not isinstance(value, list) or not all(map(_is_vector, value)):
        raise Refusal(f"the fake for an embedding must be a list of numbers, or a list of those, not {quote(fake)}")
    if len(value) != count:
        raise Refusal(f"the fake has {plural(len(value), 'vector')}, but the request has {plural(count, 'input')}")
    return value


def _is_vector(value: object) -> bool:
    return isinstance(value, list) and len(value) > 0 and all(map(is_number, value))
