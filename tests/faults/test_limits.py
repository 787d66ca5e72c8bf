"""The library's limits, just under and far over, in a process that may take little more memory."""

import itertools
import json
import resource
from pathlib import Path

import pytest

import counterfoil
from tests.support.chat import asks, assert_valid, results_in, user
from tests.support.crashes import in_child

MIB = 1024 * 1024


@pytest.fixture
def capped(tmp_path):
    def run(scenario, spare_mib=256, **limits):
        def child():
            with counterfoil.open(tmp_path, limits=counterfoil.Limits(**limits)) as store:
                if (sizes := Path("/proc/self/statm")).exists():  # macOS enforces no such cap
                    cap = int(sizes.read_text().split()[0]) * resource.getpagesize() + spare_mib * MIB
                    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
                scenario(store, store.session("s"))
                assert store.check().problems == []

        assert in_child(child) == 0

    return run


def refusal_of(action):
    with pytest.raises(counterfoil.CounterfoilError) as refusal:
        action()
    return refusal.value.code


def nested(levels):
    value = {}
    for _ in range(levels - 1):
        value = {"a": value}
    return value


def test_a_result_is_inline_up_to_the_limit_and_its_stub_and_pages_are_bounded_far_over(capped):
    def scenario(store, session):
        assert session.call("read", lambda: "x" * 24_000).handle is None
        assert session.call("read", lambda: "x" * 24_001).handle
        huge = session.call("read", lambda: "x" * (64 * MIB))
        assert len(huge.text) <= 4_000
        for options in ({}, {"lines": "1"}, {"search": "x"}, {"limit": 10**12}):
            assert len(session.recall(huge.handle, **options)) <= 20_000

    capped(scenario)


def test_an_endless_stream_is_refused_at_the_limit_and_leaves_nothing(capped):
    def scenario(store, session):
        assert store.artifacts.put(itertools.repeat(bytes(MIB), 8)).size == 8 * MIB
        assert refusal_of(lambda: store.artifacts.put(itertools.repeat(bytes(MIB)))) == "too_large"
        assert len(store.handles()) == 1
        assert store.gc(dry_run=True).size == 0

    capped(scenario, spare_mib=64, artifact_bytes=8 * MIB)


def test_nesting_is_kept_up_to_the_limit_and_refused_far_over(capped):
    def scenario(store, session):
        assert session.call("echo", dict, nested(200), key="k").status == "completed"
        assert session.call("echo", pytest.fail, nested(200), key="k").value == nested(200)
        session.add({**user("Deep."), "extra": nested(199)})
        for levels in (201, 5_000):
            assert refusal_of(lambda n=levels: session.call("echo", pytest.fail, nested(n))) == "too_deep"
            assert refusal_of(lambda n=levels: session.add({**user("Deep."), "a": nested(n)})) == "too_deep"

        session.add(asks(("a", "echo", json.dumps(nested(200))), ("b", "echo", '{"a":' * 1_000_000)))
        session.run_pending({"echo": dict})
        view = session.view()
        assert [text.startswith("Not run") for text in results_in(view)] == [False, True]
        assert_valid(view)

    capped(scenario)


def test_a_conversation_record_is_kept_up_to_the_limit_and_refused_far_over(capped):
    def scenario(store, session):
        record = json.dumps("x" * (2 * MIB - 2))
        store.conversations.write("doc:a", "1", record)
        for over in (record + " ", record * 50):
            assert refusal_of(lambda text=over: store.conversations.write("doc:a", "1", text)) == "too_large"
        assert store.conversations.read("doc:a", "1") == record

    capped(scenario)
