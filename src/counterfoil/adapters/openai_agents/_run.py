"""The run that the SDK is in the middle of. The SDK's tasks inherit it."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from agents import Agent, RunConfig, exceptions

from counterfoil.adapters._binding import Binding, OwnTools
from counterfoil.adapters._messages import Entry
from counterfoil.adapters._prefix import Converter
from counterfoil.adapters._turn import Turn
from counterfoil.adapters.openai_agents import _items as items

_TRIPWIRES = (
    exceptions.InputGuardrailTripwireTriggered,
    exceptions.OutputGuardrailTripwireTriggered,
    exceptions.ToolOutputGuardrailTripwireTriggered,
)


@dataclass
class Run:
    binding: Binding
    open_turn: Callable[[], Turn]
    config: RunConfig  # as the user gave it
    owns_provider: bool = False  # the user gave no model provider
    agent: Agent[Any] | None = None  # whose tools were listed for the request that comes next
    guarded: set[str] = field(default_factory=set)
    screened: set[str] = field(default_factory=set)
    lent: set[str] = field(default_factory=set)  # other agents' tools, which are listed only for an errand
    own: OwnTools | None = None  # once tools have been listed
    read: Converter[Any, Entry] = field(default_factory=items.reader)
    write: Converter[Entry, Any] = field(default_factory=lambda: Converter(items.write))
    _turn: Turn | None = None

    @property
    def turn(self) -> Turn:
        """The first asking may wait for the store, so it is done in a thread."""
        if self._turn is None:
            self._turn = self.open_turn()
            self._turn.guarded, self._turn.screened = self.guarded, self.screened
        return self._turn

    def fail(self, error: BaseException | None) -> None:
        if self._turn:
            self._turn.fail(is_refusal=isinstance(error, _TRIPWIRES))


current: ContextVar[Run | None] = ContextVar("counterfoil_run", default=None)
