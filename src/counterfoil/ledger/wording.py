"""What a model is told about its calls. Each text is stored in the event that shows it."""

from counterfoil.errors import CounterfoilError
from counterfoil.outcomes import told
from counterfoil.values import valid_unicode

# A stub leaves this much room, so that it stays within its limit when it is replayed.
NOTICE_CHARS = 200

SCRUBBED = "it held a secret, which the owner has removed. Make the call again if it is needed."

_CUT_OFF = "it was cut off after it started"


def age(ms: int) -> str:
    seconds = max(ms, 0) // 1000
    for unit, size in (("day", 86_400), ("hour", 3_600), ("minute", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size} {unit}s"
    return "1 second" if seconds == 1 else f"{seconds} seconds"


def clipped(text: str, chars: int) -> str:
    """The ellipsis also tells a scrub where a secret may have been cut in two."""
    return valid_unicode(text if len(text) <= chars else f"{text[:chars]}…")


def _name(tool: str) -> str:
    return clipped(tool, 100)


def replayed(age_ms: int) -> str:
    return f"[Replayed: this call ended {age(age_ms)} ago and was not run again. Its result follows.]"


def unknown(ref: str, tool: str, cause: str | None = None) -> str:
    return (
        f"The outcome of this call to {_name(tool)} is unknown: {cause or _CUT_OFF}. "
        f"It may or may not have taken effect. {_settle(ref)}"
    )


def held_back(ref: str, tool: str, age_ms: int) -> str:
    return (
        f"Not run: an identical call to {_name(tool)} was cut off {age(age_ms)} ago, and its outcome is "
        f"unknown. Running it again could repeat its effect. {_settle(ref)}"
    )


def _settle(ref: str) -> str:
    return (
        "An identical call is held back until that is settled. Check whether it happened, then say so with "
        f'resolve_call(call="{ref}", happened=true or false) if you have that tool. Otherwise tell the user, '
        f"who can run `counterfoil resolve {ref}`."
    )


def interrupted(tool: str, cause: str | None = None) -> str:
    return (
        f"This call to {_name(tool)} was interrupted and its outcome is unknown: "
        f"{cause or _CUT_OFF}. It is safe to call it again."
    )


def says_unknown(text: str) -> bool:
    """Whether a text is one of the three above."""
    return text.startswith(
        ("The outcome of this call to ", "Not run: an identical call to ", "This call to ")
    )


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
