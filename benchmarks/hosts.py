"""What `counterfoil setup` costs a coding agent.

    python -m benchmarks.hosts

The hosts are the real ones, run as the tests run them. The model answers at once, and its time is left out,
so a step is the host's own work alone. Whatever is compared takes turns, so that the machine's load falls on
each alike. The project is 1,000 files of Python source, 4 KB each.
"""

import itertools
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from counterfoil.hosts.resident import client
from tests.support import hosts
from tests.support.hosts.steps import Read, Shell

FILES, FILE_CHARS = 1_000, 4_000
SHORT, LONG = 100, 10_000


def project():
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    source = "".join(module.read_text("utf-8") for module in modules)
    return {f"src/{n // 50}/{n}.py": source[n * FILE_CHARS : (n + 1) * FILE_CHARS] for n in range(FILES)}


def report(work, ours, peer, theirs):
    print(
        f"{work:<44}{1000 * ours:7.2f} ms   {peer} {1000 * theirs:.2f} ms   {ours / theirs:.2f}x", flush=True
    )


def steps(name, folder, turns=7, reads=30):
    """A step lasts from the model's reply to the host's next request, and the start until its first."""
    files = project()
    paths = iter(files)
    with hosts.start(name, folder / "with") as ours, hosts.start(name, folder / "without") as bare:
        runs = {ours: [], bare: []}
        for host in runs:
            host.write(files)
        ours.set_up()
        for _ in range(turns):
            script = [Read(path) for path in itertools.islice(paths, reads)]
            for host, pauses in runs.items():
                pauses.append(host.run(*script).pauses)
        assert ours.statuses("src/") == ["completed"] * turns * reads
    for work, part in {"A step that reads a file": slice(1, None), "The start": slice(1)}.items():
        with_it, without = ([each for run in runs[host] for each in run[part]] for host in (ours, bare))
        report(f"{work}, in {name}", statistics.median(with_it), "without", statistics.median(without))


def replaying(name, folder, measure):
    """Have a real host's hooks recorded, and run `measure` on them under its home."""
    with hosts.start(name, folder) as host:
        files = project()
        host.write(files)
        host.record_hooks()
        host.set_up()
        host.run(Read(next(iter(files))), Shell("echo NUMBER"))
        host.env["PYTHONPATH"] = str(Path(__file__).parents[1])
        command = [sys.executable, "-m", "benchmarks.hosts", measure.__name__, host.root / "hooks.jsonl"]
        assert host.spawn(command).wait() == 0


def read_payloads(path):
    """A prompt's hook, those of a read and those of a command."""
    payloads = [json.loads(line) for line in Path(path).read_text().splitlines() if line]
    prompt = [each for each in payloads if "prompt" in each]
    calls = [each for each in payloads if "tool_name" in each]
    return {"a prompt": prompt, "a read": calls[:2], "a command": calls[2:]}


def another(payloads, number, **fields):
    """The same hooks, for another call."""
    for payload in payloads:
        id = {"tool_use_id": f"toolu_{number}"} if "tool_use_id" in payload else {}
        text = json.dumps(payload | id | fields).replace("NUMBER", str(number))
        yield text.replace("src/0/0.py", f"src/0/{number % 50}.py").encode()


def statuses(*filters):
    listed = subprocess.check_output(["counterfoil", "calls", "--json", *filters])
    return [call["status"] for call in json.loads(listed)]


def spawned(path, turns=100):
    """Gemini CLI starts a shell for each hook, so Python is started in the same way."""
    settings = json.loads(Path.home().joinpath(".gemini/settings.json").read_text())
    hook = settings["hooks"]["BeforeTool"][-1]["hooks"][0]["command"]
    python = shlex.quote(sys.executable)
    commands = {"hook": hook, "python": f"{python} -c pass", "python -IS": f"{python} -IS -c pass"}
    samples = {name: [] for name in commands}
    reading = read_payloads(path)["a read"]
    for number in range(turns):
        for payload, (name, command) in itertools.product(another(reading, number), commands.items()):
            started = time.perf_counter()
            subprocess.run(["bash", "-c", command], input=payload, stdout=subprocess.PIPE, check=True)
            samples[name].append(time.perf_counter() - started)
    assert statuses() == ["completed"] * (turns + 2)
    ours = statistics.median(samples.pop("hook"))
    for peer, seconds in samples.items():
        report("A hook that is a spawned process", ours, peer, statistics.median(seconds))


def growing(path, turns=30):
    """The resident process is asked directly, since a process's start would hide the difference."""
    home = str(Path.home() / ".counterfoil")
    head = client.head(client.HOOK, "claude-code", "user", str(os.getpid()), str(Path.cwd()))
    kinds, numbers = read_payloads(path), itertools.count()
    del kinds["a read"][0]  # `setup` gives Claude Code no hook before a read

    def seconds(kind, session):
        requests = [head + payload for payload in another(kinds[kind], next(numbers), session_id=session)]
        started = time.perf_counter()
        for request in requests:
            client.ask(home, request, client.HOOK_SECONDS)
        return (time.perf_counter() - started) / len(requests)

    for session, calls in {"long": LONG, "short": SHORT}.items():
        for kind in itertools.islice(itertools.cycle(["a read", "a read", "a command"]), calls):
            seconds(kind, session)
        assert statuses("--session", session) == ["completed"] * calls
    for kind in kinds:
        pairs = [(seconds(kind, "long"), seconds(kind, "short")) for _ in range(turns)]
        long, short = map(statistics.median, zip(*pairs, strict=True))
        report(f"A hook of {kind}, after {LONG:,} calls", long, f"after {SHORT}", short)

    doctor = subprocess.run(["counterfoil", "doctor", "--json"], stdout=subprocess.PIPE)
    status = Path(f"/proc/{json.loads(doctor.stdout)['resident']['pid']}/status").read_text()
    now, peak = (int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024 for field in ("VmRSS", "VmHWM"))
    print(f"{'The resident process, after all that':<44}{now:7.0f} MiB  at its peak {peak:.0f} MiB")


def main():
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name in ("claude-code", "codex"):
            steps(name, folder / name)
        replaying("gemini", folder / "spawned", spawned)
        replaying("claude-code", folder / "growing", growing)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        {"spawned": spawned, "growing": growing}[sys.argv[1]](sys.argv[2])
    else:
        main()
