"""A loop on the plain OpenAI SDK. Kill it anywhere and run it again: the refund is made once."""

from openai import OpenAI

import counterfoil

SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
REFUND = {
    "type": "function",
    "function": {"name": "refund", "description": "Refund an order.", "parameters": SCHEMA},
}


def refund(order: int) -> str:
    print(f"Refunding order {order}")
    return "refunded"


with OpenAI() as client, counterfoil.open() as store:
    session = store.session("refund-7-openai")
    session.add({"role": "user", "content": "Refund order 7."}, key="task")
    while not session.done:
        session.run_pending({"refund": refund})
        tools = [REFUND, *session.tools()]
        session.add(client.chat.completions.create(model="gpt-5", messages=session.view(), tools=tools))
    print(session.view()[-1]["content"])
