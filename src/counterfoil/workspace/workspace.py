"""The public object: a session's files, as methods for a program and as tools for a model."""

import errno
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Literal, Protocol

from counterfoil.artifacts.recall.tool import parse_request
from counterfoil.calls.attempt import Attempt, current_call
from counterfoil.errors import CounterfoilError
from counterfoil.formats.base import Format
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.values import parsed_arguments
from counterfoil.workspace.attach import Mounts, attach, remember
from counterfoil.workspace.changes import DriftError
from counterfoil.workspace.drift.policy import DriftCheck
from counterfoil.workspace.edit_log import CommittedCommand, EditLog
from counterfoil.workspace.edits import proposals
from counterfoil.workspace.edits.commit import Committer
from counterfoil.workspace.edits.copied_stubs import refuse_copied_marks
from counterfoil.workspace.edits.editor import Editor
from counterfoil.workspace.edits.proposals import is_directory, too_many_files, tree_at
from counterfoil.workspace.edits.undo import Undoer
from counterfoil.workspace.edits.verify import Checks, check_commands
from counterfoil.workspace.events import Part
from counterfoil.workspace.mounts.storage import Content
from counterfoil.workspace.mounts.table import Location, MountTable, Place
from counterfoil.workspace.read import FileReader, Show
from counterfoil.workspace.replies import Refusal, Reply, reply_to
from counterfoil.workspace.text.match import Replacement
from counterfoil.workspace.tools import pages, schemas
from counterfoil.workspace.tools.answers import Function, effect_of, fit_to_send, replayed
from counterfoil.workspace.tools.schemas import Arguments as ParsedCall

Arguments = Mapping[str, Any] | str | None
Edits = Sequence[Mapping[str, Any]]
Paths = list[str]
Definitions = list[dict[str, Any]]


class Gate(Protocol):
    """The audit log, and who may do what."""

    def operation(
        self, action: str, key: str | None = None, id: str | None = None
    ) -> AbstractContextManager[None]: ...

    def refused(self, action: str, code: str, key: str | None = None) -> None: ...


class Workspace:
    """Get one from `session.workspace(...)`. It is safe to share between threads.

    A method raises `CounterfoilError` where `call` would answer with a refusal. A check that fails is no
    refusal, since the edit stands: the reply's `status` is then `completed_with_issues`.
    """

    def __init__(
        self,
        ledger: Ledger,
        journal: Journal,
        gate: Gate,
        format: Format,
        drift: DriftCheck,
        begin_call: Callable[..., Attempt | None],
        mounts: Mounts | None,
        read_only: bool,
        checks: Mapping[str, str] | None,
        allow_commands: bool,
        owners_undo: Callable[..., Reply] | None = None,
    ) -> None:
        self._owners_undo, self._mounts = owners_undo, mounts
        self._ledger, self._journal, self._gate, self._format = ledger, journal, gate, format
        self._drift, self._begin_call = drift, begin_call
        attached = drift.attach(mounts)
        self._table = table = MountTable(attached, ledger.limits, read_only=read_only)
        directory = check_commands(table, checks or {}, allow_commands)
        self._checks = Checks(ledger, journal, dict(checks or {}), allow_commands, directory)
        self._committer = Committer(ledger, journal, table)
        self._reader = FileReader(ledger, journal, table, uses_pins=drift.on_drift != "off")
        self._editor = Editor(ledger, journal, table, self._committer, self._reader, self._checks)
        self._undoer = Undoer(ledger, journal, table, self._committer, self._reader)
        self._committer.recover()
        if mounts is not None:
            drift.use(attached)
            with journal.write() as writer:
                remember(writer, attached)

    @property
    def caveats(self) -> dict[str, str]:
        """By prefix, the guarantee that a mount cannot give."""
        return {prefix: storage.caveat for prefix, storage in self._table.mounts.items() if storage.caveat}

    def read(self, path: Location) -> bytes:
        """The file's bytes. The session may then change the file, for as long as nobody else does."""
        return self._read(self._find(path), path).data

    def list(self, path: Location = ".", glob: str | None = None) -> Paths:
        """Every file under a directory that git would not ignore."""
        return sorted(place.shown for place, is_wanted in self._walk(self._find(path), glob) if is_wanted)

    def write(
        self,
        path: Location,
        content: str | bytes,
        *,
        key: str | None = None,
        verify: str | None = None,
        encoding: str | None = None,
    ) -> Reply:
        """Create or replace a file. Bytes are written as they are; text takes on the file's own form."""
        schemas.require_text(encoding=encoding)
        proposal = proposals.writing(
            self._find(path, write=True), self._content(content), encoding, self._vet
        )
        return self._editor.run(proposal, key, verify)

    def append(
        self,
        path: Location,
        content: str | bytes,
        *,
        key: str | None = None,
        verify: str | None = None,
        encoding: str | None = None,
    ) -> Reply:
        """Add to the end of a file, which need not exist or have been read. Only a `key` makes it a retry."""
        schemas.require_text(encoding=encoding)
        proposal = proposals.appending(
            self._find(path, write=True), self._content(content), key, encoding, self._vet
        )
        return self._editor.run(proposal, key, verify)

    def edit(
        self, edits: Edits, *, key: str | None = None, verify: str | None = None, encoding: str | None = None
    ) -> Reply:
        """Apply all the edits or none. Each has `path`, `old` and `new`, and may have `all` or `line`.

        `encoding` settles that of the files, and an edit's own that of its file.
        """
        self._begin()
        schemas.require_text(encoding=encoding)
        found, places, encodings = [], set(), dict[Place, str]()
        for edit in schemas.parsed_edits(edits):
            places.add(place := self._table.find(edit.path, write=True))
            found.append((place, Replacement(edit.old, edit.new, bool(edit.all), edit.line)))
            if said := edit.encoding or encodings.get(place) or encoding:
                encodings[place] = said
            if len(places) > self._ledger.limits.edit_files:
                raise too_many_files(self._ledger.limits.edit_files, "this one names more")
        return self._editor.run(
            proposals.editing(found, encodings, self._vet, self._ledger.limits.edit_file_bytes), key, verify
        )

    def move(
        self, source: Location, destination: Location, *, key: str | None = None, verify: str | None = None
    ) -> Reply:
        """Move a file, a link or a directory's files to paths that are free."""
        old, new = (self._find(path, follow=False, write=True) for path in (source, destination))
        tree = tree_at(self._table, old, self._ledger.limits.edit_files)
        proposal = proposals.moving(
            old, new, tree, self._table, names_directory=str(destination).endswith("/")
        )
        try:
            return self._editor.run(proposal, key, verify)
        except Refusal as refusal:
            if refusal.code != "is_directory" or tree:
                raise
        if is_directory(self._table, old):
            raise Refusal(
                "invalid_input", "is_directory", f"{old.shown} is a directory with no file to move."
            )
        raise proposals.into_directory(old, new)

    def delete(
        self, path: Location, *, recursive: bool = False, key: str | None = None, verify: str | None = None
    ) -> Reply:
        """Delete a file, a link but not its target, or with `recursive` a directory."""
        place = self._find(path, follow=False, write=True)
        tree = tree_at(self._table, place, self._ledger.limits.edit_files) if recursive else None
        try:
            return self._editor.run(proposals.deleting(place, tree), key, verify)
        except Refusal as refusal:
            if refusal.code != "is_directory":
                raise
        advice = "It holds no file to delete." if recursive else "Set `recursive` to delete its files."
        raise Refusal("invalid_input", "is_directory", f"{place.shown} is a directory. {advice}")

    def verify(self, receipt: str, verify: str | None = None) -> Reply:
        """Run a receipt's check again, or the check that `verify` names."""
        self._begin()
        if self._table.read_only == self._table.mounts.keys():
            self._table.require_writable(self._table.find("."))
        schemas.require_text(verify=verify)
        return self._checks.rerun(receipt, verify)

    def undo(self, receipt: str | None = None, *, unseen: bool = False) -> Reply:
        """Reverse a receipt, or all the session's edits. An `unseen` undo is drift to the agent.

        Where a watched call's receipt is among them, this is the owner's `session.undo`.
        """
        with self._journal.folded(EditLog) as history:
            commands = [each.id for each in history.receipts() if isinstance(each, CommittedCommand)]
        if self._owners_undo and any(receipt in (None, id) for id in commands):
            self._table.require_writable(self._table.find("."))
            return self._owners_undo(receipt, mounts=self._mounts)
        return self._undo_edits(receipt, unseen)

    def _undo_edits(self, receipt: str | None, unseen: bool) -> Reply:
        self._committer.recover()
        if unseen:
            with self._gate.operation("undo", self._journal.name, receipt):
                return self._undoer.undo(receipt, unseen=True)
        self._drift.admit()
        return self._undoer.undo(receipt, unseen=False)

    def tools(self, format: Literal["mcp"] | None = None) -> Definitions:
        """Definitions of the file tools: in the session's format, or in MCP's with their annotations."""
        definitions = schemas.definitions(self._table, self._checks.commands, self._checks.allow_commands)
        if format == "mcp":
            return definitions
        if format is not None:
            raise schemas.invalid(f'Give no format, for the session\'s own, or "mcp", and not {format!r}.')
        return [
            self._format.tool(tool["name"], tool["description"], tool["inputSchema"]) for tool in definitions
        ]

    def functions(self) -> dict[str, Callable[..., str]]:
        """The file tools for `Session.run_pending`."""
        return {tool["name"]: Function(tool["name"], self._run) for tool in self.tools("mcp")}

    def call(
        self,
        tool: str,
        arguments: Arguments = None,
        *,
        id: str | None = None,
        key: str | None = None,
        approval: bool = False,
    ) -> Reply:
        """Record and answer a model's call of a file tool. A refusal is a reply too, and is not raised.

        `id` and `key` identify the call as they do for `Session.call`. With `approval` it needs one, unless
        the policy says otherwise.
        """
        try:
            # The sync of an edit's own intent makes the call's durable too. A check has no such intent.
            how = {"key": key, "effect": effect_of(tool), "syncs_first": tool != "verify_edit"}
            declared = {"approval": True} if approval else None
            attempt = self._begin_call(tool, arguments, id, wait=True, declared=declared, **how)
            assert attempt
        except CounterfoilError as error:
            if isinstance(error, DriftError) and tool == "check_drift":
                return fit_to_send(self._dispatch(schemas.CheckDrift()))
            return fit_to_send(reply_to(error))
        try:
            with attempt:
                return self._answer(attempt, tool, arguments, key)
        except BaseException:
            attempt.release()  # an interrupt may fall before the block has begun
            raise

    def _answer(self, attempt: Attempt, tool: str, arguments: Arguments, key: str | None) -> Reply:
        if attempt.result:
            try:
                from_receipt = self._editor.retried(attempt.result.key, True) if key else None
                return fit_to_send(from_receipt) if from_receipt else replayed(attempt.result)
            except CounterfoilError as error:
                return fit_to_send(reply_to(error))
        with attempt.current():
            reply = self._run(tool, arguments, is_keyed=bool(key))
        end = attempt.fail if reply.is_error else attempt.complete
        result = end(reply.outcome, content=reply.text)
        return reply if result.code else replace(reply, text=result.text)

    def _run(self, tool: str, arguments: Arguments, *, is_keyed: bool = False) -> Reply:
        """Run the tool of the call that has begun."""
        call = current_call()
        try:
            # A call that was cut off may come again long after the window for retries has closed.
            reply = self._editor.retried(call.key, is_keyed) if call.attempt > 1 and call.key else None
            reply = reply or self._dispatch(
                schemas.parsed_call(tool, parsed_arguments(arguments, self._ledger.limits.json_depth))
            )
        except CounterfoilError as error:
            reply = reply_to(error)
        if reply.status == "denied":
            self._gate.refused(tool, reply.code or reply.status, self._journal.name)
        return fit_to_send(reply)

    def _dispatch(self, call: ParsedCall) -> Reply:
        most_chars = self._ledger.limits.recall_chars
        match call:
            case schemas.ReadFile():
                return self._page(call)
            case schemas.ListFiles():
                place = self._find(call.path or ".")
                return pages.listing_page(place, self._walk(place, call.glob), most_chars)
            case schemas.WriteFile():
                return self.write(
                    call.path, call.content, key=call.key, verify=call.verify, encoding=call.encoding
                )
            case schemas.EditFiles():
                return self.edit(call.edits, key=call.key, verify=call.verify, encoding=call.encoding)
            case schemas.MoveFile():
                return self.move(call.source, call.destination, key=call.key, verify=call.verify)
            case schemas.DeleteFile():
                return self.delete(
                    call.path, recursive=bool(call.recursive), key=call.key, verify=call.verify
                )
            case schemas.CheckDrift():
                return pages.drift_page(self._table, self._drift.survey(self._table).complete(), most_chars)
            case schemas.VerifyEdit():
                return self.verify(call.receipt, call.verify)
        assert isinstance(call, schemas.UndoEdit)
        return self._undo_edits(None if call.receipt == schemas.WHOLE_SESSION else call.receipt, unseen=False)

    def _begin(self) -> None:
        self._committer.recover()
        self._drift.admit()

    def _find(self, path: Location, *, follow: bool = True, write: bool = False) -> Place:
        self._begin()
        if write and follow and str(path).endswith("/"):
            raise schemas.invalid(
                f"{str(path)[:200]!a} names a directory. Write a file in it, and it is created."
            )
        return self._table.find(path, follow=follow, write=write)

    def _content(self, content: object) -> str | bytes:
        if not isinstance(content, str | bytes | bytearray | memoryview):
            raise schemas.invalid(f"The content must be text or bytes, not {type(content).__name__}.")
        if len(content) > 2 * self._ledger.limits.edit_file_bytes:  # before any copy of it is made
            raise self._table.refusal("The content", errno.EFBIG)
        return content if isinstance(content, str) else bytes(content)

    def _page(self, call: schemas.ReadFile) -> Reply:
        lines, place = parse_request({"lines": call.lines}).lines, self._find(call.path)
        replies = []

        def show(content: Content) -> Part | None:
            asked = (lines, call.offset or 0, call.encoding, self._ledger.limits.recall_chars)
            reply, part = pages.file_page(place, content, *asked)
            replies.append(reply)
            return part

        self._read(place, call.path, show)
        return replies[0]

    def _read(self, place: Place, path: Location, show: Show | None = None) -> Content:
        try:
            with self._committer.locked([place]):
                return self._reader.read(place, self._table.link_to(place, path), show)
        except Refusal as refusal:
            raise self._table.hiding_the_store(refusal, place) from refusal.__cause__

    def _walk(self, start: Place, glob: str | None) -> Iterator[tuple[Place, bool]]:
        from counterfoil.workspace.tools import walk

        schemas.require_text(glob=glob)
        return walk.walk(self._table, start, glob)

    def _vet(self, new: str, path: str, present: str) -> None:
        refuse_copied_marks(self._ledger.catalog, new, path, present)


def file_tools(
    ledger: Ledger, mounts: Mounts, read_only: bool, checks: Mapping[str, str] | None, allow_commands: bool
) -> Definitions:
    """What `Workspace.tools("mcp")` would give, with the same refusals of bad settings."""
    table = MountTable(attach(ledger, mounts), ledger.limits, read_only=read_only)
    check_commands(table, checks or {}, allow_commands)
    return schemas.definitions(table, checks or {}, allow_commands)
