"""Claude Code's logs: a record for each content block, among records of its own bookkeeping."""

from collections.abc import Iterable
from typing import Any

from counterfoil.context.formats.base import Message
from counterfoil.upkeep.transcripts.log import COMPACTED, REPEATED, Item, Log, moment_of
from counterfoil.upkeep.transcripts.omissions import Omissions

Record = dict[str, Any]


def recognises(record: Record) -> bool:
    return record.get("type") in ("user", "assistant") and isinstance(record.get("message"), dict)


def read(records: Iterable[tuple[int, Record]], omissions: Omissions) -> Log:
    reader, aside = _Reader(omissions), []
    for line, record in records:
        if record.get("isSidechain") is True:
            aside.append((line, record))
        else:
            reader.take(line, record)
    is_subagents_own = not reader.log.items
    for line, record in aside:
        if is_subagents_own:
            reader.take(line, record)
        else:
            omissions.note(
                line, "a side chain: the work of a subagent, which the main agent did not see", routine=True
            )
    return reader.log


class _Reader:
    def __init__(self, omissions: Omissions) -> None:
        self.log = Log("claude-code", "anthropic")
        self._omissions = omissions
        self._seen: set[str] = set()
        self._reply: tuple[Any, Message] | None = None  # the last, under its id
        self._blocks: set[str] = set()

    def take(self, line: int, record: Record) -> None:
        if isinstance(uuid := record.get("uuid"), str):
            if uuid in self._seen:
                self._omissions.note(line, REPEATED, routine=True)
                return
            self._seen.add(uuid)
        match record:
            case {"isApiErrorMessage": True}:
                self._omissions.note(line, "an error of the API, which the model did not write", routine=True)
            case {"type": "assistant", "message": dict(message)}:
                self._take_reply(line, record, message)
            case {"type": "user", "message": dict(message)}:
                self._add(line, record, {"role": "user", "content": message.get("content")})
            case {"type": "attachment", "attachment": {"type": "queued_command", "prompt": prompt}}:
                self._add(line, record, {"role": "user", "content": prompt})  # typed while the agent worked
            case {"type": "system", "subtype": "compact_boundary"}:
                self.log.restarts[len(self.log.items)] = []
                self._omissions.note(line, COMPACTED, routine=True)
            case _:
                self._omissions.no_message(line, record.get("type"))

    def _add(self, line: int, record: Record, message: Message) -> None:
        self.log.items.append(Item(line, message, moment_of(record)))

    def _take_reply(self, line: int, record: Record, message: Message) -> None:
        """The parts of one reply share an id. Results of its first calls can come between them."""
        id, content = message.get("id") or record.get("requestId"), message.get("content")
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if not isinstance(blocks, list):
            self._omissions.note(line, "a reply with no content")
            return
        if id is None or self._reply is None or self._reply[0] != id:
            self._reply, self._blocks = (id, {"role": "assistant", "content": []}), set()
            self._add(line, record, self._reply[1])
        reply = self._reply[1]
        reply["content"] += [block for block in blocks if repr(block) not in self._blocks]
        self._blocks.update(map(repr, blocks))
        if "usage" in message:
            reply["usage"] = message["usage"]
