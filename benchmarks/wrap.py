"""What `wrap` adds to a call and to start-up, against the same SDK server directly and FastMCP's proxy.

    python -m benchmarks.wrap

The official client drives all three. They take turns, so that a change in the machine's load falls on each
alike. Every call is a `write`, synced before and after, and no two results are the same.
"""

import importlib.util
import itertools
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import anyio
from mcp import Client, StdioServerParameters

SERVER = """
import functools, pathlib, sysconfig
from mcp.server.mcpserver import MCPServer

server = MCPServer("bench", log_level="ERROR")

@functools.cache
def source():
    files = sorted(pathlib.Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(file.read_text("utf-8") for file in files)

@server.tool()
async def fetch(number: int, chars: int) -> str:
    text = source()[number : number + chars]
    assert len(text) == chars
    return text

server.run()
"""

PROXY = """
import sys
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

create_proxy(StdioTransport(sys.argv[1], sys.argv[2:])).run(show_banner=False)
"""
QUIET = {"FASTMCP_TELEMETRY_MODE": "off", "FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_LOG_LEVEL": "ERROR"}

numbers = itertools.count()


def commands(folder: Path) -> dict[str, list[str]]:
    server = [sys.executable, "-c", SERVER]
    counterfoil = str(Path(sysconfig.get_path("scripts"), "counterfoil"))
    found = {"direct": server, "wrap": [counterfoil, "wrap", "--store", str(folder / "store"), "--", *server]}
    if importlib.util.find_spec("fastmcp"):
        found["FastMCP proxy"] = [sys.executable, "-c", PROXY, *server]
    else:
        print("FastMCP is not installed, so its proxy is left out.", file=sys.stderr)
    return found


def client_of(command: list[str], pid_file: Path) -> Client:
    arguments = ["-c", 'echo $$ > "$0"; exec "$@"', str(pid_file), *command]
    return Client(StdioServerParameters(command="/bin/sh", args=arguments, env=QUIET))


def resident_mib(pid_file: Path) -> float:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", pid_file.read_text().strip()])) / 1024


async def call_ms(clients: dict[str, Client], chars: int, turns: int, calls: int) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in clients}
    for turn in range(turns + 1):
        for name, client in clients.items():
            for number in itertools.islice(numbers, calls):
                started = time.perf_counter()
                result = await client.call_tool("fetch", {"number": number, "chars": chars})
                if turn:  # the first is a warm-up
                    samples[name].append(1000 * (time.perf_counter() - started))
                assert not result.is_error, result
    return {name: statistics.median(times) for name, times in samples.items()}


async def start_up_ms(ways: dict[str, list[str]], folder: Path, turns: int) -> dict[str, float]:
    """From the spawn until the client has the list of tools."""
    samples: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(turns):
        for name, command in ways.items():
            started = time.perf_counter()
            async with client_of(command, folder / name) as client:
                await client.list_tools()
                samples[name].append(1000 * (time.perf_counter() - started))
    return {name: statistics.median(times) for name, times in samples.items()}


def report(work: str, ms: dict[str, float]) -> None:
    cells = (f"{name} {each:.2f} ms ({each / ms['direct']:.2f}x)" for name, each in ms.items())
    print(f"{work:<12}" + "   ".join(cells), flush=True)


async def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        ways = commands(folder)
        async with AsyncExitStack() as stack:
            clients = {}
            for name, command in ways.items():
                clients[name] = await stack.enter_async_context(client_of(command, folder / name))
                await clients[name].list_tools()
            report("1 KB call", await call_ms(clients, 1_000, turns=20, calls=25))
            report("1 MB call", await call_ms(clients, 1_000_000, turns=40, calls=3))
            memory = (f"{name} {resident_mib(folder / name):.0f} MiB" for name in ways if name != "direct")
            print(f"{'Memory':<12}" + "   ".join(memory))
        report("Start-up", await start_up_ms(ways, folder, turns=7))


if __name__ == "__main__":
    anyio.run(main)
