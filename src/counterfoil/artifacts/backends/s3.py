"""Objects in a bucket: s3://BUCKET/PREFIX?endpoint=URL&region=NAME, with the AWS tools' own credentials.

It uses botocore, because obstore hangs in a process that was forked from one which had used it.
"""

import os
from collections.abc import Iterator
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlencode

from botocore.exceptions import ClientError

_OPTIONS = {"endpoint", "region"}


class S3Backend:
    def __init__(self, url: SplitResult) -> None:
        options = dict(sorted(parse_qsl(url.query, strict_parsing=bool(url.query))))
        if not url.hostname or url.port or options.keys() - _OPTIONS or "@" in options.get("endpoint", ""):
            raise ValueError
        self._bucket = url.hostname
        self._prefix = f"{folder}/" if (folder := unquote(url.path).strip("/")) else ""
        query = f"?{urlencode(options, safe=':/')}" if options else ""
        self.location = f"s3://{self._bucket}{url.path.rstrip('/')}{query}"
        self._settings = {
            "endpoint_url": options.get("endpoint"),
            "region_name": options.get("region") or os.environ.get("AWS_REGION"),
            "aws_access_key_id": url.username and unquote(url.username),
            "aws_secret_access_key": url.username and unquote(url.password or ""),
        }
        self._clients: dict[int, Any] = {}  # by process: a fork must not share its parent's sockets

    @property
    def _client(self) -> Any:
        """Made on first use, since it takes longer than all the rest of opening a store."""
        if (client := self._clients.get(os.getpid())) is None:
            from botocore.config import Config
            from botocore.session import Session

            config = Config(
                connect_timeout=5,
                read_timeout=30,
                retries={"mode": "standard", "total_max_attempts": 3},
                # Chunks have checksums of their own, and not every server knows AWS's.
                request_checksum_calculation="when_required",
                response_checksum_validation="when_required",
            )
            client = self._clients[os.getpid()] = Session().create_client(
                "s3", config=config, **self._settings
            )
        return client

    def put(self, key: str, data: bytes) -> None:
        self._client.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=data)

    def get(self, key: str, offset: int, size: int) -> bytes | None:
        wanted = f"bytes={offset}-{offset + size - 1}"
        try:
            reply = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key, Range=wanted)
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code")
            if code not in ("NoSuchKey", "InvalidRange"):
                raise
            return None if code == "NoSuchKey" else b""
        return bytes(reply["Body"].read())

    def delete(self, key: str) -> None:
        self._client.delete_object(Bucket=self._bucket, Key=self._prefix + key)

    def keys(self, prefix: str) -> Iterator[str]:
        pages = self._client.get_paginator("list_objects_v2")
        for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix):
            yield from (found["Key"].removeprefix(self._prefix) for found in page.get("Contents", ()))

    def close(self) -> None:
        if client := self._clients.pop(os.getpid(), None):
            client.close()
