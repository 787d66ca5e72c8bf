"""A session's events, folded into the tree of messages that a framework's history is matched against.

A message's parent is the one that came before it in the framework's history. Mostly that is also the one
before it in the session. Where it is not, the framework had not saved what lies between.
"""

import threading
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any
from weakref import ref

from counterfoil import Event, Session
from counterfoil.adapters._messages import Answer, Message, calls_in, marks_of, user

NOTE = "adapter"  # the field of a note that holds what the adapters wrote

_KINDS = (
    "message",
    "note",
    "notice",
    "intent",
    "referred",
    "outcome",
    "settled",
    "answered",
    "transition",
    "scrubbed",
)


@dataclass(eq=False)
class Ask:
    """A call that a reply asked for, with what the model is told of it."""

    id: str
    tool: str
    arguments: str
    key: str | None = None
    status: str | None = None
    output: dict[str, Any] | None = None
    is_fixed: bool = False  # the model was told that it is unknown, so a later outcome comes as a notice
    deferral: dict[str, Any] | None = None
    was_in_doubt: bool = False  # when the framework last heard of it, though it may be settled since
    wording: Answer | None = None  # of its denial or its exception, as the framework told it to the model
    # These two hold for this process alone.
    failed_for: ref[object] | None = None  # the caller that was given its failure, and may retry it
    was_raised: bool = False


@dataclass(eq=False)
class Node:
    position: int
    message: Message
    marks: list[Hashable]
    is_notice: bool = False
    shown: Message | None = None  # a user's message, once images in it have been archived
    parent: "Node | None" = None
    root: "Node | None" = None
    children: list["Node"] = field(default_factory=list)
    asks: list[Ask] = field(default_factory=list)
    native: Any = None  # a reply as the framework would take it again
    key: str | None = None
    has_ended: bool = False  # a run's last reply, though it asks for tools
    is_dropped: bool = False  # its run failed on it, and nothing came of it
    is_delivered: bool = False  # a root whose run has returned in this process

    @property
    def is_reply(self) -> bool:
        return bool(self.message["role"] == "assistant")

    @property
    def is_final(self) -> bool:
        return self.is_reply and (self.has_ended or not self.asks)

    def take_up(self) -> None:
        """Something has come of it after all."""
        for node in takewhile(lambda node: node.is_dropped, self.lineage()):
            node.is_dropped = False

    def lineage(self) -> Iterator["Node"]:
        node: Node | None = self
        while node:
            yield node
            node = node.parent


class Record:
    """Hold `lock` and call `refresh` before reading it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._clear()

    def _clear(self) -> None:
        self.nodes: list[Node] = []  # in the order of the view
        self.roots: list[Node] = []
        self.replies: list[Node] = []
        self.by_id: dict[str, Node] = {}
        self.by_mark: defaultdict[Hashable, list[Node]] = defaultdict(list)
        self.tip: Node | None = None  # the last message that is not a notice
        self._by_position: dict[int, Node] = {}
        self._position = 0

    @property
    def open_reply(self) -> Node | None:
        """The only reply whose calls can still run."""
        return self.replies[-1] if self.replies else None

    def refresh(self, session: Session) -> None:
        events = list(session.events(after=self._position, kinds=_KINDS))
        if self._position and any(event.kind == "scrubbed" for event in events):
            self._clear()
            events = list(session.events(kinds=_KINDS))
        for event in events:
            self._apply(event)
            self._position = event.position

    def _apply(self, event: Event) -> None:
        match event.kind, event.data:
            case "message", data if data["message"].get("role") in ("user", "assistant"):
                self._add(event.position, data["message"], data.get("saw", 0))
            case "notice", data:
                self.nodes.append(Node(event.position, user(data["text"]), [], is_notice=True))
            case "transition", {"part": "image", "target": at, "path": [_, index]} if at in self._by_position:
                node = self._by_position[at]
                node.shown = node.shown or user(list(node.message["content"]))
                node.shown["content"][index] = event.data["value"]
            case "note", {"data": data} if NOTE in data:
                self._annotate(data[NOTE])
            case "intent" | "referred" | "answered", {"ask": [position, index]} if (
                position in self._by_position
            ):
                self._bind(self._by_position[position], index, event)
            case "outcome", data if not data.get("superseded"):
                self._end(data["ref"], data.get("status", "completed"), data["output"])
            case "settled", {"happened": True, "ref": key, "output": output}:
                self._end(key, "completed", output)

    def _add(self, position: int, message: Message, saw: int) -> None:
        node = Node(position, message, marks_of(message), asks=[Ask(*call) for call in calls_in(message)])
        at = len(self.nodes)
        while saw and at and self.nodes[at - 1].is_notice and self.nodes[at - 1].position > saw:
            at -= 1  # the model had not seen this notice, so it follows the reply
        self.nodes.insert(at, node)
        self._by_position[position] = node
        self._attach(node, self.tip)
        self.tip = node
        if node.is_reply:
            self.replies.append(node)
            for mark in node.marks:
                self.by_mark[mark].append(node)

    def _attach(self, node: Node, parent: Node | None) -> None:
        node.parent, node.root = parent, parent.root if parent else node
        self.children_of(parent).append(node)

    def children_of(self, parent: Node | None) -> list[Node]:
        return parent.children if parent else self.roots

    def _annotate(self, note: dict[str, Any]) -> None:
        match note:
            case {"parent": parent} if node := self.tip:
                self.children_of(node.parent).remove(node)
                self._attach(node, self._by_position.get(parent))
                node.native, node.key = note.get("native"), note.get("key")
                if note.get("id"):
                    self.by_id[note["id"]] = node
                if node.parent:
                    node.parent.take_up()
            case {"ended": position}:
                self._by_position[position].has_ended = True
            case {"deferred": key, "details": details}:
                for ask in self._asks_for(key):
                    ask.deferral = details
            case {"worded": key, "text": text, "is_error": is_error}:
                for ask in self._asks_for(key):
                    ask.wording = Answer(text, is_error=is_error)
            case {"dropped": positions}:
                for position in positions:
                    self._by_position[position].is_dropped = True

    def _bind(self, reply: Node, index: int, event: Event) -> None:
        ask, data = reply.asks[index], event.data
        if event.kind == "intent" and "owner" in data:  # with no owner, it is only being denied
            reply.take_up()
        if event.kind == "answered":
            ask.status, ask.output = data["status"], data["output"]
            ask.is_fixed = ask.status == "unknown" or data["output"].get("code") == "not_run"
            return
        ask.was_in_doubt = data.get("status") == "unknown"
        if not data.get("held"):
            ask.key = data["ref"]
        if event.kind == "intent" and not ask.is_fixed:
            ask.status = ask.output = ask.wording = None

    def _end(self, key: str, status: str, output: dict[str, Any]) -> None:
        for ask in self._asks_for(key):
            if status == "unknown":
                ask.was_in_doubt = True
            elif not ask.is_fixed:
                ask.status, ask.output = status, output

    def _asks_for(self, key: str) -> list[Ask]:
        return [ask for ask in self.open_reply.asks if ask.key == key] if self.open_reply else []
