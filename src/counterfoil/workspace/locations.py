"""From a location as an owner gives it to the storage that serves it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from counterfoil.errors import CounterfoilError
from counterfoil.ledger.sessions import Ledger
from counterfoil.workspace.local import LocalStorage
from counterfoil.workspace.memory import MemoryClient
from counterfoil.workspace.mounts import Mount, Storage
from counterfoil.workspace.paths import is_path, within, without_credentials

_IN_MEMORY = ("memory:", "memory://")
_BUCKETS = ("s3://", "s3a://")


def open_storage(ledger: Ledger, mount: Mount) -> tuple[Storage, bool]:
    """The storage, and whether its location alone would open it again. Nothing remote is touched yet."""
    location = os.fspath(mount.location) if isinstance(mount.location, os.PathLike) else mount.location
    if isinstance(location, str) and "://" not in location and location not in _IN_MEMORY:
        return _local(ledger, location), True
    client = _client(location, mount)
    if isinstance(client, str):  # a directory under another name, which must be confined like any other
        return _local(ledger, client), True
    from counterfoil.workspace.objects import ObjectStorage

    is_whole = isinstance(location, str) and location.rstrip("/") == client.location and not mount.options
    closed = within(without_credentials(ledger.catalog.vault.name), client.location)
    if closed == "":
        raise _part_of_the_store(client.location)
    return ObjectStorage(client, closed, ledger.db, ledger.limits), is_whole


def _client(location: Any, mount: Mount) -> Any:
    if isinstance(location, dict):
        return MemoryClient(location)
    if isinstance(location, str):
        return MemoryClient({}) if location in _IN_MEMORY else _from_url(location, mount)
    libraries = {kind.__module__.partition(".")[0] for kind in type(location).__mro__}
    if "obstore" in libraries:
        from counterfoil.workspace.buckets import BucketClient

        return (
            str(location.prefix or "/") if type(location).__name__ == "LocalStore" else BucketClient(location)
        )
    if "fsspec" in libraries:
        if hasattr(location, "fs") and hasattr(location, "root"):  # from get_mapper
            return _filesystem(location.fs, location.root, None)
        return _filesystem(location, "", None)
    raise bad_mount(
        f"A {type(location).__name__} cannot be mounted. Give a directory, a URL, a dict, "
        "an obstore store or an fsspec filesystem."
    )


def _from_url(url: str, mount: Mount) -> Any:
    if url.startswith("file://"):
        from urllib.parse import unquote

        return unquote(url.removeprefix("file://"))
    shown = without_credentials(url)
    if url.startswith(_BUCKETS):
        with _opening(shown, "s3"):
            from counterfoil.workspace import buckets

            return buckets.BucketClient(buckets.from_url(url, mount.options))
    with _opening(shown, "fsspec"):
        import fsspec

        filesystem, root = fsspec.url_to_fs(url, **mount.options)
    return _filesystem(filesystem, root, shown.rstrip("/"))


def _filesystem(filesystem: Any, root: str, location: str | None) -> Any:
    from fsspec.implementations.dirfs import DirFileSystem
    from fsspec.implementations.local import LocalFileSystem

    from counterfoil.workspace.filesystems import FilesystemClient

    while isinstance(filesystem, DirFileSystem):
        filesystem, root = filesystem.fs, f"{filesystem.path}/{root}"
    root = root.rstrip("/") or filesystem.root_marker
    if isinstance(filesystem, LocalFileSystem):
        return root
    return FilesystemClient(
        filesystem, root, location or without_credentials(filesystem.unstrip_protocol(root))
    )


@contextmanager
def _opening(shown: str, extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        advice = f"Install Counterfoil's {extra} extra." if error.name in ("obstore", "fsspec") else error.msg
        raise CounterfoilError("missing_extra", f"{shown} cannot be mounted yet. {advice}") from error
    except Exception as error:  # each backend has errors of its own
        cause = without_credentials(str(error).partition("\n")[0])[:200].rstrip(".")
        raise bad_mount(f"{shown} cannot be mounted: {cause}. Check the URL and its options.") from error


def _local(ledger: Ledger, text: str) -> LocalStorage:
    if not is_path(text) or not os.path.isdir(os.path.expanduser(text)):  # noqa: PTH111, PTH112 (never raise)
        raise bad_mount(f"{text!r} is not a directory. Create it, or name another.")
    root = Path(text).expanduser().resolve()
    if is_in_store(ledger, root):
        raise _part_of_the_store(text)
    return LocalStorage(str(root), closed_directories(ledger), ledger.limits)


def is_in_store(ledger: Ledger, directory: Path) -> bool:
    return any(
        top.samefile(above) for top in closed_directories(ledger) for above in (directory, *directory.parents)
    )


def closed_directories(ledger: Ledger) -> list[Path]:
    """Where the store keeps its database and its artifacts on local disk."""
    artifacts = ledger.catalog.vault.name  # a location
    tops = (ledger.db.directory, Path(artifacts) if artifacts.startswith("/") else None)
    return [top for top in tops if top and top.is_dir()]


def _part_of_the_store(location: str) -> CounterfoilError:
    return bad_mount(
        f"{location} is part of the store, which is closed to file tools. Put the store elsewhere."
    )


def bad_mount(message: str) -> CounterfoilError:
    return CounterfoilError("bad_mount", message)
