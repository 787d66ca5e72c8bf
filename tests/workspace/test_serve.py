import asyncio
import json
import time
from contextlib import closing

import jsonschema
import pytest

import counterfoil
from tests.support.cli import COUNTERFOIL, cli
from tests.support.files import change, fill, serve, tree
from tests.support.http import call_tool, http_client, http_server, initialize
from tests.support.mcp import outcome, sdk_client, text_of

TOOLS = "read_file list_files write_file edit_files move_file delete_file verify_edit undo_edit check_drift"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    home = tmp_path_factory.mktemp("served").resolve()
    flags = ["--root", fill(home / "root", {}), "--mount", f"/docs={fill(home / 'docs', {'guide': 'g'})},ro"]
    flags += ["--check", "tests=echo 1 failed; false", "--set-limit", "message_bytes=1000000"]
    with closing(serve(home / "store", home / "log", *flags)) as client:
        client.root, client.location = home / "root", home / "store"
        yield client


def test_the_official_client_edits_a_file_once(location, root):
    fill(root, {"f": "a\r\n"})

    async def agent():
        async with sdk_client([*COUNTERFOIL, "serve", "--store", location, "--root", root]) as client:
            await client.call_tool("read_file", {"path": str(root / "f")})
            edits = {"edits": [change("f", "a\n", "a\nb\n")]}
            return await asyncio.gather(*(client.call_tool("edit_files", edits) for _ in range(3)))

    assert sorted(outcome(result)["data"]["replayed"] for result in asyncio.run(agent())) == [
        False,
        True,
        True,
    ]
    assert tree(root) == {"f": b"a\r\nb\r\n"}


def test_tools_have_short_descriptions_valid_schemas_and_true_annotations(served):
    tools = {tool["name"]: tool for tool in served.result(served.request("tools/list"))["tools"]}
    assert list(tools) == [*TOOLS.split(), "recall", "resolve_call"]
    for name in TOOLS.split():
        jsonschema.Draft202012Validator.check_schema(tools[name]["inputSchema"])
        assert len(tools[name]["description"]) < 120
    reading = [name for name, tool in tools.items() if tool["annotations"].get("readOnlyHint")]
    assert reading == ["read_file", "list_files", "check_drift", "recall"]


def test_each_result_has_the_envelope_and_a_checks_output_can_be_recalled(served):
    written = served.call("write_file", {"path": "checked", "content": "x", "verify": "tests"})
    assert (written["isError"], outcome(written)["status"]) == (False, "completed_with_issues")
    assert "1 failed" in text_of(served.call("recall", {"handle": outcome(written)["data"]["handle"]}))
    assert text_of(served.call("read_file", {"path": "/docs/guide"})).endswith("\ng")
    for tool, arguments, status in [
        ("read_file", {"path": "absent"}, "not_found"),
        ("read_file", {}, "invalid_input"),
        ("write_file", {"path": "/docs/guide", "content": ""}, "denied"),
        ("write_file", {"path": "half", "content": "\ud83d"}, "invalid_input"),
        ("shred", {}, "invalid_input"),
    ]:
        result = served.call(tool, arguments)
        assert (result["isError"], outcome(result)["status"]) == (True, status), tool


def test_a_request_names_its_session_and_its_key_and_is_recorded(served):
    arguments = {"path": "keyed", "content": "x"}
    results = [
        served.call("write_file", arguments, {"counterfoil/session": name, "counterfoil/key": "k"})
        for name in ("one", "two")
    ]
    assert [outcome(result)["data"]["replayed"] for result in results] == [False, True]
    with counterfoil.open(served.location) as store:
        assert [(call.tool, call.status) for call in store.calls(session="one")] == [
            ("write_file", "completed")
        ]


def test_a_message_that_cannot_be_taken_gets_a_reply_and_the_server_goes_on(served):
    def request(content):
        params = b'{"name": "write_file", "arguments": {"path": "bad", "content": "%s"}}' % content
        served.send(b'{"jsonrpc": "2.0", "id": "x", "method": "tools/call", "params": %s}' % params)
        return served.receive()

    assert request(b"x" * 2_000_000)["error"]["data"] == {"code": "too_large"}
    assert outcome(request(b"caf\xe9")["result"])["code"] == "unencodable"
    assert request(b'cut"')["error"]["code"] == -32700
    assert "bad" not in tree(served.root)
    assert outcome(served.call("list_files"))["status"] == "completed"


def test_calls_in_flight_are_answered_when_input_ends(location, root, tmp_path):
    with closing(serve(location, tmp_path / "log", "--root", root, "--check", "slow=sleep 0.3")) as client:
        asked = client.ask("write_file", {"path": "f", "content": "x", "verify": "slow"})
        client.hang_up()
        assert outcome(client.result(asked))["status"] == "completed"
        assert client.process.wait() == 0


def test_a_40_file_insert_under_real_kills_is_applied_once(location, root, tmp_path):
    names = [f"{n % 4}/{n}" for n in range(40)]
    padding = b"padding\n" * 5_000
    fill(root, dict.fromkeys(names, b"top\n" + padding))
    flags = (location, tmp_path / "log", "--root", root, "--session", "s")
    lost, expected = None, b""
    # Each server is killed as soon as one file shows its insert, and the next is sent that insert again.
    for watched in (names[0], names[-1], None):
        with closing(serve(*flags)) as client:
            for name in () if lost else names:
                client.call("read_file", {"path": name, "lines": "1"})
            if lost:
                assert outcome(client.call("edit_files", lost))["status"] == "completed"
                assert tree(root) == dict.fromkeys(names, b"top\n" + expected + padding)
            if watched:
                size, deadline = (root / watched).stat().st_size, time.monotonic() + 60
                lost = {"edits": [change(name, "top\n", f"top\n{watched}\n") for name in names]}
                expected = f"{watched}\n".encode() + expected
                client.ask("edit_files", lost)
                while (root / watched).stat().st_size == size:
                    assert time.monotonic() < deadline
                client.kill()


def test_a_resumed_server_puts_drift_in_its_first_result(location, root, tmp_path):
    with counterfoil.open(location) as store:
        store.session("s").workspace({"/repo": fill(root, {"f": "old\n"})}).read("f")
    fill(root, {"f": "new\n"})
    with closing(
        serve(location, tmp_path / "log", "--root", root, "--session", "s", "--read-only")
    ) as client:
        first, second = (text_of(client.call("list_files")) for _ in range(2))
        assert "/repo/f (modified)" in first and "modified" not in second
        checked = client.call("check_drift")
        assert "-old\n+new" in text_of(checked) and outcome(checked)["required_reads"] == ["f"]
        assert "write_file" not in json.dumps(client.result(client.request("tools/list")))


@pytest.mark.parametrize(
    "flags", [[], ["--root", "/no/such"], ["--mount", "data"], ["--root", ".", "--check", "x"]]
)
def test_wrong_usage_is_explained(location, flags):
    assert "counterfoil serve --help" in cli("serve", *flags, store=location, status=2).err


def test_over_http_one_client_does_not_write_over_anothers_edit_unseen(location, root, tmp_path):
    fill(root, {"f": "limit=1"})
    command = [*COUNTERFOIL, "serve", "--store", location, "--root", root, "--http", "0", "--no-auth"]
    with http_server(command, tmp_path / "log") as server, http_client() as ann, http_client() as bob:
        for client in ann, bob:
            call_tool(initialize(client, server.url), server.url, "read_file", {"path": "f"})
        call_tool(ann, server.url, "write_file", {"path": "f", "content": "limit=100"})
        late = call_tool(bob, server.url, "edit_files", {"edits": [change("f", "limit=1", "limit=2")]})
        call_tool(bob, server.url, "undo_edit", {"receipt": "all"})
    assert outcome(late)["code"] == "file_changed"
    assert tree(root) == {"f": b"limit=100"}


def test_a_url_is_not_taken_for_a_path(served):
    refused = served.call("write_file", {"path": f"file://{served.root}/new", "content": "a"})
    assert outcome(refused)["code"] == "bad_path"
    assert not (served.root / "file:").exists()


def test_a_read_only_mount_keeps_a_model_out_of_git(location, root, tmp_path):
    fill(root, {".git/config": ""})
    flags = "--root", root, "--mount", f"{root}/.git={root}/.git,ro"
    with closing(serve(location, tmp_path / "log", *flags)) as client:
        refused = client.call("write_file", {"path": ".git/hooks/pre-commit", "content": "true"})
    assert outcome(refused)["code"] == "read_only"


def test_over_http_a_client_that_reconnects_is_not_told_to_redo_its_edit(location, root, tmp_path):
    fill(root, {"f": "a"})
    insert = {"edits": [change("f", "a", "a+")]}
    command = [*COUNTERFOIL, "serve", "--store", location, "--root", root, "--http", "0", "--no-auth"]
    with http_server(command, tmp_path / "log") as server, http_client() as first, http_client() as second:
        initialize(first, server.url)
        unread = [call_tool(first, server.url, "edit_files", insert) for _ in range(2)]
        call_tool(first, server.url, "read_file", {"path": "f"})
        call_tool(first, server.url, "edit_files", insert)
        again = call_tool(initialize(second, server.url), server.url, "edit_files", insert)
    assert all("redo the edit" in text_of(each) and "--session" in text_of(each) for each in unread)
    assert (outcome(again)["status"], outcome(again)["data"]["prior_applied"]) == ("needs_read", True)
    assert "do not send it again. Read f " in text_of(again)
    assert tree(root) == {"f": b"a+"}
