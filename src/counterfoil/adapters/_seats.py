"""Where a run is recorded. A session holds one line of conversation, so a run beside another takes a child.

A child is named for what its run is, and a note in the parent remembers it. So a program that starts again
finds each run where it was, in whatever order they come.
"""

import re
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from weakref import WeakSet

from counterfoil import Session
from counterfoil.adapters._binding import Binding
from counterfoil.adapters._calls import inside
from counterfoil.adapters._matching import is_for
from counterfoil.adapters._messages import Entry
from counterfoil.adapters._record import NOTE
from counterfoil.adapters._turn import Turn
from counterfoil.system.interrupts import Setting, contextmanager
from counterfoil.values import digest

_TWIN = "twin-"

_lock = threading.Lock()
_taken: "WeakSet[Seat]" = WeakSet()
_running: "ContextVar[Seat | None]" = ContextVar("counterfoil_running", default=None)


@dataclass(frozen=True)
class Task:
    """What is known of a run before it asks its model."""

    name: str | None  # of its agent
    manner: str  # what tells its agent from another of that name
    words: Sequence[Entry]
    has_history: bool
    in_tool: str  # what tells it from the other runs that one tool starts

    @cached_property
    def agent(self) -> str:
        name = re.sub(r"\W+", "-", self.name or "agent").strip("-").lower()[:24]
        return f"{name}-{digest(self.name).hex()[:4] if self.name else digest(self.manner).hex()[:8]}"

    @cached_property
    def label(self) -> str:
        return f"{self.agent}-{digest([entry.message for entry in self.words[-1:]]).hex()[:8]}"


class Seat:
    """It is taken at once and with no I/O, so runs that start together all know of each other."""

    def __init__(
        self,
        binding: Binding,
        conversation: Callable[[], object],
        setting: str,
        task: Task,
        key: str | None,
        *,
        child: str | None = None,
    ) -> None:
        """`setting` is where the framework names a `conversation`. A `child` is chosen already, if given."""
        self._binding, self._conversation, self._setting = binding, conversation, setting
        self._task, self._key, self.child = task, key, child
        self._inside, self._outer = inside.get(), _running.get()
        self._turn: Turn | None = None
        self._opening = threading.Lock()
        outer = self._outer
        if not (
            outer and outer in _taken and outer._inside is self._inside and binding.may_share(outer._binding)
        ):
            self._outer = None
        self._room = self._room_of()
        with _lock:
            self._beside = [each for each in _taken if (each._room, each._outer) == (self._room, self._outer)]
            numbers = {each._number for each in self._beside if each._task.label == task.label}
            self._number: int = next(number for number in count(1) if number not in numbers)
            _taken.add(self)

    def _room_of(self) -> Hashable:
        try:
            name = self._conversation()
        except ValueError:  # it is still to be made
            name = object()
        if not (self._inside or self._outer):
            self._binding.check(name, self._setting)
        return self._binding.room(name)

    def leave(self) -> None:
        with _lock:
            _taken.discard(self)
            self._beside = []

    @contextmanager
    def running(self) -> Iterator[None]:
        """A run that starts within, as a guardrail's does, is no turn of this conversation."""
        with Setting(_running, self):
            yield

    def turn(self) -> Turn:
        with self._opening:
            self._turn = self._turn or self._open()
            return self._turn

    def _open(self) -> Turn:
        if self._outer:
            main = self._outer.turn()
            self.child = self._twin() if self._number > 1 else self._task.label
        else:
            session = self._binding.session(self._conversation(), self._setting, self._task.in_tool)
            main = Turn(session, self._key)
            if self.child is None:
                self.child = self._choose(main)
        if not self.child:
            return main
        turn = Turn(self._binding.child(main.session, self.child), self._key)
        turn.root, turn.is_twin = main.root, self.child.startswith(_TWIN)
        return turn

    def _twin(self) -> str:
        return f"{_TWIN}{self._number}-{self._task.label}"

    def _choose(self, main: Turn) -> str:
        task = self._task
        # Two of a user's messages may come at once too. They have a history, or each a key of its own.
        apart = [
            each
            for each in self._beside
            if not (task.has_history or each._task.has_history)
            and (each._binding is self._binding or (self._key, each._key) == (None, None))
        ]
        if any(each._task.label == task.label for each in apart):
            return self._twin()
        with main.record() as record:
            if known := record.asides & {task.label, task.agent}:
                return max(known, key=len)
            if not (self._beside or main.session.policy.summarize):
                return ""
            names = {node.by.name for node in record.nodes if node.by}
            is_known = any(
                node.by and node.by.name == task.name and is_for(entry, node)
                for entry in task.words[-1:]
                for node in record.nodes
                if not node.is_reply and not node.is_answered and node.children
            )
        if is_known:  # it was cut off here
            return ""
        # A summary would tell each agent what the others were told.
        is_stranger = (
            main.session.policy.summarize and task.name and names and names.isdisjoint((task.name, None))
        )
        if any(each._task.agent != task.agent for each in self._beside) or (
            is_stranger and not task.has_history
        ):
            return _noted(main.session, task.agent)
        return _noted(main.session, task.label) if apart and not self._binding.needs_names else ""


def _noted(session: Session, child: str) -> str:
    session.add(note={NOTE: {"aside": child}}, key=f"{NOTE}:{child}")
    return child
