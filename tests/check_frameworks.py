"""Runs marked tests of apps built on LLM frameworks and providers' SDKs. It needs them installed, so tox names it.

They are slow to import, so each group shares one live process and one that replays.
"""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from shapes import provider_of_all
from support import KEY, PARITY, Gateway, Http, report, write

CHAT = "/v1/chat/completions"
RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"

# Each is a function of the app, which also has an async twin.
PATHS = {
    "langchain_openai": CHAT,
    "langchain_anthropic": MESSAGES,
    "pydantic_ai": RESPONSES,
    "instructor_openai": CHAT,
    "litellm_openai": CHAT,
    "litellm_anthropic": MESSAGES,
}
# Every case asks about a number of its own, and is billed that many input tokens.
SYNC_CASES = list(enumerate(list(PATHS) * 2, start=10))
ASYNC_CASES = list(enumerate(list(PATHS) * 2, start=30))
CASES = SYNC_CASES + ASYNC_CASES
WRONG = {number for number, _ in SYNC_CASES[: len(PATHS)]}

URL_VARIABLES = [
    "OPENAI_BASE_URL",
    "OPENAI_API_BASE",
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_API_BASE",
    "ANTHROPIC_API_URL",
]
NO_CALLS_HOME = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
}

# A new version of a framework may find a new reason to call home.
LOOPBACK_ONLY = """
import sys

def refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise OSError(f"these tests stay on loopback, but {arguments[0]} was looked up")

sys.addaudithook(refuse_other_hosts)
"""

APP = """
import json

import instructor
import litellm
import openai
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from pydantic import BaseModel
from pydantic_ai import Agent

litellm.telemetry = False

class Parity(BaseModel):
    label: str

gpt = ChatOpenAI(model="gpt-4o-mini").with_structured_output(Parity)
claude = ChatAnthropic(model="claude-haiku-4-5").with_structured_output(Parity)
extractor = instructor.from_openai(openai.OpenAI())
async_extractor = instructor.from_openai(openai.AsyncOpenAI())

def agent():
    return Agent("openai:gpt-4o-mini", output_type=Parity)

def user(text):
    return [{"role": "user", "content": text}]

def label_of(reply):
    return json.loads(reply.choices[0].message.content)["label"]

def langchain_openai(text):
    return gpt.invoke(text).label

async def async_langchain_openai(text):
    return (await gpt.ainvoke(text)).label

def langchain_anthropic(text):
    return claude.invoke(text).label

async def async_langchain_anthropic(text):
    return (await claude.ainvoke(text)).label

def pydantic_ai(text):
    return agent().run_sync(text).output.label

async def async_pydantic_ai(text):
    return (await agent().run(text)).output.label

def instructor_openai(text):
    return extractor.create(model="gpt-4o-mini", messages=user(text), response_model=Parity).label

async def async_instructor_openai(text):
    return (await async_extractor.create(model="gpt-4o-mini", messages=user(text), response_model=Parity)).label

def litellm_openai(text):
    return label_of(litellm.completion("openai/gpt-4o-mini", user(text)))

async def async_litellm_openai(text):
    return label_of(await litellm.acompletion("openai/gpt-4o-mini", user(text)))

def litellm_anthropic(text):
    return label_of(litellm.completion("anthropic/claude-haiku-4-5", user(text)))

async def async_litellm_anthropic(text):
    return label_of(await litellm.acompletion("anthropic/claude-haiku-4-5", user(text)))
"""

TESTS = f"""
import pytest

import app

@pytest.mark.lcdl_eval(recording="sync.jsonl", concurrent=True)
@pytest.mark.parametrize("number, framework", {SYNC_CASES})
def test_sync(number, framework):
    ask = getattr(app, framework)
    assert ask("number %d" % number) == {PARITY}[number % 2]

@pytest.mark.lcdl_eval(recording="async.jsonl", concurrent=True)
@pytest.mark.parametrize("number, framework", {ASYNC_CASES})
async def test_async(number, framework):
    ask = getattr(app, "async_" + framework)
    assert await ask("number %d" % number) == {PARITY}[number % 2]
"""


def number_in(call):
    return int(re.search(r"number (\d+)", json.dumps(call.body))[1])


def chat_completion(tools, output, tokens):
    message = {"role": "assistant", "content": json.dumps(output)}
    finish = "stop"
    if tools:
        function = {"name": tools[0]["function"]["name"], "arguments": json.dumps(output)}
        tool_call = {"id": "call_1", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [tool_call]}
        finish = "tool_calls"
    return {
        "object": "chat.completion",
        "created": 1,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": tokens, "completion_tokens": 5, "total_tokens": tokens + 5},
    }


def response(tools, output, tokens):
    tool_call = {
        "type": "function_call",
        "id": "fc_1",
        "call_id": "call_1",
        "name": tools[0]["name"],
        "arguments": json.dumps(output),
    }
    return {
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "output": [tool_call],
        "usage": {"input_tokens": tokens, "output_tokens": 5, "total_tokens": tokens + 5},
    }


def message(tools, output, tokens):
    block = {"type": "text", "text": json.dumps(output)}
    stop_reason = "end_turn"
    if tools:
        block = {"type": "tool_use", "id": "toolu_1", "name": tools[0]["name"], "input": output}
        stop_reason = "tool_use"
    return {
        "type": "message",
        "role": "assistant",
        "content": [block],
        "stop_reason": stop_reason,
        "usage": {"input_tokens": tokens, "output_tokens": 5},
    }


def respond(call):
    """Answers in the API that was asked, with a tool call if a tool was offered."""
    number = number_in(call)
    output = {"label": PARITY[(number + (number in WRONG)) % 2]}
    build = {CHAT: chat_completion, RESPONSES: response, MESSAGES: message}[call.path]
    body = build(call.body.get("tools"), output, number)
    return Http(200, {"id": f"reply_{number}", "model": call.body["model"], **body})


def rows():
    return report("test_sync.json")["case_results"] + report("test_async.json")["case_results"]


def column(name):
    return {row["input"]["number"]: row[name] for row in rows()}


@pytest.fixture
def provider(project, monkeypatch):
    """Where the frameworks would go if they were not intercepted."""
    with Gateway() as server:
        for name in URL_VARIABLES:
            monkeypatch.setenv(name, server.url)
        yield server


@pytest.fixture
def run(project, autoload, gateway, monkeypatch):
    monkeypatch.delenv("LLM_MODEL")
    for name, value in NO_CALLS_HOME.items():
        monkeypatch.setenv(name, value)
    # Rewriting the asserts of the frameworks' own plugins would take longer than the tests.
    project.makeini("[pytest]\naddopts = -p forge_lcdl.pytest_plugin --disable-plugin-autoload --lcdl-intercept")
    write("conftest.py", LOOPBACK_ONLY)
    write("app.py", APP)
    write("test_app.py", TESTS)
    return project.runpytest_subprocess


def assert_each_case_got_its_own_reply(result, source):
    result.assert_outcomes(passed=len(CASES) - len(WRONG), failed=len(WRONG))
    for number, framework in CASES:
        expected = "wrong_answer" if number in WRONG else "passed"
        assert column("outcome")[number] == expected, framework
        assert column("source")[number] == source, framework
        assert column("attempts")[number] == 1, framework
        assert column("usage")[number]["prompt_tokens"] == number, framework


def test_each_framework_runs_live_and_then_replays_with_no_key(run, gateway, provider, monkeypatch):
    gateway.respond = respond
    assert_each_case_got_its_own_reply(run("--live", "--lcdl-out={suite}.json"), "live")
    asked = Counter((number_in(call), call.path) for call in gateway.calls)
    assert asked == Counter((number, PATHS[framework]) for number, framework in CASES)
    for call in gateway.calls:
        assert call.headers.get("x-api-key") == KEY or call.headers.get("authorization") == f"Bearer {KEY}"

    gateway.calls.clear()
    monkeypatch.delenv("LLM_API_KEY")
    assert_each_case_got_its_own_reply(run("--lcdl-out={suite}.json"), "replay")
    assert gateway.calls == []
    assert provider.calls == []


OWN_URLS_APP = """
import boto3, litellm, ollama, openai
from google import genai

litellm.telemetry = False
HI = [{"role": "user", "content": "hi"}]
TURNS = [{"role": "user", "content": [{"text": "hi"}]}]

google = genai.Client(http_options={"base_url": URL})
llama = ollama.Client(URL)
bedrock = boto3.client("bedrock-runtime", "eu-west-1", endpoint_url=URL)
azure = openai.AzureOpenAI(azure_endpoint=URL, api_version="2025-01-01")

def text_of(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

def gemini_whole():
    return google.models.generate_content(model="mini", contents="hi").text

def gemini_streamed():
    return "".join(chunk.text for chunk in google.models.generate_content_stream(model="mini", contents="hi"))

async def gemini_async():
    async with genai.Client(http_options={"base_url": URL}).aio as client:
        chunks = await client.models.generate_content_stream(model="mini", contents="hi")
        return "".join([chunk.text async for chunk in chunks])

def ollama_whole():
    return llama.chat("mini", HI).message.content

def ollama_streamed():
    return "".join(chunk.message.content for chunk in llama.chat("mini", HI, stream=True))

async def ollama_async():
    return (await ollama.AsyncClient(URL).chat("mini", HI)).message.content

def bedrock_whole():
    return bedrock.converse(modelId="mini", messages=TURNS)["output"]["message"]["content"][0]["text"]

def bedrock_streamed():
    events = bedrock.converse_stream(modelId="mini", messages=TURNS)["stream"]
    return "".join(event.get("contentBlockDelta", {}).get("delta", {}).get("text", "") for event in events)

def azure_whole():
    return azure.chat.completions.create(model="mini", messages=HI).choices[0].message.content

def azure_streamed():
    return text_of(azure.chat.completions.create(model="mini", messages=HI, stream=True))

def litellm_whole():
    return litellm.completion("anthropic/mini", HI, api_base=URL).choices[0].message.content

def litellm_streamed():
    return text_of(litellm.completion("openai/mini", HI, api_base=URL + "/v1", stream=True))

async def litellm_async():
    chunks = await litellm.acompletion("anthropic/mini", HI, api_base=URL, stream=True)
    return text_of([chunk async for chunk in chunks])
"""
CLIENTS = re.findall(r"def (\w+)\(\)", OWN_URLS_APP)
OTHER_MODEL = "nano-v1:0"  # A URL has to escape its colon, and a signature escapes it again.
OWN_URLS_TESTS = f"""
import asyncio, pytest

import app

@pytest.mark.lcdl_eval(recording="own.jsonl", models=["app", "{OTHER_MODEL}"])
@pytest.mark.parametrize("client", {CLIENTS})
def test_it(client):
    text = getattr(app, client)()
    assert (asyncio.run(text) if client.endswith("async") else text) == "hello"
"""
KEY_NAMES = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AZURE_OPENAI_API_KEY", "GEMINI_API_KEY", "AWS_SECRET_ACCESS_KEY"]
AWS_KEY_ID = "AKIDEXAMPLE"


def assert_is_signed(call, origin):
    names, signature = re.search(r"SignedHeaders=(.*), Signature=(\w+)", call.headers["authorization"]).groups()
    request = AWSRequest("POST", origin + call.path, {name: call.headers[name] for name in names.split(";")}, call.raw)
    request.context["timestamp"] = call.headers["x-amz-date"]
    signer = SigV4Auth(Credentials(AWS_KEY_ID, KEY), "bedrock", "eu-west-1")
    assert signature == signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)


def test_each_client_with_its_own_url_runs_live_and_then_replays_with_no_key(run, gateway, remote, monkeypatch):
    def run_and_check(source, *flags):
        run("--lcdl-out=out.json", *flags).assert_outcomes(passed=2 * len(CLIENTS))
        for row in report()["case_results"]:
            found = (row["source"], row["attempts"], row["raw_output"], row["usage"]["prompt_tokens"])
            assert found == (source, 1, "hello", 7), row["case_id"]
        assert len(remote.calls) == 2 * len(CLIENTS)

    remote.respond = provider_of_all
    write("app.py", f"URL = '{remote.origin}'\n{OWN_URLS_APP}")
    write("test_app.py", OWN_URLS_TESTS)
    for name in ("LLM_BASE_URL", "LLM_API_KEY"):
        monkeypatch.delenv(name)
    with monkeypatch.context() as keys:
        for name in KEY_NAMES:
            keys.setenv(name, KEY)
        keys.setenv("AWS_ACCESS_KEY_ID", AWS_KEY_ID)
        run_and_check("live", "--live")
    assert sum("nano" in call.path + call.body.get("model", "") for call in remote.calls) == len(CLIENTS)
    for call in remote.calls:
        if "/converse" in call.path:
            assert_is_signed(call, remote.origin)
        elif call.path != "/api/chat":
            assert KEY in repr(call.headers), call.path
    assert KEY not in Path("own.jsonl").read_text()
    run_and_check("replay")
