"""An agent on the OpenAI Agents SDK. Kill it anywhere and run it again: the refund is made once."""

from agents import Agent, function_tool

import counterfoil
from counterfoil.adapters.openai_agents import Counterfoil


@function_tool
def refund(order: int) -> str:
    """Refund an order."""
    print(f"Refunding order {order}")
    return "refunded"


agent = Agent(name="Support", model="gpt-5", tools=[refund])

with counterfoil.open() as store:
    runner = Counterfoil(store.session("refund-7-openai-agents"))
    print(runner.run_sync(agent, "Refund order 7.").final_output)
