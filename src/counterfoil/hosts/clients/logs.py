"""What a host's log says of a call. Each host writes a call down before its server gets it."""

import re
import threading
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from counterfoil.hosts.base import Host
from counterfoil.hosts.clients.naming import Conversation
from counterfoil.hosts.clients.process import HostProcess, own_directory, unless_unreadable
from counterfoil.transcripts import places
from counterfoil.transcripts.endings import LoggedCall, recent_calls

_PAUSES_SECONDS = (0, 0.03, 0.07, 0.1, 0.2)  # for a log that its host writes in batches
# After each search in vain, as for a host that has been told to keep no log, the next one comes later.
_FIRST_REST_SECONDS, _LONGEST_REST_SECONDS = 0.5, 60
_MOST_AT_WORK = 20  # conversations and sub-agents in one directory
_MOST_CLAIMED = 200


class Log(NamedTuple):
    conversation: Conversation
    path: Path
    directory: str  # in which the conversation started


class Logs:
    """Those of the host that started this process, at `since_ms`. With no `process` there are none."""

    def __init__(self, host: Host, process: HostProcess | None, since_ms: int) -> None:
        self._host, self._process, self._since_ms = host, process, since_ms
        self.directory = own_directory()
        self._lock = threading.Lock()
        self._latest: Log | None = None
        self._claimed: dict[tuple[str, int | None], None] = {}
        self._rests_until, self._rest_seconds = 0.0, _FIRST_REST_SECONDS

    def of(self, conversation: Conversation) -> Log | None:
        if (latest := self._latest) and latest.conversation == conversation and latest.path.exists():
            return latest
        path = None
        with unless_unreadable():
            path = self._process and places.log_of(
                self._host.name, conversation.id, self._process.environment
            )
        self._latest = log = Log(conversation, path, self.directory) if path else None
        return log

    def find(
        self, known: Conversation | None, id: str | None, tool: str, arguments: dict[str, Any]
    ) -> tuple[Log, LoggedCall] | None:
        """The call that has just been asked for: by its id, or else the newest such call that is open."""
        if not self._process:
            return None
        with self._lock, unless_unreadable():
            is_resting = time.monotonic() < self._rests_until
            for pause_seconds in (0,) if is_resting else _PAUSES_SECONDS:
                time.sleep(pause_seconds)
                log = None
                for log in self._candidates(known, beyond_latest=not is_resting):
                    if call := self._open_call(log, id, tool, arguments):
                        self._latest, self.directory, self._rest_seconds = (
                            log,
                            log.directory,
                            _FIRST_REST_SECONDS,
                        )
                        return log, call
                if log is None:
                    break
            if not is_resting:
                self._rests_until = time.monotonic() + self._rest_seconds
                self._rest_seconds = min(2 * self._rest_seconds, _LONGEST_REST_SECONDS)
        return None

    def have_arrived(self, log: Log | None, ids: Sequence[str | None]) -> dict[str | None, bool]:
        """For each call of which the log can tell yet, whether the model has got its result."""
        verdicts: dict[str | None, bool] = {}
        for call in self._calls(log, list(filter(None, ids))) if log and any(ids) else ():
            if call.id in ids and call.ending and call.is_delivered is not None:
                verdicts[call.id] = call.is_delivered and call.ending.status == "completed"
        return verdicts

    def _calls(self, log: Log, ids: Sequence[str] = ()) -> list[LoggedCall]:
        conversation, agent = log.conversation
        with unless_unreadable():
            return recent_calls(self._host.name, log.path, conversation, ids, agent=agent)
        return []

    def _open_call(self, log: Log, id: str | None, tool: str, arguments: dict[str, Any]) -> LoggedCall | None:
        ending = re.compile(re.sub(r"[\W_]", ".", f"_{tool}") + "$")
        for call in reversed(self._calls(log)):
            if id:
                if call.id == id:
                    return call
                continue
            given = {name: value for name, value in call.arguments.items() if name in arguments}
            is_alike = given == arguments and call.arguments.keys() - given <= set(self._host.added_arguments)
            is_open = not call.ending and (call.at_ms or 0) >= self._since_ms  # or an earlier run left it so
            if (
                is_alike
                and is_open
                and ending.search(call.tool)
                and (call.id, call.at_ms) not in self._claimed
            ):
                self._claimed[call.id, call.at_ms] = None
                if len(self._claimed) > _MOST_CLAIMED:
                    del self._claimed[next(iter(self._claimed))]
                return call
        return None

    def _candidates(self, known: Conversation | None, *, beyond_latest: bool) -> Iterator[Log]:
        assert self._process
        if first := self.of(known) if known else self._latest:
            yield first
        # A server starts where its host did, unless its entry names another directory.
        for directory in dict.fromkeys([self.directory, self._process.directory] if beyond_latest else []):
            newest = places.newest_with_agents(self._host.name, directory, self._process.environment)
            for id, agent, path in islice(newest, _MOST_AT_WORK):
                if (log := Log(Conversation(id, agent), path, directory)) != first and (
                    not known or id == known.id
                ):
                    yield log
