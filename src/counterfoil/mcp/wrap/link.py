"""One client joined to one server through a gateway, whatever transport is on either side."""

from collections.abc import Callable
from typing import Protocol

from counterfoil import CounterfoilError, Store
from counterfoil.mcp.protocol.exchange import Send, in_background, warn
from counterfoil.mcp.protocol.jsonrpc import Message
from counterfoil.mcp.protocol.relay import Relay
from counterfoil.mcp.wrap.gateway import Gateway
from counterfoil.mcp.wrap.settings import Settings

# When the gateway is asked to end, open requests get this long, so that their outcomes are not left unknown.
FINISH_SECONDS = 10


class Upstream(Protocol):
    """The way to the server."""

    def start(self, link: "Link") -> None:
        """From now on give `link.relay` what the server sends, and call `link.on_gone` if it ends."""

    def send(self, message: Message) -> None:
        """Never blocks."""

    def stop(self) -> int:
        """Returns the server's exit status, once its last messages have been relayed."""


class Link:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        upstream: Upstream,
        to_client: Send,
        on_gone: Callable[[], None],
    ) -> None:
        self.limits, self.on_gone, self._upstream = store.limits, on_gone, upstream
        self.relay = Relay(to_client, upstream.send)
        self._gateway = Gateway(store, settings, self.relay)
        self.tools = self._gateway.tools
        upstream.start(self)

    def desert(self) -> None:
        """A host that was killed may be resumed at once, and must find its calls cut off, not running."""
        in_background(self._gateway.desert).join(FINISH_SECONDS)

    def close(self, *, server_has_gone: bool) -> int:
        """Stop the server and answer every open request. Returns the server's exit status."""
        if not server_has_gone:
            self.desert()
        status = self._upstream.stop()
        if server_has_gone:
            reason = CounterfoilError("server_exited", f"The server exited with status {status}.")
            warn(reason.message)
        else:
            reason = CounterfoilError("gateway_closed", "The gateway was closed before the server replied.")
        # A client that has stopped reading must not keep the gateway alive.
        in_background(self.relay.end, reason).join(FINISH_SECONDS)
        return status
