"""From an MCP request to the call that a hook has just announced, and so to the right session.

A server's own environment cannot tell: it is fixed when the host starts it, before any `--continue` or
`/clear`, and is the same for every sub-agent.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from counterfoil import Store
from counterfoil.calls import hosted
from counterfoil.hosts.base import Host, Payload, text_at
from counterfoil.hosts.hooks.sessions import HostCall, calls_at
from counterfoil.ledger import index

_RUNNING = "SELECT ref, session FROM calls c WHERE owner < 0 AND watched = 1 AND state = 'running' AND "
_UNDER_ID = "c.ref = (SELECT i.ref FROM identities i WHERE i.session = c.session AND i.name = ?)"


class Announced(NamedTuple):
    session: str
    ref: str
    tool: str  # as the host names it
    id: str | None


def announced(
    store: Store, host: Host, meta: Payload, tool: str, arguments: Payload, pids: Iterable[int] | None = None
) -> Announced | None:
    """By its id, or else by its arguments among the calls of `pids`: by default, this process's ancestors."""
    ledger, id = store._ledger, text_at(meta, host.meta_call_id or "")
    with ledger.db.read() as tx:
        if id:
            found = tx.all(_RUNNING + _UNDER_ID, index.under_id(id))
        else:
            found = [row for owner in _owners(pids) for row in tx.all(_RUNNING + "owner = ?", owner)]
        calls = calls_at(ledger, tx, found)
    if not id:
        given = {name: value for name, value in arguments.items() if name not in host.added_arguments}
        calls = [call for call in calls if call.intent.arguments == given and _is_named(call, tool)]
    if not calls:
        return None
    call = calls[-1]  # an older one may have been denied, which nothing has said yet
    return Announced(call.journal.name, call.ref, call.intent.tool, call.intent.id)


def _owners(pids: Iterable[int] | None) -> list[int]:
    from counterfoil.system.process_table import ancestors

    return [hosted.owner_for(hosted.process_of(pid)) for pid in (ancestors() if pids is None else pids)]


def _is_named(call: HostCall, tool: str) -> bool:
    """A host puts the server's name first, replaces what a provider would refuse, and cuts a long name."""
    hosts, own = (re.sub(r"[^A-Za-z0-9]", "_", name) for name in (call.intent.tool, tool))
    return hosts.endswith(f"_{own}") or ("..." in call.intent.tool and hosts[-12:] == own[-12:])
