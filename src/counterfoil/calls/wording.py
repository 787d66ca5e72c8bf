"""What a model is told about its calls. Each text is stored in the event that shows it."""

import re

from counterfoil.errors import CounterfoilError
from counterfoil.outcomes import told
from counterfoil.values import valid_unicode

# A stub leaves this much room, so that it stays within its limit when it is replayed.
NOTICE_CHARS = 200

SCRUBBED = "it held a secret, which the owner has removed. Make the call again if it is needed."

CHANGED = "its arguments are not those that were approved. Make the call again if it is needed."

# What a model is to do about an unknown call. Behind a gateway its user is the owner, who has the command.
_HELD = "An identical call is held back until that is settled."
_CLAIM = 'Check whether it happened, then say so with resolve_call(call="{key}", happened=true or false)'
_SAY_SO = "say that you cannot confirm it yet."
ADVICE = f"{_HELD} Only a person can settle it, as {{key}}. Do not try it another way: {_SAY_SO}"
ADVICE_TO_CLAIM = f"{_HELD} {_CLAIM}. If you cannot check, {_SAY_SO}"
ADVICE_AT_A_GATEWAY = (
    f"{_HELD} {_CLAIM} if you have that tool. Otherwise tell the user, "
    "who can run `counterfoil resolve {key}`."
)

_AWAITING = "Not run yet: "
_CUT_OFF = "it was cut off after it started"
_SAYS_UNKNOWN = re.compile(
    "The outcome of this call to .{0,101} is unknown: |Not run: an identical call to "
    "|This call to .{0,101} was interrupted and its outcome is unknown: ",
    re.DOTALL,
)


def age(ms: int) -> str:
    seconds = max(ms, 0) // 1000
    for unit, size in (("day", 86_400), ("hour", 3_600), ("minute", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size} {unit}s"
    return "1 second" if seconds == 1 else f"{seconds} seconds"


def clipped(text: str, chars: int) -> str:
    """The ellipsis also tells a scrub where a secret may have been cut in two."""
    return valid_unicode(text if len(text) <= chars else f"{text[:chars]}…")


def one_line(text: str, chars: int) -> str:
    """For a list, in which no stored text may start a line of its own."""
    start = re.sub(r"\s*\n\s*", " ", text[: 4 * chars].strip())
    return clipped("".join(each if each.isprintable() else " " for each in start), chars)


def _name(tool: str) -> str:
    return clipped(tool, 100)


def replayed(age_ms: int) -> str:
    return f"[Replayed: this call ended {age(age_ms)} ago and was not run again. Its result follows.]"


def unknown(ref: str, tool: str, cause: str | None = None, advice: str = ADVICE_AT_A_GATEWAY) -> str:
    return (
        f"The outcome of this call to {_name(tool)} is unknown: {cause or _CUT_OFF}. "
        f"It may or may not have taken effect. {_filled(advice, ref, tool)}"
    ).rstrip()


def cut_off(tool: str, cause: str) -> str:
    return f"The outcome of this call to {_name(tool)} is unknown: {cause}."


def held_back(ref: str, tool: str, age_ms: int, advice: str) -> str:
    return (
        f"Not run: an identical call to {_name(tool)} was cut off {age(age_ms)} ago, and its outcome is "
        f"unknown. Running it again could repeat its effect. {_filled(advice, ref, tool)}"
    ).rstrip()


def still_running(ref: str, tool: str) -> str:
    return (
        f"Not run: an identical call to {_name(tool)} ({ref}) is still running, and may yet take effect. "
        "This one was held back, since it could repeat it. Wait, and if no result comes, call it again."
    )


def _filled(advice: str, ref: str, tool: str) -> str:
    return valid_unicode(advice).replace("{key}", ref).replace("{tool}", _name(tool))


def awaiting(ref: str, tool: str, *, is_followed_up: bool) -> str:
    """It names no command, since a model with a shell would run it."""
    then = (
        "Do not ask for it again. It will run if it is approved, and you will be told how it ended."
        if is_followed_up
        else "Tell the user. Once it is approved, make exactly the same call again, and it will run."
    )
    return f"{_AWAITING}this call to {_name(tool)} ({ref}) waits for a person's approval. {then}"


def already_awaiting(ref: str, tool: str) -> str:
    return f"Not run: the same call to {_name(tool)} ({ref}) has already been put to a person for approval."


def says_awaiting(text: str) -> bool:
    return text.startswith(f"{_AWAITING}this call to ")


def not_approved(note: str | None) -> str:
    return not_run(f"a person was asked to approve this call, and denied it. {note or ''}".rstrip())


def followed_up(ref: str, tool: str, status: str, text: str) -> str:
    now = {"completed": "has completed", "failed": "has failed", "denied": "will not run"}.get(status)
    return (
        f"[Counterfoil] The call {ref} to {_name(tool)}, which was waiting, {now or 'was cut off'}:\n{text}"
    )


def interrupted(tool: str, cause: str | None = None) -> str:
    return (
        f"This call to {_name(tool)} was interrupted and its outcome is unknown: "
        f"{cause or _CUT_OFF}. It is safe to call it again."
    )


def says_unknown(text: str) -> bool:
    """Whether a text is one of those above."""
    return _SAYS_UNKNOWN.match(text) is not None


def settled(happened: bool, by: str) -> str:
    who = {"owner": "the owner confirmed", "reconcile": "a check found", "model": "the model reported"}[by]
    if happened:
        return f"The call was cut off, and {who} that it happened. Its own result was not recorded."
    return f"The call was cut off, and {who} that it did not happen. Call it again if it is still needed."


def hold_lifted(ref: str) -> str:
    return (
        f"Not run: it was held back for the identical call {ref}, which has since been settled. "
        "Call it again if it is still needed."
    )


def late(ref: str, tool: str, status: str, text: str) -> str:
    now = {"completed": "completed", "failed": "failed"}.get(status, "not run")
    return f"[Counterfoil] The call {ref} to {_name(tool)} was reported as unknown. It is now {now}:\n{text}"


def not_stored(start: str, cause: str) -> str:
    return f"[The call ended, but its result could not be stored: {cause} It began as follows.]\n{start}"


def error(raised: BaseException) -> str:
    try:
        detail = told(raised) if isinstance(raised, CounterfoilError) else str(raised)
    except Exception:
        detail = ""
    return f"{type(raised).__name__}: {detail}" if detail else type(raised).__name__


def not_run(reason: str) -> str:
    return f"Not run: {valid_unicode(reason)}"
