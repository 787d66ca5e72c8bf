"""Each framework with its real client, against a provider on loopback whose replies go wrong."""

import asyncio
import json
from contextlib import suppress
from functools import partial

import pytest

import tests.support.frameworks  # noqa: F401  (turns the frameworks' telemetry off)
from counterfoil import Policy
from tests.support import chat
from tests.support.dialects import results_in
from tests.support.providers import Provider, Stream, Whole, check_alternation
from tests.support.replies import (
    chunk,
    completion,
    function_call,
    output_text,
    response,
    streamed_call,
    tool_use,
)

pytestmark = pytest.mark.sqlite

CHAT = "openai-chat"
WRITTEN = json.dumps({"where": "id = 7"})


async def on_openai_agents(session, url, tool, stream, format, max_tokens=None):
    from agents import (
        Agent,
        ModelSettings,
        OpenAIChatCompletionsModel,
        OpenAIResponsesModel,
        ProgrammaticToolCallingTool,
        function_tool,
    )
    from openai import AsyncOpenAI

    from counterfoil.adapters.openai_agents import Counterfoil

    async with AsyncOpenAI(base_url=f"{url}/v1", api_key="dummy") as client:
        model = (OpenAIChatCompletionsModel if format == CHAT else OpenAIResponsesModel)("m", client)
        callers = {} if format == CHAT else {"allowed_callers": ["direct", "programmatic"]}
        tools = [
            function_tool(tool, strict_mode=False, **callers),
            *([ProgrammaticToolCallingTool()] if callers else []),
        ]
        agent = Agent(
            name="agent", model=model, tools=tools, model_settings=ModelSettings(max_tokens=max_tokens)
        )
        if not stream:
            await Counterfoil(session).run(agent, "Go.")
            return
        async for _ in Counterfoil(session).run_streamed(agent, "Go.").stream_events():
            pass


async def on_langgraph(session, url, tool, stream, format):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    from counterfoil.adapters.langgraph import Counterfoil

    model = ChatOpenAI(
        model="m", base_url=f"{url}/v1", api_key="dummy", streaming=stream, use_responses_api=format != CHAT
    )
    create_agent(model, [tool], middleware=[Counterfoil(session)]).invoke({"messages": [chat.user("Go.")]})


async def on_langgraph_by_hand(session, url, tool, stream, format):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import tools_condition
    from openai import DefaultAsyncHttpxClient

    from counterfoil.adapters.langgraph import Counterfoil

    async def think(state):
        return {"messages": [await bound.ainvoke(state["messages"])]}

    async with DefaultAsyncHttpxClient() as client:
        model = ChatOpenAI(
            model="m", base_url=f"{url}/v1", api_key="dummy", streaming=stream, http_async_client=client
        )
        adapter, graph = Counterfoil(session), StateGraph(MessagesState)
        bound = adapter.bind_tools(model, [tool])
        graph.add_node(think).add_node("tools", adapter.tool_node([tool]))
        graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge(
            "tools", "think"
        )
        await graph.compile().ainvoke({"messages": [chat.user("Go.")]})


async def on_pydantic_ai(session, url, tool, stream, format):
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI
    from pydantic_ai import Agent
    from pydantic_ai.exceptions import IncompleteToolCall
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    from counterfoil.adapters.pydantic_ai import Counterfoil

    async def watch(_, events):
        async for _ in events:
            pass

    if format == "anthropic":
        client = AsyncAnthropic(base_url=url, api_key="dummy")
        model = AnthropicModel("m", provider=AnthropicProvider(anthropic_client=client))
    else:
        client = AsyncOpenAI(base_url=f"{url}/v1", api_key="dummy")
        kind = OpenAIChatModel if format == CHAT else OpenAIResponsesModel
        model = kind("m", provider=OpenAIProvider(openai_client=client))
    async with client:
        agent = Agent(model, tools=[tool], capabilities=[Counterfoil(session)])
        run = partial(agent.run, "Go.", event_stream_handler=watch if stream else None)
        try:
            await run()
        except IncompleteToolCall:  # the framework's own answer to half a call. The session must go on.
            await run()


def framework_of(run):
    return run.__name__[3:] if callable(run) else None


@pytest.fixture(params=[on_openai_agents, on_langgraph, on_pydantic_ai], ids=framework_of)
def framework(request):
    return request.param


@pytest.fixture
def converse(framework, store):
    """Runs an agent whose model gives this reply and then its last word. Gives the calls and last request."""
    replies, sessions = [], iter(range(10**6))

    def converse(first, policy=None, before=(), format=CHAT, result="Deleted.", may_fail=False, **options):
        ran, stream = [], isinstance(first, Stream)

        def delete_rows(table: str = "all", where: str = "true") -> str:
            """Delete rows."""
            ran.append((table, where))
            return result

        if format == CHAT:
            last = Stream([chunk(chat.says("Done.")), chunk({}, "stop")]) if stream else chat.says("Done.")
        else:  # a stream that says nothing ends the run in some error
            last = Stream([]) if stream else Whole(whole_response(output_text("Done.", id="msg")))
        replies[:] = [last, first]
        session = store.session(str(next(sessions)), policy=policy)
        session.add(*before)
        with suppress(*[Exception] * may_fail):
            asyncio.run(framework(session, provider.url, delete_rows, stream, format, **options))
        assert first not in replies
        return ran, provider.requests[-1]

    with Provider(lambda *_: replies.pop() if len(replies) > 1 else replies[0]) as provider:
        yield converse


def whole_response(*output):
    return response("completed", *output, created_at=0)


@pytest.mark.parametrize(
    "framework", [on_openai_agents, on_langgraph, on_langgraph_by_hand, on_pydantic_ai], ids=framework_of
)
@pytest.mark.parametrize("stop", ["length", None])
def test_wherever_a_stream_is_cut_no_framework_runs_a_call_with_less_than_its_arguments(converse, stop):
    for length in range(len(WRITTEN)):
        ran, request = converse(streamed_call(CHAT, "delete_rows", WRITTEN[:length], stop))
        assert ran == []
        assert all("Not run" in told or "Invalid JSON" in told for told in chat.results_in(request))

    assert converse(streamed_call(CHAT, "delete_rows", WRITTEN, "tool_calls"))[0] == [("all", "id = 7")]


@pytest.mark.parametrize(
    ("framework", "format", "finished", "limit"),
    [
        (on_openai_agents, "openai-responses", "completed", "max_output_tokens"),
        (on_langgraph, "openai-responses", "completed", "max_output_tokens"),
        (on_pydantic_ai, "openai-responses", "completed", "max_output_tokens"),
        (on_pydantic_ai, "anthropic", "tool_use", "max_tokens"),
    ],
    ids=framework_of,
)
def test_nor_wherever_a_stream_of_another_api_is_cut(converse, format, finished, limit):
    def ran(written, stop):
        return converse(streamed_call(format, "delete_rows", written, stop), format=format, may_fail=True)[0]

    assert ran(WRITTEN, finished) == [("all", "id = 7")]
    assert [
        (end, stop) for end in range(len(WRITTEN)) for stop in (limit, None) if ran(WRITTEN[:end], stop)
    ] == []


@pytest.mark.parametrize(("written", "where"), [(WRITTEN, "id = 7"), ("{}", "true")])
def test_a_whole_call_runs_though_its_server_never_gives_a_reason(converse, written, where):
    in_one_piece = Whole(completion(None, chat.asks(("a", "delete_rows", written))))
    for reply in (in_one_piece, streamed_call(CHAT, "delete_rows", written, None)):
        assert converse(reply)[0] == [("all", where)]


@pytest.mark.parametrize("stop", ["tool_calls", "eos"])
def test_half_a_call_does_not_run_whatever_reason_its_server_gives(converse, stop):
    assert converse(streamed_call(CHAT, "delete_rows", '{"where": "id', stop))[0] == []


@pytest.mark.parametrize("framework", [on_openai_agents], ids=framework_of)
@pytest.mark.parametrize(
    ("written", "spent", "runs"), [("", 20, 1), (WRITTEN, 50, 0), (WRITTEN, 90, 1), ("", 90, 0)]
)
def test_where_the_reason_is_dropped_the_tokens_spent_say_whether_the_limit_was_hit(
    converse, written, spent, runs
):
    usage = {"prompt_tokens": 9, "completion_tokens": spent, "total_tokens": spent + 9}
    reply = Whole(completion("tool_calls", chat.asks(("a", "delete_rows", written)), usage=usage))

    assert len(converse(reply, max_tokens=50)[0]) == runs


@pytest.mark.parametrize("framework", [on_openai_agents, on_pydantic_ai], ids=framework_of)
def test_a_completed_response_may_leave_every_argument_to_its_default(converse):
    reply = Whole(whole_response(function_call("a", "delete_rows", "") | {"id": "fc"}))

    assert converse(reply, format="openai-responses")[0] == [("all", "true")]


def test_a_scripted_model_of_pydantic_ais_may_give_no_arguments(store):
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from counterfoil.adapters.pydantic_ai import Counterfoil

    def look(path: str = ".") -> str:
        return f"Saw {path}"

    def script(history, _):
        said = TextPart(history[-1].parts[0].content) if len(history) > 1 else ToolCallPart("look")
        return ModelResponse([said])

    agent = Agent(FunctionModel(script), tools=[look], capabilities=[Counterfoil(store.session("test"))])

    assert asyncio.run(agent.run("Go.")).output == "Saw ."


@pytest.mark.parametrize("framework", [on_openai_agents], ids=framework_of)
def test_code_gets_its_data_and_not_a_stub(converse):
    program = {"type": "program", "id": "p", "call_id": "prog", "code": "x", "fingerprint": "f"}
    caller = {"type": "program", "caller_id": "prog"}
    call = function_call("a", "delete_rows", WRITTEN, caller=caller) | {"id": "fc"}
    rows = json.dumps(list(range(9_000)))
    _, request = converse(Whole(whole_response(program, call)), format="openai-responses", result=rows)

    assert results_in(request) == [rows]


def test_so_does_code_whose_caller_pydantic_ai_keeps_among_the_details(store):
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from counterfoil.adapters.pydantic_ai import Counterfoil

    def rows() -> str:
        return "row\n" * 9_000

    def script(history, _):
        details = {"anthropic_caller": {"type": "code_execution_20260120", "tool_id": "srv"}}
        asks = ToolCallPart("rows", provider_details=details)
        return ModelResponse([TextPart(history[-1].parts[0].content) if len(history) > 1 else asks])

    agent = Agent(FunctionModel(script), tools=[rows], capabilities=[Counterfoil(store.session("test"))])

    assert asyncio.run(agent.run("Go.")).output == rows()


def test_the_providers_usage_and_model_are_recorded(framework, store):
    usage = {"prompt_tokens": 900, "completion_tokens": 7, "total_tokens": 907}
    usage["prompt_tokens_details"] = {"cached_tokens": 800}

    def look() -> str:
        """Look."""

    with Provider(lambda *_: Whole(completion("stop", chat.says("Done."), usage=usage))) as provider:
        for _ in range(2):  # a replay is not billed
            asyncio.run(framework(store.session("test"), provider.url, look, False, CHAT))

    total, (given,) = store.usage().total, store.session("test").events(kinds=["agent"])
    assert (total.requests, total.input_tokens, total.cache_read_tokens, total.output_tokens) == (
        1,
        100,
        800,
        7,
    )
    assert given.data["model"] == "m"


def test_so_does_code_whose_call_langchain_keeps_among_the_blocks(store):
    from langchain.agents import create_agent
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    from counterfoil.adapters.langgraph import Counterfoil

    class Model(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    def rows() -> str:
        """List the rows."""
        return "row\n" * 9_000

    block = tool_use("a", "rows", {}, caller={"type": "code_execution_20260120", "tool_id": "srv"})
    asks = AIMessage([block], tool_calls=[{"id": "a", "name": "rows", "args": {}}])
    model, adapter = Model(messages=iter([asks, "Done."])), Counterfoil(store.session("test"))
    state = create_agent(model, [rows], middleware=[adapter]).invoke({"messages": [chat.user("Go.")]})

    assert state["messages"][2].content == rows()


@pytest.mark.parametrize("stop", ["length", "content_filter"])
def test_the_model_is_told_that_its_call_was_cut_off(converse, stop):
    ran, request = converse(Whole(completion(stop, chat.asks(("a", "delete_rows", "")))))

    assert ran == []
    assert "Not run: your reply was cut off" in request[-1]["content"]


def test_a_call_that_a_reply_holds_twice_runs_once_and_is_sent_back_once(converse):
    ran, request = converse(chat.asks(*[("a", "delete_rows", WRITTEN)] * 2))

    assert (len(ran), chat.results_in(request)) == (1, ["Deleted."])


def test_a_name_that_providers_refuse_is_not_sent_back(converse, request):
    if "openai_agents" in request.node.name:
        with pytest.raises(Exception, match="not found"):  # the SDK ends its run, and the reply is dropped
            converse(chat.asks(("a", "multi_tool_use.parallel", {})))
        return
    _, sent = converse(chat.asks(("a", "multi_tool_use.parallel", {})))

    assert sent[1]["tool_calls"][0]["function"]["name"] == "multi_tool_use_parallel"


def test_a_policy_makes_a_frameworks_requests_alternate(converse):
    earlier = [chat.user("Hello."), chat.asks(("z", "delete_rows", {})), chat.result("z", "Deleted.")]
    _, request = converse(chat.asks(("a", "delete_rows", WRITTEN)), Policy(alternate_roles=True), earlier)

    check_alternation(request)
    assert chat.results_in(request) == ["Deleted."] * 2
