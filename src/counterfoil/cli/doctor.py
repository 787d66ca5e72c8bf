"""Say whether each coding agent is set up, and how to mend it.

It also tells of calls that went unrecorded in the last two weeks, and why. The status is 1
if no agent is set up, or one that is set up or named is not known to work. It changes nothing.

Examples:
  counterfoil doctor
  counterfoil doctor codex --json
"""

from datetime import UTC, datetime

from counterfoil.cli._hosts import host_name, row
from counterfoil.cli._output import counted, print_json, say
from counterfoil.cli._parser import Parser
from counterfoil.display.words import duration
from counterfoil.hosts.setup.doctor import Health, HostHealth, examine
from counterfoil.limits import MIB

_WIDTH = 11
_STYLES = {"working": "green", "waiting": "yellow", "broken": "red", "not_installed": "dim"}


def configure(parser: Parser) -> None:
    parser.add_argument("hosts", metavar="HOST", nargs="*", type=host_name, help="only these (default: all)")
    parser.runs(doctor, default_store="the one that each was set up with")


def doctor(hosts: list[str], location: str | None, as_json: bool) -> int:
    health = examine(hosts, location)
    if as_json:
        print_json(health)
    else:
        _print(health)
    return 0 if health.ok else 1


def _print(health: Health) -> None:
    say("Agents", style="bold")
    for host in health.hosts:
        row(host.title, _state(host), _WIDTH, style=_STYLES.get(host.state))
        for gap in host.gaps:
            missed = f"Missed {counted(gap.events, 'event')}, the last {_ago(gap.last_at)}: {gap.cause}."
            row("", missed, _WIDTH, style="yellow")
        for problem in host.problems:
            row("", problem, _WIDTH)
    if health.launcher:
        say("\nCounterfoil", style="bold")
        for store in health.stores:
            room, projects = f"{store.undo_bytes / MIB:,.1f} MiB", counted(len(store.watched), "project")
            kept = f"For undo it holds {room}, of {projects}."
            _print_part("Store", store.path, store.problem, kept if store.watched else None)
        _print_part("Launcher", health.launcher.path, health.launcher.problem, health.launcher.remark)
        pid, log = health.resident.pid, health.resident.log
        running = f"running, as process {pid}" if pid else "starts when it is needed"
        _print_part("Resident", running, health.resident.problem, log and f"Its errors are in {log}")
    if health.excluded_here:
        say("\nThis directory is excluded, so nothing is recorded here.")


def _print_part(label: str, text: str, problem: str | None, remark: str | None = None) -> None:
    row(label, text, _WIDTH, style="red" if problem else None)
    for line in filter(None, (problem, remark)):
        row("", line, _WIDTH)


def _state(host: HostHealth) -> str:
    if not host.store:
        return host.state.replace("_", " ")
    fired = f"its hooks last fired {_ago(host.fired_at)}" if host.fired_at else "no hook has fired yet"
    set_up = f"set up for {host.project}" if host.project else "set up"
    return f"{host.state}: {set_up}, {'and' if host.fired_at else 'but'} {fired}"


def _ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    return "just now" if seconds < 120 else f"{duration(seconds)} ago"
