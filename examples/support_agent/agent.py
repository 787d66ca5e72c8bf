"""The agent, its tools, and one run of it. Nothing here knows of the web."""

import os
from collections.abc import AsyncIterable, Callable

import httpx2
from pydantic_ai import Agent, AgentStreamEvent, PartDeltaEvent, PartStartEvent, RunContext
from pydantic_ai.messages import TextPart, TextPartDelta

import counterfoil
from counterfoil import CounterfoilError, Policy, ToolPolicy, aio
from counterfoil.adapters.pydantic_ai import Counterfoil

POLICY = Policy(
    tools={"look_up_order": ToolPolicy(effect="read"), "refund": ToolPolicy(approval=True)},
    unknown_advice="Do not try again. Tell the customer that our staff will check whether it went through.",
)

ORDERS = {7: "A kettle, 49.00 EUR, delivered.", 8: "Two mugs, 18.00 EUR, on its way."}

agent = Agent(
    os.environ.get("SUPPORT_MODEL", "openai-chat:gpt-5"),
    name="support",
    deps_type=str,  # the customer, which comes from the login and never from the model
    instructions="You help a shop's customers with their orders. Look an order up before you refund it.",
)


@agent.tool_plain
def look_up_order(order: int) -> str:
    """What was ordered, and where it is."""
    return ORDERS.get(order, "There is no such order.")


@agent.tool
async def refund(context: RunContext[str], order: int, reason: str) -> str:
    """Refund an order in full. Our staff approve each refund."""
    payment = {"customer": context.deps, "order": order, "reason": reason}
    if url := os.environ.get("SUPPORT_PAYMENTS_URL"):
        async with httpx2.AsyncClient(timeout=120) as client:
            # With the call's key, staff can look up a refund whose outcome is unknown.
            headers = {"Idempotency-Key": counterfoil.current_call().key}
            (await client.post(url, json=payment, headers=headers)).raise_for_status()
    else:
        print("Refunding", payment)
    return f"Order {order} is refunded."


async def answer(
    session: aio.Session,
    message: str | None = None,
    *,
    key: str | None = None,
    on_text: Callable[[str], None] = lambda text: None,
) -> str:
    """Answer a message or, with none, go on from where the chat stopped.

    The session holds the history, so any worker can do this. A message that comes again under its `key`
    gets the same answer. `counterfoil.Suspend` means that a refund waits for approval.
    """

    async def stream(_: RunContext[str], events: AsyncIterable[AgentStreamEvent]) -> None:
        async for event in events:
            match event:
                case PartStartEvent(part=TextPart(content=text)) | PartDeltaEvent(delta=TextPartDelta(text)):
                    on_text(text)

    customer = (await session.labels)["customer"]
    while True:
        try:
            foil = Counterfoil(session, key=key)
            run = await agent.run(message, deps=customer, capabilities=[foil], event_stream_handler=stream)
            return run.output
        except CounterfoilError as error:
            if error.code != "conflict":  # another worker got ahead in this chat, so catch up with it
                raise
