import gzip
import io
import json
import tracemalloc

import pytest

import counterfoil
from tests.support import chat, logs, providers
from tests.support.cli import cli
from tests.support.crashes import FAULTS, crashes
from tests.support.logs import claude, claude_reply, claude_user, imported, lines, outcome, reasons, text, use
from tests.support.upkeep import code_of, contents, names, never, noise

FORMATS = ("openai-chat", "openai-responses", "anthropic")
NOT_JSON = "text that is not a whole JSON record"


@pytest.mark.sqlite
@pytest.mark.postgresql
@pytest.mark.parametrize("format", FORMATS)
def test_messages_are_detected_in_every_wrapping_and_kept_as_they_are(store, format):
    messages = logs.conversation(format)
    body = {"model": "m", "input" if format == "openai-responses" else "messages": messages}
    for data in (
        json.dumps(messages),
        json.dumps(messages, indent=0),
        lines(*messages),
        json.dumps(body, indent=2),
    ):
        report, view = imported(store, data)
        assert (report.format, report.messages, report.omissions, view) == (format, 4, [], messages)
    assert store.check().problems == []


def test_a_requests_system_prompt_is_kept_and_a_second_conversation_is_reported(store):
    body = {"system": "Be brief.", "messages": logs.conversation("anthropic")}
    report, view = imported(store, lines(body, body))
    assert view == [{"role": "system", "content": "Be brief."}, *body["messages"]]
    assert list(reasons(report).values()) == [[2]]


SAVED_AS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n \n" + text.replace("\n", "\n\n\t\n"),
    "indented": lambda text: " " + text.replace("\n", " \n  "),
    "no last line feed": lambda text: text.rstrip(),
    "no line feeds": lambda text: text.replace("\n", ""),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-be"),
    "zeros after a crash": lambda text: text + "\0" * 4096,
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_a_file_as_people_save_it_imports_like_a_clean_one(store, how):
    awkward = ["café ☕ \u2028 \x85 \r\n"]
    for clean in (
        lines(*logs.claude_log(awkward)),
        json.dumps(logs.conversation("openai-chat", awkward), ensure_ascii=False, indent=2),
    ):
        report, view = imported(store, SAVED_AS[how](clean))
        assert (view, report.omissions) == (imported(store, clean)[1], [])


def test_text_that_is_not_utf8_is_read_and_reported(store):
    report, view = imported(store, lines(chat.user("Hi."), chat.says("café")).encode("cp1252"))
    assert view[1] == chat.says("café")
    assert reasons(report) == {"text that is not UTF-8, read as Windows-1252": [2]}


def test_a_split_reply_is_one_message_even_with_results_between_its_parts(store):
    thinking = {
        "type": "thinking",
        "thinking": "Hm.",
        "signature": providers.fingerprint([["user", text("Go.")]]),
    }
    report, view = imported(
        store,
        lines(
            claude_user("Go."),
            claude_reply("m1", thinking),
            claude_reply("m1", use("a")),
            claude_user([outcome("a", "one")]),
            claude_reply("m1", use("a")),
            claude_reply("m1", use("b")),
            claude_user([outcome("b", "two", is_error=True)]),
            claude_reply("m2", text("Done.")),
        ),
    )
    assert view[1:] == [
        {"role": "assistant", "content": [thinking, use("a"), use("b")]},
        {"role": "user", "content": [outcome("a", "one"), outcome("b", "two", is_error=True)]},
        {"role": "assistant", "content": [text("Done.")]},
    ]
    providers.check("anthropic", view)
    session = store.session(report.session)
    assert [step.reported_tokens for step in session.steps()] == [904, 904]
    assert {event.at.year for event in session.events(kinds=["message"])} == {2025}


def test_what_is_sound_in_a_damaged_log_is_imported_and_the_rest_is_reported(store):
    task, call, result = claude_user("Go."), claude_reply("m1", use("a")), claude_user([outcome("a", "one")])
    summary, last = claude_user("So far: one.", isCompactSummary=True), claude_reply("m2", text("Done."))
    report, view = imported(
        store,
        lines(
            {"type": "summary", "summary": "A title"},
            task,
            task,
            json.dumps(call) + json.dumps(result),
            claude_user("A subagent's task.", isSidechain=True),
            claude_user([outcome("nobody", "lost"), text("Also this.")]),
            claude_user([outcome("a", "again")]),
            claude("system", subtype="compact_boundary"),
            json.dumps(last)[:150] + json.dumps(summary),
            claude("hologram"),
            claude_reply("e", text("API Error: 529"), isApiErrorMessage=True),
            last,
        )
        + json.dumps(claude_user("torn"))[:-30],
    )
    history = store.session(report.session).history()
    assert [message["content"] for message in view[1:]] == ["So far: one.", [text("Done.")]]
    assert [entry.message["content"] for entry in history if entry.message] == [
        "Go.",
        [use("a")],
        [outcome("a", "one")],
        [text("Also this.")],
        "So far: one.",
        [text("Done.")],
    ]
    assert list(reasons(report).values()) == [[1], [3], [5], [6], [7], [8], [9, 13], [10], [11]]
    assert reasons(report)[NOT_JSON] == [9, 13]


def test_a_subagents_own_log_is_its_side_chain(store):
    records = [record | {"isSidechain": True} for record in logs.claude_log()]
    assert len(imported(store, lines(*records))[1]) == 4


def test_a_codex_rollout_gives_its_items_once_with_their_usage(store):
    call = logs.codex_item(logs.function_call("c1"))
    shell = {"type": "local_shell_call", "call_id": "c2", "action": {}}
    report, view = imported(
        store,
        lines(
            logs.codex("session_meta", id="s"),
            logs.codex("event_msg") | {"payload": {"type": "user_message", "message": "List."}},
            logs.codex_item(logs.said("user", "List.")),
            call,
            call,
            logs.codex_item(logs.function_output("c1", {"content": "a.txt", "success": True})),
            {
                "type": "event_msg",
                "payload": {"type": "token_count", "info": {"last_token_usage": {"input_tokens": 70}}},
            },
            logs.codex_item(shell),
            logs.codex_item(logs.function_output("c2", "b.txt")),
            logs.codex_item({"type": "tool_search_call", "call_id": "c3"}),
            logs.codex_item({"type": "ghost_snapshot"}),
            logs.codex_item(logs.said("assistant", "Two.")),
        ),
    )
    assert [item.get("output") or item["type"] for item in view] == [
        *("message", "function_call", "a.txt", "local_shell_call", "b.txt", "message")
    ]
    assert (report.source, list(reasons(report).values())) == ("codex", [[1], [2], [5], [10], [11]])
    assert store.session(report.session).steps()[0].reported_tokens == 70
    providers.check("openai-responses", view)


@pytest.mark.parametrize("format", FORMATS)
def test_a_call_with_no_result_is_unknown_and_is_never_run(store, format):
    task, first, _, second, _, _ = logs.conversation(format, ["lost", "lost"])
    report, view = imported(store, lines(task, first, {"role": "user", "content": "Stop."}, second))
    session = store.session(report.session)
    assert report.unknown_calls == len(store.calls(status="unknown")) == 2
    assert session.pending() == session.run_pending({"look": never, "shell": never, "Bash": never}) == []
    assert json.dumps(view).count("the imported log holds no result") == 2
    providers.check(format, session.view())


@pytest.mark.parametrize("format", FORMATS)
def test_a_late_result_goes_back_to_its_call(store, format):
    task, first, one, second, two, last = messages = logs.conversation(format, ["one", "two"])
    report, view = imported(store, lines(task, first, second, two, last, one))
    assert (report.unknown_calls, sorted(map(repr, view))) == (0, sorted(map(repr, messages)))
    providers.check(format, view)


def test_an_id_that_every_reply_reuses_names_a_new_call_each_time(store):
    messages = [each for n in "abc" for each in (chat.asks(("call_0", "look", {})), chat.result("call_0", n))]
    assert imported(store, json.dumps(messages))[1] == messages


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("wrap", [lambda listed: listed, lambda listed: {"model": "m", "messages": listed}])
def test_a_list_that_was_cut_off_gives_its_whole_messages(store, indent, wrap):
    messages = logs.conversation("openai-chat")
    data = json.dumps(wrap(messages), indent=indent)
    report, view = imported(store, data[: data.index("Done.")])
    assert (view, list(reasons(report))) == (messages[:3], [NOT_JSON])


def test_one_broken_message_in_a_list_costs_no_other(store):
    messages = [chat.user("one"), chat.says("two"), chat.user("three")]
    report, view = imported(store, json.dumps(messages, indent=2).replace('"two"', "two"))
    assert (view, reasons(report)) == (messages[::2], {NOT_JSON: [6]})


def test_a_list_inside_a_fence_is_found(store):
    messages = logs.conversation("openai-chat")
    report, view = imported(store, f"```json\n{json.dumps(messages, indent=2)}\n```\n")
    assert (view, list(reasons(report))) == (messages, [NOT_JSON])


def test_a_call_whose_id_is_no_text_costs_no_other_message(store):
    broken = logs.function_call(float("nan"))
    assert imported(store, lines(chat.user("Hi."), broken))[1] == [chat.user("Hi.")]


def test_hostile_records_are_passed_over(store):
    deep = '{"role": "user", "content": "x", "more": ' + "[" * 300 + "]" * 300 + "}"
    report, view = imported(
        store, lines(chat.user("Hi."), deep, '{"a":' * 100_000, '{"n": 1' + "0" * 9999 + "}")
    )
    assert (view, sum(omission.count for omission in report.omissions)) == ([chat.user("Hi.")], 3)


@pytest.mark.parametrize(
    "data", [b"", b"\xef\xbb\xbf\n", b"[]", b"a,b\n1,2\n", b'{"a": 1}', gzip.compress(b"[]"), b"\xff"]
)
def test_a_file_with_no_messages_is_refused(store, data):
    assert code_of(imported, store, data) == "bad_transcript"
    assert contents(store)["sessions"] == 0


def test_refusals_change_nothing(store, session, tmp_path):
    log, before = lines(*logs.claude_log()), contents(store)
    assert code_of(imported, store, log, name="test") == "name_taken"
    assert code_of(imported, store, log, format="openai-chat") == "format_mismatch"
    assert code_of(store.import_, tmp_path / "missing.jsonl") == "not_found"
    assert code_of(store.import_, tmp_path) == "io_error"
    assert contents(store) == before
    with counterfoil.open(store.location, limits=counterfoil.Limits(session_bytes=100)) as small:
        assert code_of(imported, small, log) == "too_large"


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_leaves_the_whole_session_or_none(tmp_path, fault):
    messages = [*logs.conversation("openai-chat", [noise(0)]), chat.asks(("cut", "send", {}))]
    (tmp_path / "run.json").write_text(json.dumps(messages))

    def prepare(root):
        counterfoil.open(root / "store").close()

    def workload(root, note):
        counterfoil.open(root / "store").import_(tmp_path / "run.json")
        note("imported")

    for crash in crashes(tmp_path, workload, prepare=prepare, fault=fault):
        with counterfoil.open(crash.location) as store:
            if not names(store):
                assert (crash.notes, store.calls()) == ([], [])
                store.gc()
                assert not any(contents(store).values())
                store.import_(tmp_path / "run.json")
            assert [entry.message for entry in store.session("run").history(whole=True)][:-1] == messages


def test_the_command_names_the_session_after_the_file_and_says_what_it_left(tmp_path, location):
    (tmp_path / "fix login.jsonl").write_text(lines(*logs.claude_log(), claude("\x1b[2J")))
    ran = cli("import", tmp_path / "fix login.jsonl", store=location)
    assert ran.out == "Imported 4 messages as fix login (anthropic).\n"
    assert "a record of type '\\x1b[2J' that is not a message (line 6)" in ran.err
    exported = cli("export", "fix login", store=location).stdout
    assert (
        cli("import", "-", "--session", "again", "--json", stdin=exported, store=location).json["messages"]
        == 4
    )


@pytest.mark.parametrize("layout", ["[%s,]", '{"messages": [\n%s,\n],\n}', "%s\n"])
def test_trailing_commas_are_passed_over_but_not_within_text(store, layout):
    message = '{"role": "user", "content": [{"type": "text", "text": "[1, \\"a\\", ]", },\n ], }'
    report = store.import_(io.StringIO(layout % message), name="edited")

    assert report.omissions == []
    assert store.session("edited").view()[0]["content"] == [{"type": "text", "text": '[1, "a", ]'}]


HI = {"role": "user", "content": [text("Hi.")]}
OTHER_LOGS = {
    "Cursor": [{"role": "user", "message": {"content": [text("Hi.")]}}],
    "pi": [
        {"type": "message", "id": "1", "message": HI},
        {"type": "compaction", "id": "2", "summary": "Hi."},
    ],
    "pi's messages": [HI, {"role": "assistant", "content": [{"type": "toolCall", "id": "t", "name": "ls"}]}],
    "Qwen Code": [{"type": "user", "uuid": "1", "message": {"role": "user", "parts": [{"text": "Hi."}]}}],
    "Qwen Code before": [
        logs.gemini_header(
            messages=[logs.gemini("1", "user", "Hi."), logs.gemini("2", "qwen", "Yes?", model="q")]
        )
    ],
    "Amp": [
        {
            "messages": [
                HI,
                {"role": "user", "content": [{"type": "tool_result", "toolUseID": "t", "run": {}}]},
            ]
        }
    ],
    "CodeBuddy": [HI, {"type": "function_call", "callId": "t", "name": "ls", "arguments": "{}"}],
    "Copilot": [{"type": "user.message", "id": "1", "data": {}}, {"type": "session.compaction", "id": "2"}],
    "Bedrock": [{"role": "user", "content": [{"text": "Hi."}]}],
    "Gemini": [{"role": "user", "parts": [{"text": "Hi."}]}],
    "the AI SDK": [{"role": "user", "content": "", "parts": [text("Hi.")]}],
}


def test_a_log_of_another_kind_is_refused_and_never_imported_blank(store):
    codes = {name: code_of(imported, store, lines(*records)) for name, records in OTHER_LOGS.items()}
    assert (codes, names(store)) == (dict.fromkeys(OTHER_LOGS, "bad_transcript"), [])


def test_a_file_over_the_limit_is_refused_before_it_is_read(store, tmp_path):
    path = logs.saved(tmp_path / "huge.jsonl", HI)
    with path.open("r+b") as file:
        file.truncate(8 * 2**30)
        tracemalloc.start()
        codes = {code_of(store.import_, path), code_of(store.import_, file, name="open")}
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert (codes, peak < 20 * 2**20) == ({"too_large"}, True)


def test_one_conversation_is_chosen_from_opencodes_database_by_its_id(store, tmp_path):
    host = logs.Opencode(tmp_path / "copy.sqlite")
    for id in ("one", "two"):
        host.session(id)
        host.prompt(id, f"m-{id}", id)
    assert code_of(store.import_, host.path) == "bad_transcript"
    assert store.import_(host.path, name="two").source == "opencode"
    assert store.session("two").view() == [{"role": "user", "content": [text("two")]}]


def test_an_imported_logs_unknown_call_holds_back_its_like(store):
    report, _ = imported(store, lines(claude_user("Go."), claude_reply("m", use("a", command="deploy"))))
    result = store.session(report.session).call("Bash", never, {"command": "deploy"})
    assert (report.unknown_calls, result.code) == (1, "held_back")
