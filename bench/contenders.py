"""The programs that forge-lcdl is timed against: contenders.py NAME CASES [URL [JOBS]].

Each labels the same tickets. With no URL the replies are canned. Imports are inside the functions, since they count.
"""

import json
import sys
from typing import Any, Literal

LABELS = ["billing", "bug", "account", "shipping"]
JOBS = 64


def label_of(number: int) -> str:
    return LABELS[number % len(LABELS)]


def request(number: int) -> dict[str, Any]:
    prompt = f"Reply with JSON. Choose a label from {LABELS} for: ticket {number}"
    return {"model": "small", "messages": [{"role": "user", "content": prompt}]}


def bare(cases: int, url: str, jobs: str) -> None:
    """Only the calls: no cases, checks or report."""
    from concurrent.futures import ThreadPoolExecutor
    from http.client import HTTPConnection

    def work(first: int) -> None:
        connection = HTTPConnection(url.split("/")[2])
        for number in range(first, cases, int(jobs)):
            connection.request("POST", "/v1/chat/completions", json.dumps(request(number)).encode())
            assert json.load(connection.getresponse())["choices"]

    with ThreadPoolExecutor(int(jobs)) as pool:
        list(pool.map(work, range(int(jobs))))


async def evaluate(cases: int, ask: Any) -> None:
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import EqualsExpected

    async def route(number: int) -> Any:
        return json.loads(await ask(number))["label"]

    rows = [Case(name=f"t{number}", inputs=number, expected_output=label_of(number)) for number in range(cases)]
    dataset = Dataset(name="tickets", cases=rows, evaluators=[EqualsExpected()])
    report = await dataset.evaluate(route, max_concurrency=JOBS, progress=False)
    assert sum(case.assertions["EqualsExpected"].value for case in report.cases) == cases


async def evals_offline(cases: int) -> None:
    async def ask(number: int) -> str:
        return json.dumps({"label": label_of(number)})

    await evaluate(cases, ask)


async def evals_agent(cases: int, url: str) -> None:
    """With a pydantic-ai agent, which asks for a schema and checks the reply, as forge-lcdl does."""
    from pydantic import BaseModel
    from pydantic_ai import Agent, NativeOutput
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    class Route(BaseModel):
        label: Literal[*LABELS]

    model = OpenAIChatModel("small", provider=OpenAIProvider(base_url=url, api_key="none"))
    agent = Agent(model, output_type=NativeOutput(Route))

    async def ask(number: int) -> str:
        return (await agent.run(request(number)["messages"][0]["content"])).output.model_dump_json()

    await evaluate(cases, ask)


async def evals_openai(cases: int, url: str) -> None:
    from openai import AsyncOpenAI

    async with AsyncOpenAI(base_url=url, api_key="none") as client:

        async def ask(number: int) -> Any:
            return (await client.chat.completions.create(**request(number))).choices[0].message.content

        await evaluate(cases, ask)


async def evals_aiohttp(cases: int, url: str) -> None:
    from aiohttp import ClientSession

    async with ClientSession() as session:

        async def ask(number: int) -> Any:
            async with session.post(f"{url}/chat/completions", json=request(number)) as response:
                return (await response.json())["choices"][0]["message"]["content"]

        await evaluate(cases, ask)


if __name__ == "__main__":
    name, count, *rest = sys.argv[1:]
    pending = globals()[name](int(count), *rest)
    if pending:
        import asyncio

        asyncio.run(pending)
