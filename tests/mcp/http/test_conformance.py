"""The official conformance suite: what a server passes alone, it passes through the gateway."""

import json
import re
import subprocess
from fnmatch import fnmatch
from pathlib import Path

from tests.support import programs
from tests.support.cli import COUNTERFOIL, cli
from tests.support.http import http_server

SUITE = Path(__file__).parents[2] / "node_modules/@modelcontextprotocol/conformance/dist/index.js"
OPEN = ["--http", "0", "--no-auth", "--set-limit", "http_sessions=4"]

# Neither the SDK's server nor `serve` has the tasks extension, or keeps events to resume a stream from.
FAILED_BY_THE_SERVER_ALONE = ("tasks-*", "server-sse-polling")
NOT_FOR_SERVE = (
    *FAILED_BY_THE_SERVER_ALONE,
    # It offers only tools. The checks of `caching` on tools/list pass.
    *("prompts-*", "resources-*", "sep-2164-resource-not-found", "completion-complete"),
    *("logging-set-level", "caching"),
    # Each needs a test tool of the suite's own. So do just two checks of `server-stateless`.
    *("tools-call-image", "tools-call-audio", "tools-call-embedded-resource", "tools-call-mixed-content"),
    *("tools-call-with-*", "json-schema-2020-12", "http-custom-header-server-validation", "server-stateless"),
    # Its tools never ask the client for anything.
    *("tools-call-sampling", "tools-call-elicitation", "elicitation-*", "input-required-result-*"),
)


def verdicts(url, folder):
    """For each scenario, its checks that failed or warned, and how many passed."""
    command = [programs.find("node"), SUITE, "server", "--url", url, "--suite", "all", "-o", folder]
    subprocess.run(command, capture_output=True, check=False)
    found = {}
    for file in folder.glob("*/checks.json"):
        checks = json.loads(file.read_text())
        scenario = re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", file.parent.name)[1]
        faults = {c["id"]: c.get("errorMessage") for c in checks if c["status"] in ("FAILURE", "WARNING")}
        found[scenario] = faults, sum(check["status"] == "SUCCESS" for check in checks)
    return found


def passed(found):
    return {scenario for scenario, (faults, successes) in found.items() if successes and not faults}


def assert_all_pass_but(patterns, found):
    failed = {name: found[name][0] for name in found.keys() - passed(found)}
    assert {name: why for name, why in failed.items() if not any(fnmatch(name, p) for p in patterns)} == {}
    assert [pattern for pattern in patterns if not any(fnmatch(name, pattern) for name in failed)] == []


def test_what_a_server_passes_alone_it_passes_through_wrap(reference, tmp_path, location):
    alone = verdicts(reference.url, tmp_path / "alone")
    assert (len(passed(alone)), len(alone)) == (54, 65)
    assert_all_pass_but(FAILED_BY_THE_SERVER_ALONE, alone)
    for way, server in ("url", ["--url", reference.url]), ("stdio", ["--", *reference.command]):
        command = [*COUNTERFOIL, "wrap", "--store", location, *OPEN, *server]
        with http_server(command, tmp_path / f"{way}.log") as served:
            through = verdicts(served.url, tmp_path / way)
        assert through.keys() == alone.keys()
        assert passed(alone) <= passed(through), {
            name: through[name] for name in passed(alone) - passed(through)
        }
        assert [check for name in alone for check in through[name][0] if check not in alone[name][0]] == []
        assert "Traceback" not in served.log.read_text()
    cli("check", store=location)


def test_serve_passes_the_scenarios_that_apply_to_it(tmp_path, location):
    (tmp_path / "root").mkdir()
    command = [*COUNTERFOIL, "serve", "--store", location, "--root", tmp_path / "root", *OPEN]
    with http_server(command, tmp_path / "log") as served:
        found = verdicts(served.url, tmp_path / "serve")
    assert (served.process.returncode, "Traceback" in served.log.read_text()) == (0, False)
    assert_all_pass_but(NOT_FOR_SERVE, found)
    assert all("capability" in check for check in found["server-stateless"][0])
    assert all("prompts" in check or "resources" in check for check in found["caching"][0])
