"""Objects as Redis strings: redis://USER:PASSWORD@HOST:PORT/NUMBER, or rediss:// for TLS."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, parse_qsl, urlencode

import redis
from redis.backoff import ExponentialBackoff
from redis.retry import Retry

from counterfoil.errors import CounterfoilError

_NAMESPACE = "counterfoil:"


class RedisBackend:
    def __init__(self, url: SplitResult) -> None:
        number = url.path.strip("/") or "0"
        if not url.hostname or not number.isdecimal():
            raise ValueError
        # An application's own URL may ask for replies as text.
        given = [option for option in sorted(parse_qsl(url.query)) if option[0] != "decode_responses"]
        options = [option for option in given if "password" not in option[0]]
        user = f"{url.username}@" if url.username else ""
        host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
        query = f"?{urlencode(options)}" if options else ""
        self.location = f"{url.scheme}://{user}{host}:{url.port or 6379}/{number}{query}"
        self._client: Any = redis.Redis.from_url(
            url._replace(query=urlencode(given)).geturl(),
            socket_connect_timeout=5,
            socket_timeout=30,
            retry=Retry(ExponentialBackoff(cap=1, base=0.05), 3),
        )
        self._is_vetted = False
        try:
            self._vet()
        except redis.AuthenticationError:
            raise CounterfoilError(
                "backend_unavailable",
                f"Redis at {self.location} wants a password, or another one. A store does not remember it: "
                "give the whole URL as `artifacts`, --artifacts or COUNTERFOIL_ARTIFACTS.",
            ) from None
        except redis.RedisError:  # the rest of the store works while Redis is away
            pass

    def _vet(self) -> None:
        risks = []
        with suppress(redis.ResponseError):  # hosted servers forbid some of these commands
            facts = self._client.info()
            if str(policy := facts.get("maxmemory_policy")).startswith("allkeys"):
                risks.append(f"it evicts keys when full (maxmemory-policy is {policy}; set noeviction)")
            if not facts.get("aof_enabled"):
                risks.append("a restart loses recent writes (appendonly is no; set yes)")
            elif (syncs := self._client.config_get("appendfsync").get("appendfsync", "always")) != "always":
                risks.append(f"a power loss takes recent writes (appendfsync is {syncs}; set always)")
        self._is_vetted = True
        if risks:
            message = f"Redis at {self.location} can lose artifacts: {', and '.join(risks)}."
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def put(self, key: str, data: bytes) -> None:
        if not self._is_vetted:
            self._vet()
        self._client.set(_NAMESPACE + key, data)

    def get(self, key: str, offset: int, size: int) -> bytes | None:
        data: bytes = self._client.getrange(_NAMESPACE + key, offset, offset + size - 1)
        return data if data or self._client.exists(_NAMESPACE + key) else None

    def delete(self, key: str) -> None:
        self._client.unlink(_NAMESPACE + key)

    def keys(self, prefix: str) -> Iterator[str]:
        for key in self._client.scan_iter(f"{_NAMESPACE}{prefix}*", count=1000):
            yield key.decode().removeprefix(_NAMESPACE)

    def close(self) -> None:
        self._client.close()
