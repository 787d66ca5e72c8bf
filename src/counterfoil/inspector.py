"""The inspector as an ASGI application, to mount in a service that has a login of its own."""

from starlette.types import ASGIApp

from counterfoil import CounterfoilError, Store, aio
from counterfoil.web.inspector.app import Inspector
from counterfoil.web.inspector.mounted import Authenticate, ServiceLogins

__all__ = ["app"]


def app(store: Store | aio.Store, *, authenticate: Authenticate) -> ASGIApp:
    """The inspector, for any path of a service. It keeps no logins, so any number of workers may serve it.

    `authenticate` is given each Starlette `Request`, and may be a coroutine function. It returns a
    `counterfoil.Caller`, or None to refuse, or a `Response` to send instead, such as a redirect to the login.
    """
    store = store.sync if isinstance(store, aio.Store) else store
    if not isinstance(store, Store) or not callable(authenticate):
        raise CounterfoilError(
            "invalid_input", "The inspector takes an open store, and a function from a request to its caller."
        )
    store.require("vouch")
    return Inspector(ServiceLogins(store, authenticate))
