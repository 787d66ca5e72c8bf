"""A host starts a gateway for each server, so a gateway loads only what it uses."""

UNUSED = (
    *("asyncio", "concurrent.futures", "mcp", "opentelemetry", "socket", "tomllib"),
    *("counterfoil.artifacts.recall.tool", "counterfoil.context.view", "counterfoil.upkeep.check"),
    *("counterfoil.workspace.receipts", "counterfoil.workspace.watch"),
)


def test_a_common_call_loads_nothing_that_it_does_not_use(gateway):
    running = gateway(env={"PYTHONPROFILEIMPORTTIME": "1"})
    running.run("send")

    imported = {line.rpartition("|")[2].strip() for line in running.client.log.read_text().splitlines()}
    assert "counterfoil.mcp.wrap.gateway" in imported
    assert imported.isdisjoint(UNUSED), imported.intersection(UNUSED)
