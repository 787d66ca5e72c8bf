"""When the store fails, an agent is told the cause and never where the store is."""

import resource
import shutil

import pytest

import counterfoil
from tests.support.cli import COUNTERFOIL
from tests.support.echo import ECHO_SERVER
from tests.support.files import change, edit, fill
from tests.support.http import call_tool, http_client, http_server, initialize
from tests.support.mcp import outcome, text_of, wrapped

LARGE = "a line\n" * 10_000


@pytest.mark.parametrize("command", ["wrap", "serve"])
def test_a_caller_with_no_token_is_not_told(tmp_path, command):
    store, flags = tmp_path / "private-place", ("--http", "0", "--no-auth")
    serving = [*COUNTERFOIL, "serve", "--store", store, "--root", fill(tmp_path / "root", {}), *flags]
    line = wrapped(store, ECHO_SERVER, *flags) if command == "wrap" else serving
    with http_server(line, tmp_path / "log") as served, http_client() as client:
        initialize(client, served.url)
        call_tool(client, served.url, "recall", {"search": "this opens the session"})
        unlimited = resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (4096, unlimited[1]))
        refused = call_tool(client, served.url, "write_file", {"path": "a", "content": "b"})
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, unlimited)
    assert (outcome(refused)["status"], outcome(refused)["retryable"]) == ("failed", True)
    assert "private-place" not in text_of(refused)
    assert "private-place" in served.log.read_text()


@pytest.fixture
def store(tmp_path):
    with counterfoil.open(tmp_path / "store", artifacts=tmp_path / "private-place") as opened:
        yield opened


def test_a_result_that_could_not_be_stored_does_not_tell(tmp_path, caplog):
    with counterfoil.open(tmp_path / "private-place") as store:
        unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
        with store.session("s").begin("fetch", {}) as attempt:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1, unlimited[1]))
            try:
                result = attempt.complete(LARGE)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
    assert result.code == "not_stored"
    assert "private-place" not in result.text
    assert "private-place" in caplog.text


def test_a_recall_of_what_is_damaged_does_not_tell(session, tmp_path):
    handle = session.call("fetch", lambda: LARGE).handle
    for stored in (tmp_path / "private-place").glob("*/*"):
        stored.write_bytes(bytes(stored.stat().st_size))
    result = session.call("recall", session.recall, {"handle": handle})
    assert "damaged" in result.text
    assert "private-place" not in result.text
    assert "private-place" in str(result.error)


def test_an_edit_that_could_not_be_stored_does_not_tell_nor_does_its_record(session, tmp_path):
    workspace = session.workspace({"/repo": fill(tmp_path / "root", {"a": LARGE + "end"})})
    workspace.read("a")
    shutil.rmtree(tmp_path / "private-place")
    (tmp_path / "private-place").touch()
    reply = edit(workspace, change("a", "end", "close"))
    assert (reply.status, reply.text[-20:]) == ("failed", "Nothing was written.")
    assert "private-place" not in reply.text
    assert "no match" in session.recall(search="private-place")
