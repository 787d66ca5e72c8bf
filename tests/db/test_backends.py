"""Stores whose artifacts lie in a directory, in S3, in Redis, or in a backend of one's own."""

import os
import shutil
import stat
import traceback
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import pytest

import counterfoil
from counterfoil import CounterfoilError
from counterfoil.limits import MIB
from tests.support import services
from tests.support.cli import cli
from tests.support.crashes import FAULTS, crashes, die, in_child
from tests.support.proxy import Proxy

LOG = "".join(f"line {number}\n" for number in range(20_000))


def on_both(test):
    return pytest.mark.sqlite(pytest.mark.postgresql(test))


class InMemory:
    location = "memory"
    objects: ClassVar = {}

    def put(self, key, data):
        self.objects[key] = data

    def get(self, key, offset, size):
        return self.objects[key][offset : offset + size] if key in self.objects else None

    def delete(self, key):
        self.objects.pop(key, None)

    def keys(self, prefix):
        return [key for key in list(self.objects) if key.startswith(prefix)]


def objects(store):
    chunk_store = store._ledger.catalog.chunk_store
    return [key for key in chunk_store.backend.keys(chunk_store._prefix) if not key.endswith("/marker")]


def backend_of(store):
    return store._ledger.catalog.chunk_store.backend


def refusal(action, *arguments, **options):
    with pytest.raises(CounterfoilError) as raised:
        action(*arguments, **options)
    return raised.value


@pytest.fixture
def store(location, backend_url):
    with counterfoil.open(location, artifacts=backend_url) as opened:
        yield opened


@on_both
def test_a_result_stored_by_one_worker_is_recalled_and_replayed_by_another(store, location, backend_url):
    handle = store.session("one").call("log", lambda: LOG, key="k").handle
    assert len(objects(store)) == 1
    with counterfoil.open(location, artifacts=backend_url) as other:
        session = other.session("two")
        assert session.call("log", die, key="k").value == LOG
        assert "line 13007" in session.recall(handle, search="13007")
        assert other.artifacts.read(other.artifacts.put(b"").handle) == b""
        other.artifacts.put(LOG)
        assert len(objects(store)) == 1


@pytest.mark.parametrize("kind", ["s3", "redis"])
def test_a_range_read_fetches_only_the_range(location, kind, request):
    server, data = request.getfixturevalue(kind), os.urandom(10 * MIB)
    url = f"s3://{server.bucket()}/ranges?endpoint={server.endpoint}" if kind == "s3" else server.url()
    with Proxy(server.port) as proxy, counterfoil.open(location, artifacts=proxy.before(url)) as store:
        handle = store.artifacts.put(data).handle
        before = proxy.reply_bytes
        assert store.artifacts.read(handle, 7 * MIB + 1000, 100) == data[7 * MIB + 1000 :][:100]
        assert 0 < proxy.reply_bytes - before < 140_000


@pytest.mark.parametrize("harm", ["missing", "checksum"])
def test_a_lost_body_is_named_the_session_goes_on_and_storing_it_again_mends_it(store, harm):
    session = store.session("run")
    handle = session.call("log", lambda: LOG, key="k").handle
    (key,) = objects(store)
    backend_of(store).delete(key) if harm == "missing" else backend_of(store).put(key, b"garbage" * 99)
    error = refusal(session.recall, handle)
    assert error.code == "damaged" and harm in error.message and backend_of(store).location in error.message
    assert session.call("log", die, key="k").status == "completed"
    assert [handle in problem for problem in store.check().problems] == [True]
    session.call("again", lambda: LOG)
    assert store.artifacts.read(handle) == LOG.encode()
    assert store.check().problems == []


@on_both
def test_gc_takes_a_dead_workers_upload_and_strays_but_not_one_that_is_about_to_be_published(store):
    catalog = store._ledger.catalog
    in_child(lambda: (catalog.draft("half done"), die()))
    backend_of(store).put(f"{catalog.chunk_store._prefix}999-00", b"a put that timed out")
    old = store.artifacts.put(LOG).handle
    with catalog.draft(LOG) as draft:
        store.artifacts.delete(old)
        assert len(objects(store)) == 4
        store.gc()
        with catalog.db.write() as tx:
            draft.publish(tx, loose=True)
    assert store.artifacts.read(draft.handle) == LOG.encode()
    assert len(objects(store)) == 1


@on_both
@pytest.mark.parametrize("is_external", [False, True])
def test_gc_racing_writers_of_the_same_bytes_never_takes_a_published_body(location, tmp_path, is_external):
    with (
        counterfoil.open(location, artifacts=tmp_path / "a" if is_external else None) as store,
        ThreadPoolExecutor(3) as threads,
    ):

        def churn():
            for _ in range(40):
                handle = store.artifacts.put("the same bytes").handle
                assert store.artifacts.read(handle) == b"the same bytes"
                store.artifacts.delete(handle)

        writers, removed = [threads.submit(churn) for _ in range(2)], 0
        while not all(writer.done() for writer in writers):
            removed += store._ledger.catalog.collect()[0]
        assert [writer.result() for writer in writers] == [None, None]
        assert removed + store._ledger.catalog.collect()[0] > 0
        assert store.check().problems == []


@on_both
def test_scrub_snapshot_restore_and_delete_reach_the_backend(store, tmp_path):
    session = store.session("run")
    handle = session.call("log", lambda: f"{LOG}sk-made-up-secret-0123456789").handle
    before = objects(store)
    store.scrub("sk-made-up-secret-0123456789")
    assert b"sk-made-up" not in store.artifacts.read(handle)
    assert len(objects(store)) == 1 and objects(store) != before
    session.snapshot(tmp_path / "run.snapshot")
    store.delete("run")
    assert objects(store) == []
    assert "line 13007" in store.restore(tmp_path / "run.snapshot").recall(handle, search="13007")
    assert store.check().problems == []


def test_a_store_remembers_its_backend_and_refuses_another(location, tmp_path):
    with counterfoil.open(location, artifacts=(tmp_path / "a").as_uri()) as store:
        handle = store.artifacts.put(LOG).handle
    for other in (tmp_path / "b", "database", InMemory()):
        assert refusal(counterfoil.open, location, artifacts=other).code == "other_backend"
    assert not (tmp_path / "b").exists()
    assert cli("cat", handle, store=location).out == LOG
    counterfoil.open(tmp_path / "plain").close()
    assert refusal(counterfoil.open, tmp_path / "plain", artifacts=tmp_path / "a").code == "other_backend"


def test_a_backend_that_has_moved_is_recognised_and_remembered(location, tmp_path):
    with counterfoil.open(location, artifacts=tmp_path / "a") as store:
        handle = store.artifacts.put(LOG).handle
    shutil.move(tmp_path / "a", tmp_path / "b")
    cli("check", "--artifacts", tmp_path / "b", store=location)
    with counterfoil.open(location) as store:
        assert store.artifacts.read(handle) == LOG.encode()


def test_a_worker_that_lacks_the_directory_stores_nothing_where_others_cannot_read_it(location, tmp_path):
    with counterfoil.open(location, artifacts=tmp_path / "a") as store:
        before = store.artifacts.put("before").handle
    shutil.move(tmp_path / "a", tmp_path / "unmounted")
    with counterfoil.open(location) as store:
        assert "Mount it" in refusal(store.artifacts.put, "before").message
        assert refusal(store.artifacts.read, before).code == "backend_unavailable"
        during = store.session("run").call("log", lambda: LOG).handle
        assert not (tmp_path / "a").exists()
        shutil.move(tmp_path / "unmounted", tmp_path / "a")
        assert [store.artifacts.read(handle) for handle in (before, during)] == [b"before", LOG.encode()]


def test_a_redis_url_that_asks_for_text_replies_still_gives_bytes(location, redis):
    with counterfoil.open(location, artifacts=f"{redis.url()}?decode_responses=True") as store:
        assert store.artifacts.read(store.artifacts.put(LOG).handle) == LOG.encode()
        store.gc()


@on_both
def test_of_workers_that_start_together_with_different_backends_one_kind_wins(location, tmp_path):
    def start(name):
        try:
            counterfoil.open(location, artifacts=tmp_path / name).close()
        except CounterfoilError as error:
            return error.code
        return name

    with ThreadPoolExecutor(6) as threads:
        assert sorted(threads.map(start, "ababab")) in ([n] * 3 + ["other_backend"] * 3 for n in "ab")


def test_a_backend_of_ones_own_must_be_given_and_the_environment_can_give_it(location, monkeypatch):
    with counterfoil.open(location, artifacts=InMemory()) as store:
        handle = store.artifacts.put(LOG).handle
    assert refusal(counterfoil.open, location).code == "other_backend"
    monkeypatch.setenv("COUNTERFOIL_ARTIFACTS", f"python://{__name__}:InMemory")
    with counterfoil.open(location) as store:
        assert store.artifacts.read(handle) == LOG.encode()


def test_a_directory_is_private_whatever_the_umask(location, tmp_path):
    umask = os.umask(0)
    try:
        with counterfoil.open(location, artifacts=tmp_path / "a") as store:
            store.artifacts.put(LOG)
    finally:
        os.umask(umask)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "a", *(tmp_path / "a").rglob("*"))]
    assert sorted(modes) == [0o600, 0o600, 0o700, 0o700]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_crash_around_a_directory_loses_no_acknowledged_artifact(tmp_path, fault):
    def prepare(root):
        with counterfoil.open(root / "store", artifacts=root / "artifacts") as store:
            store.artifacts.delete(store.artifacts.put("old").handle)

    def workload(root, note):
        with counterfoil.open(root / "store") as store:
            note(store.artifacts.put("new").handle)
            store.gc()

    for crash in crashes(tmp_path, workload, prepare=prepare, fault=fault):
        with counterfoil.open(crash.location) as store:
            store.gc()
            assert [store.artifacts.read(handle) for handle in crash.notes] == [b"new"] * len(crash.notes)
            assert len(objects(store)) == len(store.handles())


def test_an_s3_outage_loses_nothing_acknowledged_and_repeats_no_write(postgres, monkeypatch):
    sent = []

    def export(name):
        sent.append(name)
        return LOG + name

    with services.own(services.S3) as s3:
        for name, value in s3.environment.items():
            monkeypatch.setenv(name, value)
        with counterfoil.open(url := postgres.schema(), artifacts="s3://ready/outage") as store:
            before = store.session("run").call("export", export, {"name": "before"}, key="before")
        s3.stop()
        with counterfoil.open(url) as store:
            session = store.session("run")
            during = session.call("export", export, {"name": "during"}, key="during")
            assert "line 13007" in session.recall(during.handle, search="13007")
            assert refusal(session.recall, before.handle).code == "backend_unavailable"
            assert refusal(store.artifacts.put, LOG).code == "backend_unavailable"
            for name in ("before", "during"):
                assert session.call("export", export, {"name": name}, key=name).status == "completed"
            s3.start()
            for name in ("before", "during"):
                assert session.call("export", export, {"name": name}, key=name).value == LOG + name
            assert session.call("export", export, {"name": "after"}, key="after").handle
            store.gc()
            assert sent == ["before", "during", "after"]
            assert len(objects(store)) == 2
            assert store.check().problems == []


@pytest.mark.parametrize(
    "settings", [{"maxmemory-policy": "allkeys-lru"}, {"appendonly": "no"}, {"appendfsync": "everysec"}]
)
def test_a_redis_that_can_lose_data_draws_a_warning_that_names_the_setting(location, settings):
    with (
        services.own(services.Redis, **settings) as redis,
        pytest.warns(RuntimeWarning, match=next(iter(settings))),
    ):
        counterfoil.open(location, artifacts=redis.url()).close()


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_sound_redis_draws_no_warning_and_its_password_is_not_kept(location, redis, tmp_path):
    counterfoil.open(location, artifacts=redis.url()).close()
    assert not any(redis.password.encode() in path.read_bytes() for path in (tmp_path / "store").iterdir())
    assert "COUNTERFOIL_ARTIFACTS" in refusal(counterfoil.open, location).message


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2@{redis}/0",
        "redis://:1/hunter2@{redis}/0",
        "redis://:x#hunter2@{redis}/0",
        "redis://{redis}/0?password=hunter2",
        "redis://:hunter2@{redis}/zero",
        "s3://key:hunter2@ready/a?endpoint={s3}",
        "s3://ready/a?endpoint={s3}&secret=hunter2",
        "ftp://me:hunter2@{redis}/",
    ],
)
def test_a_bad_backend_is_refused_without_its_password_and_not_remembered(location, redis, s3, url):
    error = refusal(
        counterfoil.open, location, artifacts=url.format(redis=f"127.0.0.1:{redis.port}", s3=s3.endpoint)
    )
    assert error.code in ("bad_backend", "backend_unavailable")
    assert "hunter2" not in "".join(traceback.format_exception(error))
    counterfoil.open(location, artifacts="database").close()
