"""An agent talks with a simulated customer. `pytest examples/agent --live` records it, and later runs replay it."""

import pytest
import shop

CUSTOMER = (
    "You are a shop's customer, and want a refund for your {item}. Give its order number, {order}, only when asked. "
    "Write one short message at a time. Once you have a final answer, write only DONE."
)


@pytest.mark.lcdl_eval(dataset="returns.csv", recording="returns.replies.jsonl")
def test_refund(order: int, item, gets_refund: bool, lcdl_case):
    desk = shop.Desk()
    customer = lcdl_case.chat("gpt-4.1")
    heard = [{"role": "system", "content": CUSTOMER.format(item=item, order=order)}]
    answer = "Hello. How can I help?"
    for _ in range(4):
        heard.append({"role": "user", "content": answer})
        said = customer(heard).body
        if "DONE" in said:
            break
        heard.append({"role": "assistant", "content": said})
        answer = desk.answer(said)

    assert "find_order" in [call.name for call in lcdl_case.tool_calls]
    assert desk.refunded == ([order] if gets_refund else [])
