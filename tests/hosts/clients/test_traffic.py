"""`wrap` with the test as a host: it sends what the real one was seen to send, and writes its log."""

import asyncio
import json
import time
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from itertools import count

import pytest

from counterfoil.hosts.resident.home import Home
from tests.mcp.wrap.test_calls import ANN, is_replay, statuses
from tests.support.cli import COUNTERFOIL
from tests.support.files import fill, greeted
from tests.support.mcp import MAIL_SERVER, PATIENCE_SECONDS, eventually, outcome, text_of

LARGE = "a line\n" * 10_000
WIDE = "订单已经发出请注意查收\n" * 1_700  # under `inline_chars`, and over what any host shows
CLIENT_NAMES = ["claude-code", "codex-mcp-client", "gemini-cli-mcp-client", "opencode"]
_ids = count()


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def environment(home):
    moved = [
        "CLAUDE_CONFIG_DIR",
        "CODEX_HOME",
        "GEMINI_CLI_HOME",
        "XDG_CONFIG_HOME",
        "XDG_DATA_HOME",
        "OPENCODE_DB",
    ]
    return dict.fromkeys(moved, "") | {"HOME": str(home)}


@pytest.fixture
def under(gateway, environment):
    def start(client_name, *flags, **options):
        wrap = gateway(*flags, tools=None, env=environment, **options)
        wrap.client.request("initialize", protocolVersion="2025-11-25", clientInfo={"name": client_name})
        wrap.finish(wrap.server.receive("initialize"), {})
        wrap.tools = wrap.list_tools()
        return wrap

    return start


def from_script(script, thread="thread"):
    return {"callId": f"exec-{next(_ids)}", "itemId": script, "threadId": thread, "sessionId": "thread"}


@pytest.fixture
def claude(home, request):
    """Writes Claude Code's log. Asking for a call returns its `_meta`."""
    folder = home / ".claude/projects/project"
    folder.mkdir(parents=True)

    class Log:
        def __init__(self, session):
            self.session = session
            self.write(type="user", message={"role": "user", "content": "Do the task."})

        def write(self, **record):
            about = {"sessionId": self.session, "timestamp": datetime.now(UTC).isoformat()}
            if "message" in record:
                about |= {
                    "uuid": str(next(_ids)),
                    "parentUuid": None,
                    "cwd": str(request.config.invocation_params.dir),
                }
            with (folder / f"{self.session}.jsonl").open("a") as file:
                print(json.dumps(record | about), file=file)

        def ask(self, tool, arguments):
            self.id = f"toolu_{next(_ids):04}"
            self.write(type="call-started", toolUseId=self.id, name=f"mcp__post__{tool}", input=arguments)
            return {"claudecode/toolUseId": self.id}

        def show(self, text, **more):
            result = {"type": "tool_result", "tool_use_id": self.id, "content": text, **more}
            self.write(type="user", message={"role": "user", "content": [result]})

    return Log


def test_a_script_gets_all_of_a_result_which_is_stored_too_and_a_model_gets_a_stub(under, store):
    wrap = under("codex-mcp-client")
    result = {"content": [{"type": "text", "text": LARGE + "the end"}], "structuredContent": {"all": LARGE}}
    assert wrap.run("look", meta=from_script("a"), result=result) == result
    assert "the end" in store.session("thread").recall(search="the end").partition("\n")[2]
    assert (
        len(text_of(wrap.run("look", meta={"callId": "call_1", "threadId": "thread"}, result=LARGE))) <= 4_000
    )


def test_a_program_is_treated_as_one_whatever_it_sends(under):
    wrap = under("billing")
    assert len(text_of(wrap.run("look", meta=from_script("a"), result=LARGE))) <= 4_000
    assert text_of(wrap.run("look", result=WIDE)) == WIDE
    for script in "ab":
        wrap.run("send", ANN, from_script(script))
    wrap.start("send", ANN | {"wait_for_previous": True})
    time.sleep(0.6)
    wrap.start("send", ANN | {"wait_for_previous": True})
    assert wrap.answered_here("recall", {"search": "x", "wait_for_previous": True})["isError"]
    assert not any("_meta" in tool for tool in wrap.tools)


@pytest.mark.parametrize("client_name", CLIENT_NAMES)
def test_a_result_that_a_host_would_cut_gets_a_stub_unless_the_owner_has_set_a_size(under, client_name):
    wrap = under(client_name, "--inline-chars", "put=24000")
    handle = outcome(wrap.run("look", result=WIDE))["data"]["handle"]
    assert len(text_of(wrap.answered_here("recall", {"handle": handle})).encode()) <= 30_000
    assert text_of(wrap.run("put", result=WIDE)) == WIDE


def test_with_no_log_a_scripts_write_is_given_once_to_another_script_and_never_to_its_own(under):
    wrap = under("codex-mcp-client")
    wrap.run("send", ANN, from_script("a"))
    wrap.run("send", {"to": "bob"}, from_script("b"))
    wrap.run("send", {"to": "bob"}, from_script("b"))
    again = wrap.answered_here("send", ANN, from_script("b"))
    assert is_replay(again)
    assert again["content"][0]["text"] == "done"
    wrap.run("send", ANN, from_script("c"))


def test_a_sub_agent_of_codex_is_a_child_session(under, store):
    under("codex-mcp-client").run("look", meta=from_script("a", thread="helper"))
    assert [call.session for call in store.calls()] == ["thread/helper"]
    assert (store.session("thread").labels["host"], store.session("thread").format) == (
        "codex",
        "openai-responses",
    )


def test_geminis_own_argument_is_no_part_of_a_call_and_its_retry_is_answered_in_time(under):
    wrap = under("gemini-cli-mcp-client", "--set-limit", "late_reply_seconds=300")
    first = wrap.start("send", ANN)
    wrap.cancel(first)
    held = wrap.answered_here("send", ANN | {"wait_for_previous": True})
    assert (outcome(held)["code"], "held back" in text_of(held)) == ("held_back", True)
    assert not wrap.answered_here("recall", {"search": "ann", "wait_for_previous": False})["isError"]
    wrap.finish(first)
    assert is_replay(wrap.answered_here("send", ANN | {"wait_for_previous": False}))


def test_identical_calls_that_come_together_both_run_and_a_later_one_hears_that_they_still_do(under, store):
    wrap = under("codex-mcp-client")
    for _ in range(2):
        wrap.start("send", ANN, from_script("a"))
    time.sleep(0.6)
    assert "is still running" in text_of(wrap.answered_here("send", ANN, from_script("b")))
    assert statuses(store) == ["running", "running"]


def test_the_log_names_the_session_whatever_the_environment_says(under, claude, environment, store):
    environment["CLAUDE_CODE_SESSION_ID"] = "stale"
    wrap = under("claude-code")
    for name in "continued", "cleared":
        wrap.run("look", meta=claude(name).ask("look", {}))
    assert [(call.session, call.id[:6]) for call in store.calls()] == [
        ("continued", "toolu_"),
        ("cleared", "toolu_"),
    ]


def test_an_outcome_is_delivered_once_the_log_shows_it_and_not_before(under, claude, store):
    log, killed = claude("one"), under("claude-code")
    killed.run("send", ANN, log.ask("send", ANN))
    killed.run("send", {"to": "bob"}, log.ask("send", {"to": "bob"}))
    log.show("done")
    killed.client.kill()

    wrap = under("claude-code")
    wrap.run("send", {"to": "bob"}, log.ask("send", {"to": "bob"}))
    assert is_replay(wrap.answered_here("send", ANN, log.ask("send", ANN)))
    log.show("done")
    wrap.run("send", ANN, log.ask("send", ANN))
    log.show("done")
    session = store.session("one")
    eventually(lambda: len({event.data["refs"][0] for event in session.events(kinds=["delivered"])}) == 3)


def test_nor_is_one_that_comes_before_the_host_has_started_its_log(under, claude, environment):
    environment["CLAUDE_CODE_SESSION_ID"] = "one"
    killed = under("claude-code")
    killed.run("send", ANN, {"claudecode/toolUseId": "toolu_first"})
    log = claude("one")
    killed.run("look", meta=log.ask("look", {}))
    killed.client.kill()
    assert is_replay(under("claude-code").answered_here("send", ANN, log.ask("send", ANN)))


def test_where_the_host_keeps_no_log_an_outcome_is_delivered_once_it_has_left(under, environment, store):
    environment["CLAUDE_CODE_SESSION_ID"] = "one"
    under("claude-code").run("send", ANN, {"claudecode/toolUseId": "toolu_first"})
    eventually(lambda: list(store.session("one").events(kinds=["delivered"])))


def test_advice_names_the_tools_as_the_model_has_them_or_there_is_no_stub(under, claude, home):
    log, wrap = claude("one"), under("claude-code")
    assert wrap.tools[-2]["_meta"] == {"anthropic/alwaysLoad": True}
    assert " mcp__post__recall(handle=" in text_of(wrap.run("look", meta=log.ask("look", {}), result=LARGE))
    lost = {"content": [{"type": "text", "text": "Timed out."}], "isError": True}
    assert " mcp__post__resolve_call(call=" in text_of(
        wrap.run("send", meta=log.ask("send", {}), result=lost)
    )
    (home / ".claude/settings.json").write_text(json.dumps({"permissions": {"deny": ["mcp__post__recall"]}}))
    assert text_of(wrap.run("look", meta=log.ask("look", {}), result=LARGE)) == LARGE


def test_a_write_that_holds_a_stub_is_refused(gateway, store):
    wrap = gateway()
    stub = text_of(wrap.run("look", result=LARGE))
    for tool in "send", "put":
        refused = wrap.answered_here(tool, {"files": [{"content": f"Dear Ann,\n{stub}"}]})
        assert (outcome(refused)["status"], outcome(refused)["code"]) == ("invalid_input", "copied_stub")
    wrap.run("look", {"text": stub})
    wrap.run(
        "send", {"old_text": stub, "new_text": "[Stored as cf_aaaaaaaaaaaaa: a name that was never given]"}
    )


def test_of_several_gateways_one_tells_of_drift_and_a_flag_leaves_one_recall(
    gateway, connect, location, tmp_path
):
    root = fill(tmp_path / "root", {"a.txt": "one"})
    flags = "--session", "run", "--reads", "look=path"
    gateway(*flags).run("look", {"path": str(root / "a.txt")})
    for text in "two", "two":  # it stays reported until it is read, so each start tells of it
        (root / "a.txt").write_text(text)
        wraps = [gateway(*flags, "--no-recall", tools=None) for _ in range(2)]
        serve = greeted(
            connect([*COUNTERFOIL, "serve", "--store", location, "--session", "run", "--root", root])
        )
        assert [tool["name"] for wrap in wraps for tool in wrap.list_tools()] == ["send", "look", "put"] * 2
        told = [*(wrap.run("put") for wrap in wraps), serve.call("list_files")]
        assert ["a.txt (modified)" in text_of(result) for result in told] == [True, False, False]
    handle = outcome(wraps[0].run("look", result=LARGE))["data"]["handle"]
    assert "a line" in text_of(serve.call("recall", {"handle": handle}))


def test_counterfoils_in_a_row_under_a_host_do_not_wait_for_each_other(under, location, claude, store):
    log, wrap = (
        claude("one"),
        under("claude-code", launcher=[*COUNTERFOIL, "wrap", "--store", location, "--"]),
    )
    for _ in range(2):
        wrap.run("send", ANN, log.ask("send", ANN))
        log.show("done")
    assert {(call.session, call.status) for call in store.calls()} == {("one", "completed")}


def test_with_no_resolve_call_that_could_settle_it_a_hold_names_only_the_command(gateway):
    wrap = gateway("--no-recall")
    told = wrap.run("send", result={"content": [{"type": "text", "text": "Timed out."}], "isError": True})
    assert ("resolve_call" in text_of(told), outcome(told)["next_action"]) == (False, None)
    assert "happened, and tell the user, who can run `counterfoil resolve call-" in text_of(told)


def test_a_log_or_a_setup_that_cannot_be_read_stops_no_call(under, claude, home, store):
    (home / ".counterfoil").mkdir()
    Home(home / ".counterfoil").setups.write_text("{")
    log, wrap = claude("one"), under("claude-code")
    for record in {"type": "call-started", "toolUseId": [], "input": 7}, {"type": "user", "message": 7}:
        log.write(**record)
    wrap.run("send", ANN, {"claudecode/toolUseId": "toolu_unlogged"})
    assert statuses(store) == ["completed"]


def test_the_agents_sdk_takes_wrap_beside_serve(location, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    agents = pytest.importorskip("agents")
    shared = ["--store", location, "--session", "run"]
    commands = [
        [*COUNTERFOIL, "wrap", *shared, "--no-recall", "--", *MAIL_SERVER, tmp_path / "outbox"],
        [*COUNTERFOIL, "serve", *shared, "--root", tmp_path],
    ]

    async def tools():
        async with AsyncExitStack() as closing:
            servers = []
            for program, *arguments in (map(str, command) for command in commands):
                how = {"command": program, "args": arguments}
                server = agents.mcp.MCPServerStdio(how, client_session_timeout_seconds=PATIENCE_SECONDS)
                servers.append(await closing.enter_async_context(server))
            return await agents.Agent("a", mcp_servers=servers).get_mcp_tools(agents.RunContextWrapper(None))

    assert {"send", "read_file", "recall", "resolve_call"} <= {tool.name for tool in asyncio.run(tools())}


@pytest.mark.parametrize(
    ("client_name", "fits"),
    [
        ("opencode", lambda text: text.count("\n") < 2_000),
        ("codex-mcp-client", lambda text: len(text) <= 10_000),
    ],
)
def test_no_page_is_longer_than_its_host_shows_and_pages_join_up(under, client_name, fits):
    wrap, numbers = under(client_name), "".join(f"{n}\n" for n in range(4_500))  # under `inline_chars`
    handle = outcome(wrap.run("look", result=numbers))["data"]["handle"]
    pages, go_on = [], {"arguments": {"handle": handle}}
    while go_on:
        pages.append(text_of(page := wrap.answered_here("recall", go_on["arguments"])))
        go_on = outcome(page)["next_action"]
    assert "".join(page.partition("\n")[2] for page in pages) == numbers
    assert all(map(fits, [*pages, text_of(wrap.answered_here("recall", {"handle": handle, "regex": "5$"}))]))


def test_serve_gives_a_host_no_more_of_a_file_than_it_shows(connect, location, tmp_path, environment):
    root = fill(tmp_path / "root", {"numbers": "".join(f"{n}\n" for n in range(3_000))})
    serve = connect([*COUNTERFOIL, "serve", "--store", location, "--root", root], env=environment)
    hello = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "opencode", "version": "1"},
    }
    serve.result(serve.request("initialize", **hello))
    page = serve.call("read_file", {"path": "numbers"})
    assert 1_000 < text_of(page).count("\n") < 2_000
    assert outcome(page)["next_action"]["tool"] == "read_file"
