"""deepagents: its files live in the graph's state, and its sub-agents lack their parent's middleware."""

from contextlib import nullcontext

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver

import counterfoil
from counterfoil.adapters.langgraph import Counterfoil
from tests.support.chat import results_in
from tests.support.crashes import die
from tests.support.frameworks import prompts_in, steps
from tests.support.frameworks.kills import MAIL, killed
from tests.support.frameworks.on_langgraph import Scripted, _Hooks

pytestmark = pytest.mark.sqlite

GO = {"messages": [("user", "Go.")]}
WRITE, READ = (
    ("write_file", {"file_path": "/a.md", "content": "hello"}),
    ("read_file", {"file_path": "/a.md"}),
)
RESUMES = {"no-checkpointer": (False, GO), "the-same-message": (True, GO), "no-message": (True, None)}
each_way = pytest.mark.parametrize(("saves", "again"), RESUMES.values(), ids=RESUMES)


def delegate(kind="general-purpose"):
    return [("task", {"description": "Sub.", "subagent_type": kind})]


def last_result(request):
    return results_in(request)[-1]


class Hooks:
    before_tool = screen = None

    def __init__(self, after_tool=None):
        self.after_tool = after_tool


@pytest.fixture
def invoke(location, shop, tmp_path):
    def invoked(given, main, sub=None, *, saves=False, after_tool=None, subagents=lambda foil, model: None):
        model = Scripted(ask=lambda request, _: (sub if prompts_in(request)[-1] == "Sub." else main)(request))
        saving = SqliteSaver.from_conn_string(str(tmp_path / "graph.db")) if saves else nullcontext()
        with counterfoil.open(location) as store, saving as saver:
            foil = Counterfoil(store)
            agent = create_deep_agent(
                model,
                [tool(function, description="A tool.") for function in shop.tools],
                middleware=[_Hooks(Hooks(after_tool)), foil],
                subagents=subagents(foil, model),
                checkpointer=saver,
            )
            return agent.invoke(given, {"configurable": {"thread_id": "t"}}, durability=saver and "sync")

    return invoked


@each_way
def test_a_file_in_the_state_is_there_after_a_kill(invoke, store, saves, again):
    script = steps([WRITE], [READ], last_result)
    killed(lambda: invoke(GO, script, saves=saves, after_tool=lambda _: die()))
    state = invoke(again, script, saves=saves)
    assert (state["files"]["/a.md"]["content"], "hello" in state["messages"][-1].text) == ("hello", True)
    assert {call.tool: call.effect for call in store.calls()} == {"write_file": "write", "read_file": "read"}


@each_way
def test_a_kill_inside_a_sub_agent_resumes_there(invoke, store, shop, saves, again):
    main = steps(delegate(), last_result)
    killed(lambda: invoke(GO, main, steps([MAIL], [WRITE], lambda _: die()), saves=saves))
    state = invoke(again, main, steps(None, None, "Sub done."), saves=saves)
    assert [message.type for message in state["messages"]] == ["human", "ai", "tool", "ai"]
    assert (state["messages"][-1].text, list(state["files"])) == ("Sub done.", ["/a.md"])
    assert shop.effects == ["mailed ann"]
    assert [call.session.startswith("t/") for call in store.calls(tool="mail")] == [True]


def test_other_words_after_a_kill_come_with_the_result_and_not_a_guess(invoke):
    killed(lambda: invoke(GO, steps([MAIL]), saves=True, after_tool=lambda _: die()))
    state = invoke({"messages": [("user", "Well?")]}, steps(lambda sent: str(results_in(sent))), saves=True)
    assert state["messages"][-1].text == "['mailed ann']"


@pytest.mark.filterwarnings("error:The sub-agent")
@pytest.mark.parametrize("is_guarded", [False, True])
def test_a_ready_made_sub_agent_that_is_not_guarded_gets_a_warning(invoke, is_guarded):
    def subagents(foil, model):
        runnable = create_agent(model, middleware=[foil] if is_guarded else [])
        return [{"name": "own", "description": "Ready-made.", "runnable": runnable}]

    with nullcontext() if is_guarded else pytest.warns(UserWarning, match="'own' is not guarded"):
        state = invoke(GO, steps(delegate("own"), last_result), steps("Sub done."), subagents=subagents)
    assert state["messages"][-1].text == "Sub done."
