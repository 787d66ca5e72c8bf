"""Open the inspector: what an agent did and saw, what waits for you, and what it cost.

It prints a link that logs you in, and serves this machine alone until you stop it.

Examples:
  counterfoil ui
  counterfoil ui --open --store ./demo-store
"""

import argparse
import secrets
import socket
import threading
import webbrowser

from counterfoil import CounterfoilError
from counterfoil.cli._output import note, print_json, say
from counterfoil.cli._parser import Parser, whole_number
from counterfoil.cli._stores import open_existing
from counterfoil.web import addresses

_USUAL_PORT = 8377  # so that links outlive a restart


def configure(parser: Parser) -> None:
    about = f"0 for any (default: {_USUAL_PORT}, or any if that is taken)"
    parser.add_argument("--port", type=_port, metavar="PORT", help=about)
    parser.add_argument("--open", dest="opens", action="store_true", help="open the link in your browser")
    parser.takes_tenant()
    parser.runs(ui)


def _port(text: str) -> int:
    if whole_number(text) > 65_535:
        raise argparse.ArgumentTypeError("a port is at most 65535")
    return int(text)


def ui(port: int | None, opens: bool, tenant: str, location: str | None, as_json: bool) -> None:
    from counterfoil.web.inspector.standalone import inspector
    from counterfoil.web.serving import serve

    with open_existing(location, tenant) as store, _listening(port) as listener:
        secret = secrets.token_urlsafe(24)
        link = f"{addresses.url_of(listener)}/?token={secret}"

        def announce() -> None:
            if as_json:
                print_json({"url": link})
            else:
                say(link)
            note(f"That link logs you in to {store.location}, so keep it to yourself. Ctrl-C stops this.")
            if opens:  # some browsers do not return until they are closed
                threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()

        serve(inspector(store, listener, secret), listener, ready=announce)


def _listening(port: int | None) -> socket.socket:
    try:
        return addresses.listen(port=_USUAL_PORT if port is None else port)
    except CounterfoilError:
        if port is not None:
            raise
        return addresses.listen(port=0)
