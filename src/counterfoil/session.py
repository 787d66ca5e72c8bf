"""One agent run."""

import copy
import dataclasses
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, cast, overload

from counterfoil.access.gate import Gate
from counterfoil.calls.attempt import Attempt, run_to_its_end
from counterfoil.calls.request import Result
from counterfoil.calls.state import Call
from counterfoil.context import open_session
from counterfoil.context.builtin_tools import RECALL, RESOLVE_CALL, resolve_call
from counterfoil.context.policy import Policy, Summarize, ToolPolicy, tool_policy, watched
from counterfoil.context.run_calls import Arguments, Begin, Functions, SessionCalls
from counterfoil.errors import CounterfoilError, Suspend
from counterfoil.formats import format_named
from counterfoil.ledger import labels
from counterfoil.ledger.events import Effect, Opened
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Event, Ledger, public_events
from counterfoil.upkeep.children import family
from counterfoil.upkeep.progress import Progress
from counterfoil.values import parsed_arguments
from counterfoil.workspace.changes import Change
from counterfoil.workspace.drift.policy import DriftCheck, Paths
from counterfoil.workspace.fingerprints import MountInfo

if TYPE_CHECKING:
    from counterfoil.artifacts.recall.tool import Page
    from counterfoil.context.history.messages import HistoryEntry
    from counterfoil.context.history.steps import Step
    from counterfoil.context.view import Messages
    from counterfoil.snapshots.take import SnapshotReport
    from counterfoil.upkeep.fork import Fork
    from counterfoil.upkeep.user_files import File
    from counterfoil.usage import UsageReport
    from counterfoil.workspace.attach import Mounts
    from counterfoil.workspace.receipts import Receipt
    from counterfoil.workspace.replies import Reply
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
        self._drift = DriftCheck(ledger, journal, on_drift, watched(policy))
        self._calls = SessionCalls(ledger, journal, policy, self._drift)

    @cached_property
    def _messages(self) -> "Messages":
        """A gateway's session has none, so it need not load the code that views and prunes them."""
        from counterfoil.context.view import Messages

        messages = Messages(self._ledger, self._journal, format_named(self.format), self._calls)
        return cast(Messages, vars(self).setdefault("_messages", messages))  # one, though threads race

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
        return self._calls.policy

    @property
    def position(self) -> int:
        """How many events the session holds."""
        with self._ledger.db.read() as tx:
            return self._journal.head(tx)

    @property
    def labels(self) -> dict[str, str]:
        with self._ledger.db.read() as tx:
            return labels.of_session(tx, self._journal.id)

    @property
    def done(self) -> bool:
        """Whether the model has had the last word, and no approval has been decided since."""
        return self._messages.done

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
        self._gate.require("tools", self.name)
        return self._messages.add(messages, key, after, note)

    def view(self, commit: bool = True, *, at: int | None = None) -> list[dict[str, Any]]:
        """The messages for the next request, as a copy. Without `commit` it neither writes nor refuses.

        `at` gives the view as it stood at an earlier position, and commits nothing. While the run waits
        for a person, this raises `Suspend`.
        """
        if commit and at is None:
            self._gate.require("tools", self.name)
            self._drift.admit()
        return self._messages.view(commit, at)

    def compact(self, summarize: Summarize | None = None, *, keep_turns: int | None = None) -> bool:
        """Replace all but the model's last replies with `summarize(messages)`. Both default to the policy's.

        Return False if there was nothing to replace, or another writer replaced it first.
        """
        self._gate.require("tools", self.name)
        return self._messages.compact(summarize, keep_turns)

    def history(self, *, at: int | None = None, whole: bool = False) -> "Sequence[HistoryEntry]":
        """Every message, beside what the model saw of it. `whole` reads back results stored on arrival."""
        return self._messages.history(at, whole)

    def steps(self) -> "Sequence[Step]":
        """The size and price of each request so far, with and without pruning."""
        return self._messages.steps()

    def usage(self, *, by: str = "model") -> "UsageReport":
        """As `Store.usage`, for this session and its sub-agents. A fork's includes all that it copied."""
        from counterfoil.usage import usage

        self._gate.require("inspect", self.name)
        return usage(self._ledger, by, self._journal, {}, 0)

    def tools(self) -> list[dict[str, Any]]:
        """Definitions of the built-in tools, fixed for the life of the session."""
        format = format_named(self.format)
        return [format.tool(**definition) for definition in copy.deepcopy(self._offered)]

    @property
    def _offered(self) -> list[dict[str, Any]]:
        return [tool for tool in self._opened.tools if self.policy.recall or tool["name"] != RECALL]

    def child(self, name: str) -> "Session":
        """Create or resume a session for a sub-agent: `<this name>/<name>`, with this format and policies.

        A new one takes this session's labels, but for `title`.
        """
        self._gate.require("tools", self.name)
        journal = open_session.find_or_create_child(self._ledger, self.name, name, self.format, self.policy)
        on_drift: str | None = self._drift.on_drift
        if on_drift == "warn" and not self._on_drift:  # nobody chose it, so a restored child stays strict
            on_drift = None
        opened, policy = open_session.resume(journal, self.format, self.policy)
        return Session(self._ledger, self._gate, journal, opened, policy, on_drift)

    def events(
        self, *, after: int = 0, until: int | None = None, kinds: Collection[str] | None = None
    ) -> Iterator[Event]:
        """The events past position `after`, up to and including `until`."""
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
        begin = begin_for(self, tool, arguments, id, key=key, effect=effect)
        return run_to_its_end(begin, bind(self, fn, arguments))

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
        self._gate.require("tools", self.name)
        return self._calls.begin(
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
        """The calls of the model's last message that may run now, and earlier ones approved since."""
        return self._calls.pending()

    def run_pending(self, functions: Functions) -> list[Result]:
        """Run the pending calls in order, and wait for those that others are running.

        If a tool raises `Suspend`, the others still run, and then it is raised here.
        """
        results, suspended = [], None
        for begin, tool, _ in due(self, functions):
            try:
                results.append(run_to_its_end(begin, tool))
            except Suspend as pause:
                suspended = suspended or pause
        if suspended:
            raise suspended
        return results

    def functions(self) -> dict[str, Callable[..., Any]]:
        """The functions behind `tools`, for `call`. `run_pending` knows them already."""
        built_in: Functions = {RECALL: self.recall, RESOLVE_CALL: partial(resolve_call, self.resolve)}
        return {tool["name"]: built_in[tool["name"]] for tool in self._offered}

    def deny(self, id: str, reason: str = "") -> None:
        """Decline a call that has not started. The model is told the reason."""
        self._gate.require("tools", self.name)
        self._calls.deny(id, reason)

    def resolve(self, id: str, *, happened: bool, result: Any = None, claim: bool = False) -> None:
        """Settle an unknown call, by its id or its key. A `claim` is a model's word, and counts for less."""
        if claim:
            self._gate.require("tools", self.name)
        with nullcontext() if claim else self._gate.operation("resolve", self.name, id):
            self._calls.resolve(id, happened, result, "model" if claim else "owner")

    def recall(self, /, handle: str | None = None, **options: Any) -> "Page":
        """The `recall` tool: a page of an artifact, the matches of a search, or the answer to a query.

        A search with no handle looks through all that the session has seen. If that has no exact
        match, it gives the texts that have the same words.
        """
        from counterfoil.context.recall import NoMatch

        began, page = time.monotonic(), self._messages.recall(handle, options)
        if not isinstance(page, NoMatch):
            return page
        from counterfoil.search import or_related

        return or_related(self._ledger, self._journal, options, page, began)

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
        from counterfoil.workspace.workspace import Workspace

        self._gate.require("tools", self.name)
        if allow_commands and any(tool_policy(tool).approval for tool in self.policy.tools.values()):
            raise CounterfoilError(
                "invalid_input",
                "With allow_commands a model could approve its own calls. Name each of the `checks` instead.",
            )
        own = (self._ledger, self._journal, self._gate, format_named(self.format), self._drift)
        return Workspace(*own, self._calls.begin, mounts, read_only, checks, allow_commands, self.undo)

    def receipts(
        self,
        *,
        before: int | None = None,
        limit: int | None = None,
        children: bool = False,
        look: bool = False,
    ) -> "list[Receipt]":
        """What edits and watched calls changed, newest first. `before` is a position.

        With `look`, calls that were cut off first get their receipts, which takes a write.
        """
        from counterfoil.workspace.receipts import receipts_of

        journals = self._family() if children else [self._journal]
        if look:
            from counterfoil.workspace.watch.watcher import Watcher

            self._gate.require("tools", self.name)
            for journal in journals:
                Watcher(self._ledger, journal).settle()
        return receipts_of(self._ledger, journals, before, limit)

    def diffs(self, receipt: str, *, files: Collection[str] | None = None) -> dict[str, str]:
        """By path, how a receipt's files changed, or some of them: a unified diff, or why there is none."""
        from counterfoil.workspace.watch.summary import diffs

        self._gate.require("inspect", self.name, receipt)
        return diffs(self._ledger, self._journal, receipt, files)

    def undo(
        self,
        receipt: str | None = None,
        *,
        last: int | None = None,
        to: int | None = None,
        files: Paths = (),
        keep: Paths = (),
        dry_run: bool = False,
        force: bool = False,
        plan: str | None = None,
        mounts: "Mounts | None" = None,
    ) -> "Reply":
        """Reverse a receipt, the `last` few, all after the position `to`, or all: its sub-agents' too.

        It is limited to `files` if any are given, and leaves those to `keep`. It is all or nothing, and never
        overwrites later work. An uncertain receipt needs `force`. Given the `data["plan"]` of a dry run, it
        does just what that showed, or refuses.
        """
        from counterfoil.workspace.watch.rewind import Asked, Rewind

        asked = Asked(receipt, last, to, files, keep, dry_run, force, plan)
        with (self._gate.guarded if dry_run else self._gate.operation)("undo", self.name, receipt):
            return Rewind(self._ledger, self._family(), self._drift, mounts, asked).run()

    def _family(self) -> list[Journal]:
        with self._ledger.db.read() as tx:
            return family(self._ledger, tx, self._journal)

    def export(self, file: "File", *, history: bool = False, jsonl: bool | None = None) -> int:
        """Write the view, or with `history` every message whole, and return how many messages that is.

        It is a JSON list, or JSON Lines with `jsonl` or if the file's name ends in .jsonl.
        """
        from counterfoil.transcripts.export import export

        with self._gate.operation("export", self.name):
            return export(self._messages, file, self._ledger.db.directory, history=history, jsonl=jsonl)

    def mounts(self) -> list[MountInfo]:
        """Where the session's files are, how many have fingerprints, and whether `drift` checks them."""
        return self._drift.mounts()

    def drift(self) -> list[Change]:
        """Every file that is not as the session last saw it. This never writes. A viewer gets no diffs."""
        changes, caller = self._drift.survey().complete(), self._gate.caller
        if caller.may("files.read") or caller.may("tools"):
            return changes
        return [dataclasses.replace(change, diff=None) for change in changes]

    def accept_drift(self, paths: Paths | None = None) -> list[Change]:
        """Acknowledge all changes, or those at or under `paths`, and return them. It permits no edit."""
        return self._drift.accept(paths, partial(self._gate.operation, "accept_drift", self.name))

    def drift_notice(self) -> str | None:
        """Apply the drift policy now. Return its notice once, for a caller whose model sees no view."""
        self._gate.require("tools", self.name)
        return self._drift.take_notice()

    def snapshot(self, file: "File", *, progress: Progress | None = None) -> "SnapshotReport":
        """Write the session, its children and their artifacts into one private file, for `Store.restore`."""
        from counterfoil.snapshots.take import snapshot

        with self._gate.operation("snapshot", self.name):
            quoted = not self.policy.own_handles_only
            return snapshot(self._ledger, self._journal, file, quoted=quoted, progress=progress)

    def fork(self, name: str, *, at: int | None = None, progress: Progress | None = None) -> "Session":
        """A new session with this one's policy, children and events: all, or those up to position `at`."""
        from counterfoil.upkeep.fork import fork

        with self._gate.operation("fork", self.name, name):
            journal = fork(self._ledger, self._journal, name, at, self.policy, progress)
        return Session(self._ledger, self._gate, journal, self._opened, self.policy, self._on_drift)

    def forks(self) -> "list[Fork]":
        """The sessions that start as this one does: its origin, its forks, and those that its host made."""
        from counterfoil.upkeep.fork import forks_of

        self._gate.require("inspect", self.name)
        return forks_of(self._ledger, self._journal)


# The parts of `call` and `run_pending`, which the async twins put together in their own way.


def begin_for(session: Session, tool: str, arguments: Arguments, id: str | None = None, **how: Any) -> Begin:
    session._gate.require("tools", session.name)
    return partial(session._calls.begin, tool, arguments, id, **how)


def bind(session: Session, fn: Callable[..., Any], arguments: Arguments) -> Callable[[], Any]:
    if isinstance(arguments, Mapping):
        return lambda: fn(**arguments)
    return lambda: fn(**parsed_arguments(arguments, session._ledger.limits.json_depth))


def due(session: Session, functions: Functions) -> list[tuple[Begin, Callable[[], Any], Effect]]:
    session._gate.require("tools", session.name)
    return session._calls.due({**session.functions(), **functions})
