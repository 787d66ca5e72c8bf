"""`sync`: what is new in the hosts' logs goes into their conversations' sessions. No log is ever changed."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from counterfoil.errors import CounterfoilError
from counterfoil.ledger.sessions import Ledger
from counterfoil.transcripts import places
from counterfoil.transcripts.log import Omission
from counterfoil.transcripts.readers import opencode_storage
from counterfoil.transcripts.readers.known import READERS
from counterfoil.transcripts.sources import LogFile, Source, is_opencodes, opencode_sessions
from counterfoil.transcripts.sync.follow import Follower, Gains, OnWritten
from counterfoil.upkeep.progress import Progress
from counterfoil.workspace.exclusions import excluded

# Any other refusal is the store's, and the next log would meet it too.
_OF_ONE_LOG = (
    "bad_transcript",
    "too_large",
    "not_found",
    "bad_name",
    "bad_path",
    "name_taken",
    "damaged",
    "session_deleted",
)


@dataclass(kw_only=True)
class SyncReport:
    """`logs` were found, and `sessions` gained `messages` and `calls` from them.

    `problems` says, by path, why a log could not be read. `omissions` says what was damaged in one that was.
    """

    logs: int = 0
    sessions: list[str] = field(default_factory=list)
    messages: int = 0
    calls: int = 0
    excluded: int = 0
    problems: dict[str, str] = field(default_factory=dict)
    omissions: dict[str, list[Omission]] = field(default_factory=dict)


def sync_logs(
    ledger: Ledger,
    paths: Sequence[str | os.PathLike[str]],
    since_ms: int,
    dry_run: bool,
    progress: Progress | None,
    on_written: OnWritten | None = None,
) -> SyncReport:
    report, follower = SyncReport(), Follower(ledger, excluded(), dry_run=dry_run, on_written=on_written)
    given = [Path(path).expanduser() for path in paths]
    with ledger.db.read() as tx:
        stamps = follower.cursors.stamps(tx)
    with ExitStack() as databases:
        finder = _Finder(ledger, report, databases)
        found = finder.sources(given or [place for host in READERS for place in places.usual(host)])
        due = []
        for source in found:
            with finder.naming_a_failure(source.path):
                if stamps.get(source.key) != source.stamp:
                    due.append(source)
        alone = [each for each in found if each.path in given and isinstance(each, LogFile)]
        _Run(follower, finder, report, since_ms, progress).bring_in(due, alone)
    return report


def join_log(ledger: Ledger, host: str, log: Path, conversation: str, agent: str | None = None) -> None:
    """Join what is new in a conversation's log, and in its sub-agents', to what the hooks have recorded."""
    follower = Follower(ledger, excluded())

    def follow(source: Source, conversation: str | None) -> Gains:
        with ledger.db.read() as tx:
            is_due = follower.cursors.stamp(tx, source.key) != source.stamp
        return follower.follow(source, conversation) if is_due else Gains()

    try:
        log = places.own_log(host, log, conversation, agent)
        if not log.exists():  # a host can be told to keep none
            return
        if host == "opencode":
            with opencode_storage.opened(log) as storages:
                for session in opencode_sessions(log, storages, conversation):
                    follow(session, None)
            return
        named = follow(LogFile(log, ledger.limits), conversation).agents
        for each in places.logs_of_agents(host, log, conversation, named - {conversation}):
            follow(LogFile(each, ledger.limits), conversation)
    except OSError as error:
        raise CounterfoilError("io_error", f"{log} cannot be read: {error.strerror or error}.") from error


def _oldest_first(sources: list[Source]) -> list[Source]:
    """So a copy comes after its original. A sub-agent's log that lies under its parent's follows that."""
    times: dict[Path | None, int] = {source.path: source.updated_ms for source in sources}
    return sorted(sources, key=lambda each: times.get(places.parents_log(each.path), each.updated_ms))


def _of_agents(source: Source, gains: Gains) -> list[Path]:
    if gains.is_excluded or not (identity := source.identify()):
        return []
    reader, about = identity
    return places.logs_of_agents(reader.host, source.path, about.conversation or "_", gains.agents)


class _Finder:
    def __init__(self, ledger: Ledger, report: SyncReport, databases: ExitStack) -> None:
        self._limits, self._report, self._databases = ledger.limits, report, databases
        self._met: set[Path] = set()

    def sources(self, within: Iterable[Path]) -> list[Source]:
        found: list[Source] = []
        unreadable: list[OSError] = []
        for path in (path for place in within for path in places.logs_in(place, unreadable)):
            if path not in self._met:
                self._met.add(path)
                with self.naming_a_failure(path):
                    found += self._in(path)
        for error in unreadable:
            self._name(error.filename, error)
        self._report.logs += len(found)
        return found

    def _in(self, path: Path) -> Sequence[Source]:
        if is_opencodes(path):
            return opencode_sessions(path, self._databases.enter_context(opencode_storage.opened(path)))
        return [LogFile(path, self._limits)]

    @contextmanager
    def naming_a_failure(self, path: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._name(path, error)
        except CounterfoilError as error:
            if error.code not in _OF_ONE_LOG and not error.message.startswith(str(path)):
                raise
            self._report.problems[str(path)] = error.message

    def _name(self, path: object, error: OSError) -> None:
        self._report.problems[str(path)] = (
            f"{path} cannot be read: {error.strerror or error}. Check the path."
        )


class _Run:
    def __init__(
        self,
        follower: Follower,
        finder: _Finder,
        report: SyncReport,
        since_ms: int,
        progress: Progress | None,
    ) -> None:
        self._follower, self._finder, self._report = follower, finder, report
        self._since_ms, self._progress = since_ms, progress
        self._done_bytes = self._total_bytes = 0
        self._sessions: dict[str, None] = {}

    def bring_in(self, due: list[Source], alone: Sequence[Source]) -> None:
        """A log that was named `alone` brings its sub-agents' with it, even if it has not grown itself."""
        self._total_bytes = max(sum(source.size_bytes for source in due), 1)
        for source in dict.fromkeys([*_oldest_first(due), *alone]):
            self._follow(source, with_agents=source in alone)
        self._report.sessions = list(self._sessions)

    def _follow(self, source: Source, *, with_agents: bool) -> None:
        gains, agents = Gains(), []
        with self._finder.naming_a_failure(source.path):
            if not (self._since_ms and source.is_older_than(self._since_ms)):
                self._follower.follow(
                    source,
                    gains=gains,
                    on_batch=lambda: self._show(min(source.read_bytes, source.size_bytes)),
                )
                agents = self._finder.sources(_of_agents(source, gains)) if with_agents else []
        self._done_bytes += source.size_bytes
        self._show(0)
        self._sessions |= gains.sessions
        self._report.messages += gains.messages
        self._report.calls += gains.calls
        self._report.excluded += gains.is_excluded
        if damaged := [omission for omission in gains.omissions.listed() if not omission.routine]:
            self._report.omissions.setdefault(str(source.path), []).extend(damaged)
        for agent in agents:
            self._follow(agent, with_agents=True)

    def _show(self, more_bytes: int) -> None:
        if self._progress:
            self._progress(min(self._done_bytes + more_bytes, self._total_bytes), self._total_bytes)
