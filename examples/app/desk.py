"""A support desk on the openai SDK. It knows nothing of forge-lcdl."""

import json

import openai

MODEL = "SmolLM2-1.7B-Instruct"
TEAMS = ["billing", "bug", "account"]
ROUTED = {"I want a refund.": "billing", "I am locked out.": "account", "The page freezes.": "bug"}
ORDERS = {1041: "shipped", 1042: "cancelled", 2077: "delayed", 3150: "delivered"}

LOOK_UP = (
    "Call find_order(number). "
    'Reply only with <tool_call>{"name": "find_order", "arguments": {"number": ...}}</tool_call>'
)
TEAM_SCHEMA = {"type": "object", "properties": {"team": {"enum": TEAMS}}, "required": ["team"]}
FIND_ORDER = {
    "type": "function",
    "function": {
        "name": "find_order",
        "description": "Look up an order's status.",
        "parameters": {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]},
    },
}

client = openai.OpenAI()


def ask(messages, **options):
    reply = client.chat.completions.create(model=MODEL, messages=messages, temperature=0, max_tokens=60, **options)
    return reply.choices[0].message


def route(ticket):
    """Name the team that should handle a ticket."""
    messages = [{"role": "system", "content": "Route each ticket to a team: billing, bug or account."}]
    for example, team in ROUTED.items():
        messages.append({"role": "user", "content": example})
        messages.append({"role": "assistant", "content": json.dumps({"team": team})})
    messages.append({"role": "user", "content": ticket})
    response_format = {"type": "json_schema", "json_schema": {"name": "team", "schema": TEAM_SCHEMA}}
    reply = ask(messages, response_format=response_format)
    return json.loads(reply.content)["team"]


def find_order(number):
    return f"Order {number} is {ORDERS.get(number, 'unknown')}."


def run_tools(reply):
    """Run the calls in a reply, and give the messages that hold their results."""
    if not reply.tool_calls:
        # A server whose chat template has no tools leaves the call in the reply's text.
        text = reply.content.strip().removeprefix("<tool_call>").removesuffix("</tool_call>")
        call = json.loads(text)
        return [{"role": "user", "content": find_order(**call["arguments"])}]
    results = []
    for call in reply.tool_calls:
        found = find_order(**json.loads(call.function.arguments))
        results.append({"role": "tool", "tool_call_id": call.id, "content": found})
    return results


def answer(question):
    """Look up the order that a customer asks about, and then answer them."""
    asked = {"role": "user", "content": question}
    reply = ask([{"role": "system", "content": LOOK_UP}, asked], tools=[FIND_ORDER], tool_choice="required")
    results = run_tools(reply)
    tell = {"role": "user", "content": "Tell me the order's status in one short, plain sentence, not JSON."}
    return ask([asked, reply, *results, tell]).content
