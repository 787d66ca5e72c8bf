"""A session's events, folded into the tree of messages that a framework's history is matched against.

A message's parent is the one that came before it in the framework's history. Mostly that is also the one
before it in the session. Where it is not, the framework had not saved what lies between.
"""

import threading
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from operator import attrgetter
from typing import Any, NamedTuple
from weakref import ref

from counterfoil import Event
from counterfoil.adapters._ledger import WITHHELD, Journal, events_after
from counterfoil.adapters._messages import Answer, Message, calls_in, canonical, marks_of, user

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
    "agent",
    "approval_asked",
    "suspended",
    "postponed",
    "followed_up",
)


class Author(NamedTuple):
    """The agent that made a reply, or was first given a user's message."""

    name: str | None
    likeness: str

    def is_named_apart_from(self, other: "Author") -> bool:
        return None not in (self.name, other.name) and self.name != other.name


@dataclass(eq=False)
class Ask:
    """A call that a reply asked for, with what the model is told of it."""

    id: str
    tool: str
    arguments: str
    shown_id: str | None = None  # in the view, if not its own
    is_cut_off: bool = False
    is_doubled: bool = False  # its reply holds it twice
    key: str | None = None
    status: str | None = None
    output: dict[str, Any] | None = None
    is_fixed: bool = False  # the model was told that it is unknown, so a later outcome comes as a notice
    deferral: dict[str, Any] | None = None
    was_in_doubt: bool = False  # when the framework last heard of it, though it may be settled since
    wording: Answer | None = None  # of its denial or its exception, as the framework told it to the model
    told: dict[str, Any] | None = None  # the output that the framework gave the model in place of its own
    traces: list[int | str] = field(default_factory=list)  # the events and handles that hold its result
    told_traces: list[int | str] = field(default_factory=list)
    undone: str | None = None  # the call that it was told is unknown, once that is known not to have happened
    is_redone: bool = False  # that call has run since
    moved_at: int = 0  # the position at which its call last began, stopped or was settled
    late: tuple[str, dict[str, Any]] | None = None  # its status and output, if it ended once it was postponed
    # The rest hold for this process alone.
    is_unsent: bool = False  # the framework has its result, and has made no request with it
    is_unchecked: bool = False  # the same, in a framework that does not say why a run stops
    is_passed: bool = False  # the framework has checked its result, and gone on
    failed_for: ref[object] | None = None  # the caller that was given its failure, and may retry it
    was_raised: bool = False


@dataclass(eq=False)
class Node:
    position: int
    message: Message
    marks: list[Hashable]
    is_notice: bool = False
    index: int = 0  # among the record's nodes
    number: int = 0  # among its replies
    by: Author | None = None
    turn: "Node | None" = None  # the user's message that it is, or that led to it
    rivals: set[Author] = field(default_factory=set)  # of a turn: other agents that were given the same words
    is_answered: bool = False  # a turn that has had its last reply
    about: str | None = None  # the call whose late result a notice holds
    asker: "Node | None" = None  # the reply that asked for that call
    told: Message | None = None  # as the framework has rewritten it, leaving something out
    is_stale: bool = False  # a reply that took a call for unknown, which has run since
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

    def lineage(self) -> Iterator["Node"]:
        node: Node | None = self
        while node:
            yield node
            node = node.parent


def _asks(message: Message, decided: Sequence[dict[str, Any]]) -> list[Ask]:
    """A call that the reply holds twice is one `Ask`, in both places."""
    asks = [Ask(*call) for call in calls_in(message)]
    for called in decided:
        ask = asks[called["index"]]
        ask.shown_id, ask.is_cut_off = called.get("id"), bool(called.get("cut_off"))
        if called.get("void") == "doubled":
            twins = [twin for twin in asks if (twin.id, twin.tool) == (ask.id, ask.tool)]
            first = min(twins, key=lambda twin: canonical(twin.arguments) != canonical(ask.arguments))
            asks[called["index"]], first.is_doubled = first, True
    return asks


def _traces(event: Event) -> list[int | str]:
    output = event.data.get("output", {})
    handles = [output.get("handle"), output.get("value_handle"), *output.get("parts", ())]
    return [event.position, *event.data.get("given", ()), *filter(None, handles)]


class Record:
    """Hold `lock` and call `refresh` before reading it."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self.lock = journal, threading.RLock()
        self.is_held = False  # by a block that has refreshed it
        self._clear()

    def _clear(self) -> None:
        self.caches: dict[object, Any] = {}  # of work on its nodes, kept from step to step
        self.changed_from: float = 0  # the first position whose place in a request may have changed
        self.summarized = 0  # the position of the last reply that a summary stands for
        self.agent: bytes | None = None  # the version that made the last request
        self.rivals: set[frozenset[Author]] = set()
        self.company: dict[str | None, frozenset[str | None]] = {}
        self.screened: set[str] = set()  # the tools whose results the framework is known to check
        self.replaced: set[str] = set()  # those of which it has replaced a result that was recorded
        self.asides: set[str] = set()  # the children in which runs were seated
        self.asked: dict[str, tuple[Node, Ask]] = {}  # by key: the last reply that asked for the call
        self.waited: set[str] = set()  # the calls that have waited for a person
        self.postponed: set[str] = set()  # those of them whose end the model has yet to hear
        self.owed: set[str] = set()  # the same, and those whose end it has heard and not replied to
        self._by_key: defaultdict[str, list[Ask]] = defaultdict(list)
        self._by_words: dict[Hashable, list[Node]] = {}
        self._redoing: dict[str, tuple[Node, Ask]] = {}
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

    def is_unscreened(self, notice: Node, screened: Collection[str]) -> bool:
        """Whether it holds a late result, which has not passed the guardrails that its tool has."""
        asks = self._by_key.get(notice.about or "", ())
        return any(ask.tool in screened or ask.tool in self.screened for ask in asks)

    def turns_like(self, turn: Node) -> list[Node]:
        """Those with the same words, itself among them."""
        return self._by_words.get(turn.marks[0], [])

    def contest(self, turn: Node, by: Author) -> None:
        """Agents that are given the same words, under one key or one straight after the other, are rivals."""
        last = self.open_reply and self.open_reply.turn
        for other in self.turns_like(turn)[-3:]:
            if other not in (turn, last) and not (other.key and other.key == turn.key):
                continue
            replies = [node for node in self.nodes[other.index :] if node.turn is other and node.is_reply]
            # Within one turn, a change of agent is a hand-off, unless the first had had its last word.
            for reply in replies[-1:]:
                is_over = other is not turn or reply.is_final
                if reply.by and reply.by != by and is_over and by not in other.rivals:
                    other.rivals.add(by)
                    turn.rivals.add(reply.by)
                    self.rivals.add(frozenset((reply.by, by)))
                    self._touch(other.position)

    def _touch(self, position: int) -> None:
        self.changed_from = min(self.changed_from, position)

    def refresh(self, *, is_recent: bool) -> None:
        events, head = events_after(self._journal, self._position, _KINDS, is_recent=is_recent)
        if self._position and any(event.kind == "scrubbed" for event in events):
            self._clear()
            events, head = events_after(self._journal, 0, _KINDS)
        for event in events:
            self._apply(event)
            self._follow_wait(event)
            self._position = event.position
        self._position = head

    def _apply(self, event: Event) -> None:
        match event.kind, event.data:
            case "message", data if data["message"].get("role") in ("user", "assistant"):
                self._add(event.position, data["message"], data.get("saw", 0), data.get("calls", ()))
            case "notice", data:
                notice = Node(event.position, user(data["text"]), [], True, len(self.nodes))
                notice.about = data.get("delivers")
                notice.asker = self.asked[notice.about][0] if notice.about in self.asked else None
                self.nodes.append(notice)
            case "transition", data:
                self._replace(data)
            case "agent", data:
                self.agent = data["version"]
            case "note", {"data": data} if NOTE in data:
                self._annotate(data[NOTE])
            case "intent" | "referred" | "answered", {"ask": [position, index]} if (
                position in self._by_position
            ):
                self._bind(self._by_position[position], index, event)
            case "intent", {"ref": key, "owner": _} if key not in self._redoing:
                for ask in self._by_key.get(key, ()):
                    ask.undone = None
            case "outcome" | "settled", _:
                self._conclude(event)

    def _follow_wait(self, event: Event) -> None:
        kind, key = event.kind, event.data.get("ref", "")
        if kind in ("intent", "suspended", "outcome", "settled") and key in self.asked:
            self.asked[key][1].moved_at = event.position
        if kind == "approval_asked" or (kind == "suspended" and "refs" in event.data):
            self.waited.add(key)
        elif kind == "postponed":
            self.postponed.add(key)
            self.owed.add(key)
        elif kind == "followed_up":
            self.postponed.discard(key)

    def _replace(self, transition: dict[str, Any]) -> None:
        target = transition["target"]
        before = bisect_right(self.replies, target, key=attrgetter("position"))
        self._touch(self.replies[before - 1].position if before else 0)
        match transition:
            case {"part": "history"}:
                self.summarized, self.changed_from = target, 0
            case {"part": "image", "path": [_, index], "value": value} if node := self._by_position.get(
                target
            ):
                node.shown = node.shown or user(list(node.message["content"]))
                node.shown["content"][index] = value

    def _conclude(self, event: Event) -> None:
        data, key = event.data, event.data["ref"]
        for ask in self._by_key.get(key, ()):
            ask.traces += _traces(event)
            if data.get("happened") is False and ask.status == "unknown" and data["by"] != "model":
                ask.undone = key
            elif data.get("status") != "unknown" and not data.get("superseded"):
                ask.undone = None
        if data.get("happened", True) and not data.get("superseded"):
            self._end(key, data.get("status", "completed"), data["output"])

    def _add(self, position: int, message: Message, saw: int, decided: Sequence[dict[str, Any]]) -> None:
        node = Node(position, message, marks_of(message), asks=_asks(message, decided))
        at = len(self.nodes)
        while saw and at and self.nodes[at - 1].is_notice and self.nodes[at - 1].position > saw:
            at -= 1  # the model had not seen this notice, so it follows the reply
        self.nodes.insert(at, node)
        for index in range(at, len(self.nodes)):
            self.nodes[index].index = index
        self._by_position[position] = node
        self._attach(node, self.tip)
        self.tip = node
        if node.is_reply:
            node.number = len(self.replies)
            self.replies.append(node)
            self.owed = set(self.postponed)
            for mark in node.marks:
                self.by_mark[mark].append(node)
        else:
            self._by_words.setdefault(node.marks[0], []).append(node)

    def _attach(self, node: Node, parent: Node | None) -> None:
        node.parent, node.root = parent, parent.root if parent else node
        node.turn = parent and parent.turn if node.is_reply else node
        self.children_of(parent).append(node)

    def children_of(self, parent: Node | None) -> list[Node]:
        return parent.children if parent else self.roots

    def _annotate(self, note: dict[str, Any]) -> None:
        match note:
            case {"parent": parent} if node := self.tip:
                self.children_of(node.parent).remove(node)
                self._attach(node, self._by_position.get(parent))
                self._introduce(node, note)
            case {"ended": position}:
                node = self._by_position[position]
                node.has_ended = (node.turn or node).is_answered = True
            case {"reworded": position, "message": message}:
                self._by_position[position].told = message
                self._touch(position)
            case {"redo": [position, index], "key": key}:
                self._redoing[key] = self._by_position[position], self._by_position[position].asks[index]
            case {"screened": tool}:
                self.screened.add(tool)
            case {"aside": label}:
                self.asides.add(label)
            case _:
                self._annotate_calls(note)

    def _annotate_calls(self, note: dict[str, Any]) -> None:
        match note:
            case {"deferred": key, "details": details}:
                for ask in self._asks_for(key):
                    ask.deferral = details
            case {"worded": key, "text": text, "is_error": is_error}:
                for ask in self._asks_for(key):
                    ask.wording = Answer(text, is_error=is_error)
            case {"dropped": positions}:
                for position in positions:
                    self._by_position[position].is_dropped = True
                    self._touch(position)

    def _introduce(self, node: Node, note: dict[str, Any]) -> None:
        node.native, node.key = note.get("native"), note.get("key")
        if note.get("id"):
            self.by_id[note["id"]] = node
        if parent := node.parent:
            self._take_up(parent)
        if "by" in note:
            node.by = Author(*note["by"])
        if node.by and not node.is_reply:
            self.contest(node, node.by)
        if node.is_final and node.turn:
            node.turn.is_answered = True
        if parent and node.is_reply:
            self._follow(parent, node)

    def _follow(self, parent: Node, reply: Node) -> None:
        for sibling in parent.children[:-1]:
            if reply.by is None and reply.native is None and sibling.is_final:
                sibling.is_dropped = True  # the framework's history has other words in its place
            elif reply.by and sibling.by and sibling.by != reply.by and sibling.is_reply and parent.turn:
                parent.turn.rivals |= {reply.by, sibling.by}
                self.rivals.add(frozenset((reply.by, sibling.by)))
        if reply.by and parent.by and parent.is_reply and reply.by.name != parent.by.name:
            names = reply.by.name, parent.by.name
            company = frozenset(names).union(*(self.company.get(name, ()) for name in names))
            self.company |= dict.fromkeys(company, company)

    def _take_up(self, node: Node) -> None:
        """Something has come of it after all."""
        for each in takewhile(lambda each: each.is_dropped, node.lineage()):
            each.is_dropped = False
            self._touch(each.position)

    def _bind(self, reply: Node, index: int, event: Event) -> None:
        ask, data = reply.asks[index], event.data
        if event.kind == "intent" and "owner" in data:  # with no owner, it is only being denied
            self._take_up(reply)
        if event.kind == "answered" and data["output"].get("code") == WITHHELD:
            ask.traces += ask.told_traces
            ask.told, ask.told_traces = data["output"], _traces(event)
            self.screened.add(ask.tool)
            self.replaced.add(ask.tool)
            return
        ask.traces += _traces(event)
        if ask not in self._by_key[data["ref"]]:
            self._by_key[data["ref"]].append(ask)
        if event.kind == "answered":
            ask.status, ask.output = data["status"], data["output"]
            ask.is_fixed = ask.status == "unknown" or data["output"].get("code") in (
                "not_run",
                "awaiting_approval",
            )
            return
        ask.was_in_doubt = data.get("status") == "unknown"
        if not data.get("held"):
            ask.key, self.asked[data["ref"]] = data["ref"], (reply, ask)
        if event.kind == "intent" and not ask.is_fixed:
            ask.status = ask.output = ask.wording = ask.told = None

    def _end(self, key: str, status: str, output: dict[str, Any]) -> None:
        if status != "unknown" and key in self._redoing:
            self._redo(key, status, output)
        if key in self.postponed and key in self.asked:
            self.asked[key][1].late = status, output
        for ask in self._asks_for(key):
            if status == "unknown":
                ask.was_in_doubt = True
            elif not ask.is_fixed:
                ask.status, ask.output = status, output

    def _redo(self, key: str, status: str, output: dict[str, Any]) -> None:
        """All that the model made of its being unknown is out of date, but for the calls that it made."""
        reply, ask = self._redoing.pop(key)
        ask.status, ask.output, ask.is_redone, ask.was_in_doubt = status, output, True, False
        for node in self.nodes[reply.index + 1 :]:
            if node.is_notice:
                node.is_dropped = node.is_dropped or key in node.message["content"]
            elif node.turn is reply.turn:
                node.is_stale, node.is_dropped = True, node.is_dropped or not node.asks
        self._touch(reply.position)

    def _asks_for(self, key: str) -> list[Ask]:
        return [ask for ask in self.open_reply.asks if ask.key == key] if self.open_reply else []
