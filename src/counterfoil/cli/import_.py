"""Make a session from a coding agent's log, or from OpenAI or Anthropic messages.

The kind of file is detected. What is sound is imported, and the rest is reported. A call that has no result
in the file is recorded as unknown.

Examples:
  counterfoil import ~/.claude/projects/-work-app/3f2a.jsonl --session fix-login
  counterfoil import messages.json
  counterfoil export fix-login --store ./old | counterfoil import - --session fix-login
"""

from counterfoil import Limits
from counterfoil.cli import _limits
from counterfoil.cli._files import add_format, naming_the_flag, source
from counterfoil.cli._output import counted, note, one_line, print_json, progress, say
from counterfoil.cli._parser import Parser
from counterfoil.cli._stores import open_or_create
from counterfoil.transcripts.read import READABLE

_LINES_SHOWN = 5


def configure(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", help=f"{READABLE}; - for standard input")
    parser.add_argument("--session", metavar="NAME", help="the new session (default: the file's name)")
    add_format(parser)
    _limits.add_flag(parser, "session_bytes or json_depth")
    parser.takes_tenant()
    parser.runs(import_)


def import_(
    file: str,
    session: str | None,
    format: str | None,
    limits: Limits,
    tenant: str,
    location: str | None,
    as_json: bool,
) -> None:
    with (
        open_or_create(location, tenant, limits) as store,
        naming_the_flag(),
        progress("Importing") as advance,
    ):
        report = store.import_(source(file), name=session, format=format, progress=advance)
    if as_json:
        print_json(report)
        return
    say(f"Imported {counted(report.messages, 'message')} as {one_line(report.session)} ({report.format}).")
    if report.unknown_calls:
        note(f"Recorded as unknown: {counted(report.unknown_calls, 'call')} with no result in the file.")
    if report.omissions:
        note("Left out or mended:")
    for omission in report.omissions:
        lines = ", ".join(map(str, omission.lines[:_LINES_SHOWN]))
        more = ", ..." if len(omission.lines) > _LINES_SHOWN else ""
        note(f"{omission.count:>7,}  {omission.reason} (line{'s' * (len(omission.lines) > 1)} {lines}{more})")
