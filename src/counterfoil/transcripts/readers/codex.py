"""Codex's rollouts: OpenAI Responses items, among events that retell them for its interface.

Only the events show the calls that a script makes. They are named here as Codex's hooks name them.
"""

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from counterfoil.formats import FORMATS
from counterfoil.formats.base import Message
from counterfoil.transcripts.effects import command_in
from counterfoil.transcripts.log import COMPACTED, moment_of
from counterfoil.transcripts.readers.base import (
    About,
    Reader,
    Record,
    count_in,
    failure_of,
    number_in,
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
    Usage,
    text_in,
)
from counterfoil.values import digest, pack, strict_json

_TYPES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_OLDER_EVENTS = {
    "exec_command_end": "CommandExecution",
    "mcp_tool_call_end": "McpToolCall",
    "patch_apply_end": "FileChange",
}
_FIRST_HEADER = {"id", "timestamp", "instructions", "git"}  # of the first releases, before bare items
_COUNTS = ("input_tokens", "cached_input_tokens", "output_tokens")
_ID_IN_NAME = re.compile(r"rollout-.{19}-([0-9a-f-]{36})")
_DIRECTORY = re.compile(r"<cwd>([^<]+)</cwd>|Current working directory: (.+)")
_REQUEST = "## My request for Codex:"  # an editor puts its open files before this

# The host's own lines come before the command's output.
_EXIT = re.compile(r"(?m)^(?:Exit code:|Process exited with code) (-?\d{1,9})$")
_EXIT_IN_JSON = re.compile(r'"metadata":\s*\{\s*"exit_code":\s*(-?\d{1,9})[^{}]*\}\s*\}$')
_CUT_OFF = re.compile(
    r'(?m)^(?:\{"output":\s*")?(?:aborted$|aborted by user|command timed out'
    r"|Script (?:terminated|aborted|timed out))"
)
_DENIED = re.compile(
    r"(?:exec command|patch) rejected|rejected by user|user (?:rejected|cancelled) MCP tool call"
    r"|(?:Tool call|Command) blocked by PreToolUse hook|\w+ failed[^\n]{0,200}?\bRejected\("
)
_FAILED = re.compile(
    r"Script failed|(?:apply_patch verification|exec_command|write_stdin|\w+ spawn) failed|execution error"
    r"|failed (?:to parse function arguments|in sandbox)|unsupported (?:custom tool )?call"
)
_SERVERS = re.compile(r"(?:Wall time[^\n]*\nOutput:\n)?(?:err: |\[\{[^\n]{0,40})?tool call error")
_GOES_ON = re.compile(r"(?m)^(?:Process running with session ID|Script running with cell ID)")
_TIMED_OUT, _KILLED = 124, 137


class Codex(Reader):
    host, title, format = "codex", "Codex", "openai-responses"
    scripts = frozenset({"exec", "wait"})

    @staticmethod
    def recognises(record: Record, path: Path | None) -> About | None:
        named = _ID_IN_NAME.match(path.name) if path else None
        match record:
            case {"type": "session_meta", "payload": dict(meta)}:
                id, directory = text_or_none(meta.get("id")), text_or_none(meta.get("cwd"))
                parent = _parent_in(meta)
                return About(parent, id, directory) if parent and id else About(id, None, directory)
            case {"type": kind, "payload": dict(payload)} if kind in _TYPES:
                return About(named[1] if named else None, None, text_or_none(payload.get("cwd")))
            case {"id": str(id), "timestamp": str()} if record.keys() <= _FIRST_HEADER:
                return About(id)
            case {"session": {"id": str(id), "timestamp": str()}, "items": list()}:
                return About(id)
        return None

    def _take(self, line: int, record: Record) -> None:
        kind, payload = record.get("type"), record.get("payload")
        if kind != "session_meta" and count_in(record, "ordinal") < self.memory.get("start", 0):
            self.omissions.note(line, "history that a sub-agent was given by its parent", routine=True)
        elif kind is None and "items" in record:  # the release in TypeScript rewrote one document
            for number, each in enumerate([record["session"], *record["items"]], 1):
                self.take(number, each)
        elif not isinstance(payload, dict):
            if kind and FORMATS[self.format].is_message(record):
                self._take_item(line, record, record)
            else:
                if "id" in record:  # it has the only time in such a log
                    self._take_settings("session_meta", record)
                    self.memory["at_ms"] = moment_of(record)
                self.omissions.no_message(line, kind)
        elif kind == "response_item":
            self._take_item(line, record, payload)
        elif kind == "event_msg":
            self._take_event(line, record, payload)
        elif kind == "token_usage_record":
            self._take_usage(line, record, payload.get("usage"), payload)
        elif kind == "compacted":
            if self._is_new(line, _name_of(line, record, payload)):
                self.entries.append(Compaction(line, moment_of(record), _left_by(payload)))
                self.omissions.note(line, COMPACTED, routine=True)
        else:
            self._take_settings(kind, payload)
            self.omissions.no_message(line, kind)

    def _take_settings(self, kind: Any, payload: Record) -> None:
        if kind == "turn_context":
            self.memory["model"] = text_or_none(payload.get("model"))
            self._take_turn(payload)
        elif kind == "session_meta":
            self.memory["thread"] = text_or_none(payload.get("forked_from_id") or payload.get("id"))
            if "start" not in self.memory:  # a fork's second is a copy of its parent's
                self.memory["start"] = count_in(payload, "subagent_history_start_ordinal")
                self.memory["branch"] = text_or_none((payload.get("git") or {}).get("branch"))

    def _take_turn(self, payload: Record) -> None:
        self.memory["turn"] = text_or_none(payload.get("turn_id")) or self.memory.get("turn")

    def _take_item(self, line: int, record: Record, item: Message) -> None:
        kind, id, at_ms = item.get("type"), item.get("call_id"), moment_of(record) or self.memory.get("at_ms")
        if kind in ("ghost_snapshot", "additional_tools"):
            self.omissions.no_message(line, kind)
            return
        item.pop("internal_chat_message_metadata_passthrough", None)  # it is not sent to the model
        self.branch = self.memory.pop("branch", self.branch)  # it waits there only for the first message
        if is_models := kind == "reasoning" or item.get("role") == "assistant" or str(kind).endswith("_call"):
            self.memory["item"] = text_or_none(id or item.get("id")) or digest(item).hex()
        if not self._is_new(line, _name_of(line, record, item)):
            return
        if kind in _OUTPUTS:
            self._take_output(line, at_ms, item)
        elif is_models:
            group = text_in(item.get("namespace"))
            tool = f"{group.rstrip('_')}__{item.get('name')}" if group.startswith("mcp__") else None
            self.entries.append(Reply(line, at_ms, item, None, self.memory.get("model"), tool=tool))
            if kind == "local_shell_call":  # the provider's own tool, which no format counts as a call
                self.seen.add(f"shell {id}")
                command = command_in((item.get("action") or {}).get("command"))
                self.entries.append(Started(line, at_ms, str(id), "Bash", {"command": command}))
            if id:
                self.seen.add(f"call {id}")
        else:
            title = self._title_in(item.get("content")) if item.get("role") == "user" else None
            self.entries.append(Prompt(line, at_ms, item, title))

    def _title_in(self, content: Any) -> str | None:
        text = text_in(content)
        if self.about.directory is None and (found := _DIRECTORY.search(text, 0, 1_000)):
            self.about = self.about._replace(directory=found[1] or found[2])
        return title_in(text.partition(_REQUEST)[2] or content)

    def _take_output(self, line: int, at_ms: int | None, item: Message) -> None:
        id, output, has_failed = item["call_id"], item.get("output"), False
        match output:
            case str() | list():
                pass
            case {"content": str(text), "success": success}:
                output, has_failed = text, success is False
            case {"type": str()}:
                output = [output]
            case _:
                output = "" if output is None else strict_json(output)
        fields = {name: item[name] for name in item if name not in ("type", "call_id", "output")}
        ending = Ending(line, at_ms, str(id), "failed" if has_failed else "completed", output, fields or None)
        _judge(ending)
        self.entries.append(ending)
        if f"shell {id}" in self.seen:
            ending.is_told = False
            sent = item | {"type": "local_shell_call_output", "id": id, "output": output}
            self.entries.append(Prompt(line, at_ms, sent))

    def _take_event(self, line: int, record: Record, event: Record) -> None:
        kind = event.get("type")
        if kind == "token_count" and isinstance(info := event.get("info"), dict):
            self._take_totals(line, record, info)
        elif kind == "item_completed" and event["item"].get("type") in _OLDER_EVENTS.values():
            self._take_call(line, moment_of(record), event["item"], count_in(event, "started_at_ms"))
        elif kind in _OLDER_EVENTS:
            call = event | (event.get("invocation") or {}) | {"id": event["call_id"]}
            self._take_call(line, moment_of(record), call | {"type": _OLDER_EVENTS[kind]}, 0)
        else:
            if kind in ("task_started", "turn_started"):
                self._take_turn(event)
            about = event.get("item") or event
            if agent := text_or_none(about.get("agent_thread_id") or about.get("new_thread_id")):
                self.agents.add(agent)
            self.omissions.no_message(line, "event_msg")

    def _take_call(self, line: int, at_ms: int | None, item: Record, started_ms: int) -> None:
        id = str(item["id"])
        if item.get("source") == "user_shell" or not self.seen.add(f"ended {id}"):
            return
        ending = Ending(line, at_ms, id, "completed", "", is_told=False)
        read = {"CommandExecution": _of_command, "McpToolCall": _of_server, "FileChange": _of_patch}
        tool, arguments = read[item["type"]](item, ending)
        if item.get("status") == "declined":
            ending.status = "denied"
        if f"call {id}" not in self.seen:
            self.entries.append(Started(line, started_ms or at_ms, id, tool, arguments))
        self.entries.append(ending)

    def _take_totals(self, line: int, record: Record, info: Record) -> None:
        """The same count comes again with each change of the rate limits."""
        before, totals = self.memory.get("totals"), info.get("total_token_usage")
        now = self.memory["totals"] = totals and [count_in(totals, name) for name in _COUNTS]
        if now and now == before:
            return
        usage = info.get("last_token_usage")
        if usage is None and now:
            usage = {name: now[at] - (before[at] if before else 0) for at, name in enumerate(_COUNTS)}
        self._take_usage(line, record, usage, {})

    def _take_usage(self, line: int, record: Record, usage: Any, named: Record) -> None:
        """Newer releases report each request twice, once with its id. A fork repeats its parent's."""
        counts = [self.memory.get("item"), *(count_in(usage, name) for name in _COUNTS)]
        if not any(counts[1:]) or counts == self.memory.get("billed"):
            return
        if not named and self.memory.pop("awaited", None) == counts[1:]:
            return
        self.memory["billed"], self.memory["awaited"] = counts, counts[1:] if named else None
        id = text_or_none(named.get("response_id"))
        # A sub-agent's copy lacks its parent's calls, so the last item names it only as a last resort.
        turn, totals = self.memory.get("turn"), self.memory.get("totals")
        id = id or digest(turn or self.memory.get("thread"), totals, counts[bool(turn and totals) :]).hex()
        if self.seen.add(f"usage {id} {counts}"):
            model = text_or_none(named.get("model")) or self.memory.get("model")
            self.entries.append(Usage(line, moment_of(record), _as_reported(usage), id, model))


def _parent_in(meta: Record) -> str | None:
    match meta.get("source"):
        case {"subagent": {"thread_spawn": {"parent_thread_id": str(parent)}}}:
            pass
        case _:
            parent = text_or_none(meta.get("parent_thread_id")) or ""
    root = text_or_none(meta.get("session_id"))  # which its hooks give, however deep the sub-agent is
    return (parent and (root if root and root != meta.get("id") else parent)) or None


def _name_of(line: int, record: Record, payload: Record) -> str | bytes:
    when = record.get("timestamp") or line
    if isinstance(id := payload.get("call_id"), str):
        return f"{when} {payload.get('type')} {id}"
    return pack((when, payload))


def _judge(ending: Ending) -> None:
    """An output has no status. It is in the words with which the host starts it."""
    text = ending.text
    start = text[:600]
    own, _, output = start.partition("Output:\n")
    exited = _EXIT.search(own) or (start.startswith('{"output"') and _EXIT_IN_JSON.search(text[-200:]))
    ending.exit_code = int(exited[1]) if exited else None
    if _CUT_OFF.search(own, 0, 80) or (ending.exit_code == _TIMED_OUT and "command timed out" in output):
        ending.status, ending.is_interrupted = "unknown", "aborted by user" in own
    elif ending.exit_code:
        ending.status = "failed"
    elif _DENIED.match(start):
        ending.status = "denied"
    elif _SERVERS.match(start):
        ending.status = failure_of(text)
    elif _FAILED.match(start):
        ending.status = "failed"
    else:
        ending.is_background = bool(_GOES_ON.search(own))


def _of_command(item: Record, ending: Ending) -> tuple[str, Record]:
    code = ending.exit_code = number_in(item, "exit_code")
    if isinstance(directory := item.get("cwd"), str):
        ending.directory = unquote(directory[7:]) if directory.startswith("file://") else directory
    ending.content = text_in(item.get("aggregated_output") or item.get("formatted_output"))
    if code is not None and (
        code < 0
        or code == _KILLED
        or (code == _TIMED_OUT and "timed out" in str(item.get("formatted_output")))
    ):
        ending.status = "unknown"  # the host ended it, as it does one that is interrupted as it starts
    elif code or item.get("status") == "failed":
        has_started = code is not None or item.get("process_id") or ending.content
        ending.status = "failed" if has_started else "denied"  # as when no approval could be asked for
    return "Bash", {"command": command_in(item.get("command"))}


def _of_server(item: Record, ending: Ending) -> tuple[str, Record]:
    result: Any = item.get("result") or {}
    error = (item.get("error") or {}).get("message") or result.get("Err")
    result = result.get("Ok", result)
    ending.content = str(error) if error else text_in(result.get("content"))
    if not ending.content and result.get("structuredContent") is not None:
        ending.content = strict_json(result["structuredContent"])
    if error or result.get("isError") or item.get("status") == "failed":
        ending.status = "denied" if _DENIED.match(ending.text) else failure_of(ending.text)
    arguments = item.get("arguments")
    return f"mcp__{item.get('server')}__{item.get('tool')}", arguments if isinstance(arguments, dict) else {}


def _of_patch(item: Record, ending: Ending) -> tuple[str, Record]:
    ending.content = text_in(item.get("stdout")) + text_in(item.get("stderr"))
    status: Status = (
        "failed" if item.get("status") == "failed" or item.get("success") is False else "completed"
    )
    ending.status = status
    return "apply_patch", {"changes": item.get("changes")}  # the patch's own text is in the script


def _as_reported(usage: Record) -> Record:
    """As the Responses API gives it."""
    cache = {
        "cached_tokens": count_in(usage, "cached_input_tokens"),
        "cache_write_tokens": count_in(usage, "cache_write_input_tokens"),
    }
    return {
        "input_tokens": count_in(usage, "input_tokens"),
        "input_tokens_details": cache,
        "output_tokens": count_in(usage, "output_tokens"),
        "output_tokens_details": {"reasoning_tokens": count_in(usage, "reasoning_output_tokens")},
    }


def _left_by(mark: Record) -> str:
    """The prompts that it kept, and its summary, unless the provider has encrypted that."""
    kept = [item for item in mark.get("replacement_history") or () if item.get("role") == "user"]
    return "\n\n".join(text_in(item.get("content")) for item in kept) or text_in(mark.get("message"))
