"""What the server says of its tools, and the list that the client is shown."""

from collections.abc import Callable, Mapping
from typing import Any

from counterfoil.mcp.builtin_tools import NAMES, definitions
from counterfoil.mcp.protocol import jsonrpc
from counterfoil.mcp.protocol.exchange import Exchange, Handler, warn
from counterfoil.mcp.protocol.jsonrpc import Message
from counterfoil.mcp.protocol.relay import Relay, ask
from counterfoil.mcp.protocol.results import Json
from counterfoil.mcp.protocol.versions import server_stamp
from counterfoil.mcp.wrap.settings import Effect, Settings, misfits
from counterfoil.values import strict

_MOST_PAGES = 1_000


class ToolList(Handler):
    def __init__(
        self, relay: Relay, settings: Settings, meta_for: Callable[[Exchange], Mapping[str, Any]]
    ) -> None:
        """`meta_for` gives the `_meta` of the built-in tools, for the client that lists them."""
        self._relay, self._settings, self._meta_for = relay, settings, meta_for
        self._builtins = NAMES if settings.offers_recall else ()
        self._warned: set[str] = set()
        self._effects: dict[str, Effect] = {}
        self._sought: set[str] = set()  # names for which the server's whole list has been read
        # Never emptied, so that a built-in tool does not change its name back and forth.
        self._server_names: set[str] = set()
        self._past_ours: set[str] = set()  # the cursors that follow the page with the built-in tools
        self.input_schemas: Json = {}
        self.stamp: Json = {}  # how the server signs its results

    def changed(self, _: Message) -> None:
        self._effects, self._sought = {}, set()

    def knows(self, tool: str) -> bool:
        return tool in self._effects or tool in self._sought

    def builtin_listed_as(self, name: str) -> str | None:
        return next((builtin for builtin in self._builtins if self.name_of(builtin) == name), None)

    def effect(self, tool: str) -> Effect:
        return self._effects.get(tool, "write")

    def name_of(self, builtin: str) -> str:
        """The server's tools keep their names, and ours give way."""
        while builtin in self._server_names:
            builtin = f"counterfoil_{builtin}"
        return builtin

    def fetch(self, tool: str, meta: Json) -> None:
        """Read the server's list, to learn of a tool that the client calls without having listed it."""
        sought = self._sought
        cursors: list[object] = []
        while len(cursors) < _MOST_PAGES:
            params = ({"_meta": meta} if meta else {}) | ({"cursor": cursors[-1]} if cursors else {})
            page = ask(self._relay, "tools/list", params, self._learn).get("result")
            cursor = page.get("nextCursor") if isinstance(page, dict) else None
            if cursor is None or cursor in cursors:
                break
            cursors.append(cursor)
        sought.update([tool, *map(self.name_of, self._builtins)])

    def replied(self, exchange: Exchange, reply: Message) -> None:
        result = reply.result
        if result is None or not isinstance(result.get("tools"), list):
            exchange.answer(reply.strict_data())
            return
        self._learn(result)
        for tool in result["tools"]:
            if isinstance(tool, dict):
                # A stub would not fit the schema, and a client rejects what does not.
                tool.pop("outputSchema", None)
        if self._is_last_for_some(exchange.request.params.get("cursor"), result.get("nextCursor")):
            offered = definitions(self._meta_for(exchange)) if self._builtins else []
            ours = [tool | {"name": self.name_of(tool["name"])} for tool in offered]
            self._sought.update(tool["name"] for tool in ours)
            result["tools"] += ours
        exchange.answer(jsonrpc.encode(reply.body if reply.is_strict else strict(reply.body)))

    def _is_last_for_some(self, cursor: object, following: object) -> bool:
        """Whether it is the first page at which a client may stop. Many do at an empty cursor."""
        is_past = isinstance(cursor, str) and cursor in self._past_ours
        if isinstance(following, str) and (is_past or not following):
            self._past_ours.add(following)
        return not (is_past or following)

    def _learn(self, page: Json) -> None:
        self.stamp = server_stamp(page) or self.stamp
        tools = page.get("tools")
        for tool in tools if isinstance(tools, list) else []:
            if isinstance(tool, dict) and isinstance(name := tool.get("name"), str):
                self._effects[name] = _effect(tool.get("annotations"))
                self.input_schemas[name] = tool.get("inputSchema")
                self._server_names.add(name)
        if tools and page.get("nextCursor") is None:
            for misfit in misfits(self._settings, self.input_schemas.copy()):
                if misfit not in self._warned:
                    self._warned.add(misfit)
                    warn(misfit)


def _effect(annotations: object) -> Effect:
    hints = annotations if isinstance(annotations, dict) else {}
    if hints.get("readOnlyHint") is True:
        return "read"
    return "idempotent" if hints.get("idempotentHint") is True else "write"
