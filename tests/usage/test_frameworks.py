"""A framework's session has its model and all its counts, and so a price."""

import pytest

import tests.support.frameworks  # noqa: F401 (which turns their telemetry off)

MODEL = "claude-sonnet-4-5"


def on_openai_agents(session):
    from agents import Agent, RunConfig, Usage
    from agents.testing import ScriptedModel, assistant_message
    from openai.types.responses.response_usage import InputTokensDetails

    from counterfoil.adapters.openai_agents import Counterfoil

    details = InputTokensDetails(cached_tokens=2_000, cache_write_tokens=300)
    usage = Usage(requests=1, input_tokens=2_400, input_tokens_details=details, output_tokens=40)
    model = ScriptedModel([{"output": [assistant_message("Done.")], "usage": usage}])
    model.model = MODEL  # as the SDK's own models have it
    Counterfoil(session).run_sync(
        Agent(name="A", model=model), "Hi.", run_config=RunConfig(tracing_disabled=True)
    )


def on_langgraph(session):
    from langchain.agents import create_agent
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    from counterfoil.adapters.langgraph import Counterfoil

    class Model(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    details = {"cache_read": 2_000, "cache_creation": 300}
    usage = {
        "input_tokens": 2_400,
        "output_tokens": 40,
        "total_tokens": 2_440,
        "input_token_details": details,
    }
    reply = AIMessage("Done.", usage_metadata=usage, response_metadata={"model_name": MODEL})
    agent = create_agent(Model(messages=iter([reply])), middleware=[Counterfoil(session)])
    agent.invoke({"messages": [{"role": "user", "content": "Hi."}]})


def on_pydantic_ai(session):
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.usage import RequestUsage

    from counterfoil.adapters.pydantic_ai import Counterfoil

    usage = RequestUsage(
        input_tokens=2_400, cache_read_tokens=2_000, cache_write_tokens=300, output_tokens=40
    )
    model = FunctionModel(lambda *_: ModelResponse([TextPart("Done.")], usage=usage), model_name=MODEL)
    Agent(model, capabilities=[Counterfoil(session)]).run_sync("Hi.")


@pytest.mark.parametrize("run", [on_openai_agents, on_langgraph, on_pydantic_ai])
def test_a_frameworks_reply_is_priced(session, run):
    run(session)
    (row,) = session.usage().rows
    tokens = (row.input_tokens, row.cache_read_tokens, row.cache_write_tokens, row.output_tokens)
    assert (row.key, *tokens) == (MODEL, 100, 2_000, 300, 40)
    assert row.dollars == pytest.approx((100 * 3 + 2_000 * 0.3 + 300 * 3.75 + 40 * 15) / 1e6)
