"""A session's events as the rows of a timeline: each call with its outcome, and no bookkeeping."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import count
from typing import Any

from counterfoil import Call, CounterfoilError, Event, Session, Store
from counterfoil.display import messages
from counterfoil.display.neighbours import Neighbours
from counterfoil.display.words import HANDLE, assignments

# Only events this near each other share a row, so a row is the same wherever a page starts.
_REACH = 40
_WINDOW = 1_000
_BOOKKEEPING = {
    *("opened", "keyed", "key_kept", "delivered", "answered", "suspended"),
    *("edit_intent", "edit_keyed", "mounted"),
}
_SETTLERS = {"owner": "the owner", "model": "the model's claim", "reconcile": "the tool's own check"}


@dataclass(kw_only=True)
class Entry:
    """`kind` is call, replay, result, edit or check, or else the kind of its event."""

    position: int
    at: datetime
    kind: str
    title: str
    status: str | None = None
    remarks: list[str] = field(default_factory=list)
    parts: list[messages.Part] = field(default_factory=list)  # what was said, or the result
    fields: dict[str, Any] = field(default_factory=dict)  # a call's arguments, or an event's own fields
    handles: list[str] = field(default_factory=list)
    key: str | None = None
    ended: int | None = None  # the position of the outcome that shares the row
    seconds: float | None = None
    chars: int | None = None

    @property
    def text(self) -> str:
        return messages.as_text(self.parts)

    @property
    def summary(self) -> str:
        return assignments(self.fields)

    @property
    def searchable(self) -> str:
        return "\n".join((self.title, self.summary, self.text, self.key or "", *self.handles))

    @property
    def is_from_host(self) -> bool:
        """Whether it is a user's message that the host wrote."""
        is_text = self.title == "user" and all(part.kind == "text" for part in self.parts)
        return self.kind == "message" and is_text and bool(self.text) and not messages.own_words(self.text)


class Entries:
    def __init__(self, store: Store, session: Session) -> None:
        self._store, self._session = store, session

    def between(self, after: int, until: int) -> Iterator[Entry]:
        """The rows that start past position `after`, up to and including `until`."""
        for start in range(after, until, _WINDOW):
            yield from self._window(start, min(start + _WINDOW, until))

    def _window(self, after: int, until: int) -> Iterator[Entry]:
        events = list(self._session.events(after=after - _REACH, until=until + _REACH))
        near = Neighbours(events, _REACH)
        for event in events:
            if not after < event.position <= until or event.kind in _BOOKKEEPING or near.covers(event):
                continue
            if event.kind == "intent":
                yield self._call(event, near.outcomes.get(event.position))
            elif event.kind == "message":
                yield from _less_started(self.alone(event), near.started.get(event.position, set()))
            elif event.kind == "edit_committed" and (intent := near.edits.get(event.position)):
                yield _edit(event, intent)
            else:
                yield self.alone(event)

    def _call(self, intent: Event, outcome: Event | None) -> Entry:
        data = intent.data
        entry = _entry(intent, "call", data["tool"], key=data["ref"], fields=data["arguments"])
        if attempt := data.get("attempt"):
            entry.remarks.append(f"attempt {attempt}")
        if outcome:
            entry.status = outcome.data.get("status", "completed")
            entry.ended = outcome.position
            if "owner" in data:  # or else it ran elsewhere, and both events were recorded afterwards
                entry.seconds = (outcome.at - intent.at).total_seconds()
            self._give(entry, outcome.data["output"])
        if entry.status in (None, "unknown") and (call := self._now(data["ref"])):
            entry.status = call.status if call.attempt == (attempt or 1) else "interrupted"
            if entry.status in ("completed", "failed", "not_run"):
                entry.remarks.append("ended later")
        return entry

    def alone(self, event: Event) -> Entry:
        """An event with none of its neighbours."""
        data = event.data
        match event.kind:
            case "message":
                entry = _entry(event, "message", messages.speaker(data["message"]))
                entry.parts = messages.parts(data["message"])
            case "notice":
                entry = _entry(event, "notice", "notice", parts=[messages.Part("text", data["text"])])
            case "referred":
                entry = _entry(event, "replay", data["tool"], key=data["ref"], status="replayed")
                if data["status"] == "unknown":
                    entry.status = "held_back"
                entry.remarks.append("not run again")
                entry.handles = data.get("given", [])
            case "transition":
                entry = _transition(event)
            case "checked":
                entry = _entry(event, "check", "checked", status=data["status"], remarks=[data["check"]])
                entry.parts, entry.handles = [messages.Part("text", data["ending"])], [data["handle"]]
            case "outcome" | "answered":
                entry = self._ending(event, "result", data.get("status", "completed"))
                entry.remarks += [word for word in ("late", "superseded") if data.get(word)]
            case "settled":
                entry = self._ending(event, "settled", "happened" if data["happened"] else "did_not_happen")
                entry.remarks.append(f"settled by {_SETTLERS.get(data['by'], data['by'])}")
            case _:
                fields = readable(data)
                status = fields.pop("status") if isinstance(fields.get("status"), str) else None
                entry = _entry(event, event.kind, event.kind.replace("_", " "), fields=fields, status=status)
                entry.handles = list(dict.fromkeys(_handles(data)))
        return entry

    def _ending(self, event: Event, kind: str, status: str) -> Entry:
        call = self._now(event.data["ref"])
        entry = _entry(event, kind, call.tool if call else "call", key=event.data["ref"], status=status)
        self._give(entry, event.data["output"])
        return entry

    def _give(self, entry: Entry, output: dict[str, Any]) -> None:
        entry.parts = messages.parts({"role": "tool", "content": output.get("blocks") or output["text"]})
        entry.handles = [handle for handle in (output.get("handle"), *output.get("parts", ())) if handle]
        entry.chars = sum(len(part.text) for part in entry.parts)
        if "handle" in output:
            try:
                entry.chars = self._store.artifacts.info(output["handle"]).chars
            except CounterfoilError as error:
                entry.remarks.append(f"artifact {error.code.replace('_', ' ')}")

    def _now(self, key: str) -> Call | None:
        return next(iter(self._store.calls(key=key)), None)


def _entry(event: Event, kind: str, title: str, **more: Any) -> Entry:
    return Entry(position=event.position, at=event.at, kind=kind, title=title, **more)


def _transition(event: Event) -> Entry:
    data = event.data
    return _entry(
        event,
        "transition",
        "context",
        status="pruned",
        fields={name: data[name] for name in ("part", "target", "reason")},
        parts=messages.parts({"role": "tool", "content": data.get("value")}),
        handles=data.get("stored", []),
    )


def _less_started(message: Entry, started: set[int]) -> Iterator[Entry]:
    """The calls that have rows of their own are left out, and so is a message that holds nothing else."""
    indexes = count()
    rest = [part for part in message.parts if part.kind != "call" or next(indexes) not in started]
    rest = [part for part in rest if part.text or part.kind != "thinking"]  # a signature alone
    if rest or not message.parts:
        yield replace(message, parts=rest)


def _edit(event: Event, intent: Event) -> Entry:
    paths = [file["path"] for file in intent.data["files"]]
    summary = [messages.Part("text", intent.data["summary"])]
    return _entry(event, "edit", "edited", remarks=paths, parts=summary)


def readable(value: Any) -> Any:
    """Without the digests, which say nothing to a reader."""
    if isinstance(value, dict):
        kept = {name: item for name, item in value.items() if not isinstance(item, bytes)}
        return {name: readable(item) for name, item in kept.items() if name != "sha256"}
    return [readable(item) for item in value] if isinstance(value, list | tuple) else value


def _handles(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _handles(item)
    elif isinstance(value, str) and HANDLE.fullmatch(value):
        yield value
