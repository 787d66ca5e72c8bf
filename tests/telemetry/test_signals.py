"""What a real OTLP exporter sends of the library's calls."""

import asyncio
import subprocess
import sys
import weakref

import pytest
from opentelemetry.sdk.trace import SpanProcessor

import counterfoil
from counterfoil import Policy, Suspend, ToolPolicy, aio, observer, telemetry
from tests.support import chat
from tests.support.crashes import die, in_child
from tests.support.unknown import cut_off

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@pytest.fixture(autouse=True)
def _no_stores_of_other_tests(monkeypatch):
    monkeypatch.setattr(observer, "ledgers", weakref.WeakValueDictionary())


@pytest.fixture
def providers(receiver):
    with receiver.providers() as providers:
        telemetry.instrument(*providers)
        yield providers
        telemetry.uninstrument()


@pytest.fixture
def tracer(providers):
    return providers[0].get_tracer("application")


@pytest.fixture
def metric(receiver, providers):
    def now(name, **call):
        assert providers[1].force_flush(60_000)
        return receiver.metric(name, **call)

    return now


def endings(receiver):
    return [(span["status"], span["ran"], span["replayed"], span["held"]) for span in receiver.spans()]


@pytest.mark.parametrize("way", ["sync", "async", "in a thread"])
def test_a_calls_span_nests_in_its_callers_and_holds_its_tools(session, receiver, tracer, way):
    def refund(order):
        tracer.start_span("POST /refunds").end()

    async def async_refund(order):
        refund(order)

    with tracer.start_as_current_span("turn"):
        if way == "sync":
            result = session.call("refund", refund, {"order": 7}, id="call_1")
        else:
            tool = async_refund if way == "async" else refund
            result = asyncio.run(aio.Session(session).call("refund", tool, {"order": 7}, id="call_1"))
        tracer.start_span("next").end()

    post, call, after, turn = receiver.spans()
    assert (post.parent, call.parent, after.parent) == (call.id, turn.id, turn.id)
    assert (call.name, call.scope, call.is_error) == ("execute_tool refund", "counterfoil", False)
    assert call.attributes == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.conversation.id": "test",
        "gen_ai.tool.name": "refund",
        "gen_ai.tool.call.id": "call_1",
        "counterfoil.tool.effect": "write",
        "counterfoil.call.key": result.key,
        "counterfoil.call.attempt": 1,
        "counterfoil.call.status": "completed",
        "counterfoil.call.ran": True,
        "counterfoil.call.replayed": False,
        "counterfoil.call.held": False,
    }


def test_an_effect_that_is_asked_for_again_counts_once(session, receiver, metric):
    for _ in range(3):
        session.call("refund", dict, {"order": 7}, key="order-7")

    assert endings(receiver) == [("completed", True, False, False), *[("completed", False, True, False)] * 2]
    assert len({span["key"] for span in receiver.spans()}) == 1
    assert metric("counterfoil.calls") == 3
    assert metric("counterfoil.calls", status="completed", ran=True) == 1
    assert metric("gen_ai.execute_tool.duration") == 1


@pytest.mark.sqlite
@pytest.mark.postgresql
def test_a_call_whose_process_was_killed_shows_until_it_is_settled(location, store, receiver, metric):
    def killed():
        telemetry.uninstrument()
        counterfoil.open(location).session("run").call("refund", lambda order: die(), {"order": 7})

    assert metric("counterfoil.calls.unknown") == 0
    assert in_child(killed) != 0
    with counterfoil.open(location):  # the same store, which must not count twice
        assert metric("counterfoil.calls.unknown") == 1

    held = store.session("run").call("refund", dict, {"order": 7})
    store.resolve(held.key, happened=True)

    refused, settled = receiver.spans()
    assert endings(receiver)[0] == ("unknown", False, False, True)
    assert refused.is_error and refused.attributes["error.type"] == "held_back"
    assert (settled.name, settled["key"], settled["status"]) == ("resolve refund", held.key, "completed")
    assert metric("counterfoil.calls.unknown") == 0
    assert metric("counterfoil.calls.settled", status="completed", settled_by="owner") == 1


def test_an_approval_shows_while_it_waits_and_its_call_keeps_one_key(store, receiver, metric):
    session = store.session("run", policy=Policy(tools={"refund": ToolPolicy(approval=True)}))
    keys = [session.call("refund", dict, {"order": order}, id=f"c{order}").key for order in (7, 8)]
    assert metric("counterfoil.approvals.waiting") == 2

    for order, key in zip((7, 8), keys, strict=True):
        store.approve(key, granted=order == 7, by="SECRET", note="SECRET")
        session.call("refund", dict, {"order": order}, id=f"c{order}")

    asked, approved, ran = (
        ("execute_tool refund", "awaiting_approval"),
        "approve refund",
        "execute_tool refund",
    )
    assert [
        [(span.name, span["status"]) for span in receiver.spans() if span["key"] == key] for key in keys
    ] == [
        [asked, (approved, "approved"), (ran, "completed")],
        [asked, (approved, "denied"), (ran, "denied")],
    ]
    assert not any(span.is_error for span in receiver.spans())
    assert (metric("counterfoil.approvals.waiting"), metric("counterfoil.approvals.decided")) == (0, 2)
    assert metric("counterfoil.calls", ran=True) == 1
    assert b"SECRET" not in receiver.everything()


def test_each_way_for_a_tool_to_end_has_its_status(session, receiver, providers):
    def pause():
        raise Suspend

    session.call("divide", lambda: 1 / 0)
    cut_off(session)
    with session.begin("look", effect="read"):
        pass
    with pytest.raises(Suspend):
        session.call("ask", pause, id="a")
    session.deny("a")
    session.call("ask", pause, id="a")
    with session.begin("withdrawn") as attempt:
        attempt.withdraw()

    assert [
        (s["status"], s["ran"], s.is_error, s.attributes.get("error.type")) for s in receiver.spans()
    ] == [
        ("failed", True, True, "ZeroDivisionError"),
        ("unknown", True, True, "OutcomeUnknown"),
        ("interrupted", True, True, "interrupted"),
        ("suspended", True, False, None),
        ("denied", False, False, None),
        ("not_run", False, False, None),
    ]


def test_a_late_result_follows_the_span_that_said_unknown(session, receiver, metric):
    with session.begin("refund") as attempt:
        attempt.interrupt("it timed out")
        attempt.complete("done")

    unknown, late = receiver.spans()
    assert (unknown["status"], late["status"], late["late"]) == ("unknown", "completed", True)
    assert (late.parent, late["key"]) == (unknown.id, unknown["key"])
    assert metric("counterfoil.calls", status="completed", ran=True) == 1
    assert metric("gen_ai.execute_tool.duration") == 1


def test_tools_that_a_model_makes_up_share_one_series(session, receiver, metric):
    session.add(chat.user("Go."), chat.asks(("a", "refnud", {}), ("b", "rfeund", {})))
    session.run_pending({"refund": dict})

    assert metric("counterfoil.calls") == 2
    assert [has["gen_ai.tool.name"] for has, _ in receiver.points("counterfoil.calls")] == ["_OTHER"]


def test_the_tokens_pruned_are_those_that_left_the_view(store, receiver, metric):
    session = store.session("long", policy=Policy(prune_over_tokens=100, keep_turns=1))
    session.add(chat.user("Go."))
    for number in range(4):
        session.view()
        session.add(chat.asks((f"c{number}", "look", {"number": number})))
        session.run_pending({"look": lambda number: "word " * 800})
    session.view()
    session.add(chat.says("Done. " * 500))
    last = session.steps()[-1]

    assert last.unpruned_tokens - last.tokens > 1_500
    assert metric("counterfoil.tokens.pruned") == pytest.approx(last.unpruned_tokens - last.tokens, abs=4)

    session.compact(lambda _: "All done.", keep_turns=0)
    metric("counterfoil.tokens.pruned")
    by_method = {
        has["counterfoil.pruning.method"]: n for has, n in receiver.points("counterfoil.tokens.pruned")
    }
    assert 1_500 < by_method["summary"] < last.tokens + 750


def test_no_argument_result_error_or_label_is_exported(store, receiver, metric):
    def refuse(card):
        raise ValueError(card)

    session = store.session("run", labels={"user": "SECRET"})
    for _ in range(2):
        session.call("echo", lambda card: card, {"card": "SECRET"}, key="SECRET")
        session.call("refuse", refuse, {"card": "SECRET"})
    store.resolve(cut_off(session, card="SECRET").key, happened=True, result="SECRET")

    assert metric("counterfoil.calls") == 5
    assert b"SECRET" not in receiver.everything()


@pytest.mark.parametrize(
    ("variable", "argument", "is_sent"),
    [("", True, True), ("SPAN_ONLY", None, True), ("EVENT_ONLY", None, False), ("SPAN_ONLY", False, False)],
)
def test_the_owner_can_ask_for_content(
    session, receiver, providers, monkeypatch, variable, argument, is_sent
):
    monkeypatch.setenv(CAPTURE, variable)
    telemetry.instrument(*providers, capture_content=argument)
    session.call("echo\ud800", lambda text: text, {"text": "é\ud800"}, id="\ud800")

    [span] = receiver.spans()
    content = [span.attributes.get(f"gen_ai.tool.call.{part}") for part in ("arguments", "result")]
    assert content == (['{"text": "é\ufffd"}', "é\ufffd"] if is_sent else [None, None])


def test_instrumenting_again_doubles_nothing_and_uninstrumenting_stops_all(
    session, receiver, providers, metric
):
    telemetry.instrument(*providers)
    cut_off(session)
    assert (metric("counterfoil.calls"), metric("counterfoil.calls.unknown")) == (1, 1)

    telemetry.uninstrument()
    cut_off(session, "other")
    assert (metric("counterfoil.calls"), metric("counterfoil.calls.unknown")) == (1, None)
    assert len(receiver.spans()) == 1


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_a_provider_that_fails_does_not_change_a_call(store, session, providers, caplog, hook):
    providers[0].add_span_processor(type("Broken", (SpanProcessor,), {hook: lambda *_, **__: 1 / 0})())
    results = [session.call("send", lambda: "sent", key="k") for _ in range(2)]

    assert [(each.status, each.value, each.code) for each in results] == [("completed", "sent", None)] * 2
    assert [call.status for call in store.calls()] == ["completed"]
    assert "ZeroDivisionError" in caplog.text


def test_until_it_is_asked_for_opentelemetry_is_not_even_imported(location):
    program = """if True:
        import sys, counterfoil
        counterfoil.open(sys.argv[1]).session("run").call("send", dict)
        assert "opentelemetry" not in sys.modules
        import counterfoil.telemetry
        counterfoil.telemetry.instrument()
        assert "opentelemetry.sdk" not in sys.modules"""

    subprocess.run([sys.executable, "-c", program, location], check=True)
