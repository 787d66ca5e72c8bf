"""Gemini CLI's logs. A message is written again, under its id, each time that it gains something.

Older releases keep the whole conversation as one document, which they rewrite. Both become Anthropic's
messages, whose blocks can hold all that Gemini's parts do.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from counterfoil.transcripts.log import COMPACTED, moment_of
from counterfoil.transcripts.readers import base
from counterfoil.transcripts.readers.base import About, Reader, Record, count_in, text_or_none
from counterfoil.transcripts.readers.entries import Compaction, Ending, Prompt, Reply, Status, text_in
from counterfoil.values import strict_json

_AFTER_A_SUMMARY = "Got it. Thanks for the additional context!"
_MADE_UP = "[The previous response was interrupted"
_ENDED = ("success", "error", "cancelled")
_SAVED = re.compile(r"For full output see: ([^\n\]]+)")
_EXIT = re.compile(r"(?m)^\[?Exit Code: (-?\d{1,9})\]?$")
_CUT_OFF = re.compile(
    r"(?:<untrusted_context>\n)?(?:Command execution was interrupted|\[Operation Cancelled\]"
    r"|Command was (?:automatically cancelled|cancelled by user before it could complete))"
)
_DENIED = re.compile(
    r"(?:<untrusted_context>\n)?(?:Tool execution (?:for \S+ )?(?:denied|blocked|requires user confirmation)"
    r"|\[Operation Cancelled\] Reason: User d(?:enied|id not allow)"
    r"|Command was cancelled by user before it could start)"
)
_EDGE_CHARS = 300


class Gemini(Reader):
    host, title = "gemini", "Gemini CLI"
    names_agents = False

    @staticmethod
    def recognises(record: Record, path: Path | None) -> About | None:
        match record:
            case {"sessionId": str(id), "projectHash": str(sha256)}:
                pass
            case _:
                return None
        listed = record["messages"] if isinstance(record.get("messages"), list) else []
        replies = [
            each
            for each in listed
            if isinstance(each, dict) and not each.keys().isdisjoint(("tokens", "model", "toolCalls"))
        ]
        if replies and not any(each.get("type") == "gemini" for each in replies):  # one of its forks wrote it
            return None
        directory = None
        if path and (project := _project_directory(path)):
            with suppress(OSError, ValueError):
                directory = (project / ".project_root").read_text(encoding="utf-8").strip()
        if path and record.get("kind") == "subagent" and path.parent.parent.name == "chats":
            return About(path.parent.name, id, directory, sha256)
        return About(id, None, directory, sha256)

    def _take(self, line: int, record: Record) -> None:
        if "type" in record and "id" in record:
            self._take_message(line, record)
            return
        whole = record.get("$set", record).get("messages")
        for message in whole or ():
            self.take(line, message)
        self._end_compaction(line)
        if not whole:
            self.omissions.no_message(line, next((name for name in record if name.startswith("$")), None))

    def _end_compaction(self, line: int) -> None:
        """It has written its summary, as a prompt, and then once more all that it keeps."""
        if compaction := self.memory.pop("compaction", None):
            at_ms, keeps = compaction
            self.entries.append(Compaction(line, at_ms, keeps=keeps))

    def _take_message(self, line: int, record: Record) -> None:
        kind, id, content = record["type"], str(record["id"]), record.get("content")
        parts = content if isinstance(content, list) else [content] if content else []
        if kind in ("info", "warning", "error"):
            self.omissions.no_message(line, kind)
        elif kind not in ("user", "gemini"):
            self.omissions.note(line, f"a message of the unknown type {str(kind)[:40]!a}")
        elif (compaction := self.memory.get("compaction")) and not record.get("tokens"):
            blocks = _blocks(parts)
            is_said = not text_in(blocks).startswith(_MADE_UP) if kind == "gemini" else bool(blocks)
            self.memory["compaction"] = [compaction[0], compaction[1] + (self.seen.add(id) and is_said)]
            self.omissions.note(line, "a message that a compaction wrote again", routine=True)
        elif kind == "gemini":
            self._end_compaction(line)
            self._take_reply(line, id, record, parts)
        elif self.seen.add(id):
            at_ms = moment_of(record)
            for result in _results_in(parts):
                self._end(line, at_ms, result.get("id"), None, result, [])
            if blocks := _blocks(parts):
                title = base.title_in(record.get("displayContent") or blocks)
                self.entries.append(Prompt(line, at_ms, {"role": "user", "content": blocks}, title))

    def _take_reply(self, line: int, id: str, record: Record, parts: list[Any]) -> None:
        at_ms, is_new, blocks = moment_of(record), self.seen.add(id), _blocks(parts)
        if not record.get("tokens") and (text := text_in(blocks)).startswith((_AFTER_A_SUMMARY, _MADE_UP)):
            if is_new and text == _AFTER_A_SUMMARY:
                self.memory["compaction"] = [at_ms, 1]
                self.omissions.note(line, COMPACTED, routine=True)
            return
        blocks = [*map(_thought, record.get("thoughts") or ()), *blocks] if is_new else []
        calls, self.memory["reply"] = record.get("toolCalls") or (), id
        for call in calls:
            if self.seen.add(f"call {id} {call['id']}"):
                blocks.append(base.tool_use(call["id"], call.get("name"), call.get("args")))
        usage = (
            _as_reported(record["tokens"]) if record.get("tokens") and self.seen.add(f"usage {id}") else None
        )
        if blocks or usage:
            message = {"role": "assistant", "content": blocks}
            self.entries.append(Reply(line, at_ms, message, id, text_or_none(record.get("model")), usage))
        for call in calls:
            if call.get("status") in _ENDED:
                given = call.get("result") if isinstance(call.get("result"), list) else [call.get("result")]
                results = [each for each in _results_in(given) if each.get("id") in (call["id"], None)]
                result = results[0] if results else {"name": call.get("name")}
                self._end(line, moment_of(call) or at_ms, call["id"], call["status"], result, given)

    def _end(
        self, line: int, at_ms: int | None, id: Any, status: str | None, result: Record, beside: list[Any]
    ) -> None:
        name = f"{self.memory.get('reply')} {id}"  # some models give every call the same id
        if not isinstance(id, str) or f"call {name}" not in self.seen or not self.seen.add(f"ended {name}"):
            return
        response = result.get("response") or {}
        said = [response[name] for name in ("output", "error") if response.get(name)] or [response or ""]
        text = "\n".join(each if isinstance(each, str) else strict_json(each) for each in said)
        more = _blocks([*beside, *(result.get("parts") or ())])
        content = [*([base.text_block(text)] if text else []), *more] if more else text
        ending = Ending(line, at_ms, id, "completed", content)
        if result.get("name") == "run_shell_command":
            exits = _EXIT.findall(text, max(len(text) - _EDGE_CHARS, 0))
            ending.exit_code = int(exits[-1]) if exits else None
            ending.is_background = "Command moved to background" in text[:_EDGE_CHARS]
        ending.status = _status(ending, status or ("error" if response.get("error") else "success"), result)
        ending.is_interrupted = ending.status == "unknown" and status == "cancelled"
        if self.path and (found := _SAVED.search(text, 0, 1_000)):
            ending.saved = self._saved(line, *_places_of(found[1], self.path))
        self.entries.append(ending)


def _status(ending: Ending, reported: str, result: Record) -> Status:
    text, tool = ending.text, str(result.get("name"))
    if reported != "success" or tool == "run_shell_command":
        if _DENIED.match(text):
            return "denied"
        if reported == "cancelled" or _CUT_OFF.match(text):
            return "unknown"
    if reported == "error":
        return base.failure_of(text) if tool.startswith("mcp_") or text.startswith("MCP ") else "failed"
    return "failed" if ending.exit_code else "completed"


def _project_directory(log: Path) -> Path | None:
    """The host's own, for one project."""
    return next((each.parent for each in log.parents[:2] if each.name == "chats"), None)


def _places_of(named: str, log: Path) -> list[Path]:
    *_, folder, name = ["", *re.split(r"[/\\]", named.strip())]
    project = _project_directory(log)
    if project is None or not name.endswith(".txt") or folder == "..":
        return []
    return [project / "tool-outputs" / folder / name, project / "tool-outputs" / name, project / name]


def _results_in(parts: list[Any]) -> list[Record]:
    return [
        part["functionResponse"] for part in parts if isinstance(part, dict) and "functionResponse" in part
    ]


def _blocks(parts: list[Any]) -> list[Record]:
    blocks = []
    for part in parts:
        match part:
            case {"text": str(text), "thought": True}:
                blocks.append(base.thinking_block(text))
            case str(text) | {"text": str(text)} if text:
                blocks.append(base.text_block(text))
            case {"inlineData": {"mimeType": media_type, "data": data}}:
                blocks.append(base.media_block(media_type, data))
            case {"fileData": {"fileUri": str(url)}}:
                blocks.append(base.text_block(url))
    return blocks


def _thought(thought: Record) -> Record:
    return base.thinking_block("\n".join(filter(None, (thought.get("subject"), thought.get("description")))))


def _as_reported(tokens: Record) -> Record:
    """In Anthropic's terms. Gemini counts cached tokens within the input, and thoughts beside the output."""
    cached = count_in(tokens, "cached")
    return {
        "input_tokens": max(count_in(tokens, "input") - cached, 0) + count_in(tokens, "tool"),
        "cache_read_input_tokens": cached,
        "output_tokens": count_in(tokens, "output") + count_in(tokens, "thoughts"),
    }
