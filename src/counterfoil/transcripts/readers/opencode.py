"""opencode's sessions, as its `export` shapes them: each message is its `info` and its `parts`.

A message is read again until it is finished. They become Anthropic's messages.
"""

import re
from pathlib import Path
from typing import Any

from counterfoil.transcripts.effects import OPENCODE_TOOLS
from counterfoil.transcripts.log import COMPACTED
from counterfoil.transcripts.readers import base
from counterfoil.transcripts.readers.base import About, Reader, Record, count_in, number_in, text_or_none
from counterfoil.transcripts.readers.entries import Compaction, Ending, Prompt, Reply, text_in

_CUT_OFF = re.compile(r"Tool execution (?:was )?(?:aborted|interrupted)|\[Tool execution was interrupted")
_STOPPED = re.compile(
    r"(?m)^(?:User aborted the command|\w+ tool terminated command after exceeding timeout)"
)
_DENIED = re.compile(
    r"(?:Error: )?(?:The user (?:has specified a rule|rejected permission|dismissed)|Permission denied:)"
)
_OTHER_BUILT_INS = ("bash", "shell", "patch", "apply_patch")
_DATA_URL = re.compile(r"data:([^;,]+);base64,")


class Opencode(Reader):
    host = title = "opencode"

    @staticmethod
    def recognises(record: Record, path: Path | None) -> About | None:
        match record:
            case {"info": {"id": str(id)} as session, "messages": list()}:
                parent, directory = (
                    text_or_none(session.get("parentID")),
                    text_or_none(session.get("directory")),
                )
                return About(parent, id, directory) if parent else About(id, None, directory)
        return None

    def _take(self, line: int, record: Record) -> None:
        if "messages" in record:
            self.memory["created"] = count_in(record["info"].get("time"), "created")
            for message in with_ends_marked(record["messages"]):
                self.take(line, message)
        elif record["info"].get("role") == "assistant":
            self._take_reply(line, record["info"], record["parts"], record["is_over"])
        elif record["info"].get("role") == "user":
            self._take_prompt(line, record["info"], record["parts"])
        else:
            self.omissions.no_message(line, record["info"].get("role"))

    def _take_prompt(self, line: int, info: Record, parts: list[Record]) -> None:
        blocks = [block for part in parts if not part.get("ignored") and (block := _block(part))]
        for part in parts:
            if part.get("type") == "compaction":
                self.memory["tail"] = text_or_none(part.get("tail_start_id"))
        if blocks and self.seen.add(str(info["id"])):
            self._note_message(info["id"])
            own = [
                part.get("text") for part in parts if part.get("type") == "text" and not part.get("synthetic")
            ]
            at_ms, message = (
                count_in(info.get("time"), "created") or None,
                {"role": "user", "content": blocks},
            )
            self.entries.append(Prompt(line, at_ms, message, base.title_in(list(map(_unquoted, own)))))

    def _take_reply(self, line: int, info: Record, parts: list[Record], is_over: bool) -> None:
        """Older releases keep all the requests of a turn in one message, as its steps."""
        id, step = str(info["id"]), 0
        for number, part in enumerate(parts):
            kind, name = part.get("type"), f"{info['id']} {part.get('id', number)}"
            if not is_over and _is_streaming(part):
                return
            if kind == "step-start":
                step += 1
                id = f"{info['id']}/{step}" if step > 1 else id
            elif kind == "step-finish":
                self._bill(line, info, id, part.get("tokens"))
            elif kind == "tool" and not _is_streaming(part):
                self._take_call(line, info, id, name, part)
            elif (block := _block(part)) and self.seen.add(name):
                self._add(line, info, id, [block])
        if is_over and step <= 1:
            self._bill(line, info, id, info.get("tokens"))
        if is_over and info.get("summary") is True and not info.get("error"):
            summary = text_in([part for part in parts if part.get("type") == "text"])
            if summary and self.seen.add(f"summary {id}"):
                keeps = self._count_from([self.memory.get("tail")])  # the summary is then the last of those
                at_ms = count_in(info["time"], "completed") or None
                self.entries.append(Compaction(line, at_ms, "" if keeps else summary, keeps))
                self.omissions.note(line, COMPACTED, routine=True)

    def _take_call(self, line: int, info: Record, id: str, name: str, part: Record) -> None:
        state = part["state"]
        if self.seen.add(name):
            reply = self._add(
                line, info, id, [base.tool_use(str(part["callID"]), part.get("tool"), state.get("input"))]
            )
            reply.at_ms = count_in(state.get("time"), "start") or reply.at_ms
        if state.get("status") in ("completed", "error") and self.seen.add(f"ended {name}"):
            self.entries.append(self._ending(line, part, state))

    def _bill(self, line: int, info: Record, id: str, tokens: Record | None) -> None:
        # A fork's copies have new ids, and are told by being older than their session.
        is_inherited = count_in(info.get("time"), "created") < self.memory.get("created", 0)
        if tokens and not is_inherited and (usage := _as_reported(tokens)) and self.seen.add(f"usage {id}"):
            self._add(line, info, id, []).usage = usage

    def _add(self, line: int, info: Record, id: str, blocks: list[Record]) -> Reply:
        at_ms, model = count_in(info.get("time"), "created") or None, text_or_none(info.get("modelID"))
        self._note_message(info["id"], id)
        self.entries.append(reply := Reply(line, at_ms, {"role": "assistant", "content": blocks}, id, model))
        return reply

    def _ending(self, line: int, part: Record, state: Record) -> Ending:
        is_error, details, tool = state["status"] == "error", state.get("metadata") or {}, part.get("tool")
        text = text_in(state.get("error" if is_error else "output"))
        more = [block for each in state.get("attachments") or () if (block := _block(each))]
        at_ms = count_in(state.get("time"), "end") or None
        ending = Ending(
            line, at_ms, str(part["callID"]), "completed", [base.text_block(text), *more] if more else text
        )
        ending.exit_code = number_in(details, "exit")
        if details.get("interrupted") is True or (is_error and _CUT_OFF.match(text)):
            ending.status, ending.is_interrupted = "unknown", True
        elif is_error and _DENIED.match(text):
            ending.status = "denied"
        elif is_error:
            ending.status = (
                "failed" if tool in OPENCODE_TOOLS or tool in _OTHER_BUILT_INS else base.failure_of(text)
            )
        elif tool in ("bash", "shell") and ending.exit_code != 0 and _STOPPED.search(text[-600:]):
            ending.status, ending.is_interrupted = "unknown", "User aborted" in text[-600:]
        elif ending.exit_code:
            ending.status = "failed"
        if self.path and isinstance(saved := details.get("outputPath"), str):
            ending.saved = self._saved(line, self.path.parent / "tool-output" / re.split(r"[/\\]", saved)[-1])
        return ending


def with_ends_marked(messages: list[Record]) -> list[Record]:
    """A reply whose host was killed is never marked as completed. It is over once another has begun."""
    is_overtaken, marked = False, []
    for message in reversed(messages):
        info = message["info"]
        is_reply = info.get("role") == "assistant"
        is_over = is_overtaken or (is_reply and bool(count_in(info.get("time"), "completed")))
        marked.append(message | {"is_over": is_over})
        is_overtaken = is_overtaken or is_reply
    return marked[::-1]


def _is_streaming(part: Record) -> bool:
    if part.get("type") == "tool":
        return part["state"].get("status") in ("pending", "streaming")
    return part.get("type") in ("text", "reasoning") and not count_in(part.get("time"), "end")


def _block(part: Record) -> Record | None:
    match part:
        case {"type": "text", "text": str(text)} | {"type": "subtask", "prompt": str(text)} if text:
            return base.text_block(text)
        case {"type": "reasoning", "text": str(text)} if text:
            return base.thinking_block(text)
        case {"type": "file", "url": str(url)} if found := _DATA_URL.match(url):
            return base.media_block(found[1], url[found.end() :])
    return None


def _unquoted(text: Any) -> Any:
    """`opencode run` puts quotes around an argument that has a space."""
    return text[1:-1] if isinstance(text, str) and " " in text and text[0] == text[-1] == '"' else text


def _as_reported(tokens: Record) -> Record | None:
    """In Anthropic's terms. Some releases count the reasoning within the output, which the total shows."""
    usage = {
        "input_tokens": count_in(tokens, "input"),
        "cache_read_input_tokens": count_in(tokens.get("cache"), "read"),
        "cache_creation_input_tokens": count_in(tokens.get("cache"), "write"),
        "output_tokens": count_in(tokens, "output"),
    }
    if sum(usage.values()) != count_in(tokens, "total"):
        usage["output_tokens"] += count_in(tokens, "reasoning")
    return usage if any(usage.values()) else None
