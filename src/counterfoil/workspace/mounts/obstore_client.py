"""S3, and the other object stores that obstore speaks to."""

import errno
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import obstore.store
from obstore import exceptions

from counterfoil.workspace.mounts.refusals import failure
from counterfoil.workspace.mounts.storage import Changed, Content, Entry, Fingerprint, hash_of

_RETRIES = {"max_retries": 3, "retry_timeout": timedelta(seconds=30)}
_SCHEMES = {"S3Store": ("s3", "bucket"), "GCSStore": ("gs", "bucket"), "AzureStore": ("az", "container_name")}
_SERVERS_WORD = re.compile(r"<Code>(\w+)</Code>")
_ODD_KEY = re.compile("empty path segment|illegal character sequence")
_BOTOCORE = {
    "endpoint": "endpoint_url",
    "region": "region_name",
    "access_key_id": "aws_access_key_id",
    "secret_access_key": "aws_secret_access_key",
    "session_token": "aws_session_token",
}
_CAUSE_CHARS = 200
_first_user: list[int] = []  # a process id


def from_url(url: str, options: Mapping[str, Any]) -> Any:
    return obstore.store.from_url(url, **{"retry_config": _RETRIES, **options})


class BucketClient:
    caveat: str | None = "A delete is checked just before it is made, since it cannot be conditional."
    keeps_revisions = True

    def __init__(self, store: Any) -> None:
        self._store = store
        scheme, setting = _SCHEMES.get(type(store).__name__, (type(store).__name__.lower(), None))
        name = store.config.get(setting, "") if setting else f"{id(store):x}"
        self.location = f"{scheme}://{name}/{getattr(store, 'prefix', None) or ''}".rstrip("/")

    def get(self, path: str, revision: str | None, most_bytes: int) -> Content | None:
        with _translated():
            found = self._get(path, revision)
            if found is None:
                return None
            token, revision = _tokens(found.meta)
            if found.meta["size"] > most_bytes:
                raise failure(errno.EFBIG)
            return Content(bytes(found.bytes()), token=token, revision=revision)

    def _get(self, path: str, revision: str | None, **options: str) -> Any:
        try:
            found = self._store.get(path, options=options | ({"version": revision} if revision else {}))
        except FileNotFoundError as error:
            if "<Code>NoSuchBucket<" in str(error):
                raise
            return None
        except exceptions.GenericError as error:
            if revision and "<Code>InvalidArgument<" in str(error):  # a revision of some other bucket
                return None
            raise
        return None if found.meta["e_tag"] == '""' else found  # how SeaweedFS shows a directory

    def still_has(self, path: str, known: Fingerprint) -> bool:
        if not known.token:
            return False
        with _translated():
            try:
                found = self._get(path, known.revision, if_none_match=known.token)
            except exceptions.NotModifiedError:
                return True
        return (
            found is not None and found.meta["e_tag"] == known.token
        )  # from a server that ignored the condition

    def replace(self, path: str, before: Content | None, data: bytes | None) -> Fingerprint | None:
        with _translated():
            if data is None:
                assert before
                is_same = self.still_has(path, Fingerprint(before.sha256, before.token))
                if not is_same and hash_of(self.get(path, None, len(before.data))) != before.sha256:
                    raise Changed(path)
                self._store.delete(path)
                return None
            mode = _condition(before) if before else "create"
            try:
                made = self._store.put(path, data, mode=mode, use_multipart=False)
            except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
                raise Changed(path) from None
            return Fingerprint(Content(data).sha256, *_tokens(made))

    def entries(self, path: str) -> list[Entry]:
        with _translated():
            try:
                found = self._store.list_with_delimiter(path or None)
            except exceptions.BaseError as error:
                if not _ODD_KEY.search(str(error)) or type(self._store).__name__ != "S3Store":
                    raise
                return self._entries_past_odd_keys(path)
        # Consoles mark a folder with an empty object of the folder's own name.
        files = [each["path"] for each in found["objects"] if each["path"] != path]
        return [
            *(Entry(name.rpartition("/")[2], "file") for name in files),
            *(Entry(name.rpartition("/")[2], "directory") for name in found["common_prefixes"]),
        ]

    def _entries_past_odd_keys(self, path: str) -> list[Entry]:
        """One key such as `a//b` fails obstore's whole listing. It cannot read that key either."""
        import botocore.session
        from botocore.exceptions import BotoCoreError, ClientError

        config = self._store.config
        start = "".join(f"{part}/" for part in (self._store.prefix, path) if part)
        entries = []
        try:
            client = botocore.session.get_session().create_client(
                "s3", **{theirs: config[ours] for ours, theirs in _BOTOCORE.items() if ours in config}
            )
            for page in client.get_paginator("list_objects_v2").paginate(
                Bucket=config["bucket"], Prefix=start, Delimiter="/"
            ):
                entries += [Entry(each["Key"][len(start) :], "file") for each in page.get("Contents", ())]
                below = page.get("CommonPrefixes", ())
                entries += [Entry(each["Prefix"][len(start) : -1], "directory") for each in below]
        except (BotoCoreError, ClientError) as error:
            raise failure(errno.EHOSTUNREACH, cause=_cause(error)) from error
        return [entry for entry in entries if entry.name not in ("", ".", "..") and entry.name.isprintable()]


def _condition(before: Content) -> dict[str, str]:
    return {name: value for name, value in (("e_tag", before.token), ("version", before.revision)) if value}


def _tokens(meta: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """The revision "null" is that of an object written without versioning, and is overwritten in place."""
    return meta["e_tag"], None if meta["version"] == "null" else meta["version"]


@contextmanager
def _translated() -> Iterator[None]:
    _first_user[:] = _first_user or [os.getpid()]
    if _first_user != [os.getpid()]:  # obstore's threads did not come along, so a request would never end
        raise failure(errno.ENOTSUP, cause="obstore cannot be used after a fork, so start workers with spawn")
    try:
        yield
    except (exceptions.InvalidPathError, ValueError) as error:
        raise failure(errno.EINVAL) from error
    except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError) as error:
        raise failure(errno.EACCES, cause=_cause(error)) from error
    except (exceptions.NotSupportedError, NotImplementedError) as error:
        raise failure(errno.ENOTSUP, cause="it has no conditional writes") from error
    except (exceptions.BaseError, FileNotFoundError) as error:
        raise failure(errno.EHOSTUNREACH, cause=_cause(error)) from error


def _cause(error: Exception) -> str:
    """Without the request's address, which may be signed."""
    if said := _SERVERS_WORD.search(str(error)):
        return f"the server said {said[1]}"
    return re.sub(r"\w+://\S+", "…", str(error).partition("\n")[0].rpartition(" - ")[2])[:_CAUSE_CHARS]
