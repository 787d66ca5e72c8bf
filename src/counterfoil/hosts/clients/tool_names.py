"""The name by which a host's model can call `recall` or `resolve_call`. Advice must work word for word."""

import re
import sys
from collections.abc import Iterator

from counterfoil.hosts.base import SERVER, Host
from counterfoil.hosts.clients.process import HostProcess
from counterfoil.hosts.clients.tool_rules import ToolRules

NO_RECALL = "--no-recall"


def callable_name(
    host: Host,
    process: HostProcess | None,
    tool: str,
    hosts_name: str | None,
    builtin: str,
    listed_as: str | None,
    is_hooked: bool,
) -> str | None:
    """This server's own, or else another Counterfoil's. `tool` has just been called, as `hosts_name`."""
    rules = host.tool_rules(process) if process else ToolRules()
    own = _server_in(host, hosts_name or "", tool) or _started_as(rules)
    if own is None and listed_as:
        return listed_as
    others = [SERVER] * is_hooked + list(_offering(rules))
    candidates = [(own, listed_as), *((server, builtin) for server in others if server != own)]
    for server, name in candidates:
        if server and name and rules.may_call(server, name, beside=(own or "", tool)):
            return host.mcp_tool_name(re.sub(r"[^\w-]", "_", server), name)
    return None


def _server_in(host: Host, hosts_name: str, tool: str) -> str | None:
    """Hosts respell the signs in a name."""
    spelled = re.sub(r"[\W_]", ".", tool)
    found = re.fullmatch(host.mcp_tool_name("(.+)", spelled), hosts_name)
    return found[1] if found else None


def _started_as(rules: ToolRules) -> str | None:
    own = sys.argv[1:]
    return next((name for name, words in rules.servers.items() if words[-len(own) :] == own), None)


def _offering(rules: ToolRules) -> Iterator[str]:
    """The other gateways that the host starts on the same store."""
    for name, words in rules.servers.items():
        is_ours = re.search(r"counterfoil (wrap|serve) ", " ".join(words))
        if is_ours and NO_RECALL not in words and _store_in(words) == _store_in(sys.argv):
            yield name


def _store_in(words: list[str]) -> list[str]:
    return re.findall(r"\0--(?:store|tenant)[\0=]([^\0]*)", "\0".join(words).partition("\0--\0")[0])
