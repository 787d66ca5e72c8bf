"""How clients name their sessions and calls."""

import os
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from counterfoil import CounterfoilError, Session, Store
from counterfoil.calls.events import Briefed
from counterfoil.hosts.base import Host, text_at
from counterfoil.hosts.known import HOSTS
from counterfoil.ledger import marks
from counterfoil.values import digest

Meta = dict[str, Any]  # what a client says about a request, as in MCP's `_meta`

KEY, SESSION = "counterfoil/key", "counterfoil/session"

OPEN_SESSIONS = 64


class Conversation(NamedTuple):
    """By a host's own ids."""

    id: str
    agent: str | None = None

    @classmethod
    def of_session(cls, name: str) -> "Conversation":
        id, _, agent = name.partition("/")
        return cls(id, agent or None)

    @classmethod
    def in_meta(cls, host: Host, meta: Meta) -> "Conversation | None":
        thread, root = (text_at(meta, name or "") for name in (host.meta_session, host.meta_root_session))
        return None if thread is None else cls(root, thread) if root and root != thread else cls(thread)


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
        self._made_up = f"{prefix}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
        self._named = lru_cache(OPEN_SESSIONS)(self._open)
        self._of_conversation = lru_cache(OPEN_SESSIONS)(self._open_conversation)
        self._variables = {
            name: os.environ.get(name) for host in HOSTS.values() if (name := host.session_variable)
        }
        self.since_ms = time.time_ns() // 1_000_000

    def of(self, meta: Meta, client: str | None = None) -> Session:
        """`client` tells apart those who share a server, so that none counts another's reads as its own."""
        return self._named(self.name_given(meta) or self._fallback(HOSTS.values(), client), True)

    def of_host(
        self,
        host: Host,
        meta: Meta,
        conversation: Conversation | None,
        client: str | None,
        directory: str | None,
        *,
        checks_drift: bool,
    ) -> Session:
        if chosen := self.name_chosen(meta):
            return self._named(chosen, checks_drift)
        conversation = conversation or Conversation(self._fallback([host], client))
        return self._of_conversation(host, conversation, directory, checks_drift)

    def started_in(self, host: Host) -> Conversation | None:
        """As the host's environment said when it started this process."""
        id = _first(self._variables, [host.session_variable])
        return Conversation(id) if id else None

    def name_chosen(self, meta: Meta) -> str | None:
        return _ours(meta, SESSION) or self._given

    def name_given(self, meta: Meta) -> str | None:
        return self.name_chosen(meta) or _first(meta, (host.meta_session for host in HOSTS.values()))

    def forget(self) -> None:
        """After `session_deleted`, so that the name starts a new session."""
        self._named.cache_clear()
        self._of_conversation.cache_clear()

    def once(self, session: Session, notice: str | None) -> str | None:
        """The notice, unless another of the client's servers has given it since this one started."""
        if notice is None:
            return None
        journal, fact = session._journal, digest("drift", notice)
        with suppress(CounterfoilError), journal.write(synced=False) as writer:
            given = marks.record(writer.tx, journal.id, Briefed.kind, fact)
            if given and writer.now_ms - given.at_ms <= time.time() * 1000 - self.since_ms:
                return None
            writer.append(Briefed(facts=[fact], refs=[]))
        return notice

    def _fallback(self, hosts: Iterable[Host], client: str | None) -> str:
        name = _first(self._variables, (host.session_variable for host in hosts)) or self._made_up
        return f"{name}-{digest(client).hex()[:8]}" if client else name

    def _open(self, name: str, checks_drift: bool) -> Session:
        # Servers of one host share a session, so none replaces its policy with its own.
        on_drift = self._on_drift if checks_drift else "off"
        session = self._store.session(name, on_drift=on_drift)
        if self._own_handles and not session.policy.own_handles_only:
            policy = replace(session.policy, own_handles_only=True)
            return self._store.session(name, policy=policy, on_drift=on_drift)
        return session

    def _open_conversation(
        self, host: Host, conversation: Conversation, directory: str | None, checks_drift: bool
    ) -> Session:
        from counterfoil.hosts.hooks.sessions import open_session

        return self._open(open_session(self._store, host, *conversation, directory).name, checks_drift)


def call_key(meta: Meta) -> str | None:
    return _ours(meta, KEY)


def call_id(meta: Meta) -> str | None:
    """It proves that two requests are the same call, and never that they differ."""
    return _first(meta, (host.meta_call_id for host in HOSTS.values()))


def _first(holder: Meta, names: Iterable[str | None]) -> str | None:
    return next(filter(None, (text_at(holder, name) for name in names if name)), None)


def _ours(meta: Meta, name: str) -> str | None:
    # To ignore a bad one would silently drop the protection that the caller asked for.
    if meta.get(name) is not None and not text_at(meta, name):
        raise CounterfoilError(
            "bad_meta", f'_meta["{name}"] must be a string that is not empty. Nothing ran.'
        )
    return text_at(meta, name)
