"""A LangChain agent. Kill it anywhere and run it again: the refund is made once."""

from langchain.agents import create_agent

import counterfoil
from counterfoil.adapters.langgraph import Counterfoil


def refund(order: int) -> str:
    """Refund an order."""
    print(f"Refunding order {order}")
    return "refunded"


with counterfoil.open() as store:
    foil = Counterfoil(store.session("refund-7-langchain"))
    agent = create_agent("openai:gpt-5", [refund], middleware=[foil])
    print(agent.invoke({"messages": [("user", "Refund order 7.")]})["messages"][-1].text)
