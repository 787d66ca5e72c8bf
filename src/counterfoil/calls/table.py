"""What happens when a call is asked for and an earlier one bears on it. No I/O happens here."""

from enum import Enum, IntEnum
from typing import NamedTuple


class State(Enum):
    PENDING = "asked for, and not started"
    AWAITING = "not started, and waiting for a person to approve it"
    APPROVED = "approved, and not started"
    DECLINED = "denied by a person, and nobody has been told"
    RUNNING = "started, and its owner lives"
    ABANDONED = "given up on by its caller, while its tool still runs"
    SUSPENDED = "started, and its tool has stopped to wait for an answer"
    COMPLETED = "done, and its outcome is delivered or on its way"
    UNDELIVERED = "done, and nobody has been told"
    FAILED = "its tool reported a failure"
    INTERRUPTED = "cut off with no outcome; for a write, this is unknown"
    UNDONE = "was unknown, and is settled as not having happened"
    DENIED = "denied, or answered as not run"


class Action(IntEnum):
    """Where several identical calls bear on a request, the greatest action wins."""

    RUN = 0  # as a new call, which first waits for an approval if the policy says so
    HOLD = 1  # start nothing, and report that it waits for approval
    RESUME = 2  # as the same call, with the same downstream key
    REPLAY = 3
    UNKNOWN = 4  # start nothing, and report that the outcome is unknown
    WAIT = 5


class Cells(NamedTuple):
    write: Action
    repeatable: Action
    identical_write: Action
    identical_repeatable: Action


RUN, HOLD, RESUME, REPLAY, UNKNOWN, WAIT = Action

# fmt: off
TABLE = {
    #                        Asked for again         An identical call
    #                        under its identity      under a new identity
    #                        write    repeatable     write    repeatable
    State.PENDING:     Cells(RUN,     RUN,           RUN,     RUN),
    State.AWAITING:    Cells(HOLD,    HOLD,          HOLD,    HOLD),
    State.APPROVED:    Cells(RESUME,  RESUME,        RESUME,  RESUME),
    State.DECLINED:    Cells(REPLAY,  REPLAY,        REPLAY,  REPLAY),
    State.RUNNING:     Cells(WAIT,    WAIT,          RUN,     RUN),
    State.ABANDONED:   Cells(WAIT,    WAIT,          WAIT,    RUN),
    State.SUSPENDED:   Cells(RESUME,  RESUME,        RUN,     RUN),
    State.COMPLETED:   Cells(REPLAY,  REPLAY,        RUN,     RUN),
    State.UNDELIVERED: Cells(REPLAY,  REPLAY,        REPLAY,  RUN),
    State.FAILED:      Cells(REPLAY,  RESUME,        RUN,     RUN),
    State.INTERRUPTED: Cells(UNKNOWN, RESUME,        UNKNOWN, RESUME),
    State.UNDONE:      Cells(RESUME,  RESUME,        RUN,     RUN),
    State.DENIED:      Cells(REPLAY,  REPLAY,        RUN,     RUN),
}
# fmt: on

# For a `once` tool an identical call is a retry of one in these states, whatever its identity.
ONCE = {State.RUNNING: WAIT, State.ABANDONED: WAIT, State.COMPLETED: REPLAY, State.UNDELIVERED: REPLAY}


def asked_again(state: State, *, writes: bool) -> Action:
    return TABLE[state].write if writes else TABLE[state].repeatable


def identical(state: State, *, writes: bool, once: bool, is_covered: bool = True) -> Action:
    """An approval, asked for or given, covers a request with its very arguments and no key of its own."""
    if once and state in ONCE:
        return ONCE[state]
    if not is_covered and state in (State.AWAITING, State.APPROVED):
        return HOLD if once else RUN
    if not is_covered and (state is State.DECLINED or not writes):
        return RUN
    return TABLE[state].identical_write if writes else TABLE[state].identical_repeatable
