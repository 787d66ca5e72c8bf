"""What the scripted model does, in words that every host understands.

A script is a list of steps. Each is one of these, a list of calls to make at once, or a function that is
given the `Request` and returns either. When the script runs out, the model says "Done.".
"""

from dataclasses import dataclass, field


@dataclass
class Shell:
    command: str


@dataclass
class Read:
    """Codex has no tool for this, and runs `cat`."""

    path: str


@dataclass
class Edit:
    """Replace a whole line. Most hosts want the file read first."""

    path: str
    old: str
    new: str


@dataclass
class Mcp:
    server: str
    tool: str
    arguments: dict = field(default_factory=dict)


@dataclass
class Agent:
    """Start a sub-agent with a script of its own, and wait for it."""

    steps: list


@dataclass
class Tool:
    """A call in the host's own terms. For Codex, `Tool("exec", javascript)` is a script."""

    name: str
    arguments: dict | str


@dataclass
class Say:
    """End the turn."""

    text: str


@dataclass
class Compact:
    """Make the host compact, by reporting a full context with the call before this step.

    Gemini CLI drops only what came before the latest prompt, so this needs a resumed run there.
    """

    summary: str = "The work so far went well."


def meanwhile(action, step):
    """The step, once `action()` has run while the host waits for the model."""

    def then(_):
        action()
        return step

    return then


def recall(**arguments):
    return Mcp("counterfoil", "recall", arguments)


def mail(to):
    return Mcp("mail", "send", {"to": to})
