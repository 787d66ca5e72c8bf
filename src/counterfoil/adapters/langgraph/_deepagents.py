"""deepagents, whose sub-agents get none of their parent's middleware. It is known by its tools, and optional.

Its `task` tool is made again, with the adapter in each sub-agent that it builds. One that was given to it
ready-made stays as it is.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from inspect import getclosurevars
from typing import Any
from weakref import WeakKeyDictionary

from langgraph.prebuilt.tool_node import ToolCallRequest

from counterfoil.adapters._calls import inside

_SUB_AGENTS, _FILES = "deepagents.middleware.subagents", "deepagents.middleware.filesystem"
_READS = ("ls", "read_file", "glob", "grep")
_GUARDED = "counterfoil_guarded"  # in the tool's metadata: the names of the sub-agents that are


@dataclass
class _Remade:
    adapter: Any
    tool: Any


_remade: WeakKeyDictionary[Any, _Remade] = WeakKeyDictionary()  # by the function of the original


def _module_of(request: ToolCallRequest) -> str | None:
    return getattr(getattr(request.tool, "func", None), "__module__", None)


def guarding_sub_agents(request: ToolCallRequest, adapter: Any) -> ToolCallRequest:
    if _module_of(request) != _SUB_AGENTS:
        return request
    original: Any = request.tool
    if (remade := _remade.get(original.func)) is None or remade.adapter is not adapter:
        try:
            remade = _remade[original.func] = _Remade(adapter, _remake(original, adapter))
        except (
            AttributeError,
            LookupError,
            TypeError,
        ):  # a later deepagents. Its sub-agents get the warning.
            return request
    return request.override(tool=remade.tool)


def _remake(original: Any, adapter: Any) -> Any:
    prepare = getclosurevars(original.func).nonlocals["_validate_and_prepare_state"]
    scope = getclosurevars(prepare).nonlocals
    compile = getclosurevars(scope["_select_subagent"]).nonlocals["_compile_spec"]
    specs = [_with(adapter, spec) for spec in scope["subagents_by_name"].values()]
    made = import_module(_SUB_AGENTS)._build_task_tool(
        specs,
        original.description,
        private_state_keys=scope["private_state_keys"],
        state_schema=getclosurevars(compile).nonlocals["state_schema"],
    )
    guarded = [spec["name"] for spec in specs if "runnable" not in spec]
    metadata = (original.metadata or {}) | {_GUARDED: guarded}
    return original.model_copy(update={"func": made.func, "coroutine": made.coroutine, "metadata": metadata})


def _with(adapter: Any, spec: dict[str, Any]) -> dict[str, Any]:
    middleware = spec.get("middleware", [])
    if "runnable" in spec or any(isinstance(each, type(adapter)) for each in middleware):
        return spec
    return spec | {"middleware": [*middleware, adapter]}


def _is_guarded(request: ToolCallRequest) -> bool:
    metadata = (request.tool and request.tool.metadata) or {}
    return request.tool_call["args"].get("subagent_type") in metadata.get(_GUARDED, ())


def declared_by(request: ToolCallRequest) -> dict[str, Any]:
    """A guarded sub-agent can be run again to its end."""
    if _module_of(request) == _FILES and request.tool_call["name"] in _READS:
        return {"effect": "read"}
    return {"effect": "idempotent"} if _is_guarded(request) else {}


@contextmanager
def warn_if_unguarded(request: ToolCallRequest) -> Iterator[None]:
    """Only its run shows whether a ready-made sub-agent has the adapter."""
    yield
    name = request.tool_call["args"].get("subagent_type") if _module_of(request) == _SUB_AGENTS else None
    is_real = name and f"- {name}" in getattr(request.tool, "description", "")
    if is_real and not _is_guarded(request) and (call := inside.get()) and not call.children:
        warnings.warn(
            f"The sub-agent {name!r} is not guarded: its calls are not recorded, and it cannot resume after "
            "a kill. Put this Counterfoil last in its middleware.",
            stacklevel=1,
        )
