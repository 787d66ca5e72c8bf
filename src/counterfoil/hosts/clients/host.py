"""A host's call: its conversation, the hook that has seen it, and what its model can be told to do."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from counterfoil import Attempt, CounterfoilError, Session, Store
from counterfoil.calls.attempt import delivery_of
from counterfoil.calls.hosted import is_hosted
from counterfoil.calls.request import sighted
from counterfoil.calls.state import CallState, copy_in, intent_of
from counterfoil.calls.table import Action, State
from counterfoil.hosts.base import Host, text_at
from counterfoil.hosts.clients.deliveries import Deliveries, Given
from counterfoil.hosts.clients.logs import Logs
from counterfoil.hosts.clients.naming import Conversation, Meta, Sessions
from counterfoil.hosts.clients.process import HostProcess
from counterfoil.hosts.clients.program import ClientCall
from counterfoil.hosts.clients.tool_names import callable_name
from counterfoil.hosts.hooks.announced import announced
from counterfoil.ledger import index
from counterfoil.ledger.journal import Writer
from counterfoil.workspace.changes import notice
from counterfoil.workspace.fingerprints import Fingerprints

# Identical calls that come this close were asked for together. A later one is a retry.
_TOGETHER_MS = 500
_LEAST_PATIENCE_SECONDS = 0.5


class HostClient:
    """What lasts from one of a host's calls to the next."""

    def __init__(self, store: Store, host: Host, sessions: Sessions, is_remote: bool) -> None:
        self.store, self.host, self.sessions = store, host, sessions
        self.process = None if is_remote else HostProcess.find()
        self.logs = Logs(host, self.process, sessions.since_ms)
        self.deliveries = Deliveries(store._ledger, self.logs)
        self.latest: Conversation | None = None
        self.patience_seconds = _LEAST_PATIENCE_SECONDS  # for which it is sure to wait for an answer


class HostCall(ClientCall):
    def __init__(
        self,
        of: HostClient,
        meta: Meta,
        tool: str,
        arguments: dict[str, Any],
        server: str | None,
        client: str | None,
    ) -> None:
        super().__init__(of.sessions, meta, arguments, server, client)
        self._of, self._tool, self._asked_at, host = of, tool, time.monotonic(), of.host
        own_id = text_at(meta, host.meta_call_id or "")
        self.is_from_code = host.is_from_script(own_id)
        self._script = text_at(meta, host.meta_script or "") if self.is_from_code else None

        hooked = announced(of.store, host, meta, tool, arguments)
        known = Conversation.of_session(hooked.session) if hooked else Conversation.in_meta(host, meta)
        found = (
            None
            if known and (own_id or (hooked and hooked.id))
            else of.logs.find(known, own_id, tool, arguments)
        )
        self._log = found[0] if found else of.logs.of(known) if known else None
        self.id = self._own_id = own_id or (found[1].id if found else hooked.id if hooked else None)
        self.hosts_name = hooked.tool if hooked else found[1].tool if found else None
        self.is_new, self._is_hooked, self._is_outermost = own_id is None, hooked is not None, True

        self._conversation = known or (found[0].conversation if found else of.latest)
        if of.process:  # or else many hosts may share this
            of.latest = self._conversation
        chosen = of.sessions.name_chosen(meta)
        self.announced = hooked.ref if hooked and chosen in (None, hooked.session) else None

    @property
    def has_named_session(self) -> bool:
        return self._conversation is not None or super().has_named_session

    def session(self) -> Session:
        session = self._sessions.of_host(
            self._of.host,
            self._meta,
            self._conversation,
            self._client,
            self._of.logs.directory if self._of.process and not self._is_hooked else None,
            # The hooks tell of the files that `wrap` could.
            checks_drift=not (self.announced and self._server),
        )
        if (
            self._is_outermost
            and self.id
            and not self.announced
            and self._is_behind_another(session, self.id)
        ):
            self.id, self._is_outermost = f"{self.id}@{self._server or 'serve'}", False
        return session

    def _is_behind_another(self, session: Session, id: str) -> bool:
        """Whether a Counterfoil in front of this one has the call, and waits for it."""
        ledger, session_id = session._ledger, session._journal.id
        with suppress(CounterfoilError), ledger.db.read() as tx:
            ref = index.call_under(tx, session_id, index.under_id(id))
            row = copy_in(ledger, tx, ref, session_id) if ref else None
            if row and row.owner is not None and not is_hosted(row.owner):
                return row.state == "running" and intent_of(tx, row).server not in (None, self._server)
        return False

    def shows_whole(self, text: str) -> bool:
        return self.is_from_code or self._of.host.shows_whole(text)

    @contextmanager
    def beginning(self) -> Iterator[None]:
        outer = sighted.set(self)
        try:
            yield
        finally:
            sighted.reset(outer)

    def action_for(self, writer: Writer, identical: CallState, action: Action) -> Action:
        """A host waits for a call only so long, and a result in its hands is not yet the model's."""
        row, state = identical
        if not row.writes:
            return action
        earlier = self._of.deliveries.given(row.ref)
        is_same_script = bool(self._script and earlier and earlier.script == self._script)
        if state is State.UNDELIVERED and not row.once:
            is_known = is_same_script or self._of.deliveries.has_arrived(writer.tx, row, self._log)
            return Action.RUN if is_known else action
        if state is State.RUNNING and action is Action.RUN:
            is_retry = row.session == writer.journal.id and writer.now_ms - row.updated_ms > _TOGETHER_MS
            return Action.UNKNOWN if is_retry and not is_same_script else action
        is_impatient = time.monotonic() - self._asked_at > self._of.patience_seconds
        if action is Action.WAIT and is_impatient and state in (State.RUNNING, State.ABANDONED):
            return Action.UNKNOWN
        return action

    def began(self, attempt: Attempt) -> None:
        if self._script and not attempt.result:
            self._of.deliveries.note(attempt.key, Given(self._own_id, self._script, None, False))

    def cancelled(self) -> None:
        waited_seconds = time.monotonic() - self._asked_at
        self._of.patience_seconds = min(waited_seconds / 2, self._of.store.limits.late_reply_seconds)

    def receipt(self, attempt: Attempt) -> Callable[[bool], None]:
        is_replay = bool(attempt.result and attempt.result.replayed)
        unlogged = None
        if self._of.process and not (self._log or self.is_from_code):  # a first call can outrun its log
            unlogged = self._conversation or self._sessions.started_in(self._of.host)
        # With no log to ask, a script may have thrown. Its result is then given once more.
        can_tell = ((self._log or unlogged) and self._own_id) or (self.is_from_code and not is_replay)
        if not (can_tell and self._is_outermost and delivery_of(attempt)):
            return super().receipt(attempt)

        def hand_over(has_left: bool) -> None:
            with attempt:
                given = Given(self._own_id, self._script, self._log, has_left, unlogged)
                self._of.deliveries.note(attempt.key, given)

        return hand_over

    def name_of(self, builtin: str, listed_as: str | None) -> str | None:
        of = self._of
        return callable_name(
            of.host, of.process, self._tool, self.hosts_name, builtin, listed_as, self._is_hooked
        )

    def drift_notice(self, session: Session) -> str | None:
        text = session.drift_notice()
        if text and self.announced:  # the hooks tell of the files in no mount
            with session._journal.folded(Fingerprints) as known:
                mounted = {path for path, entry in known.entries.items() if entry.mount}
            with suppress(CounterfoilError):
                changes = [change for change in session.drift() if change.path in mounted]
                text = notice(changes, []) if changes else None
        return self._sessions.once(session, text)
