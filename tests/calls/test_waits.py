"""Listing the calls that wait for the owner."""

import pytest

from counterfoil import Policy
from tests.support import logs
from tests.support.unknown import cut_off


def test_waits_finds_approvals_and_held_calls_and_none_that_only_a_log_knows(store, tmp_path):
    unanswered = logs.claude_reply("m", logs.use("c", command="make deploy"))
    store.sync_logs(
        logs.saved(tmp_path / "s-1.jsonl", logs.claude_user("Go."), unanswered, logs.claude_user("Hm?"))
    )
    session = store.session("shop", policy=Policy(tools={"pay": {"approval": True}}))
    session.call("add", lambda: 2)
    held, asked = cut_off(session).key, session.call("pay", pytest.fail).key

    assert len(store.calls(status="unknown")) == 2
    assert {call.key for call in store.calls(waits=True)} == {held, asked}
    assert [call.key for call in store.calls(status="unknown", waits=True)] == [held]
    assert store.calls(status="completed", waits=True) == []
