"""One agent run."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

from counterfoil.access.gate import Gate
from counterfoil.artifacts.recall import Reply
from counterfoil.context import opening
from counterfoil.context.builtins import RECALL, RESOLVE_CALL
from counterfoil.context.formats import format_named
from counterfoil.context.history import HistoryEntry
from counterfoil.context.policy import Policy, Summarize, ToolPolicy
from counterfoil.context.runner import Arguments, Begin, Functions, Runner
from counterfoil.context.steps import Step
from counterfoil.context.transcript import Transcript
from counterfoil.errors import Suspend
from counterfoil.ledger.attempts import Attempt
from counterfoil.ledger.events import Effect, Opened
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.reading import Event, public_events
from counterfoil.ledger.requests import Result, parsed_arguments
from counterfoil.ledger.sessions import Ledger
from counterfoil.ledger.standing import Call
from counterfoil.upkeep.progress import Progress
from counterfoil.workspace.changes import Change
from counterfoil.workspace.mount_info import MountInfo
from counterfoil.workspace.receipts import Receipt
from counterfoil.workspace.session_files import Paths, SessionFiles

if TYPE_CHECKING:
    from counterfoil.upkeep.snapshots.taking import SnapshotReport
    from counterfoil.upkeep.user_files import File
    from counterfoil.workspace.opening import Mounts
    from counterfoil.workspace.workspace import Workspace


class How(TypedDict, total=False):
    """The options of `begin`, for its overloads and its async twin."""

    id: str | None
    key: str | None
    effect: Effect | None
    declared: ToolPolicy | Mapping[str, Any] | None
    server: str | None
    reach: str | None
    rewritten: Mapping[str, Any] | None
    retry: bool


class Session:
    """A named, append-only record of messages and calls. `Store.session` gives one. Threads may share it."""

    def __init__(
        self,
        ledger: Ledger,
        gate: Gate,
        journal: Journal,
        opened: Opened,
        policy: Policy,
        on_drift: str | None = None,
    ) -> None:
        self._ledger, self._gate, self._journal, self._opened = ledger, gate, journal, opened
        self._on_drift = on_drift
        self._files = SessionFiles(
            ledger,
            journal,
            lambda *call, **how: self._runner.begin(*call, **how),
            format_named(opened.format).tool,
            on_drift,
            gate,
        )
        self._runner = Runner(ledger, journal, policy, self._files)
        self._transcript = Transcript(ledger, journal, format_named(opened.format), self._runner)

    def __repr__(self) -> str:
        return f"<Session {self.name!r}>"

    @property
    def name(self) -> str:
        return self._journal.name

    @property
    def format(self) -> str:
        return self._opened.format

    @property
    def policy(self) -> Policy:
        return self._runner.policy

    @property
    def position(self) -> int:
        """How many events the session holds."""
        self._ledger.deliveries.flush()  # or it could move with no other writer
        with self._ledger.db.read() as tx:
            return self._journal.head(tx)

    @property
    def done(self) -> bool:
        """Whether the model has had the last word."""
        return self._transcript.done

    def add(
        self,
        *messages: Any,
        key: str | None = None,
        after: int | None = None,
        note: Mapping[str, Any] | None = None,
    ) -> bool:
        """Append the provider's dicts or SDK objects, all or none. Return False if `key` was used before.

        With `after`, refuse unless the session is still at that `position`. A `note` is the caller's own
        data: it is stored with the messages as an event, and no view shows it.
        """
        return self._transcript.add(messages, key, after, note)

    def view(self, commit: bool = True, *, at: int | None = None) -> list[dict[str, Any]]:
        """The messages for the next request, as a copy. Without `commit` it neither writes nor refuses.

        `at` gives the view as it stood at an earlier position, and commits nothing.
        """
        if commit and at is None:
            self._files.admit()
        return self._transcript.view(commit, at)

    def compact(self, summarize: Summarize | None = None, *, keep_turns: int | None = None) -> bool:
        """Replace all but the model's last replies with `summarize(messages)`. Both default to the policy's.

        Return False if there was nothing to replace, or another writer replaced it first.
        """
        return self._transcript.compact(summarize, keep_turns)

    def history(self, *, at: int | None = None, whole: bool = False) -> Sequence[HistoryEntry]:
        """Every message, beside what the model saw of it. `whole` reads back results stored on arrival."""
        return self._transcript.history(at, whole)

    def steps(self) -> Sequence[Step]:
        """The size and price of each request so far, with and without pruning."""
        return self._transcript.steps()

    def tools(self) -> list[dict[str, Any]]:
        """Definitions of the built-in tools, fixed for the life of the session."""
        format = format_named(self.format)
        return [format.tool(**definition) for definition in copy.deepcopy(self._opened.tools)]

    def child(self, name: str) -> "Session":
        """Create or resume a session for a sub-agent: `<this name>/<name>`, with this format and policies."""
        journal = opening.find_or_create_child(self._ledger, self.name, name, self.format, self.policy)
        on_drift: str | None = self._files.on_drift
        if on_drift == "warn" and not self._on_drift:  # nobody chose it, so a restored child stays strict
            on_drift = None
        opened, policy = opening.resume(journal, self.format, self.policy)
        return Session(self._ledger, self._gate, journal, opened, policy, on_drift)

    def events(
        self, *, after: int = 0, until: int | None = None, kinds: Collection[str] | None = None
    ) -> Iterator[Event]:
        """The events past position `after`, up to and including `until`."""
        self._ledger.deliveries.flush()
        return public_events(self._journal, after, until, kinds)

    def call(
        self,
        tool: str,
        fn: Callable[..., Any],
        arguments: Arguments = None,
        *,
        id: str | None = None,
        key: str | None = None,
        effect: Effect | None = None,
    ) -> Result:
        """Run `fn(**arguments)` unless the record already answers the call. A failure is a `Result` too."""
        attempt = self.begin(tool, arguments, id=id, key=key, effect=effect)
        return _run(attempt, self._bound(fn, arguments))

    def _bound(self, fn: Callable[..., Any], arguments: Arguments) -> Callable[[], Any]:
        if isinstance(arguments, Mapping):
            return lambda: fn(**arguments)
        return lambda: fn(**parsed_arguments(arguments, self._ledger.limits.json_depth))

    @overload
    def begin(
        self, tool: str, arguments: Arguments = None, *, wait: Literal[True] = True, **how: Unpack[How]
    ) -> Attempt: ...

    @overload
    def begin(
        self, tool: str, arguments: Arguments = None, *, wait: bool, **how: Unpack[How]
    ) -> Attempt | None: ...

    def begin(
        self,
        tool: str,
        arguments: Arguments = None,
        *,
        id: str | None = None,
        key: str | None = None,
        effect: Effect | None = None,
        declared: ToolPolicy | Mapping[str, Any] | None = None,
        server: str | None = None,
        reach: str | None = None,
        rewritten: Mapping[str, Any] | None = None,
        retry: bool = False,
        wait: bool = True,
    ) -> Attempt | None:
        """The first half of `call`, for code that runs the tool itself.

        `declared` is what the tool says of itself, which the policy overrides. Holds and undelivered
        outcomes cross between sessions that give the same `server` and `reach`. `rewritten` is what the
        tool is really given, where a reviewer or a framework changed the arguments that identify the call.
        With `retry`, a write that failed runs again. Without `wait`, return None where the call would have
        to wait for another.
        """
        return self._runner.begin(
            tool,
            arguments,
            id,
            key=key,
            effect=effect,
            declared=declared,
            server=server,
            reach=reach,
            rewritten=rewritten,
            retry=retry,
            wait=wait,
        )

    def pending(self) -> list[Call]:
        """The calls of the model's last message that may run now."""
        return self._runner.pending()

    def run_pending(self, functions: Functions) -> list[Result]:
        """Run the pending calls in order, and wait for those that others are running.

        If a tool raises `Suspend`, the others still run, and then it is raised here.
        """
        results, suspended = [], None
        for begin, tool, _ in self._due(functions):
            try:
                results.append(_run(begin(wait=True), tool))
            except Suspend as pause:
                suspended = suspended or pause
        if suspended:
            raise suspended
        return results

    def functions(self) -> dict[str, Callable[..., Any]]:
        """The functions behind `tools`, for `call`. `run_pending` knows them already."""
        built_in: Functions = {RECALL: self.recall, RESOLVE_CALL: self._claim}
        return {tool["name"]: built_in[tool["name"]] for tool in self._opened.tools}

    def _due(self, functions: Functions) -> list[tuple[Begin, Callable[[], Any], Effect]]:
        return self._runner.due({**self.functions(), **functions})

    def _claim(self, call: str, happened: bool) -> str:
        self.resolve(call, happened=happened, claim=True)
        if happened:
            return f"Recorded: {call} happened. Do not repeat it."
        return f"Recorded: {call} did not happen. It will run if you call it again."

    def deny(self, id: str, reason: str = "") -> None:
        """Decline a call that has not started. The model is told the reason."""
        self._runner.deny(id, reason)

    def resolve(self, id: str, *, happened: bool, result: Any = None, claim: bool = False) -> None:
        """Settle an unknown call, by its id or its key. A `claim` is a model's word, and counts for less."""
        with nullcontext() if claim else self._gate.operation("resolve", self.name, id):
            self._runner.resolve(id, happened, result, "model" if claim else "owner")

    def recall(self, /, handle: str | None = None, **options: Any) -> Reply:
        """The `recall` tool: a page of an artifact, the matches of a search, or the answer to a query.

        A search with no handle looks through all that the session has seen.
        """
        return self._transcript.recall(handle, options)

    def workspace(
        self,
        mounts: "Mounts | None" = None,
        *,
        read_only: bool = False,
        checks: Mapping[str, str] | None = None,
        allow_commands: bool = False,
    ) -> "Workspace":
        """Files for this session to read and change, such as `{"/repo": "."}`. By default, those it had.

        `checks` are the commands that `verify` may name. With `allow_commands` it may be any command.
        """
        return self._files.workspace(mounts, read_only, checks, allow_commands)

    def receipts(self, *, before: int | None = None, limit: int | None = None) -> list[Receipt]:
        """The session's committed edits, newest first. `before` is a position."""
        return self._files.receipts(before, limit)

    def export(self, file: "File", *, history: bool = False, jsonl: bool | None = None) -> int:
        """Write the view, or with `history` every message whole, and return how many messages that is.

        It is a JSON list, or JSON Lines with `jsonl` or if the file's name ends in .jsonl.
        """
        from counterfoil.upkeep.transcripts.exporting import export

        with self._gate.operation("export", self.name):
            return export(self._transcript, file, self._ledger.db.directory, history=history, jsonl=jsonl)

    def mounts(self) -> list[MountInfo]:
        """Where the session's files are, how many have fingerprints, and whether `drift` checks them."""
        return self._files.mounts()

    def drift(self) -> list[Change]:
        """Every file that is not as the session last saw it. This never writes."""
        return self._files.survey().complete()

    def accept_drift(self, paths: Paths | None = None) -> list[Change]:
        """Acknowledge all changes, or those at or under `paths`, and return them. It permits no edit."""
        return self._files.accept(paths)

    def drift_notice(self) -> str | None:
        """Apply the drift policy now. Return its notice once, for a caller whose model sees no view."""
        return self._files.take_notice()

    def snapshot(self, file: "File", *, progress: Progress | None = None) -> "SnapshotReport":
        """Write the session, its children and their artifacts into one private file, for `Store.restore`."""
        from counterfoil.upkeep.snapshots.taking import snapshot

        self._ledger.deliveries.flush()
        with self._gate.operation("snapshot", self.name):
            quoted = not self.policy.own_handles_only
            return snapshot(self._ledger, self._journal, file, quoted=quoted, progress=progress)

    def fork(self, name: str, *, at: int | None = None, progress: Progress | None = None) -> "Session":
        """A new session with this one's policy, children and events: all, or those up to position `at`."""
        from counterfoil.upkeep.forking import fork

        self._ledger.deliveries.flush()
        with self._gate.operation("fork", self.name, name):
            journal = fork(self._ledger, self._journal, name, at, self.policy, progress)
        return Session(self._ledger, self._gate, journal, self._opened, self.policy, self._on_drift)


def _run(attempt: Attempt | None, tool: Callable[[], Any]) -> Result:
    assert attempt
    with attempt:
        result = attempt.run(tool)
        attempt.deliver()
    return result
