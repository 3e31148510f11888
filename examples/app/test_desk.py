"""`pytest examples/app` replays a real model's replies with no key. Add `--live` to record your own."""

import desk
import pytest

# A model wrote and labelled these cases, and the prompts were tuned on them.
# They show how to test an app, and are too few to judge a model.
TICKETS = {
    "double-charge": ("I was charged twice for March.", "billing"),
    "invoice": ("Please send me last month's invoice.", "billing"),
    "crash": ("The app crashes when I open the camera.", "bug"),
    "export": ("The export button does nothing.", "bug"),
    "password": ("I forgot my password.", "account"),
    "email": ("How do I change my sign-in email?", "account"),
}
QUESTIONS = {
    "where": ("Where is order 1041?", 1041, "shipped"),
    "coming": ("Is order 1042 still coming?", 1042, "cancelled"),
    "two-numbers": ("I have waited 9 days for order 2077. Any news?", 2077, "delayed"),
    "hash": ("What is the status of #3150?", 3150, "delivered"),
}


@pytest.mark.lcdl_eval(min_pass_rate=0.8, recording="route.replies.jsonl", raises=ValueError)
@pytest.mark.parametrize(("ticket", "team"), TICKETS.values(), ids=TICKETS)
def test_route(ticket, team):
    assert desk.route(ticket) == team


@pytest.mark.lcdl_eval(min_pass_rate=0.75, recording="answer.replies.jsonl", raises=ValueError)
@pytest.mark.parametrize(("question", "number", "status"), QUESTIONS.values(), ids=QUESTIONS)
def test_answer(lcdl_case, question, number, status):
    text = desk.answer(question)
    looked_up = lcdl_case.calls[-1].messages[-2]["content"]
    assert looked_up == f"Order {number} is {status}."
    assert status in text.lower()


# The recorded server writes its calls as text, so `tool_calls` is empty above. A fake plays a server that has tools.
@pytest.mark.lcdl_eval
def test_a_tool_call_is_run(lcdl_fake_chat, lcdl_case):
    lcdl_fake_chat.reply({"$calls": [{"name": "find_order", "arguments": {"number": 1041}}]})
    lcdl_fake_chat.reply("It has shipped.")
    desk.answer("Where is order 1041?")
    (call,) = lcdl_case.tool_calls
    assert call.name == "find_order"
    assert call.arguments == {"number": 1041}
    assert {"role": "tool", "tool_call_id": call.id, "content": "Order 1041 is shipped."} in lcdl_case.calls[
        -1
    ].messages
