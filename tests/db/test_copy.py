"""Moving up from an embedded store."""

import os

import pytest

import counterfoil
from counterfoil import CounterfoilError
from counterfoil.limits import MIB
from tests.support.cli import cli, on_terminal
from tests.support.crashes import die, in_child

ODD = "left\x00right \udc80 é" * 3_000
BLOB = os.urandom(9 * MIB)


def fill(location, artifacts=None):
    with counterfoil.open(location, artifacts=artifacts) as store:
        for name in ("b", "B", "é", "gone"):
            store.session(name).add(*({"role": "user", "content": f"{name} {n} \x00"} for n in range(70)))
        store.delete("gone")
        store.session("b").call("read", lambda: ODD, key="k")
        store.conversations.write("doc:a", "1", '"hello"')
        handle = store.artifacts.put(BLOB).handle
    with counterfoil.open(location, tenant="other") as store:
        store.session("theirs").call("send", lambda: "sent", key="k")
    in_child(lambda: counterfoil.open(location).session("B").call("send", die, key="lost"))
    return handle


def contents(location):
    with counterfoil.open(location) as store:
        events = {each.name: list(store.session(each.name).events()) for each in store.sessions()}
        return events, store.calls(), store.handles()


@pytest.mark.parametrize(
    ("before", "after"), [(None, None), (None, "new"), ("old", None), ("old", "database")]
)
def test_the_copy_holds_everything_and_work_goes_on_there(
    location, postgres, tmp_path, before, after, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    handle, url = fill(location, before), postgres.schema()
    with counterfoil.open(location) as source:
        report = source.copy(url, artifacts=after)
        assert (report.sessions, report.artifacts, report.problems) == (4, 2, [])
        assert contents(url) == contents(location)
        source.artifacts.delete(handle)
        source.gc()
    with counterfoil.open(url) as store, counterfoil.open(url, tenant="other") as other:
        session = store.session("new")
        assert session.call("read", die, key="k").value == ODD
        assert session.call("send", die, key="lost").status == "unknown"
        assert other.session("new").call("send", die, key="k").value == "sent"
        assert store.artifacts.read(store.artifacts.put("more").handle) == b"more"
        assert store.artifacts.read(handle) == BLOB
        assert store.conversations.read("doc:a", "1") == '"hello"'


def test_a_copy_that_is_killed_or_overtaken_leaves_the_target_empty_and_can_be_run_again(location, postgres):
    fill(location)
    url = postgres.schema()
    in_child(
        lambda: counterfoil.open(location).copy(url, progress=lambda done, total: done > total / 2 and die())
    )
    with counterfoil.open(location) as source:
        with pytest.raises(CounterfoilError, match="in use"):
            source.copy(
                url, progress=lambda done, total: source.session("b").call("t", dict, key="meanwhile")
            )
        with source.session("b").begin("running"), pytest.raises(CounterfoilError, match="in use"):
            source.copy(url)
        assert source.copy(url).problems == []
        with pytest.raises(CounterfoilError, match="not empty"):
            source.copy(url)


def test_the_command_shows_progress_and_reports_a_body_that_was_already_lost(location, postgres, tmp_path):
    handle = fill(location, tmp_path / "old")
    status, shown = on_terminal("copy", postgres.schema(), store=location)
    assert status == 0 and "Copying and verifying" in shown and "Copied 4 sessions" in shown
    assert postgres.password not in shown
    for twin in (tmp_path / "old").glob("*/*"):
        if twin.stat().st_size > MIB // 2:
            twin.unlink()
    ran = cli("copy", postgres.schema(), "--to-artifacts", "database", "--json", store=location, status=1)
    assert [handle in problem for problem in ran.json["problems"]] == [True]
    assert (
        cli("copy", tmp_path / "elsewhere", "--json", store=location, status=1).json["error"]["code"]
        == "bad_location"
    )
