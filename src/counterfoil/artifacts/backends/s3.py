"""Objects in a bucket: s3://BUCKET/PREFIX?endpoint=URL&region=NAME. Keys come from the AWS_ variables."""

import os
from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlencode

from obstore.exceptions import GenericError
from obstore.store import S3Store

_OPTIONS = {"endpoint", "region"}
_RETRIES: Any = {
    "max_retries": 4,
    "retry_timeout": timedelta(seconds=30),
    "backoff": {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=2), "base": 2},
}


class S3Backend:
    def __init__(self, url: SplitResult) -> None:
        options = dict(sorted(parse_qsl(url.query, strict_parsing=bool(url.query))))
        if not url.hostname or url.port or options.keys() - _OPTIONS or "@" in options.get("endpoint", ""):
            raise ValueError
        self._bucket, self._prefix = url.hostname, unquote(url.path).strip("/")
        query = f"?{urlencode(options, safe=':/')}" if options else ""
        self.location = f"s3://{self._bucket}{url.path.rstrip('/')}{query}"
        self._settings: dict[str, Any] = options
        if url.username:
            self._settings["access_key_id"] = unquote(url.username)
            self._settings["secret_access_key"] = unquote(url.password or "")
        self._clients: dict[int, S3Store] = {}  # by process: a fork must not share its parent's sockets

    @property
    def _client(self) -> S3Store:
        if (client := self._clients.get(os.getpid())) is None:
            settings, environ = dict(self._settings), os.environ
            named = environ.get("AWS_ENDPOINT_URL_S3") or environ.get("AWS_ENDPOINT_URL") or ""
            if endpoint := settings.get("endpoint", named):
                settings["endpoint"] = endpoint
            client = self._clients[os.getpid()] = S3Store(
                self._bucket,
                prefix=self._prefix or None,
                client_options={"allow_http": True} if endpoint.startswith("http://") else None,
                retry_config=_RETRIES,
                **settings,
            )
        return client

    def put(self, key: str, data: bytes) -> None:
        self._client.put(key, data, use_multipart=False)

    def get(self, key: str, offset: int, size: int) -> bytes | None:
        try:
            return bytes(self._client.get_range(key, start=offset, length=size))
        except FileNotFoundError:
            return None
        except GenericError as error:
            if "416 Range Not Satisfiable" in str(error):
                return b""
            raise

    def delete(self, key: str) -> None:
        self._client.delete(key)

    def keys(self, prefix: str) -> Iterator[str]:
        for page in self._client.list(prefix):
            yield from (found["path"] for found in page)

    def close(self) -> None:
        self._clients.pop(os.getpid(), None)
