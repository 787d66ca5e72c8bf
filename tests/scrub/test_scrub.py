import io
import json
import random

import pytest

import counterfoil
from counterfoil.artifacts.bodies.chunks import CHUNK_BYTES
from counterfoil.values import SCRUB_MARK as MARK
from tests.support import chat, providers
from tests.support.privacy import refused
from tests.support.unknown import cut_off

SECRET = "sk-made-up-9Zq7Kx2Lm4Np8Rt6Vw0Yb3"
FILLER = "".join(f"line {number} of the log\n" for number in range(3_000))


def everything(store):
    """All that can be read back through the public API."""
    sessions = [store.session(info.name) for info in store.sessions()]
    events = [event.data for session in sessions for event in session.events()]
    bodies = [(store.artifacts.info(handle), store.artifacts.read(handle)) for handle in store.handles()]
    return repr([sessions, events, bodies, store.calls(), store.audit.entries(), store.tokens.list()])


def assert_no_part_left(store, size=8):
    held = everything(store)
    assert [part for at in range(len(SECRET) - size + 1) if (part := SECRET[at : at + size]) in held] == []
    assert store.check().problems == []


def never(**_):
    raise AssertionError("it ran again")


def test_a_printed_secret_is_scrubbed_and_the_session_still_works(store, session):
    session.add(chat.user(f"Use {SECRET}."), chat.asks(("a", "env", {"key": SECRET}), ("b", "log", {})))
    _, log = session.run_pending({"env": lambda key: f"KEY={key}", "log": lambda: SECRET + FILLER + SECRET})
    before = session.view()

    report = store.scrub(SECRET)

    assert (report.events, report.artifacts, report.sessions, report.problems) == (5, 1, ["test"], [])
    assert_no_part_left(store)
    assert json.dumps(session.view()) == json.dumps(before).replace(SECRET, MARK)
    assert store.artifacts.read(log.handle).decode() == MARK + FILLER + MARK
    assert "line 2999" in session.recall(log.handle, search="line 2999")
    for key in (SECRET, MARK):  # as the program has it, and as the view now has it
        again = session.call("env", never, {"key": key}, id="a")
        assert (again.replayed, again.value) == (True, f"KEY={MARK}")
    session.add(chat.says("Done."))
    chat.assert_valid(session.view())


def test_a_second_scrub_and_a_dry_run_change_nothing(store, session):
    session.call("log", lambda key: FILLER + key, {"key": SECRET})
    store.conversations.write("doc:a", "1", json.dumps(SECRET))
    before = list(session.events())
    planned = store.scrub(SECRET, dry_run=True)
    assert list(session.events()) == before
    assert SECRET in store.conversations.read("doc:a", "1")
    assert store.scrub(SECRET) == planned
    position, again = session.position, store.scrub(SECRET)
    assert (again.events, again.artifacts, again.conversations, session.position) == (0, 0, 0, position)


def test_another_process_with_a_cached_view_sees_the_scrub(store, session, location):
    session.add(chat.user(SECRET))
    assert session.view() == [chat.user(SECRET)]
    with counterfoil.open(location) as other:
        other.scrub(SECRET)
    assert session.view() == [chat.user(MARK)]


@pytest.mark.parametrize(
    "shaped",
    [
        lambda text: text,
        lambda text: text.encode() + b"\xff",
        lambda text: {"nested": json.dumps({"text": text}), text: [text]},
        lambda text: {"text": text, "raw": text.encode(), "mean": float("inf")},
        lambda text: {"text": text + "\ud800"},
    ],
    ids=["text", "bytes", "json", "packed", "surrogate"],
)
def test_a_value_of_any_form_and_size_still_replays_under_its_key(store, session, shaped):
    paddings = ("", FILLER, FILLER * 5)
    for at, padding in enumerate(paddings):
        session.call("fetch", lambda token, p=padding: shaped(p + token), {"token": SECRET}, key=f"k{at}")
    store.scrub(SECRET)
    assert_no_part_left(store)
    for at, padding in enumerate(paddings):
        again = store.session("other").call("fetch", never, {"token": SECRET}, key=f"k{at}")
        assert again.value == shaped(padding + MARK)


def test_an_unknown_call_stays_held_back(store, session):
    def send(token):
        raise counterfoil.OutcomeUnknown(f"lost {token}")

    session.call("send", send, {"token": SECRET})
    store.scrub(SECRET)
    assert session.call("send", never, {"token": SECRET}).code == "held_back"
    assert store.calls(status="unknown")[0].arguments == {"token": MARK}


def test_a_check_that_looks_for_the_mark_cannot_declare_a_call_undone(store):
    sent = [SECRET]
    policy = counterfoil.Policy(tools={"send": {"reconcile": lambda call: call.arguments["text"] in sent}})
    cut_off(store.session("s"), text=SECRET)
    store.scrub(SECRET)
    assert store.session("s", policy=policy).call("send", never, {"text": SECRET}).status == "unknown"


def test_a_pending_call_is_never_run_with_the_mark_for_the_secret(store, session):
    session.add(chat.user("Go."), chat.asks(("a", "deploy", {"token": SECRET}), ("b", "list", {})))
    store.scrub(SECRET)
    assert [result.value for result in session.run_pending({"deploy": never, "list": lambda: "ran"})] == [
        "ran"
    ]
    assert chat.results_in(session.view())[0].startswith("Not run: it held a secret")
    assert_no_part_left(store)


@pytest.mark.parametrize("state", ["running", "unknown", "held"])
def test_a_call_that_a_scrub_passed_over_is_not_run_with_the_mark_later(store, session, state):
    if state == "held":
        cut_off(session, token=SECRET)
    session.add(chat.user("Go."), chat.asks(("a", "send", {"token": SECRET})))
    with session.begin("send", {"token": SECRET}, id="a") as attempt:
        if state == "unknown":
            attempt.interrupt("it timed out")
        store.scrub(SECRET)
    session.resolve("a", happened=False)
    assert [result.code for result in session.run_pending({"send": never})] == ["scrubbed"]
    chat.assert_valid(session.view())
    assert_no_part_left(store)


@pytest.mark.parametrize("id", [f"call_{SECRET}", f"functions.send:{SECRET}"], ids=["plain", "dotted"])
def test_a_call_whose_id_held_the_secret_never_runs_again_under_either_id(store, session, id):
    cut_off(session)
    session.add(chat.user("Go."), chat.asks((id, "pay", {}), (f"{id}2", "send", {}), (f"{id}3", "pay", {})))
    session.call("pay", lambda: "paid", id=id)
    assert session.call("send", never, id=f"{id}2").code == "held_back"

    store.scrub(SECRET)

    assert_no_part_left(store)
    assert session.pending() == []
    assert chat.results_in(session.view())[0] == "paid"
    session.add(chat.says("Done."))
    chat.assert_valid(session.view())
    for retry in (id, id.replace(SECRET, "scrubbed")):
        assert session.call("pay", never, id=retry).value == "paid"
        assert session.call("send", never, id=f"{retry}2").status == "unknown"
        assert session.call("pay", never, id=f"{retry}3").code == "scrubbed"


@pytest.mark.parametrize("is_mid_turn", [True, False])
def test_no_provider_sees_thinking_that_was_signed_over_the_secret(store, is_mid_turn):
    session = store.session("s", format="anthropic")

    def reply(*blocks):
        session.add({"role": "assistant", "content": [providers.thinking_after(session.view()), *blocks]})

    session.add(chat.user("Go."))
    for number, output in enumerate(["clean", SECRET, "clean"]):
        reply({"type": "tool_use", "id": f"t{number}", "name": "run", "input": {}})
        session.run_pending({"run": lambda output=output: output})
    if not is_mid_turn:
        reply({"type": "text", "text": "Done."})
        session.add(chat.user("More."))
    session.call("aside", lambda: "in no view: tok-81f3a")
    before = session.view()
    store.scrub("tok-81f3a")
    assert session.view() == before

    store.scrub(SECRET)

    providers.check("anthropic", session.view())
    assert session.view()[:4] == before[:4]
    assert_no_part_left(store)


@pytest.mark.parametrize("is_reopened", [False, True])
def test_a_scrub_during_the_models_reply_leaves_no_stale_signature(store, is_reopened):
    session = store.session("s", format="anthropic")
    session.add(chat.user(f"Use {SECRET}."))
    signed = providers.thinking_after(session.view())
    store.scrub(SECRET)
    session = store.session("s") if is_reopened else session
    call = {"type": "tool_use", "id": "t", "name": "run", "input": {}}
    session.add({"role": "assistant", "content": [signed, call]})
    session.run_pending({"run": lambda: "ran"})
    providers.check("anthropic", session.view())


def test_what_left_the_view_by_pruning_or_compaction_is_scrubbed(store):
    session = store.session("s", policy=counterfoil.Policy(archive_arguments=True, max_tokens=6_000))
    session.add(chat.user("Go."))
    for step in range(25):
        session.add(chat.asks(("a", "write", {"text": "." * step * 9 + SECRET * 9, "short": SECRET})))
        session.run_pending({"write": lambda text, short: text + FILLER[:2_000]})
        session.view()
    assert session.compact(lambda messages: "Wrote files.", keep_turns=1)
    assert {event.data["part"] for event in session.events(kinds=["transition"])} >= {"result", "history"}
    assert store.scrub(SECRET).problems == []
    assert_no_part_left(store)
    chat.assert_valid(session.view())


def test_a_scrubbed_session_is_forked_and_restored_and_an_earlier_fork_is_scrubbed_too(
    store, session, tmp_path
):
    handle = session.call("log", lambda: FILLER + SECRET).handle
    session.fork("early")
    assert store.scrub(SECRET).sessions == ["test", "early"]
    session.snapshot(tmp_path / "snapshot")
    with counterfoil.open(tmp_path / "elsewhere") as elsewhere:
        elsewhere.restore(tmp_path / "snapshot")
        assert elsewhere.artifacts.read(handle).decode() == FILLER + MARK
        assert_no_part_left(elsewhere)


def test_a_secret_in_a_files_name_is_scrubbed_and_undo_makes_no_file_of_the_mark(store, session, tmp_path):
    (root := tmp_path / "repo").mkdir()
    for name in ("deleted", "drifted"):
        (root / f"{name}-{SECRET}").write_text("one")
    files = session.workspace({"/repo": root})
    for name in ("deleted", "drifted"):
        files.read(f"{name}-{SECRET}")
    files.delete(f"deleted-{SECRET}")
    (root / f"drifted-{SECRET}").write_text("two")
    session.accept_drift()
    assert store.scrub(SECRET).problems == []
    assert_no_part_left(store)
    with pytest.raises(counterfoil.CounterfoilError):
        files.undo()
    assert [path.name for path in root.iterdir()] == [f"drifted-{SECRET}"]


def test_what_a_preview_cut_off_is_removed_too(store, session):
    for lead in range(0, len(SECRET) + 4, 3):  # moves each of the cuts through the secret
        row = f"{'.' * lead}{SECRET}"
        session.call("one_line", lambda lead=lead: "-" * lead + (SECRET + "-" * 5) * 900 + "-" * lead)
        session.call("sample", lambda row=row: [{"field": "." * 160 + row, "more": "." * 900}] * 40)
        session.call("errors", lambda row=row: f"{FILLER}ERROR {'.' * 200}{row}{'.' * 99}\n{FILLER}")
        session.call("binary", lambda lead=lead: b"\xff" * lead + SECRET.encode() + bytes(30_000))
    assert SECRET[:12].encode().hex(" ") in everything(store)
    store.scrub(SECRET)
    assert_no_part_left(store)
    assert SECRET[:8].encode().hex(" ") not in everything(store)


def test_what_the_report_of_an_error_cut_off_is_removed_too(store, session):
    for lead in range(450, 480, 6):
        with session.begin("send", {"lead": lead}) as attempt, attempt.running():
            raise TimeoutError("." * lead + SECRET)
    store.scrub(SECRET)
    assert_no_part_left(store)


def test_recalled_pages_that_share_the_secret_between_them_lose_it(store):
    session = store.session("s", policy=counterfoil.Policy(tools={"page": {"inline_chars": 10}}))
    handle = session.call("log", lambda: FILLER + SECRET + FILLER).handle
    for tool in ("recall", "page"):  # the pages of the second become artifacts
        for start, size in ((-100, 106), (6, 9), (15, 10), (25, 100)):
            session.call(
                tool, session.recall, {"handle": handle, "offset": len(FILLER) + start, "limit": size}
            )
    store.scrub(SECRET)
    assert_no_part_left(store, size=6)


def test_a_preview_keeps_what_only_resembles_the_secret(store, session):
    other = f"{SECRET[:20]}-another-key"
    session.add(chat.asks(("a", "log", {})))
    session.run_pending({"log": lambda: f"{other}\n{SECRET}\n{FILLER}"})
    store.scrub(SECRET)
    assert f"{other}\n{MARK}\n" in chat.results_in(session.view())[0]


def test_the_stub_of_a_deleted_artifact_loses_its_part(store, session):
    stub = session.call("log", lambda: "." * 1_500 + SECRET * 1_000)
    store.artifacts.delete(stub.handle)
    store.scrub(SECRET)
    assert SECRET[:9] not in repr(list(session.events()))
    assert SECRET[-9:] not in repr(list(session.events()))


def test_an_artifact_too_large_to_hold_is_scrubbed_across_its_chunk_edges(store):
    def made(secret):
        cuts = random.Random(1)
        for _ in range(140):
            before = CHUNK_BYTES - cuts.randrange(len(SECRET) + 1)
            yield b"\n" * before + secret.encode() + b"." * (CHUNK_BYTES * 2 - before - len(SECRET))

    handle = store.artifacts.put(made(SECRET)).handle
    store.scrub(SECRET)
    assert store.artifacts.read(handle) == b"".join(made(MARK))
    assert store.check().problems == []


def test_handles_that_share_a_body_or_come_to_share_one_all_work(store):
    handles = [store.artifacts.put(text).handle for text in (SECRET, io.StringIO(SECRET), MARK)]
    assert store.scrub(SECRET).artifacts == 2
    assert [store.artifacts.read(handle) for handle in handles] == [MARK.encode()] * 3


def test_labels_and_names_are_scrubbed_and_stay_usable(store):
    store.session("run-scrubbed")
    session = store.session(f"run-{SECRET}")
    session.add(chat.user("Go."), chat.asks((f"call_{SECRET}", f"get_{SECRET}", {})))
    session.run_pending({f"get_{SECRET}": lambda: FILLER})
    labelled = store.artifacts.put("clean", label=f"curl -H {SECRET}")
    store.tokens.create("agent", label=SECRET)
    for id in ("scrubbed", SECRET):
        store.conversations.write(f"doc:{SECRET}", id, "1")

    assert store.scrub(SECRET).problems == []

    assert_no_part_left(store)
    assert store.artifacts.info(labelled.handle).label == f"curl -H {MARK}"
    assert {record.id for record in store.conversations.list("doc:scrubbed")} == {"scrubbed", "scrubbed-2"}
    view = store.session("run-scrubbed-2", create=False).view()
    chat.assert_valid(view)
    assert view[2]["tool_call_id"] == "call_scrubbed"


def test_a_conversation_loses_the_secret_and_nothing_else_even_while_disabled(store):
    escaped = "".join(f"\\u{ord(char):04X}" for char in SECRET)
    record = '{ "a" : "%s",\r\n"b": "{\\"c\\": \\"%s\\"}" }'
    written = store.conversations.write("doc:a", "1", record % (escaped, SECRET))
    store.conversations.configure(enabled=False)
    assert store.scrub(SECRET).conversations == 1
    store.conversations.configure(enabled=True)
    assert store.conversations.read("doc:a", "1") == record % (MARK, MARK)
    with refused("conflict"):
        store.conversations.write("doc:a", "1", record % (SECRET, SECRET), if_version=written.version)


def test_a_tenants_scrub_neither_touches_nor_counts_what_another_holds(store, location):
    with counterfoil.open(location, tenant="other") as other:
        handle = other.artifacts.put(SECRET).handle
        assert store.scrub(SECRET).artifacts == 0
        assert other.artifacts.read(handle) == SECRET.encode()
        with refused("denied"):
            store.authenticate(store.tokens.create("owner").secret).scrub(SECRET, all_tenants=True)
        assert store.scrub(SECRET, all_tenants=True).artifacts == 1
        assert other.artifacts.read(handle) == MARK.encode()


def test_what_would_break_sessions_is_refused_without_being_quoted(store, session):
    for secret in (
        "",
        " \n",
        "abc",
        "assistant",
        "tool_call",
        "completed",
        "inline_chars",
        "recall",
        "scrubbed",
        None,
    ):
        with refused("bad_secret") as caught:
            store.scrub(secret)
        assert not secret or not secret.strip() or secret not in str(caught.value)


def test_what_must_stay_is_named(store, session):
    ref = session.call("add", lambda: 2).key
    assert "has it in an id or a fingerprint" in store.scrub(ref).problems[0]
    assert store.check().problems == []


def test_undo_never_writes_a_mark_and_fingerprints_stay(store, session, tmp_path):
    (root := tmp_path / "repo").mkdir()
    (root / ".env").write_text(f"KEY={SECRET}\n")
    (root / "wide.ini").write_bytes(f"KEY={SECRET}\r\nn=1\r\n".encode("utf-16"))
    (root / "clean.txt").write_text("one\n")
    files = session.workspace({"/repo": root})
    receipts = {}
    for name, old, new in ((".env", SECRET, "gone"), ("wide.ini", "n=1", "n=2"), ("clean.txt", "one", "two")):
        files.read(f"/repo/{name}")
        receipts[name] = files.edit([{"path": f"/repo/{name}", "old": old, "new": new}]).data["receipt"]

    store.scrub(SECRET)

    assert_no_part_left(store)
    assert repr(SECRET.encode("utf-16-le"))[2:-1] not in everything(store)
    for name in (".env", "wide.ini"):
        with refused("content_unavailable"):
            files.undo(receipts[name])
    files.undo(receipts["clean.txt"])
    files.edit([{"path": "/repo/wide.ini", "old": "n=2", "new": "n=3"}])  # its permit still stands
    with refused("copied_scrub_mark"):
        files.edit([{"path": "/repo/.env", "old": "gone", "new": MARK}])
    files.edit([{"path": "/repo/.env", "old": "gone", "new": "[REDACTED]"}])
    assert (root / ".env").read_text() == "KEY=[REDACTED]\n"
    assert (root / "clean.txt").read_text() == "one\n"
    assert (root / "wide.ini").read_text("utf-16") == f"KEY={SECRET}\nn=3\n"
