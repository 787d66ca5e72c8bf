"""The tests that every artifact backend passes. They need pytest.

class TestMine(counterfoil.testing.BackendContract):
    @pytest.fixture
    def backend(self):
        return MyBackend(...)
"""

import os
import secrets
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import counterfoil
from counterfoil import ArtifactBackend

__all__ = ["BackendContract"]

_MIB = 1024 * 1024


class BackendContract:
    """Subclass it, and give it the fixture `backend`. It may hold objects of others, which are left alone."""

    @pytest.fixture
    def prefix(self) -> str:
        return f"{secrets.token_hex(8)}/"

    def test_it_has_the_methods_and_a_location(self, backend: ArtifactBackend) -> None:
        assert isinstance(backend, ArtifactBackend)
        assert backend.location and backend.location.isprintable()

    @pytest.mark.parametrize("size", [1, 70_000, 9 * _MIB])
    def test_the_bytes_come_back_as_they_went_in(
        self, backend: ArtifactBackend, prefix: str, size: int
    ) -> None:
        data = (b"\x00\xff\r\n" + os.urandom(size))[:size]
        backend.put(f"{prefix}1-a", data)
        assert backend.get(f"{prefix}1-a", 0, size) == data

    def test_a_range_is_cut_short_by_the_end_alone(self, backend: ArtifactBackend, prefix: str) -> None:
        backend.put(f"{prefix}a", b"0123456789")
        ranges = {(0, 1): b"0", (3, 4): b"3456", (9, 1): b"9", (8, 50): b"89", (10, 1): b"", (99, 5): b""}
        assert {where: backend.get(f"{prefix}a", *where) for where in ranges} == ranges

    def test_a_missing_object_is_none(self, backend: ArtifactBackend, prefix: str) -> None:
        assert backend.get(f"{prefix}a", 0, 10) is None
        backend.put(f"{prefix}ab", b"x")
        assert backend.get(f"{prefix}a", 0, 10) is None

    def test_a_put_can_be_repeated(self, backend: ArtifactBackend, prefix: str) -> None:
        for _ in range(2):
            backend.put(f"{prefix}a", b"once")
        assert backend.get(f"{prefix}a", 0, 99) == b"once"

    def test_a_delete_takes_one_object_and_can_be_repeated(
        self, backend: ArtifactBackend, prefix: str
    ) -> None:
        backend.delete(f"{prefix}a")
        for name in ("a", "ab"):
            backend.put(prefix + name, b"x")
        for _ in range(2):
            backend.delete(f"{prefix}a")
        assert backend.get(f"{prefix}a", 0, 1) is None
        assert set(backend.keys(prefix)) == {f"{prefix}ab"}

    def test_keys_are_those_under_the_prefix(self, backend: ArtifactBackend, prefix: str) -> None:
        assert list(backend.keys(prefix)) == []
        keys = {f"{prefix}{number}-a" for number in range(20)}
        for key in (*keys, f"{prefix[:-1]}0/a", f"0{prefix}a"):
            backend.put(key, b"x")
        assert set(backend.keys(prefix)) == keys

    def test_objects_can_be_deleted_while_they_are_listed(
        self, backend: ArtifactBackend, prefix: str
    ) -> None:
        for number in range(20):
            backend.put(f"{prefix}{number}", b"x")
        for key in backend.keys(prefix):
            backend.delete(key)
        assert list(backend.keys(prefix)) == []

    def test_threads_share_it(self, backend: ArtifactBackend, prefix: str) -> None:
        def comes_back(number: int) -> bool:
            data = os.urandom(5_000)
            backend.put(f"{prefix}{number}", data)
            return backend.get(f"{prefix}{number}", 0, len(data)) == data

        with ThreadPoolExecutor(8) as threads:
            assert all(threads.map(comes_back, range(32)))

    def test_a_store_keeps_reads_and_collects_artifacts_in_it(
        self, backend: ArtifactBackend, tmp_path: Path
    ) -> None:
        data = os.urandom(9 * _MIB)
        with counterfoil.open(tmp_path / "store", artifacts=backend) as store:
            kept, dropped = (store.artifacts.put(each).handle for each in (data, "short"))
            store.artifacts.delete(dropped)
            assert store.gc().bodies == 1
        with counterfoil.open(tmp_path / "store", artifacts=backend) as store:
            assert store.artifacts.read(kept, 8 * _MIB - 5, 10) == data[8 * _MIB - 5 :][:10]
            assert store.artifacts.read(kept) == data
            assert store.check().problems == []
