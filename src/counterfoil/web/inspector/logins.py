"""Who is looking. `standalone.py` finds that out itself, and `mounted.py` asks the service around it."""

import hmac
from collections.abc import Callable
from typing import NamedTuple, Protocol
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import Response

from counterfoil import CounterfoilError, Store

_FORM_BYTES = 1024 * 1024


class Login(NamedTuple):
    store: Store  # as this person may use it
    csrf: str  # sent with each form, which another site cannot read
    end: Callable[[Response], None] | None = None  # None if the login is not the inspector's to end


class Logins(Protocol):
    takes_tokens: bool

    async def admit(self, request: Request) -> Login | Response:
        """Raise to refuse. A response is sent in place of the page."""

    def remember(self, login: Login, request: Request, response: Response) -> None:
        """Add to a page what the browser must bring back with its forms."""


def same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


def path_of(request: Request) -> str:
    """Less the prefix under which the inspector is mounted."""
    path: str = request.scope["path"]
    whole = request.scope.get("root_path", "").rstrip("/")
    # FastAPI puts a proxy's prefix in `root_path`, and not in `path`.
    for prefix in (whole, whole.removeprefix(request.scope.get("app_root_path", ""))):
        if f"{path}/".startswith(f"{prefix}/"):
            return path.removeprefix(prefix)
    return path


async def parameters(request: Request) -> dict[str, str]:
    """The query, or the form."""
    if request.method != "POST":
        return dict(request.query_params)
    if "counterfoil.form" not in request.scope:  # since a body can be read only once
        body = bytearray()
        async for piece in request.stream():
            if len(body := body + piece) > _FORM_BYTES:
                raise CounterfoilError(
                    "too_large", f"A form holds at most {_FORM_BYTES:,} bytes. Shorten it."
                )
        request.scope["counterfoil.form"] = parse_qsl(body.decode(errors="replace"))
    return dict(request.scope["counterfoil.form"])
