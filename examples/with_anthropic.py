"""A loop on the plain Anthropic SDK. Kill it anywhere and run it again: the refund is made once."""

from anthropic import Anthropic

import counterfoil

SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
REFUND = {"name": "refund", "description": "Refund an order.", "input_schema": SCHEMA}


def refund(order: int) -> str:
    print(f"Refunding order {order}")
    return "refunded"


with Anthropic() as client, counterfoil.open() as store:
    session = store.session("refund-7-anthropic", format="anthropic")
    session.add({"role": "user", "content": "Refund order 7."}, key="task")
    while not session.done:
        session.run_pending({"refund": refund})
        tools = [REFUND, *session.tools()]
        reply = client.messages.create(
            model="claude-haiku-4-5", max_tokens=1024, messages=session.view(), tools=tools
        )
        session.add(reply)
    print(session.view()[-1]["content"][-1]["text"])
