"""Where a server listens, and under which names and from which pages it may be reached."""

import ipaddress
import socket
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from counterfoil import CounterfoilError

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


def listen(host: str = "127.0.0.1", port: int = 0) -> socket.socket:
    """Port 0 takes a free one."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4, where a name has both
        listener = socket.create_server(address[:2], family=family, backlog=512)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise CounterfoilError(
            "bad_address",
            f"Cannot listen on {host}:{port}: {cause}. Choose another, or port 0 for a free one.",
        ) from None
    # Connections inherit it. Otherwise each reply's body waits for the client to acknowledge its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


@dataclass(frozen=True)
class Site:
    """A page elsewhere can point a name of its own at this server, so no unlisted name is believed."""

    listener: socket.socket
    hosts: Collection[str] = ()
    origins: Collection[str] = ()

    def allows_host(self, host: str) -> bool:
        name, _ = _split(host)
        if name in (*_LOOPBACK_NAMES, self.listener.getsockname()[0]):
            return True
        if name and name in (_split(allowed)[0] for allowed in self.hosts):
            return True
        return not is_loopback(self.listener) and _is_address(name)

    def allows_origin(self, origin: str, host: str) -> bool:
        """A page may call the server that it came from. One on another port is a stranger."""
        scheme, _, place = origin.partition("://")
        (name, port), (own_name, own_port) = _split(place), _split(host)
        is_same_name = name == own_name or {name, own_name} <= {*_LOOPBACK_NAMES}
        return origin in self.origins or (scheme in ("http", "https") and is_same_name and port == own_port)


def _split(place: str) -> tuple[str, int | None]:
    """The name is empty unless this is a name with at most a port."""
    try:
        parts = urlsplit(f"//{place}")
        return (
            (parts.hostname or "", parts.port) if parts.netloc == place and "@" not in place else ("", None)
        )
    except ValueError:
        return "", None


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
