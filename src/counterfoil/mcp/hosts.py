"""How hosts name their sessions and calls."""

import os
import secrets
import time
from dataclasses import replace
from functools import lru_cache

from counterfoil import CounterfoilError, Session, Store
from counterfoil.mcp.outcome import Json
from counterfoil.values import digest

KEY, SESSION = "counterfoil/key", "counterfoil/session"

OPEN_SESSIONS = 64


class Sessions:
    """Finds a request's session, which is created at its first call.

    Its name is the request's own, the one `given` at the start, the host's, or one made up from `prefix`.
    """

    def __init__(
        self,
        store: Store,
        given: str | None,
        prefix: str,
        *,
        own_handles: bool = False,
        on_drift: str | None = None,
    ) -> None:
        self._store, self._given, self._own_handles, self._on_drift = store, given, own_handles, on_drift
        made_up = f"{prefix}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
        self._fallback = os.environ.get("CLAUDE_CODE_SESSION_ID") or made_up
        self._named = lru_cache(OPEN_SESSIONS)(self._open)

    def of(self, meta: Json, client: str | None = None) -> Session:
        """`client` tells apart those who share a server, so that none counts another's reads as its own."""
        fallback = f"{self._fallback}-{digest(client).hex()[:8]}" if client else self._fallback
        return self._named(self.name_given(meta) or fallback)

    def name_given(self, meta: Json) -> str | None:
        return _ours(meta, SESSION) or self._given or _hosts(meta, "threadId")

    def forget(self) -> None:
        """After `session_deleted`, so that the name starts a new session."""
        self._named.cache_clear()

    def _open(self, name: str) -> Session:
        # Servers of one host share a session, so none replaces its policy with its own.
        session = self._store.session(name, on_drift=self._on_drift)
        if self._own_handles and not session.policy.own_handles_only:
            return self._store.session(
                name, policy=replace(session.policy, own_handles_only=True), on_drift=self._on_drift
            )
        return session


def call_key(meta: Json) -> str | None:
    return _ours(meta, KEY)


def call_id(meta: Json) -> str | None:
    """It proves that two requests are the same call, and never that they differ."""
    return _hosts(meta, "claudecode/toolUseId") or _hosts(meta, "callId")


def _hosts(meta: Json, name: str) -> str | None:
    value = meta.get(name)
    return value if isinstance(value, str) and value else None


def _ours(meta: Json, name: str) -> str | None:
    # To ignore a bad one would silently drop the protection that the caller asked for.
    if meta.get(name) is not None and not _hosts(meta, name):
        raise CounterfoilError(
            "bad_meta", f'_meta["{name}"] must be a string that is not empty. Nothing ran.'
        )
    return _hosts(meta, name)
