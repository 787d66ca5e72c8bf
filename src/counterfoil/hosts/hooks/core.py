"""The five events, for every host."""

import logging
import os
import threading
import time
from collections.abc import Iterable, Mapping
from concurrent import futures
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from counterfoil import CounterfoilError, Session, Store, search
from counterfoil.calls import hosted
from counterfoil.hosts import base
from counterfoil.hosts.base import Event, Host, Payload, Reply
from counterfoil.hosts.hooks import briefing, files, host_log, settling, tool_calls
from counterfoil.hosts.hooks.announced import announced
from counterfoil.hosts.hooks.sessions import Agent, open_session
from counterfoil.system.projects import project_of
from counterfoil.transcripts.sync import join_log
from counterfoil.upkeep.children import family
from counterfoil.workspace.watch.watcher import Watcher

_OPEN_SESSIONS, _LOOKS_AT_ONCE = 64, 4
_RECALL_WAIT_SECONDS = 5
_LOG_LAG_SECONDS = 0.3  # a host writes the end of a turn to its log after the hook

_log = logging.getLogger("counterfoil")


class _Sender(NamedTuple):
    host: Host
    pid: int
    project: str
    environ: Mapping[str, str]


class Hooks:
    """Answers the hooks of any hosts for one store. Threads may share it.

    All that it knows is in the store, so it may be killed at any time, and the next hook may go to another.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._session = lru_cache(_OPEN_SESSIONS)(partial(open_session, store))
        self._project = lru_cache(_OPEN_SESSIONS)(project_of)
        self._first_look = lru_cache(_OPEN_SESSIONS)(self._start_look)
        self._lookers = futures.ThreadPoolExecutor(_LOOKS_AT_ONCE, "counterfoil-look")
        self._compactions = host_log.Compactions()
        self._worker = futures.ThreadPoolExecutor(1, "counterfoil-hooks")
        self._is_awaited = threading.Event()

    def handle(
        self, host: Host, payload: Payload, pid: int, directory: Path, environ: Mapping[str, str]
    ) -> Payload:
        """Record a hook's event, and return the host's answer, which is empty if there is nothing to say.

        `pid` is the host's process, and `directory` is where it started. If this raises, let the call run.
        """
        if (event := host.event(payload)) is None:
            return {}
        sender = _Sender(host, pid, self._project(directory), environ)
        try:
            reply = self._reply(sender, event)
        except CounterfoilError as error:
            if error.code != "session_deleted":
                raise
            self._session.cache_clear()
            reply = self._reply(sender, event)
        return host.answer(payload, reply)

    def session_for(
        self, host: Host, meta: Payload, tool: str, arguments: Payload, pid: int
    ) -> Session | None:
        """The session of an MCP request, if a hook has announced it."""
        if (call := announced(self._store, host, meta, tool, arguments, [pid])) is None:
            return None
        self.wait(_RECALL_WAIT_SECONDS)  # so that a search finds what was said before a compaction
        return self._store.session(call.session, create=False, on_drift="off")

    def related(
        self, sessions: Iterable[str], options: Payload, began: float
    ) -> list[tuple[search.SearchHit, str]]:
        """For a `recall` that may reach these sessions: one ranking of all their texts."""
        ledger = self._store._ledger
        with ledger.db.read() as tx:
            ids = [row.id for name in sessions if (row := ledger.named(tx, name))]
        return search.related(ledger, ids, options, began)

    def wait(self, seconds: float | None = None) -> None:
        """Until all is done that the hooks so far have left for later."""
        self._is_awaited.set()
        futures.wait([self._worker.submit(self._is_awaited.clear)], seconds)

    def close(self) -> None:
        self._is_awaited.set()
        self._lookers.shutdown(cancel_futures=True)
        self._worker.shutdown()

    def _start_look(self, project: str, pid: int) -> None:
        """Once for each host's process, so that its first command finds the project's files stored."""
        self._lookers.submit(Watcher(self._store._ledger).prepare, project)

    def _reply(self, sender: _Sender, event: Event) -> Reply:
        if isinstance(event, base.Start):
            self._first_look(sender.project, sender.pid)
        if self._has_nothing_to_record(event):
            return Reply()
        agent = self._agent(sender, event)
        match event:
            case base.Start(cause="prompt"):
                return Reply(context=self._start(agent, self._compacted(agent) or "prompt"))
            case base.Start():
                return Reply(context=self._start(agent, event.cause))
            case base.Before():
                if not agent.host.names_agents and (name := host_log.sub_agent_making(agent, event.use)):
                    agent = self._agent(sender, replace(event, agent=name))
                return tool_calls.before(agent, event.use)
            case base.Asking():
                tool_calls.asking(agent)
            case base.After():
                stub, cause = tool_calls.after(agent, event), self._compacted(agent)
                return Reply(stub=stub, context=cause and self._start(agent, cause))
            case _:
                settling.settle_all(agent, "interrupt" if isinstance(event, base.Interrupted) else "turn_end")
                self._later(agent)
        return Reply()

    def _start(self, agent: Agent, cause: base.Cause) -> str | None:
        if cause == "opening":
            return None
        settling.settle_all(agent, "start")
        told = briefing.brief(agent, cause)
        if cause != "prompt":
            self._later(agent)
        return told

    def _compacted(self, agent: Agent) -> base.Cause | None:
        return "compaction" if self._compactions.has_new(agent) else None

    def _has_nothing_to_record(self, event: Event) -> bool:
        """A session is made only once something happens in it, so that `.` never names an empty one."""
        if isinstance(event, base.Before | base.After):
            return False
        if isinstance(event, base.Start) and event.cause in ("prompt", "compaction"):
            return False
        return not self._store._ledger.find(
            f"{event.session}/{event.agent}" if event.agent else event.session
        )

    def _agent(self, sender: _Sender, event: Event) -> Agent:
        host, pid, project, environ = sender
        session = self._session(host, event.session, event.agent, project)
        return Agent(
            host=host,
            process=hosted.process_of(pid),
            ledger=self._store._ledger,
            journal=session._journal,
            conversation=event.session,
            name=event.agent,
            project=project,
            directory=os.path.realpath(event.directory or project),
            named_log=event.log,
            environ=environ,
            inline_chars=session.policy.inline_chars,
        )

    def _later(self, agent: Agent) -> None:
        due = time.monotonic() + _LOG_LAG_SECONDS

        def run() -> None:
            self._is_awaited.wait(due - time.monotonic())
            try:
                _catch_up(agent)
            except Exception as error:
                _log.warning("The session %r could not be brought up to date: %s", agent.journal.name, error)

        self._worker.submit(run)


def _catch_up(agent: Agent) -> None:
    """What would cost a hook too much."""
    settling.settle_all(agent, "later")  # the log may say more by now
    Watcher(agent.ledger, agent.journal).settle()
    files.changed_by_others(agent)  # now, while the times still show which changes were the agent's
    if agent.log:
        join_log(agent.ledger, agent.host.name, agent.log, agent.conversation, agent.name)
    with agent.ledger.db.read() as tx:
        members = family(agent.ledger, tx, agent.journal, past_damage=True)
    search.catch_up(agent.ledger, [each.id for each in members])
