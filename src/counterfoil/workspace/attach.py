"""Attaching mounts: from the locations that an owner gives, or the ledger remembers, to their storage."""

import os
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from counterfoil.errors import CounterfoilError
from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.sessions import Ledger
from counterfoil.workspace.events import Mounted, MountRecord
from counterfoil.workspace.fingerprints import Fingerprints
from counterfoil.workspace.mounts.local import LocalStorage
from counterfoil.workspace.mounts.objects import MemoryClient
from counterfoil.workspace.mounts.paths import is_path, within, without_credentials
from counterfoil.workspace.mounts.spelling import real_path
from counterfoil.workspace.mounts.storage import Mount, Storage
from counterfoil.workspace.mounts.table import Attached, MountTable

Mounts = Mapping[str, Any]

_IN_MEMORY = ("memory:", "memory://")
_BUCKETS = ("s3://", "s3a://")


def attach(ledger: Ledger, given: Mounts) -> list[Attached]:
    if not isinstance(given, Mapping):
        raise bad_mount('Mounts map prefixes to locations, such as {"/repo": "path/to/repo"}.')
    attached: dict[str, Attached] = {}
    for spelled, location in given.items():
        if (prefix := _prefix(spelled)) in attached:
            raise bad_mount(f"The prefix {spelled} is given twice. Keep one.")
        mount = location if isinstance(location, Mount) else Mount(location)
        storage, reopens = open_storage(ledger, mount)
        how = {"read_only": bool(mount.read_only), "live": bool(mount.live), "reopens": reopens}
        attached[prefix] = Attached(MountRecord(prefix=prefix, location=storage.location, **how), storage)
    return list(attached.values())


def _prefix(prefix: str) -> str:
    if not is_path(prefix) or not prefix.startswith("/") or ".." in prefix.split("/"):
        raise bad_mount(f"A mount's prefix is an absolute path such as /repo, not {prefix!r}.")
    return posixpath.normpath("/" + prefix.lstrip("/"))


def remember(writer: Writer, attached: list[Attached]) -> None:
    records = [record for record, _ in attached]
    if list(writer.folded(Fingerprints).mounts.values())[: len(records)] != records:
        writer.append(Mounted(mounts=records))


def remembered(ledger: Ledger, journal: Journal) -> list[Attached]:
    """The mounts that their locations alone can open. One that is out of reach fails when it is used."""
    with journal.folded(Fingerprints) as known:
        records = [record for record in known.mounts.values() if record.reopens]
    attached = []
    for record in records:
        if record.location.startswith("/"):
            attached.append(
                Attached(record, LocalStorage(record.location, closed_directories(ledger), ledger.limits))
            )
        else:
            attached.append(Attached(record, open_storage(ledger, Mount(record.location))[0]))
    return attached


def require_whole(journal: Journal, attached: list[Attached]) -> None:
    """Refuse a remembered table in which one mount would stand in for another that is missing."""
    prefixes = [record.prefix for record, _ in attached]
    with journal.folded(Fingerprints) as known:
        for at, prefix in enumerate(known.mounts):
            if prefix not in prefixes and (at == 0 or any(within(prefix, above) for above in prefixes)):
                raise bad_mount(f"The mount {prefix} cannot be opened from the record. Give the mounts anew.")


def beside_any_mount(ledger: Ledger, directory: str) -> MountTable | None:
    """A table for looking at what another tool read there, rooted at the nearest directory that exists."""
    with suppress(OSError, CounterfoilError):
        root = next(above for above in (Path(directory), *Path(directory).parents) if above.is_dir())
        if not is_in_store(ledger, root.resolve()):
            storage = LocalStorage(real_path(root), closed_directories(ledger), ledger.limits)
            record = MountRecord(prefix=str(root), location=storage.location, read_only=True)
            return MountTable([Attached(record, storage)], ledger.limits)
    return None


def open_storage(ledger: Ledger, mount: Mount) -> tuple[Storage, bool]:
    """The storage, and whether its location alone would open it again. Nothing remote is touched yet."""
    location = os.fspath(mount.location) if isinstance(mount.location, os.PathLike) else mount.location
    if isinstance(location, str) and "://" not in location and location not in _IN_MEMORY:
        return _local(ledger, location), True
    client = _client(location, mount)
    if isinstance(client, str):  # a directory under another name, which must be confined like any other
        return _local(ledger, client), True
    from counterfoil.workspace.mounts.objects import ObjectStorage

    is_whole = isinstance(location, str) and location.rstrip("/") == client.location and not mount.options
    closed = within(without_credentials(ledger.catalog.chunk_store.name), client.location)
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
        from counterfoil.workspace.mounts.obstore_client import BucketClient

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
            from counterfoil.workspace.mounts import obstore_client

            return obstore_client.BucketClient(obstore_client.from_url(url, mount.options))
    with _opening(shown, "fsspec"):
        import fsspec

        filesystem, root = fsspec.url_to_fs(url, **mount.options)
    return _filesystem(filesystem, root, shown.rstrip("/"))


def _filesystem(filesystem: Any, root: str, location: str | None) -> Any:
    from fsspec.implementations.dirfs import DirFileSystem
    from fsspec.implementations.local import LocalFileSystem

    from counterfoil.workspace.mounts.fsspec_client import FilesystemClient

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
    root = Path(real_path(Path(text).expanduser()))
    if is_in_store(ledger, root):
        raise _part_of_the_store(text)
    return LocalStorage(str(root), closed_directories(ledger), ledger.limits)


def is_in_store(ledger: Ledger, directory: Path) -> bool:
    return any(
        top.samefile(above) for top in closed_directories(ledger) for above in (directory, *directory.parents)
    )


def closed_directories(ledger: Ledger) -> list[Path]:
    """Where the store keeps its database and its artifacts on local disk."""
    artifacts = ledger.catalog.chunk_store.name  # a location
    tops = (ledger.db.directory, Path(artifacts) if artifacts.startswith("/") else None)
    return [top for top in tops if top and top.is_dir()]


def _part_of_the_store(location: str) -> CounterfoilError:
    return bad_mount(
        f"{location} is part of the store, which is closed to file tools. Put the store elsewhere."
    )


def bad_mount(message: str) -> CounterfoilError:
    return CounterfoilError("bad_mount", message)
