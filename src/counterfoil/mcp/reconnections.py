"""What an HTTP client is told when its session began with its connection, and so lacks its earlier reads."""

import time
from collections.abc import Callable

from counterfoil.mcp.outcome import OUTCOME, Json, text_block
from counterfoil.mcp.recent import Recent
from counterfoil.values import digest

_SENT_BEFORE = (
    "This same edit was already accepted from another connection, and nothing was written now. If that was "
    "you, do not send it again. Read {files} with read_file to see whether anything is left to do."
)
_READS_END = "A read counts only on its own connection, unless the server is started with --session."


class Reconnections:
    """Else a retry on a new connection is told to read and redo its edit, and so inserts its text twice."""

    def __init__(self, window_seconds: float) -> None:
        self._window_seconds = window_seconds
        self._accepted: Recent[bytes, float] = Recent()

    def answer(self, tool: str, arguments: Json, run: Callable[[], Json]) -> Json:
        """The other tools do no harm when they are repeated, so only `edit_files` is remembered."""
        if tool != "edit_files":
            return _explained(run(), was_accepted=False)
        edit, now = digest(arguments.get("edits")), time.monotonic()
        earlier = self._accepted.get(edit)
        was_accepted = earlier is not None and now - earlier < self._window_seconds
        if not was_accepted:
            self._accepted.put(edit, now)  # first, since a retry may come while the edit's check runs
        result = run()
        if not result.get("isError"):
            self._accepted.put(edit, time.monotonic())
        elif not was_accepted:
            self._accepted.pop(edit)
        return _explained(result, was_accepted=was_accepted)


def _explained(result: Json, *, was_accepted: bool) -> Json:
    outcome = result["_meta"][OUTCOME]
    if outcome["status"] != "needs_read":
        return result
    if was_accepted:
        text = _SENT_BEFORE.format(files=", ".join(outcome["required_reads"]))
        outcome["data"]["prior_applied"] = True
    else:
        text = f"{result['content'][0]['text']} {_READS_END}"
    return result | {"content": [text_block(text)]}
