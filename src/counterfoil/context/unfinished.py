"""The runs that a program can resume. Events keep their index: see `Said`, `Note` and `Postponed`."""

from counterfoil.context.open_session import resume
from counterfoil.context.run_calls import SessionCalls
from counterfoil.errors import CounterfoilError, Suspend
from counterfoil.ledger.sessions import Ledger

# A coding agent's conversation is its host's to resume. A join could start with all the sessions.
_NAMES = """SELECT DISTINCT (SELECT name FROM sessions WHERE id = u.session AND tenant || '' = ?)
    FROM unfinished u WHERE (SELECT 1 FROM labels WHERE session = u.session AND name = 'host') IS NULL"""


def names(ledger: Ledger) -> list[str]:
    with ledger.db.read() as tx:
        return [name for (name,) in tx.all(_NAMES, ledger.tenant) if name]


def would_pause(ledger: Ledger, name: str) -> bool:
    """Whether nothing would come of resuming the run: a person must act first, or it has just gone."""
    if (journal := ledger.find(name)) is None:
        return True
    with ledger.db.read() as tx:
        is_idle = not tx.one("SELECT 1 FROM unfinished WHERE session = ? AND ref = ''", journal.id)
    try:
        calls = SessionCalls(ledger, journal, resume(journal, None, None)[1])
        if any(call.status != "interrupted" for call in calls.pending()):  # it runs, whatever else waits
            return False
        calls.pause_if_waiting(is_idle=is_idle)
    except Suspend as pause:
        return all(call.waits for call in pause.calls)
    except CounterfoilError as error:
        if error.code != "session_deleted":
            raise
        return True
    return False
