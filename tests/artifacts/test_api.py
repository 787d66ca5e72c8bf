"""`store.artifacts`."""

import hashlib
import io
import random
import re
import subprocess
import sys
from datetime import timedelta

import pytest

import counterfoil
from counterfoil import CounterfoilError, Limits
from tests.support.crashes import FAULTS, crashes

MIB = 1024 * 1024
NOISE = random.Random(0).randbytes(3 * MIB)


def code_of(function, *arguments, **options):
    with pytest.raises(CounterfoilError) as caught:
        function(*arguments, **options)
    return caught.value.code


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: "café\r\n\x00", "café\r\n\x00".encode()),
        (lambda: "\ud83d", b"\xed\xa0\xbd"),
        (lambda: b"\xef\xbb\xbf\xff\xfe", b"\xef\xbb\xbf\xff\xfe"),
        (lambda: b"", b""),
        (lambda: bytearray(b"abc"), b"abc"),
        (lambda: io.StringIO("é" * 200_000), "é".encode() * 200_000),
        (lambda: io.BytesIO(NOISE), NOISE),
        (lambda: iter(["a", "", "b"]), b"ab"),
    ],
    ids=["text", "surrogate", "not UTF-8", "empty", "bytearray", "text stream", "byte stream", "iterator"],
)
def test_what_is_put_comes_back_byte_for_byte_after_a_restart(location, make, expected):
    with counterfoil.open(location) as store:
        artifact = store.artifacts.put(make())
    with counterfoil.open(location) as store:
        assert store.artifacts.read(artifact.handle) == expected
        assert store.artifacts.info(artifact.handle) == artifact
    assert (artifact.size, artifact.sha256) == (len(expected), hashlib.sha256(expected).hexdigest())


def test_any_range_is_the_same_as_a_slice(store):
    handle = store.artifacts.put(NOISE).handle
    for offset, size in [(0, 0), (1, 5), (131_071, 2), (MIB, MIB + 1), (len(NOISE) - 1, 9), (2**70, 1)]:
        assert store.artifacts.read(handle, offset, size) == NOISE[offset : offset + size]
    assert code_of(store.artifacts.read, handle, -1) == "invalid_input"


def test_an_artifact_keeps_its_label_kind_and_lifetime(store):
    handle = store.artifacts.put("a\nb", label="notes \ud83d", kind="memo", lifetime=60).handle
    info = store.artifacts.info(handle)
    assert (info.label, info.kind, info.chars, info.lines) == ("notes \ud83d", "memo", 3, 2)
    assert info.expires - info.created == timedelta(seconds=60)


def test_equal_bytes_get_different_handles_and_deleting_one_leaves_the_other(store):
    first, second = (store.artifacts.put(NOISE).handle for _ in range(2))
    assert first != second
    assert re.fullmatch("cf_[a-z0-9]{13,}", first)

    assert [store.artifacts.delete(first) for _ in range(2)] == [True, False]
    assert code_of(store.artifacts.read, first) == "deleted"
    assert store.artifacts.read(second) == NOISE


def test_bodies_are_compressed_and_stored_once(tmp_path):
    with counterfoil.open(tmp_path) as store:
        store.artifacts.put("the same line\n" * MIB)
        for _ in range(20):
            store.artifacts.put(NOISE[:MIB])
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 3 * MIB


def test_another_tenants_handle_looks_as_if_it_never_existed(store, location):
    handle = store.artifacts.put("ours").handle
    with counterfoil.open(location, tenant="other") as other:
        assert code_of(other.artifacts.read, handle) == "not_found"
        assert not other.artifacts.delete(handle)
    assert store.artifacts.read(handle) == b"ours"


@pytest.mark.sqlite
@pytest.mark.postgresql
@pytest.mark.parametrize("count", [3, 520])
def test_handles_are_listed_newest_first_for_a_tenant_or_a_session(store, session, count):
    with session.begin("split") as attempt:
        named = {attempt.attach(str(n)).handle for n in range(count)}
        attempt.complete("done")
    loose = store.artifacts.put("in no session").handle

    assert set(store.handles()) == {*named, loose}
    assert set(listed := store.handles(session="test")) == named
    assert store.handles(session="test", offset=1, limit=2) == listed[1:3]
    times = [store.artifacts.info(handle).created for handle in store.handles(limit=4)]
    assert times == sorted(times, reverse=True)
    assert code_of(store.as_agent().handles) == "denied"


def test_the_limit_is_exact(location):
    with counterfoil.open(location, limits=Limits(artifact_bytes=2 * MIB)) as store:
        assert store.artifacts.put(NOISE[: 2 * MIB]).size == 2 * MIB
        assert code_of(store.artifacts.put, io.BytesIO(NOISE[: 2 * MIB + 1])) == "too_large"
        assert store.check().artifacts == 1


def test_a_stream_that_breaks_stores_nothing(store):
    def broken():
        yield NOISE
        raise ConnectionError

    with pytest.raises(ConnectionError):
        store.artifacts.put(broken())
    assert (store.check().artifacts, store.check().problems) == (0, [])


def test_bad_input_is_refused_with_a_code(store):
    assert code_of(store.artifacts.put, {"a": 1}) == code_of(store.artifacts.put, None) == "bad_data"
    assert code_of(store.artifacts.put, "a", lifetime=-1) == "invalid_input"
    assert code_of(store.artifacts.put, "a", label=5) == "invalid_input"
    assert code_of(store.artifacts.read, "../etc") == code_of(store.artifacts.info, None) == "bad_handle"


@pytest.mark.parametrize("fault", FAULTS)
def test_a_handle_that_was_given_out_survives_a_fault_at_any_step(tmp_path, fault):
    bodies = [b"small", b"large\n" * 200_000]

    def workload(root, note):
        with counterfoil.open(root / "store") as store:
            for body in bodies:
                note(store.artifacts.put(body).handle)

    def prepare(root):
        counterfoil.open(root / "store").close()

    counts = set()
    for crash in crashes(tmp_path, workload, prepare=prepare, fault=fault):
        with counterfoil.open(crash.root / "store") as store:
            assert [store.artifacts.read(handle) for handle in crash.notes] == bodies[: len(crash.notes)]
        counts.add(len(crash.notes))
    assert {0, 1} <= counts


_A_GIBIBYTE = """
import random, resource, sys, zlib, counterfoil
block = random.Random(0).randbytes(2**17) + b"one line of a log, of 32 bytes.\\n" * (7 * 2**12)
went_in = came_out = 0
def pieces():
    global went_in
    for _ in range(1024):
        went_in = zlib.crc32(block, went_in)
        yield block
with counterfoil.open(sys.argv[1]) as store:
    artifact = store.artifacts.put(pieces())
    for piece in store.artifacts.stream(artifact.handle):
        came_out = zlib.crc32(piece, came_out)
    store.artifacts.stub(artifact.handle)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(artifact.size, went_in, came_out, peak)
"""


def test_a_gibibyte_streams_in_and_out_in_under_100_mib_of_memory(tmp_path):
    # An eighth of it is noise, so not even its compressed form fits. A shell stands between, since a
    # process inherits the peak of the one that started it.
    command = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-c", _A_GIBIBYTE, tmp_path]
    size, went_in, came_out, peak = map(int, subprocess.check_output(command).split())
    for file in tmp_path.iterdir():
        file.unlink()
    assert (size, came_out) == (1024 * MIB, went_in)
    assert peak < 100 * MIB
