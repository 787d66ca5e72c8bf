"""A call's span in the trace that each framework's own instrumentation makes."""

import pytest

import counterfoil
from counterfoil import telemetry
from tests.support.crashes import in_child
from tests.support.frameworks import steps, warm


def trace_pydantic_ai(tracers):
    from pydantic_ai import Agent, InstrumentationSettings

    Agent.instrument_all(InstrumentationSettings(tracer_provider=tracers))


def trace_langgraph(tracers):
    from opentelemetry.instrumentation.genai.langchain import LangChainInstrumentor

    LangChainInstrumentor().instrument(tracer_provider=tracers, skip_dep_check=True)


def trace_openai_agents(tracers):
    from agents import set_trace_processors, set_tracing_disabled
    from opentelemetry.instrumentation.genai.openai_agents import OpenAIAgentsInstrumentor

    set_trace_processors([])  # its own would send to OpenAI
    OpenAIAgentsInstrumentor().instrument(tracer_provider=tracers, skip_dep_check=True)
    set_tracing_disabled(False)


TRACING = {
    "pydantic-ai": trace_pydantic_ai,
    "langgraph": trace_langgraph,
    "openai-agents": trace_openai_agents,
}


class Stopped(BaseException):
    pass


@pytest.mark.parametrize("framework", TRACING)
def test_a_call_nests_in_the_frameworks_trace_and_a_resumed_run_replays_it(framework, location, receiver):
    kind = warm(framework)

    def stop(_):
        raise Stopped

    def run_twice():  # in a process of its own, since instrumentation patches a framework for good
        def refund(order: int) -> str:
            tracers.get_tracer("shop").start_span(f"POST {order}").end()
            return "refunded"

        with receiver.providers() as (tracers, meters):
            TRACING[framework](tracers)
            telemetry.instrument(tracers, meters)
            refunds = [[("refund", {"order": order})] for order in (7, 8)]
            with counterfoil.open(location) as store, pytest.raises(Stopped):
                kind(script=steps(*refunds, stop), tools=[refund], session=store.session("run")).run()
            with counterfoil.open(location) as store:
                agent = kind(script=steps(*refunds, "Done."), tools=[refund], session=store.session("run"))
                assert agent.run() == "Done."

    assert in_child(run_twice) == 0

    spans = {span.id: span for span in receiver.spans()}

    def above(span):
        return [spans[span.parent], *above(spans[span.parent])] if span.parent else []

    calls = receiver.spans("counterfoil")
    assert [(call["ran"], call["replayed"]) for call in calls] == [(True, False)] * 2 + [(False, True)] * 2
    assert [call["key"] for call in calls[:2]] == [call["key"] for call in calls[2:]]
    for call in calls:
        assert "invoke_agent" in [span.attributes.get("gen_ai.operation.name") for span in above(call)]
    for call, post in zip(calls[:2], receiver.spans("shop"), strict=True):
        if framework == "langgraph":  # its instrumentation puts the tool in a span of its own, beside ours
            assert spans[post.parent].parent == call.parent
        else:
            assert post.parent == call.id
    assert receiver.metric("counterfoil.calls", status="completed", ran=True) == 2
