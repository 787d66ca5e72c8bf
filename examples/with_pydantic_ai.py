"""A Pydantic AI agent. Kill it anywhere and run it again: the refund is made once."""

from pydantic_ai import Agent

import counterfoil
from counterfoil.adapters.pydantic_ai import Counterfoil

agent = Agent("openai-chat:gpt-5")


@agent.tool_plain
def refund(order: int) -> str:
    """Refund an order."""
    print(f"Refunding order {order}")
    return "refunded"


with counterfoil.open() as store:
    foil = Counterfoil(store.session("refund-7-pydantic-ai"))
    print(agent.run_sync("Refund order 7.", capabilities=[foil]).output)
