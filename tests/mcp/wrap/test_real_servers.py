"""The official client, through the gateway, to real servers."""

import json
import os
import signal

import anyio
import pytest
from mcp import MCPError
from mcp.types import ElicitResult

from tests.support.cli import cli
from tests.support.mcp import MAIL_SERVER, eventually, npm_server, outcome, sdk_client, text_of, wire, wrapped

pytestmark = pytest.mark.anyio

ANN = {"to": "ann"}


def kill(pid_file):
    os.kill(int(pid_file.read_text()), signal.SIGKILL)


async def test_a_5_mb_file_costs_a_stub_and_outlasts_a_kill(location, tmp_path):
    file = tmp_path / "files" / "build.log"
    file.parent.mkdir()
    file.write_bytes(
        "".join(f'{n:06} step "é{n * 7919 % 10007}" {"." * 30}\r\n' for n in range(100_000)).encode()
    )
    assert file.stat().st_size > 5_000_000
    command = wrapped(location, [*npm_server("filesystem"), file.parent])

    async with sdk_client(command, pid_file=tmp_path / "pid") as client:
        stub = await client.call_tool("read_text_file", {"path": str(file)})
        kill(tmp_path / "pid")
    assert not stub.is_error
    assert len(text_of(stub)) <= 4_000
    assert len(json.dumps(wire(stub))) < 12_000
    handle = outcome(stub)["data"]["handle"]
    assert handle in text_of(stub)
    assert handle in json.dumps(stub.structured_content)

    async with sdk_client(command) as client:
        found = await client.call_tool("recall", {"handle": handle, "search": "073456 step"})
    assert f'073456 step "é{73456 * 7919 % 10007}"' in text_of(found)
    assert cli("cat", handle, store=location).stdout == file.read_bytes()
    cli("check", store=location)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_an_effect_is_never_repeated_blindly(location, tmp_path, mode):
    outbox, key = tmp_path / "outbox", {"counterfoil/key": "welcome"}
    command = wrapped(location, [*MAIL_SERVER, outbox])

    def sent():
        return outbox.read_text().split()

    async with sdk_client(command, pid_file=tmp_path / "pid", mode=mode) as client:
        assert (client.protocol_version == "2026-07-28") == (mode == "auto")
        first = await client.call_tool("send", ANN, meta=key)
        retry = await client.call_tool("send", ANN, meta=key)
        assert outcome(retry)["data"]["replayed"]
        assert (retry.content[1:], retry.structured_content) == (first.content, first.structured_content)
        refused = await client.call_tool("send", {"to": "bob"}, meta=key)
        assert (refused.is_error, outcome(refused)["code"]) == (True, "identity_mismatch")
        assert sent() == ["ann"]
        await client.call_tool("send", ANN)
        assert sent() == ["ann", "ann"]

        async def kill_after_the_effect():
            await anyio.to_thread.run_sync(eventually, lambda: "cy" in sent())
            kill(tmp_path / "pid")

        (tmp_path / "stall").touch()
        async with anyio.create_task_group() as group:
            group.start_soon(kill_after_the_effect)
            with pytest.raises(MCPError):
                await client.call_tool("send", {"to": "cy"})
        (tmp_path / "stall").unlink()

    async with sdk_client(command, mode=mode) as client:
        for _ in range(3):
            held = await client.call_tool("send", {"to": "cy"})
            assert (held.is_error, outcome(held)["status"]) == (True, "unknown")
        assert sent() == ["ann", "ann", "cy"]
        call = outcome(held)["data"]["call"]
        assert call in text_of(held)
        assert not (await client.call_tool("resolve_call", {"call": call, "happened": False})).is_error
        assert not (await client.call_tool("send", {"to": "cy"})).is_error
        assert sent() == ["ann", "ann", "cy", "cy"]
    cli("check", store=location)


async def test_a_validating_client_accepts_a_stub_and_a_question_continues_one_call(
    location, store, tmp_path
):
    async def sign(context, params):
        return ElicitResult(action="accept", content={"name": "Di"})

    command = wrapped(location, [*MAIL_SERVER, tmp_path / "outbox"])
    async with sdk_client(command, elicitation_callback=sign) as client:
        await client.list_tools()
        stub = await client.call_tool("contacts", {"count": 5_000})
        assert len(json.dumps(wire(stub))) < 12_000
        query = {"handle": outcome(stub)["data"]["handle"], "query": "contacts[4321].address"}
        assert "person4321@example.com" in text_of(await client.call_tool("recall", query))
        await client.call_tool("send_signed", ANN)
    assert (tmp_path / "outbox").read_text() == "ann from Di\n"
    assert [(call.tool, call.status) for call in store.calls()] == [
        ("contacts", "completed"),
        ("recall", "completed"),
        ("send_signed", "completed"),
    ]


async def test_a_resumed_model_is_told_once_which_files_others_have_changed(location, tmp_path):
    files = {name: tmp_path / "files" / name for name in ("edited", "deleted", "own", "same")}
    (tmp_path / "files").mkdir()
    for file in files.values():
        file.write_text("first")
    flags = (
        "--session",
        "s",
        "--reads",
        "read_*=path",
        "--reads",
        "read_*=paths",
        "--writes",
        "write_file=path",
    )
    command = wrapped(location, [*npm_server("filesystem"), tmp_path / "files"], *flags)
    async with sdk_client(command) as client:
        await client.call_tool("read_text_file", {"path": str(files["edited"])})
        await client.call_tool("read_multiple_files", {"paths": list(map(str, files.values()))[1:]})
        await client.call_tool("write_file", {"path": str(files["own"]), "content": "second"})
    files["edited"].write_text("other")
    files["deleted"].unlink()

    async with sdk_client(command) as client:
        first, second = [await client.call_tool("list_allowed_directories") for _ in range(2)]
    for seen in text_of(first), json.dumps(first.structured_content):
        assert [name for name, file in files.items() if str(file) in seen] == ["edited", "deleted"]
    assert (first.content[:-1], outcome(second)) == (second.content, None)
