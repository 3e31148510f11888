"""A case's conversation in the HTML report, in headless Chromium."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest

from forge_lcdl.cli import main
from forge_lcdl.reports.html.page import render_page

from support import answer, error, in_turn, live, report, write

AGENT = """
import json

import pytest

RESULTS = {"find_order": {"order": 7, "carrier": "Zebra Post"}, "check_stock": "ok", "reserve": "ok"}


def decide(chat, messages):
    return chat(messages)


@pytest.mark.lcdl_eval
@pytest.mark.parametrize("customer", ["ann", "bob"])
def test_agent(customer, lcdl_case, lcdl_chat):
    wish = lcdl_case.chat("actor")([{"role": "user", "content": f"Play {customer}."}]).body
    messages = [{"role": "system", "content": "You run a shop."}, {"role": "user", "content": wish}]
    while True:
        reply = decide(lcdl_chat, messages)
        assert reply.ok
        if not reply.tool_calls:
            return
        (call,) = reply.tool_calls
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        calls = [{"id": call.id, "type": "function", "function": function}]
        messages.append({"role": "assistant", "content": reply.body, "tool_calls": calls})
        messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(RESULTS[call.name])})
"""


def calling(name, text=None):
    function = {"name": name, "arguments": '{"number":7,"note":"été"}'}
    return answer(text, tool_calls=[{"id": name, "type": "function", "function": function}])


@pytest.fixture
def page(project, gateway, open_page):
    """An agent of four steps, whose last meets a gateway error for bob."""
    steps = [calling("find_order", "Let me look."), calling("check_stock"), calling("reserve", "In stock.")]
    ann, bob = [answer("A new kettle, please."), *steps], [answer("A new <b>lamp</b>, please."), *steps]
    gateway.respond = in_turn(*ann, answer("It is on its way."), *bob, error(400, "The context is too long."))
    write("test_agent.py", AGENT)
    project.runpytest("--live", "--lcdl-jobs=1", "--lcdl-html=page.html", "--lcdl-out=out.json")
    return open_page()


def said(page, number):
    return page.texts(f".call:nth-child({number} of .call) > :is(.part, details)")


def test_each_call_shows_what_is_new_and_then_its_own_answer(page):
    page.follow("bob")
    arguments = '({"number": 7, "note": "été"})'
    assert said(page, 2) == [
        "sent as system\nYou run a shop.",
        "sent as user\nA new <b>lamp</b>, please.",
        "reply\nLet me look.",
        f"tool calls\nfind_order{arguments}",
    ]
    assert said(page, 3) == [
        "3 messages from above, sent again",
        "a tool's result\norder: 7\ncarrier: Zebra Post",
        f"tool calls\ncheck_stock{arguments}",
    ]
    page.one(".call summary").click()
    page.settle()
    assert page.texts(".call details[open] .text")[-1] == f"Let me look.\nfind_order{arguments}"


def test_the_step_that_failed_is_named_and_has_no_other_calls_reply(page):
    assert page.all("#list li:first-child .got") == []
    page.follow("bob")
    assert page.one("dialog .failed .text").text == "Call 5 of 5: test_agent:decide"
    folded, result, failure = said(page, 5)
    assert folded == "7 messages from above, sent again"
    assert result.split("\n") == ["a tool's result", "ok"]  # An earlier tool gave the same result.
    assert "The context is too long." in failure


def test_a_helpers_call_is_shown_as_the_helpers(page):
    page.follow("ann")
    (heading,) = page.texts(".call.helper h4")
    assert "the helper actor" in heading
    assert said(page, 1) == ["sent as user\nPlay ann.", "the helper's reply\nA new kettle, please."]


def test_search_finds_tool_results_and_messages(page):
    assert page.search("zebra") == ["bob", "ann"]
    assert page.search("kettle") == ["ann"]
    assert page.search("shop") == ["bob", "ann"]
    assert page.search("nowhere") == []


def test_a_stored_report_has_the_replies_of_a_passed_case(page, open_page):
    main(["show", "out.json", "--html", "page.html"])
    page = open_page()
    page.follow("ann")
    assert said(page, 5) == ["reply\nIt is on its way."]
    assert "did not keep the messages" in page.one("dialog .unkept").text


def test_a_report_without_calls_keeps_an_earlier_reply_apart_from_the_failed_request(page, open_page):
    stored = report()
    for row in stored["case_results"]:
        row["calls"] = []
    write("old.json", json.dumps(stored))
    main(["show", "old.json", "--html", "page.html"])
    page = open_page()
    page.follow("bob")
    assert page.texts(".call h4") == ["An earlier call", "The last call"]
    assert said(page, 1) == ["reply\nIn stock."]
    assert said(page, 2)[0] == "sent as system\nYou run a shop."
    assert "The context is too long." in said(page, 2)[-1]
    assert page.all(".call.error .reply") == []


def test_a_report_without_calls_shows_the_request_before_the_reply(gateway, open_page):
    gateway.respond = in_turn(answer("Hm."))
    result = live(1)
    write("page.html", "".join(render_page(replace(result, case_results=[replace(result.case_results[0], calls=[])]))))
    page = open_page()
    page.follow("n0")
    assert said(page, 1)[0].startswith("sent as system")
    assert said(page, 1)[-1] == "reply\nHm."


def with_3000_agents(result):
    """Give the result 3,000 cases of five calls, whose texts are all different and fill a report's room."""
    chance = random.Random(0)
    texts = {"prompt": "You run a shop. " * 200}

    def message(role, number):
        key = f"t{len(texts)}"
        texts[key] = f"{key}: order {number} " + "isn't due to leave the depot until a later day. " * 2 + "x" * 20
        return {"role": role, "parts": [key]}

    (row,) = result.case_results
    rows = []
    for number in range(3000):
        messages, calls = [{"role": "system", "parts": ["prompt"]}, message("user", number)], []
        for step in range(5):
            reply = message("assistant", number)
            tool = {"name": f"tool_{step}", "arguments": {"order": number, "reason": "The customer asked for it."}}
            facts = {"step": f"step_{step}", "seconds": 3 * chance.random(), "cost_usd": chance.random() / 100}
            calls.append(
                {**row.calls[0], **facts, "messages": messages, "reply": reply["parts"][0], "tool_calls": [tool]}
            )
            line = f"line {number} {step}"
            texts[line] = f"\n{tool['name']}({json.dumps(tool['arguments'])})"
            messages = [*messages, {**reply, "parts": [*reply["parts"], line]}, message("tool", number)]
        tools = [call["tool_calls"][0] for call in calls]
        asked = {"text": texts[messages[1]["parts"][0]]}
        rows.append(replace(row, case_id=f"c{number}", input=asked, calls=calls, tool_calls=tools))
    return replace(result, case_results=rows, texts=texts)


def test_3000_cases_of_five_calls_stay_under_10_mb(gateway, open_page):
    result = with_3000_agents(live(1))
    assert sum(map(len, result.texts.values())) > 4_000_000
    write("page.html", "".join(render_page(result)))
    assert Path("page.html").stat().st_size < 10_000_000
    page = open_page()
    assert page.search("c2999 depot") == ["c2999"]
    page.follow("c2999")
    assert len(page.all(".call")) == 5
    assert len(page.all(".call .message")) == 6
