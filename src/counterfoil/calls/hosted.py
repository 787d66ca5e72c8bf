"""Calls that a host runs itself. Their owner is the host's process, and not one that has the store open.

Whoever records the intent may be gone long before the outcome, so such an owner holds no lock. It is a
negative number, and the intent says which process it stands for.
"""

from typing import cast

from counterfoil.calls import events as events  # whoever reads a ledger must know these kinds
from counterfoil.ledger.events import Intent, Process
from counterfoil.ledger.records import Record
from counterfoil.values import digest

# Nobody can look into another machine, so its calls are believed to be running for this long.
_UNSEEN_MS = 60 * 60 * 1000
_GIVEN_UP_MS = (
    24 * _UNSEEN_MS
)  # after which a list of unknown calls no longer searches the processes for each


def is_hosted(owner: int | None) -> bool:
    return owner is not None and owner < 0


def process_of(pid: int) -> Process:
    from counterfoil.system import process_table  # which most programs never need

    machine, boot = process_table.here()
    return Process(machine=machine, boot=boot, pid=pid, started=process_table.started(pid) or 0)


def owner_for(process: Process) -> int:
    return -1 - int.from_bytes(digest(process.machine, process.boot, process.pid, process.started)[:7])


def ref_after(at_ms: int) -> str:
    """Sorts after the ref of every call that this machine had begun by then: see `new_ref`."""
    return f"call-{((at_ms + 1) * 1_000_000 >> 22) % 2**40 + 1:010x}"


def is_alive(process: Process | None) -> bool:
    """Whether it can be seen from here to be running."""
    return process is not None and process.started != 0 and process == process_of(process.pid)


def goes_on(begun: Record, state: str, now_ms: int) -> bool:
    """A call is running while its host or its command lives. Once given up on, only the latter counts."""
    intent = cast(Intent, begun.event)
    if intent.process is None:
        return False
    if state != "unknown":
        if is_alive(intent.process):
            return True
        if intent.process.machine != process_of(intent.process.pid).machine:
            return now_ms - begun.at_ms < _UNSEEN_MS
    elif now_ms - begun.at_ms > _GIVEN_UP_MS:
        return False
    return state != "completed" and surviving_command(intent, begun.at_ms) is not None


def surviving_command(intent: Intent, at_ms: int) -> int | None:
    """The process that still runs a shell call's command, as it does after most hosts are killed."""
    from counterfoil.system import process_table

    command, process = intent.arguments.get("command"), intent.process
    if not (isinstance(command, str) and process and (process.machine, process.boot) == process_table.here()):
        return None
    return process_table.running_command(command, at_ms / 1000)
