import json
import os
import stat

import pytest

import counterfoil
from tests.support import chat, logs
from tests.support.cli import cli, on_terminal
from tests.support.crashes import FAULTS, crashes
from tests.support.upkeep import code_of, converse, noise


@pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "anthropic"])
def test_the_history_is_whole_and_the_view_is_what_the_model_sees(store, tmp_path, format):
    messages = logs.conversation(format, [noise(0), *(noise(n, 4000) for n in range(8))])
    session = store.session("run", format=format, policy=counterfoil.Policy(prune_over_tokens=100))
    for message in messages:
        session.add(message)
    view = session.view()

    assert (
        session.export(tmp_path / "view.json") == session.export(tmp_path / "all.jsonl", history=True) == 20
    )

    assert json.loads((tmp_path / "view.json").read_text()) == view != messages
    assert [json.loads(line) for line in (tmp_path / "all.jsonl").read_text().splitlines()] == messages


def test_awkward_values_come_out_as_strict_json_and_go_back_in(store, session, tmp_path):
    session.add(chat.user("left\x00right \ud83d"), chat.says("Fine.") | {"score": float("nan")})
    session.export(tmp_path / "out.json", history=True)
    exported = json.loads((tmp_path / "out.json").read_bytes().decode(), parse_constant=pytest.fail)
    assert exported == [chat.user("left\x00right \ud83d"), chat.says("Fine.") | {"score": "NaN"}]
    assert store.session(store.import_(tmp_path / "out.json").session).view() == session.view()


def test_exporting_changes_nothing_even_with_a_call_pending(session, tmp_path):
    session.export(tmp_path / "empty.json")
    session.add(chat.asks(("a", "send", {})))
    assert (session.export(tmp_path / "out.json"), session.position) == (1, 2)
    assert json.loads((tmp_path / "empty.json").read_text()) == []


def test_an_export_is_private_under_any_umask_and_over_a_public_file(session, tmp_path):
    before = os.umask(0)
    try:
        (tmp_path / "old.json").write_text("old")
        session.export(tmp_path / "old.json")
        session.export(tmp_path / "new.json")
    finally:
        os.umask(before)
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.glob("*.json")} == {0o600}


def test_a_link_stays_a_link_and_a_pipe_a_pipe(session, tmp_path):
    (tmp_path / "link").symlink_to("target")
    session.export(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "target").read_text() == "[]\n"
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    session.export(tmp_path / "pipe")
    assert os.read(reader, 100) == b"[]\n"
    os.close(reader)


def test_places_that_cannot_take_a_file_are_refused(store, session, tmp_path):
    assert code_of(session.export, f"{store.location}/counterfoil.db") == "bad_path"
    assert code_of(session.export, tmp_path) == code_of(session.export, tmp_path / "no" / "out") == "io_error"
    assert store.check().problems == []


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_leaves_the_old_export_or_the_new(tmp_path, fault):
    def prepare(root):
        with counterfoil.open(root / "store") as store:
            store.session("run").export(root / "out.json")
            converse(store.session("run"))

    def workload(root, note):
        counterfoil.open(root / "store").session("run").export(root / "out.json")
        note("exported")

    for crash in crashes(tmp_path, workload, prepare=prepare, fault=fault):
        assert len(json.loads((crash.root / "out.json").read_text())) in ((6,) if crash.notes else (0, 6))
        with counterfoil.open(crash.location) as store:
            store.session("run").export(crash.root / "out.json")
        assert not any(leftover.stat().st_size for leftover in crash.root.glob(".*.part"))


def test_the_command_sends_no_escape_to_a_terminal(session, location, tmp_path):
    session.add(chat.user("\x1b[2J \x9b2J"))
    status, shown = on_terminal("export", "test", store=location)
    assert (status, shown.isascii(), json.loads(shown)) == (0, True, session.view())
    assert cli("export", "test", tmp_path / "out", "--json", store=location).json["messages"] == 1
