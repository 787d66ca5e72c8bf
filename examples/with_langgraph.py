"""A LangGraph graph that is built by hand. Kill it anywhere and run it again: the refund is made once."""

from langchain.chat_models import init_chat_model
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

import counterfoil
from counterfoil.adapters.langgraph import Counterfoil


def refund(order: int) -> str:
    """Refund an order."""
    print(f"Refunding order {order}")
    return "refunded"


with counterfoil.open() as store:
    foil = Counterfoil(store.session("refund-7-langgraph"))
    model = foil.bind_tools(init_chat_model("openai:gpt-5"), [refund])

    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", foil.tool_node([refund]))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    print(graph.compile().invoke({"messages": [("user", "Refund order 7.")]})["messages"][-1].text)
