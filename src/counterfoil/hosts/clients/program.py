"""A call of a client that is no known host. A host's call starts from this."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from counterfoil import Attempt, Session
from counterfoil.context.builtin_tools import RECALL
from counterfoil.hosts.clients import naming
from counterfoil.hosts.clients.naming import Meta, Sessions


class ClientCall:
    """`client` tells apart those who share a server. `server` is the name of the one behind `wrap`."""

    is_from_code = False  # so its result is data, which nothing may shorten or lead in

    def __init__(
        self,
        sessions: Sessions,
        meta: Meta,
        arguments: dict[str, Any],
        server: str | None,
        client: str | None,
    ) -> None:
        self._sessions, self._meta, self._server, self._client = sessions, meta, server, client
        self.arguments, self.key, self.id = arguments, naming.call_key(meta), naming.call_id(meta)
        if self.id and server:  # a Counterfoil behind this one may share the session
            self.id = f"{self.id}@{server}"

    @property
    def has_named_session(self) -> bool:
        return self._sessions.name_given(self._meta) is not None

    def session(self) -> Session:
        return self._sessions.of(self._meta, self._client)

    def shows_whole(self, text: str) -> bool:
        return True

    def beginning(self) -> AbstractContextManager[object]:
        """Around whatever begins the call in the ledger."""
        return nullcontext()

    def began(self, attempt: Attempt) -> None:
        pass

    def cancelled(self) -> None:
        pass

    def receipt(self, attempt: Attempt) -> Callable[[bool], None]:
        """What to call with whether the attempt's result has left."""

        def hand_over(has_left: bool) -> None:
            with attempt:
                if has_left:
                    attempt.deliver()

        return hand_over

    def name_of(self, builtin: str, listed_as: str | None) -> str | None:
        """What the model calls a built-in tool, or None if it has no such tool.

        `listed_as` is None if this server leaves it to another.
        """
        # Any of them reads a handle, but only one in this session may settle its calls.
        return listed_as or (builtin if builtin == RECALL or self.has_named_session else None)

    def drift_notice(self, session: Session) -> str | None:
        return self._sessions.once(session, session.drift_notice())
