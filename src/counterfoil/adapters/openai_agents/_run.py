"""The run that the SDK is in the middle of. The SDK's tasks inherit it."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from agents import Agent, RunConfig

from counterfoil.adapters._binding import Binding
from counterfoil.adapters._turn import Turn


@dataclass
class Run:
    binding: Binding
    turn: Turn
    config: RunConfig  # as the user gave it
    owns_provider: bool = False  # the user gave no model provider
    agent: Agent[Any] | None = None  # whose tools were listed for the request that comes next
    guarded: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.turn.guarded = self.guarded


current: ContextVar[Run | None] = ContextVar("counterfoil_run", default=None)
