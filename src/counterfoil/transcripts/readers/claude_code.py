"""Claude Code's logs: a record for each content block, among records of its own bookkeeping."""

import re
from pathlib import Path
from typing import Any, TypedDict

from counterfoil.transcripts.log import COMPACTED, moment_of
from counterfoil.transcripts.readers.base import (
    About,
    Reader,
    Record,
    count_in,
    failure_of,
    text_block,
    text_or_none,
    title_in,
)
from counterfoil.transcripts.readers.entries import (
    Compaction,
    Ending,
    Prompt,
    Reply,
    Started,
    Status,
    text_in,
)
from counterfoil.values import strict_json

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SAVED = re.compile(r"saved to:? [^\n]*?[/\\]tool-results[/\\](\w[\w.-]*\w)")
_EXIT = re.compile(r"(?:Error: )?Exit code (-?\d{1,9})\b")
_CUT_OFF = re.compile(
    r"(?m)^(?:Error: |<error>|<tool_use_error>)?(?:\[Tool call interrupted|\[Request interrupted by user"
    r"|Interrupted by user|Command timed out after|Command was aborted|Tool execution was interrupted)"
)
_DENIED = re.compile(
    r"(?:<tool_use_error>)?(?:The user doesn't want to (?:proceed|take this action)|User rejected"
    r"|Permission (?:to use|for this)|Claude requested permissions? to|This command requires approval"
    r"|PreToolUse:\S+ hook|Hook PreToolUse:|Execution stopped by|\w+ operation blocked by hook)"
)
_BY_THE_PERSON = re.compile(r"The user doesn't want|nterrupted by user")
_BACKGROUND = re.compile(
    r"[^\n]{0,200}?(?:running in background with ID|(?:moved to the|manually) background)"
)
_COMMAND = re.compile(r"<command-name>([^<]*)</command-name>(?:\s*<command-args>([^<]*))?")
_NOTIFIED = re.compile(r"<tool-use-id>([^<]+)</tool-use-id>.*?<status>(\w+)</status>", re.DOTALL)
_ENDS_OF_TASKS: dict[str, Status] = {"completed": "completed", "failed": "failed"}
_LOOKED_AT = (
    *("type", "subtype", "uuid", "parentUuid", "timestamp", "gitBranch", "isSidechain", "agentId"),
    *("message", "requestId", "isMeta", "isCompactSummary", "isApiErrorMessage", "attachment"),
    "compactMetadata",
    *(
        "toolUseId",
        "name",
        "input",
        "toolCallEnded",
        "toolDenialKind",
        "toolDenialBeforeRun",
        "mcpCallNotReadOnly",
    ),
)
_EDGE_CHARS = 400  # the host's own words are at either end of a result
_PATIENCE = 50  # in records, for the call of a result that came first


class _Details(TypedDict, total=False):
    interrupted: Any
    backgroundTaskId: Any
    isAsync: Any


_Fields = TypedDict(  # type: ignore[misc]
    "_Fields",
    dict.fromkeys(_LOOKED_AT, Any) | {"toolUseResult": _Details | str | list[Any] | None},
    total=False,
)


class ClaudeCode(Reader):
    fields = _Fields
    host, title = "claude-code", "Claude Code"

    def __init__(self, *given: Any, **named: Any) -> None:
        super().__init__(*given, **named)
        self._early: list[tuple[int, int, Record]] = []  # each with the count of records at which to give up
        self._taken = 0

    @staticmethod
    def recognises(record: Record, path: Path | None) -> About | None:
        match record:
            case {"type": "user" | "assistant", "message": {"content": _}}:
                pass
            case _:
                return None
        stem, conversation = (
            path.name.partition(".")[0] if path else "",
            text_or_none(record.get("sessionId")),
        )
        directory, agent = text_or_none(record.get("cwd")), text_or_none(record.get("agentId"))
        if _UUID.fullmatch(stem):  # a resumed log can start with copies that name the earlier conversation
            return About(stem, None, directory)
        if record.get("isSidechain") is True and (agent or stem.startswith("agent-")):
            if path and (own := _directory_of_conversation(path)) and _UUID.fullmatch(own.name):
                conversation = own.name
            return About(conversation, agent or stem.removeprefix("agent-"), directory)
        return About(conversation or text_or_none(record.get("session_id")), None, directory)

    @property
    def is_waiting(self) -> bool:
        return bool(self._early)

    def finish(self) -> None:
        self._release(everything=True)

    def _take(self, line: int, record: Record) -> None:
        self._taken += 1
        kind = record.get("type")
        if self.about.agent is None and record.get("isSidechain") is True:
            self.aside.setdefault(self._agent_of(record), []).append((line, record))
            self.omissions.note(line, "a side chain: the work of a sub-agent, kept as a child", routine=True)
        elif kind == "assistant":
            self._take_reply(line, record)
        elif kind == "user" and self._is_early(record):
            self._early.append((self._taken + _PATIENCE, line, record))
        elif kind == "user":
            self._take_user(line, record)
        else:
            self._take_other(line, kind, record)
        if self._early:
            self._release()

    def _agent_of(self, record: Record) -> str:
        """Before sub-agents had logs and ids of their own, each was a chain of records from its first."""
        if agent := text_or_none(record.get("agentId")):
            return agent
        chains, uuid = self.memory.setdefault("chains", {}), str(record.get("uuid"))[:18]
        parent = text_or_none(record.get("parentUuid"))
        is_task = record.get("type") == "user" and not _results_in(record)
        unlinked = uuid if is_task or not chains else next(reversed(chains.values()))
        return str(chains.setdefault(uuid, chains.get(parent[:18], unlinked) if parent else unlinked))

    def _is_new_record(self, line: int, record: Record) -> bool:
        uuid = record.get("uuid")
        return self._is_new(
            line, uuid if isinstance(uuid, str) else f"{line} {strict_json(record.get('message'))}"
        )

    def _is_early(self, record: Record) -> bool:
        results = _results_in(record)
        is_unasked = any(f"call {block.get('tool_use_id')}" not in self.seen for block in results)
        return is_unasked and len(results) == len(record["message"]["content"])

    def _release(self, *, everything: bool = False) -> None:
        early, self._early = self._early, []
        for until, line, record in early:
            if everything or self._taken >= until or not self._is_early(record):
                self._take_user(line, record)
            else:
                self._early.append((until, line, record))

    def _take_reply(self, line: int, record: Record) -> None:
        message = record["message"]
        if not self._is_new_record(line, record):
            return
        if record.get("isApiErrorMessage") is True:
            self.omissions.note(line, "an error of the API, which the model did not write", routine=True)
            return
        model, content, usage = message.get("model"), message.get("content"), message.get("usage")
        blocks = [text_block(content)] if isinstance(content, str) else content
        if not isinstance(blocks, list):
            self.omissions.note(line, "a reply with no content")
            return
        calls = [block.get("id") for block in blocks if block.get("type") == "tool_use"]
        if model == "<synthetic>" and not calls:
            self.omissions.note(line, "a reply that the host made up", routine=True)
            return
        for id in calls:
            self.seen.add(f"call {id}")
        self.branch = text_or_none(record.get("gitBranch")) or self.branch
        reply, id = {"role": "assistant", "content": blocks}, message.get("id") or record.get("requestId")
        self._note_message(record.get("uuid"), text_or_none(id))
        self.entries.append(
            Reply(line, moment_of(record), reply, text_or_none(id), text_or_none(model), _counts(usage))
        )

    def _take_user(self, line: int, record: Record) -> None:
        content, at_ms = record["message"].get("content"), moment_of(record)
        if not self._is_new_record(line, record):
            return
        if results := _results_in(record):
            self.entries += [self._ending(line, at_ms, block, record) for block in results]
            if not (content := [block for block in content if block not in results]):
                return
        self.branch = text_or_none(record.get("gitBranch")) or self.branch
        is_hosts = results or record.get("isMeta") or record.get("isCompactSummary")
        self._prompt(line, record, content, None if is_hosts else _title_in(content))

    def _prompt(self, line: int, record: Record, content: Any, title: str | None) -> None:
        text, at_ms = text_in(content), moment_of(record)
        self._note_message(record.get("uuid"))
        if text.startswith("<task-notification>") and (found := _NOTIFIED.search(text, 0, 2_000)):
            status = _ENDS_OF_TASKS.get(found[2], "unknown")
            self.entries.append(Ending(line, at_ms, found[1], status, text, is_told=False))
        self.entries.append(Prompt(line, at_ms, {"role": "user", "content": content}, title))

    def _take_other(self, line: int, kind: Any, record: Record) -> None:
        if kind == "call-started":  # written at once, while the call's own record waits in a queue
            id, tool, arguments = record["toolUseId"], record["name"], record.get("input")
            if (
                f"call {id}" not in self.seen
                and self.seen.add(f"started {id}")
                and isinstance(arguments, dict)
            ):
                self.entries.append(Started(line, moment_of(record), str(id), str(tool), arguments))
            self.seen.add(f"started {id}")
        elif kind == "system" and record.get("subtype") == "compact_boundary":
            if self._is_new_record(line, record):
                self.entries.append(
                    Compaction(line, moment_of(record), keeps=self._count_from(_kept_by(record)))
                )
                self.omissions.note(line, COMPACTED, routine=True)
        elif kind == "attachment" and record["attachment"].get("type") == "queued_command":
            if self._is_new_record(line, record):  # typed while the agent worked
                prompt = record["attachment"].get("prompt")
                self._prompt(line, record, prompt, _title_in(prompt))
        else:
            self.omissions.no_message(line, kind)

    def _ending(self, line: int, at_ms: int | None, block: Record, record: Record) -> Ending:
        id, content = str(block.get("tool_use_id")), block.get("content")
        if not isinstance(content, str | list):
            content = "" if content is None else strict_json(content)
        fields = {name: block[name] for name in block if name not in ("type", "tool_use_id", "content")}
        ending = Ending(line, at_ms, id, "completed", content, fields or None)
        text, details = ending.text, record.get("toolUseResult")
        details = details if isinstance(details, dict) else {}
        if block.get("is_error") is True:
            exited = _EXIT.match(text)
            ending.exit_code = int(exited[1]) if exited else None
            ending.status = self._failure(ending, text, record)
            ending.is_interrupted = ending.status == "unknown" and bool(
                _BY_THE_PERSON.search(text[:_EDGE_CHARS])
            )
        elif details.get("interrupted") is True:
            ending.status, ending.is_interrupted = "unknown", True
        elif details.get("backgroundTaskId") or details.get("isAsync") is True:
            ending.is_background = True
        elif "interrupted" not in details and "background" in text[:_EDGE_CHARS]:
            ending.is_background = bool(_BACKGROUND.match(text))
        if self.path and "tool-results" in text[:1_000] and (found := _SAVED.search(text, 0, 1_000)):
            own = _directory_of_conversation(self.path) or self.path.with_suffix("")
            named = self.path.with_name(Path(self.about.conversation or "_").name)
            ending.saved = self._saved(line, *(each / "tool-results" / found[1] for each in (own, named)))
        return ending

    def _failure(self, ending: Ending, text: str, record: Record) -> Status:
        denial, ended = record.get("toolDenialKind"), str(record.get("toolCallEnded"))
        if record.get("toolDenialBeforeRun") is True or "before" in ended:
            return "denied"
        if ended in ("end_unknown", "stopped_during_run") or denial == "interrupted":
            return "unknown"
        if _CUT_OFF.search(text, 0, _EDGE_CHARS) or _CUT_OFF.search(text, max(len(text) - _EDGE_CHARS, 0)):
            return "unknown"
        if denial or _DENIED.match(text):
            # It uses the same words for a call that the person stopped after it had started.
            return "unknown" if f"started {ending.id}" in self.seen else "denied"
        is_servers = "mcpCallNotReadOnly" in record or text.startswith(("MCP ", "Error: MCP ", "Connection "))
        return failure_of(text) if is_servers else "failed"


def _directory_of_conversation(path: Path) -> Path | None:
    return next((each.parent for each in path.parents[:3] if each.name == "subagents"), None)


def _kept_by(boundary: Record) -> list[Any]:
    """The records that go on after the summary. Those that hang on the boundary itself stand before it."""
    match boundary.get("compactMetadata"):
        case {"preservedMessages": {"anchorUuid": anchor, "uuids": list(kept)}}:
            pass
        case {"preservedSegment": {"anchorUuid": anchor, "headUuid": head}}:
            kept = [head]
        case _:
            return []
    return [] if anchor == boundary.get("uuid") else kept


def _results_in(record: Record) -> list[Record]:
    content = record["message"].get("content")
    if not isinstance(content, list):
        return []
    return [block for block in content if isinstance(block, dict) and block.get("type") == "tool_result"]


def _title_in(content: Any) -> str | None:
    """A command that goes to the model starts with its message. The host's own start with their name."""
    text = text_in(content)
    if text.startswith("<command-message>") and (found := _COMMAND.search(text)):
        return title_in(f"{found[1]} {found[2] or ''}")
    return title_in(content)


def _counts(usage: Any) -> Record | None:
    """Less a list of one iteration, which only repeats the totals and would double the size."""
    if not isinstance(usage, dict):
        return None
    if isinstance(iterations := usage.get("iterations"), list) and len(iterations) < 2:
        del usage["iterations"]
    if type(usage.get("output_tokens")) is not int:
        usage |= {name: count_in(usage, name) for name in usage if name.endswith("_tokens")}
    return usage
