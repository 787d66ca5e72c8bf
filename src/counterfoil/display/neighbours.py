"""Which events of a stretch belong together."""

from counterfoil import Event


class Neighbours:
    """Each dict is by position, and pairs only events that are at most `reach` apart."""

    def __init__(self, events: list[Event], reach: int) -> None:
        self.outcomes: dict[int, Event] = {}  # of intents
        self.edits: dict[int, Event] = {}  # the intents of committed edits
        self.started: dict[int, set[int]] = {}  # which of a message's calls have been made
        begun: dict[str, Event] = {}
        for event in events:
            data = event.data
            name = data.get("ref") or data.get("receipt")
            if event.kind in ("intent", "referred") and "ask" in data:
                message, index = data["ask"]
                if event.position - message <= reach:
                    self.started.setdefault(message, set()).add(index)
            if event.kind in ("intent", "edit_intent"):
                begun[str(name)] = event
            elif event.kind in ("outcome", "edit_committed") and (intent := begun.pop(str(name), None)):
                if event.position - intent.position > reach or data.get("late") or data.get("superseded"):
                    continue
                if event.kind == "outcome":
                    self.outcomes[intent.position] = event
                else:
                    self.edits[event.position] = intent
        self._ends = {outcome.position for outcome in self.outcomes.values()}

    def covers(self, event: Event) -> bool:
        """Whether a call's row already tells of this event: its outcome, or a fingerprint."""
        if event.kind in ("file_read", "file_written"):
            return any(start < event.position < end.position for start, end in self.outcomes.items())
        return event.position in self._ends
