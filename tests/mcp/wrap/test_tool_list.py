import pytest

from tests.support.mcp import outcome, text_of

SCHEMA = {"type": "object"}


def tool(name, **more):
    return {"name": name, "inputSchema": SCHEMA, **more}


def effects(store):
    return {call.tool: call.effect for call in store.calls()}


def test_output_schemas_go_and_the_built_in_tools_come_once_on_the_last_page(gateway):
    wrap = gateway(tools=None)
    asked = wrap.client.request("tools/list")
    first = {"tools": [tool("a", outputSchema=SCHEMA, new=1)], "nextCursor": "2", "x": 1}
    wrap.server.reply(wrap.server.receive(), first)
    assert wrap.client.result(asked) == {"tools": [tool("a", new=1)], "nextCursor": "2", "x": 1}

    asked = wrap.client.request("tools/list", cursor="2")
    wrap.server.reply(wrap.server.receive(), {"tools": [tool("b", outputSchema=SCHEMA)]})
    last = wrap.client.result(asked)["tools"]
    assert [each["name"] for each in last] == ["b", "recall", "resolve_call"]
    assert not any("outputSchema" in each for each in last)


def test_the_servers_tools_keep_their_names_and_ours_give_way(gateway):
    wrap = gateway(tools=None)
    listed = wrap.list_tools([tool("recall"), tool("resolve_call"), tool("counterfoil_resolve_call")])
    assert [each["name"] for each in listed[3:]] == [
        "counterfoil_recall",
        "counterfoil_counterfoil_resolve_call",
    ]

    stub = wrap.run("recall", result="memory\n" * 10_000 + "needle")
    assert "counterfoil_recall" in text_of(stub)
    assert outcome(stub)["next_action"]["tool"] == "counterfoil_recall"
    handle = outcome(stub)["data"]["handle"]
    assert "needle" in text_of(wrap.answered_here("counterfoil_recall", {"handle": handle, "search": "need"}))


def test_effects_come_from_annotations_when_the_client_never_listed(gateway, store):
    wrap = gateway(tools=None)
    asked = [wrap.client.ask(name) for name in ("look", "put", "send")]
    page = {"tools": [tool("send"), tool("put", annotations={"idempotentHint": True})], "nextCursor": "2"}
    wrap.server.reply(wrap.server.receive("tools/list"), page)
    second = wrap.server.receive("tools/list")
    assert second["params"] == {"cursor": "2"}
    wrap.server.reply(second, {"tools": [tool("look", annotations={"readOnlyHint": True})]})

    requests = [wrap.server.receive("tools/call") for _ in asked]
    assert [request["id"] for request in requests] == asked
    for request in requests:
        wrap.finish(request)
    assert effects(store) == {"look": "read", "put": "idempotent", "send": "write"}


def test_a_changed_list_is_read_again(gateway, store):
    wrap = gateway()
    wrap.server.notify("notifications/tools/list_changed")
    wrap.client.receive("notifications/tools/list_changed")
    wrap.client.ask("look")
    wrap.server.reply(wrap.server.receive("tools/list"), {"tools": [tool("look")]})
    wrap.finish(wrap.server.receive("tools/call"))
    assert effects(store) == {"look": "write"}


@pytest.mark.parametrize(
    "answer",
    [
        {"error": {"code": -32601, "message": "No."}},
        {"result": {"tools": [3, {"name": []}, tool("hidden", annotations={"readOnlyHint": "yes"})]}},
    ],
)
def test_a_tool_with_no_usable_listing_is_a_write_and_is_sought_once(gateway, store, answer):
    wrap = gateway(tools=None)
    wrap.client.ask("hidden")
    wrap.server.reply(wrap.server.receive("tools/list"), **answer)
    wrap.finish(wrap.server.receive("tools/call"))
    wrap.run("hidden")
    assert effects(store) == {"hidden": "write"}


def test_a_list_whose_pages_go_in_a_circle_ends(gateway):
    wrap = gateway(tools=None)
    wrap.client.ask("send")
    for _ in range(2):
        wrap.server.reply(wrap.server.receive("tools/list"), {"tools": [], "nextCursor": "again"})
    wrap.server.receive("tools/call")


def test_a_call_cancelled_while_the_list_is_read_never_starts(gateway, store):
    wrap = gateway(tools=None)
    asked = wrap.client.ask("send")
    listing = wrap.server.receive("tools/list")
    wrap.client.notify("notifications/cancelled", requestId=asked)
    wrap.assert_nothing_is_on_its_way()
    wrap.server.reply(listing, {"tools": [tool("send"), tool("other")]})
    wrap.run("other")
    assert effects(store) == {"other": "write"}


def test_flags_override_annotations_by_name_or_glob(gateway, store):
    wrap = gateway("--effect", "look=write", "--effect", "s*=read")
    for name in "look", "send", "put":
        wrap.run(name)
    assert effects(store) == {"look": "write", "send": "read", "put": "idempotent"}


def test_a_flag_that_names_a_tool_or_an_argument_that_the_server_lacks_is_logged_once(gateway):
    tools = [{"name": "send", "inputSchema": {"type": "object", "properties": {"to": {}, "subject": {}}}}]
    wrap = gateway("--once", "sned", "--once", "s*", "--identity", "send=too,subject", tools=tools)
    wrap.list_tools(tools)
    assert wrap.client.log.read_text().splitlines() == [
        "counterfoil: --once sned fits none of the server's tools.",
        "counterfoil: --identity send names the argument 'too', which that tool does not take.",
    ]


def test_an_empty_cursor_is_followed_and_a_client_gets_our_tools_once_whether_or_not_it_stops_there(gateway):
    wrap = gateway(tools=None)
    pages = {
        None: {"tools": [{"name": "a"}], "nextCursor": ""},
        "": {"tools": [{"name": "b"}], "nextCursor": "last"},
        "last": {"tools": [{"name": "c", "annotations": {"readOnlyHint": True}}]},
    }
    wrap.client.ask("c")
    for cursor, page in pages.items():
        request = wrap.server.receive("tools/list")
        assert request["params"].get("cursor") == cursor
        wrap.server.reply(request, page)
    wrap.finish(wrap.server.receive("tools/call"))
    listed = []
    for cursor, page in pages.items():
        wrap.client.request("tools/list", **({} if cursor is None else {"cursor": cursor}))
        listed.append([tool["name"] for tool in wrap.finish(wrap.server.receive(), page)["tools"]])
    assert listed == [["a", "recall", "resolve_call"], ["b"], ["c"]]
