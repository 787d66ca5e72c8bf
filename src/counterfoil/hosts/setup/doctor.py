"""Finding out whether each host's calls are being recorded, and if not, why. It changes nothing."""

from collections.abc import Iterator, Sequence
from contextlib import chdir
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from counterfoil import CounterfoilError
from counterfoil.hosts.resident import client
from counterfoil.hosts.resident.home import Home
from counterfoil.hosts.resident.setups import Setup, Setups
from counterfoil.hosts.setup import launcher, settings, stores
from counterfoil.hosts.setup.stores import StoreHealth, located, shown
from counterfoil.hosts.setup.wiring import WIRINGS, Wiring

_GAPS_ARE_TOLD_FOR = timedelta(days=14)
_CAUSES = {
    "program_gone": "Counterfoil had been moved or uninstalled",
    "not_started": "the resident process could not be started",
    "killed": "the resident process was killed",
    "server_ended": "its server was ended during a run, so the hooks of calls did not arrive",
    "no_answer": "the resident process did not answer in time",
    "read_only": "the store was read-only",
    "disk_full": "the store's disk was full",
    "busy": "the store was locked",
    "failed": "Counterfoil failed",
}


@dataclass(frozen=True)
class GapReport:
    code: str
    cause: str
    events: int
    last_at: datetime


@dataclass
class HostHealth:
    """Its `state` is working, waiting (for a first hook), broken, not_set_up or not_installed."""

    host: str
    title: str
    state: str
    project: str | None = None
    store: str | None = None
    fired_at: datetime | None = None
    problems: list[str] = field(default_factory=list)  # each says how to mend it
    gaps: list[GapReport] = field(default_factory=list)


@dataclass
class LauncherHealth:
    path: str
    problem: str | None = None
    remark: str | None = None


@dataclass
class ResidentHealth:
    pid: int | None
    log: str | None  # if it has anything to say
    problem: str | None = None


@dataclass
class Health:
    ok: bool
    hosts: list[HostHealth]
    launcher: LauncherHealth | None
    stores: list[StoreHealth]
    resident: ResidentHealth
    excluded_here: bool


def examine(names: Sequence[str], store: str | None) -> Health:
    """As things are in this directory. A host that is not set up is a fault if it is named, or all are."""
    home, here = Home(), Path.cwd()
    setups = Setups.load(home)
    found = {name: setups.covering(name, here) for name in dict.fromkeys(names or WIRINGS)}
    hosts = [_host(home, setup, store) if setup else _absent(name, setups) for name, setup in found.items()]
    used, program = [], None
    if present := [setup for setup in found.values() if setup]:
        program = _launcher(home, _again(present[0]))
        for location, setup in {setup.store: setup for setup in present}.items():
            used.append(stores.examine(location, setups.store_limits(), _again(setup)))
    resident = ResidentHealth(home.resident_pid(), str(home.log) if _has_content(home.log) else None)
    if resident.pid:
        resident.problem = _resident_problem(home, resident.pid)
    judged = [host for host in hosts if names or host.state not in ("not_set_up", "not_installed")]
    faults = [resident.problem, program and program.problem, *(store.problem for store in used)]
    ok = bool(judged) and all(host.state == "working" for host in judged) and not any(faults)
    return Health(ok, hosts, program, used, resident, setups.excludes(here))


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _again(setup: Setup) -> str:
    """The command that mends this setup, and sets up nothing else."""
    if not setup.project:
        return f"`counterfoil setup {setup.host}`"
    where = "" if setup.project == str(Path.cwd()) else f" in {setup.project}"
    return f"`counterfoil setup {setup.host} --project`{where}"


def _absent(name: str, setups: Setups) -> HostHealth:
    wiring = WIRINGS[name]()
    projects = [str(each.project) for each in setups.setups if each.host == name]
    if not (projects or wiring.is_installed()):
        return HostHealth(name, wiring.host.title, "not_installed")
    elsewhere = f"It is set up only for {', '.join(projects)}. For everywhere, run" if projects else "Run"
    return HostHealth(
        name, wiring.host.title, "not_set_up", problems=[f"{elsewhere} `counterfoil setup {name}`."]
    )


def _host(home: Home, setup: Setup, store: str | None) -> HostHealth:
    wiring = WIRINGS[setup.host](Path(setup.project) if setup.project else None)
    health = HostHealth(setup.host, wiring.host.title, "", setup.project, shown(setup.store))
    health.fired_at = home.last_seen(f"{setup.name}.fired")
    health.gaps = [
        GapReport(
            gap.code,
            _CAUSES.get(gap.code, f"there was the error `{gap.code}`, which the log explains"),
            gap.count,
            gap.last_at,
        )
        for gap in home.gaps(setup.host)
        if datetime.now(UTC) - gap.last_at < _GAPS_ARE_TOLD_FOR
    ]
    faults = [*_file_problems(wiring, _again(setup)), *wiring.unread_files()]
    health.problems = [*faults, *wiring.obstacles()]
    if store and located(store) != setup.store:
        health.problems.append(f"It records into {health.store}. To change that, give `setup` your --store.")
    if health.problems:
        health.state = "broken" if health.fired_at or faults else "waiting"
    else:
        health.state, health.problems = _by_its_hooks(home, wiring, setup, health)
    return health


def _by_its_hooks(home: Home, wiring: Wiring, setup: Setup, health: HostHealth) -> tuple[str, list[str]]:
    mended_at = filter(None, (home.last_seen(f"{setup.name}.{what}") for what in ("recorded", "set_up")))
    if health.gaps and all(health.gaps[0].last_at >= moment for moment in mended_at):
        return "broken", [
            f"Its last hook was not recorded. Mend the cause, and run `{wiring.program}` again."
        ]
    if not health.fired_at:
        advice = f"Start `{wiring.program}` afresh and give it a task."
        return "waiting", [advice, *wiring.trust_steps()]
    if not home.last_seen(f"{setup.name}.served"):
        return "broken", [
            f"It has not started the server `counterfoil`. See that `{wiring.program} mcp list` has it."
        ]
    return "working", []


def _file_problems(wiring: Wiring, again: str) -> Iterator[str]:
    for file in wiring.files():
        try:
            if settings.plan(file, {}).action != "unchanged":
                yield f"{file.path} lacks Counterfoil's entries, or has older ones. Run {again}."
        except CounterfoilError as error:
            yield f"{error.message.replace(' was left alone', '')} Mend it, and run {again}."


def _launcher(home: Home, again: str) -> LauncherHealth:
    part, named = LauncherHealth(str(home.launcher)), launcher.named_by(home)
    if not named or not launcher.is_whole(home):
        part.problem = f"It is missing or damaged, so nothing is recorded. Run {again}."
    elif gone := next((path for path in named if not path.exists()), None):
        part.problem = f"Counterfoil has been moved or uninstalled: {gone} is gone. Run {again}."
    elif not named[-1].samefile(client.__file__):
        part.remark = f"It starts another copy, with {named[0]}. For this one, run {again}."
    return part


def _resident_problem(home: Home, pid: int) -> str | None:
    try:
        with chdir(home.path):  # and back
            client.ask(
                str(home.path), client.head(client.PING, "any", "any", "1", "/"), client.HOOK_SECONDS / 2
            )
    except client.Unanswered:
        return f"It does not answer. End it with `kill -9 {pid}`, and the next hook starts another."
    return None
