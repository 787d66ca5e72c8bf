"""What leaves the context, and how each tool is treated."""

import math
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, get_args

from counterfoil.calls import wording
from counterfoil.calls.state import Call
from counterfoil.context.builtin_tools import RECALL, RESOLVE_CALL
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.events import Effect

Thinking = Literal["keep", "drop", "drop_block"]
Summarize = Callable[[list[dict[str, Any]]], str | Awaitable[str]]

_EFFECTS = get_args(Effect)
_NEWER = ("alternate_roles", "recall", "on_unknown", "unknown_advice")


def _bad(problem: str) -> CounterfoilError:
    return CounterfoilError("bad_policy", f"The policy cannot be used: {problem}.")


def _check_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < 0:
        raise _bad(f"{name} must be a whole number of at least 0, not {value!r}")


def checked_effect(effect: Effect) -> Effect:
    if effect not in _EFFECTS:
        raise _bad(f"an effect is read, idempotent or write, not {effect!r}")
    return effect


def _directory(given: object) -> str:
    with suppress(TypeError, ValueError, RuntimeError):
        if isinstance(given, str | os.PathLike) and given != "" and b"\0" not in os.fsencode(given):
            return str(Path(given).expanduser().absolute())
    raise _bad(f"watch must be the path of a directory, not {given!r}")


def _check_price(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise _bad(f"{name} must be a number of at least 0, not {value!r}")


@dataclass(frozen=True, kw_only=True)
class ToolPolicy:
    """How one tool is treated. What is None is left to a wider pattern, and then to the default.

    `identity` names the arguments that make two calls identical. `reconcile` is given an unknown call, and
    returns False if it did not happen, True or its result if it did, and None if it cannot tell.
    `reads` and `writes` name the arguments that hold the paths of files which the tool reads or changes.
    What the tool changes under the directory `watch` gets a receipt, and can be undone.
    With `approval`, a call does not run until `Store.approve` grants it.
    """

    effect: Effect | None = None
    identity: Sequence[str] | None = None
    reconcile: Callable[[Call], Any] | None = None
    inline_chars: int | None = None
    once: bool | None = None
    reads: Sequence[str] | None = None
    writes: Sequence[str] | None = None
    watch: str | os.PathLike[str] | None = None
    approval: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.approval, bool | None):
            raise _bad(f"approval must be True or False, not {self.approval!r}")
        if self.effect is not None:
            checked_effect(self.effect)
        for setting in ("identity", "reads", "writes"):
            if (given := getattr(self, setting)) is not None:
                names = (given,) if isinstance(given, str) else given
                if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
                    raise _bad(f"{setting} must be a list of argument names, not {given!r}")
                object.__setattr__(self, setting, tuple(names))
        if self.watch is not None:
            object.__setattr__(self, "watch", _directory(self.watch))
        if self.reconcile is not None and not callable(self.reconcile):
            raise _bad("reconcile must be a function")
        if self.inline_chars is not None:
            _check_count("inline_chars", self.inline_chars)


def settings(tool: ToolPolicy) -> dict[str, Any]:
    return {name: value for name, value in vars(tool).items() if value is not None}


def tool_policy(given: ToolPolicy | Mapping[str, Any]) -> ToolPolicy:
    if isinstance(given, ToolPolicy):
        return given
    known = [field.name for field in fields(ToolPolicy)]
    if not isinstance(given, Mapping) or not set(given) <= set(known):
        raise _bad(f"a tool's settings are {', '.join(known)}, not {given!r}")
    return ToolPolicy(**given)


@dataclass(frozen=True, kw_only=True)
class Policy:
    """What leaves the context, and when.

    `cache_read` and `cache_write` are prices, with plain input as 1. `tools` maps a name or a glob to a
    `ToolPolicy`, or to a dict of its arguments. A session remembers all of this but the functions.
    """

    inline_chars: int = 24_000
    prune: bool = True
    archive_arguments: bool = False
    cache_read: float = 0.1
    cache_write: float = 1.25
    max_tokens: int | None = None
    thinking: Thinking = "keep"
    keep_turns: int = 2  # how many of the model's last replies keep their results, if the budget allows
    prune_over_tokens: int | None = None  # the plain rule: prune what is larger, whatever that costs
    summarize: Summarize | None = None  # compacts the history when pruning cannot meet `max_tokens`
    cache_breakpoints: bool = False  # whether an Anthropic view is marked with cache_control
    alternate_roles: bool = False  # whether fillers make the user and the model speak strictly in turn
    tools: Mapping[str, ToolPolicy | Mapping[str, Any]] = field(default_factory=dict)
    resolve_call: bool = False  # whether the model may settle unknown calls
    own_handles_only: bool = False  # whether recall is limited to what this session was given
    recall: bool = True  # whether the model has that tool. If not, only `max_tokens` shortens a result
    on_unknown: Literal["tell", "pause"] = "tell"  # tell the model, or pause the run until it is settled
    unknown_advice: str | None = None  # what the model is to do about one, with {key} and {tool} filled in

    def __post_init__(self) -> None:
        for name in ("inline_chars", "keep_turns"):
            _check_count(name, getattr(self, name))
        for name in ("max_tokens", "prune_over_tokens"):
            if getattr(self, name) is not None:
                _check_count(name, getattr(self, name))
        for name in ("cache_read", "cache_write"):
            _check_price(name, getattr(self, name))
        for name in (each.name for each in fields(self) if each.type is bool):
            if not isinstance(getattr(self, name), bool):
                raise _bad(f"{name} must be True or False, not {getattr(self, name)!r}")
        if self.thinking not in get_args(Thinking):
            raise _bad(f"thinking is one of {', '.join(get_args(Thinking))}, not {self.thinking!r}")
        if self.on_unknown not in ("tell", "pause"):
            raise _bad(f"on_unknown is tell or pause, not {self.on_unknown!r}")
        if not isinstance(self.unknown_advice, str | None):
            raise _bad(f"unknown_advice must be text, not {self.unknown_advice!r}")
        if self.summarize is not None and not callable(self.summarize):
            raise _bad("summarize must be a function")
        if not isinstance(self.tools, Mapping):
            raise _bad("tools must map names to settings")
        object.__setattr__(self, "tools", {name: tool_policy(given) for name, given in self.tools.items()})


_UNDECLARED = ToolPolicy()
_BUILT_IN = {RECALL: ToolPolicy(effect="read"), RESOLVE_CALL: ToolPolicy(effect="idempotent")}


def for_tool(policy: Policy, tool: str, declared: ToolPolicy | None) -> ToolPolicy:
    """Each setting comes from the exact name, or the longest glob that has it, or the tool's own word."""
    how = declared or _BUILT_IN.get(tool, _UNDECLARED)
    if not policy.tools:
        return how
    is_built_in = declared is None and tool in _BUILT_IN
    patterns = [pattern for pattern in policy.tools if pattern == tool or fnmatchcase(tool, pattern)]
    for pattern in sorted(patterns, key=lambda pattern: (pattern == tool, len(pattern))):
        given = settings(tool_policy(policy.tools[pattern]))
        if is_built_in and pattern != tool:  # "*" is not meant to hold up a page of a result
            given.pop("approval", None)
        how = replace(how, **given)
    if how.approval is None and "." in tool:  # a namespace is no way round an approval
        return replace(how, approval=for_tool(policy, tool.partition(".")[2], _UNDECLARED).approval)
    return how


def advice_on_unknown(policy: Policy, tool: ToolPolicy, *, at_a_gateway: bool) -> str:
    """What the model is to do about an unknown call of this tool."""
    if policy.unknown_advice is not None:
        return policy.unknown_advice
    if tool.approval:
        return wording.ADVICE
    if at_a_gateway:
        return wording.ADVICE_AT_A_GATEWAY
    return wording.ADVICE_TO_CLAIM if policy.resolve_call and not tool.once else wording.ADVICE


def watched(policy: Policy) -> list[str]:
    return [str(each.watch) for each in map(tool_policy, policy.tools.values()) if each.watch]


def remembered(policy: Policy) -> dict[str, Any]:
    """All of a policy that can be stored, which leaves out its functions."""
    tools = {
        name: {
            setting: list(value) if isinstance(value, tuple) else value
            for setting, value in settings(tool_policy(given)).items()
            if not callable(value)
        }
        for name, given in policy.tools.items()
    }
    # A setting that format 1 lacks is stored only if it is set, so that its policies still compare equal.
    unstored = ["summarize", *(name for name in _NEWER if getattr(policy, name) == getattr(Policy, name))]
    return {name: value for name, value in vars(policy).items() if name not in unstored} | {"tools": tools}
