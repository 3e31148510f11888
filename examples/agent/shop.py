"""A returns desk on the openai SDK: it sorts a message, uses its tools, and answers. It knows nothing of forge-lcdl."""

import json

import openai

MODEL = "gpt-4.1-mini"
ORDERS = {1041: {"item": "kettle", "price": 18.0, "days_ago": 3}, 2077: {"item": "lamp", "price": 42.0, "days_ago": 95}}
RULES = (
    "You work at a shop's returns desk. Ask for the order number if you lack it, and look the order up. "
    "Refund it only if it was bought at most 30 days ago. Answer in one or two sentences."
)
NUMBER = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}
TOOLS = [
    {"type": "function", "function": {"name": "find_order", "description": "Look up an order.", "parameters": NUMBER}},
    {"type": "function", "function": {"name": "refund", "description": "Refund an order.", "parameters": NUMBER}},
]
MOST_STEPS = 5


class Desk:
    def __init__(self):
        self.refunded = []
        self.messages = [{"role": "system", "content": RULES}]
        self.client = openai.OpenAI()

    def answer(self, text):
        if not self.is_about_an_order(text):
            return "This desk handles returns only."
        self.messages.append({"role": "user", "content": text})
        for _ in range(MOST_STEPS):
            reply = self.next_step()
            self.messages.append(reply.model_dump(exclude_none=True))
            if not reply.tool_calls:
                return reply.content
            for call in reply.tool_calls:
                result = self.run_tool(call.function.name, json.loads(call.function.arguments).get("number"))
                self.messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
        return "A colleague will get back to you."

    def is_about_an_order(self, text):
        question = f"Is this about an order, a return or a refund? Say yes or no.\n\n{text}"
        reply = self.client.chat.completions.create(model=MODEL, messages=[{"role": "user", "content": question}])
        return "yes" in reply.choices[0].message.content.lower()

    def next_step(self):
        return self.client.chat.completions.create(model=MODEL, messages=self.messages, tools=TOOLS).choices[0].message

    def run_tool(self, name, number):
        if number not in ORDERS:
            return {"error": "There is no such order."}
        if name == "refund":
            self.refunded.append(number)
            return {"refunded": ORDERS[number]["price"]}
        return ORDERS[number]
