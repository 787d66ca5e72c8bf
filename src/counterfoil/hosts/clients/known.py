"""Telling a host from a program, by the name that it gives itself."""

import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from counterfoil import Store
from counterfoil.hosts.clients.naming import Meta, Sessions
from counterfoil.hosts.clients.program import ClientCall
from counterfoil.hosts.known import HOSTS

if TYPE_CHECKING:
    from counterfoil.hosts.clients.host import HostClient

_BY_CLIENT_NAME = {name: host for host in HOSTS.values() for name in host.client_names}


class Clients:
    """Those of one server. One that `is_remote` did not start this process, and its files are not ours."""

    def __init__(self, store: Store, sessions: Sessions, server: str | None, *, is_remote: bool) -> None:
        self._store, self._sessions, self._server, self._is_remote = store, sessions, server, is_remote
        self._hosts: dict[str, HostClient] = {}
        self._lock = threading.Lock()

    def call(
        self,
        client_name: str | None,
        meta: Meta,
        tool: str,
        arguments: dict[str, Any],
        *,
        schema: Any = None,
        client: str | None = None,
    ) -> ClientCall:
        if (host := _BY_CLIENT_NAME.get(client_name or "")) is None:
            return ClientCall(self._sessions, meta, arguments, self._server, client)
        from counterfoil.hosts.clients.host import HostCall, HostClient

        with self._lock:
            if host.name not in self._hosts:
                self._hosts[host.name] = HostClient(self._store, host, self._sessions, self._is_remote)
        declared = schema.get("properties") if isinstance(schema, dict) else None
        added = [
            name for name in host.added_arguments if not (isinstance(declared, dict) and name in declared)
        ]
        own = {name: value for name, value in arguments.items() if name not in added}
        return HostCall(self._hosts[host.name], meta, tool, own, self._server, client)

    def close(self) -> None:
        for client in list(self._hosts.values()):
            client.deliveries.close()


def always_load_meta(client_name: str | None) -> Mapping[str, Any]:
    """For the `_meta` of a tool that a result may tell the model to call."""
    host = _BY_CLIENT_NAME.get(client_name or "")
    return host.always_load_meta if host else {}
