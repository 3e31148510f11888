"""Small apps whose calls are recorded and replayed in this process, and the replies that a gateway gives them."""

import contextlib
import json
import os
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from forge_lcdl.benchmarks import BenchmarkCase, BenchmarkSuite

from support import Http, run

FILE = Path("replies.jsonl")


def user(*texts):
    return [{"role": "user", "content": text} for text in texts]


def post(api, headers=None, **body):
    """Send a request as an app would. Give the reply's JSON, or a list of its events' if it is a stream."""
    url = urlsplit(os.environ["OPENAI_BASE_URL"])
    assert url.hostname == "127.0.0.1"
    headers = {"content-type": "application/json", "x-api-key": os.environ["OPENAI_API_KEY"], **(headers or {})}
    with contextlib.closing(HTTPConnection(url.netloc, timeout=20)) as connection:
        connection.request("POST", f"{url.path}/{api}", json.dumps({"model": "mini", **body}), headers)
        with connection.getresponse() as response:
            if "event-stream" not in response.getheader("content-type", ""):
                return json.load(response)
            return [json.loads(line[5:]) for line in response.read().split(b"\n") if line.startswith(b"data: {")]


def ask(*texts, **body):
    """Give the text of a chat completion, whole or streamed, or None if it failed."""
    reply = post("chat/completions", messages=user(*texts), **body)
    if isinstance(reply, list):
        return "".join(event["choices"][0]["delta"].get("content", "") for event in reply)
    return reply["choices"][0]["message"]["content"] if "choices" in reply else None


def stream(pieces, ensure_ascii=True):
    deltas = [*({"delta": {"content": piece}} for piece in pieces), {"delta": {}, "finish_reason": "stop"}]
    chunk = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "served"}
    events = [json.dumps({**chunk, "choices": [{"index": 0, **each}]}, ensure_ascii=ensure_ascii) for each in deltas]
    return Http(
        200, "".join(f"data: {data}\n\n" for data in [*events, "[DONE]"]), [("Content-Type", "text/event-stream")]
    )


def vector(call):
    return Http(200, {"model": "served", "data": [{"index": 0, "embedding": [0.125, len(call.body["input"])]}]})


def app_run(work, cases="a", suite=None, **options):
    """Run `work(id)` for each case's id, and give the rows. It is a replay unless `live` is set."""
    cases = [BenchmarkCase(name, input={"id": name}) for name in cases]
    suite = BenchmarkSuite("s", cases=cases, target=lambda input, chat: work(input["id"]), **suite or {})
    return run(suite, **{"recording": FILE, "intercept": True, "jobs": 1, **options}).case_results


def outputs(rows):
    assert [row.error for row in rows] == [None] * len(rows)
    return [row.output for row in rows]
