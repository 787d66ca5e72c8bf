"""The resident process: it answers hooks, and the tools of the server that `setup` registers."""

import json
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from counterfoil import CounterfoilError
from counterfoil.hosts.base import SERVER, Host, text_at
from counterfoil.hosts.known import HOSTS
from counterfoil.hosts.resident import client, tool_hooks
from counterfoil.hosts.resident.home import Home
from counterfoil.hosts.resident.process import Request, Resident, log
from counterfoil.hosts.resident.recorder import Recorder
from counterfoil.hosts.resident.setups import Setup
from counterfoil.mcp import builtin_tools
from counterfoil.mcp.hooks import project_recall
from counterfoil.mcp.protocol.results import Json, meta_of, refusal


def answer(home: Home, recorder: Recorder, request: Request) -> bytes:
    try:
        reply = recorder.hook(request) if request.kind == client.HOOK else _mcp(home, recorder, request)
        return json.dumps(reply).encode()
    except Exception as error:
        recorder.note_gap(request.host, error)
        return b"{}"


def _mcp(home: Home, recorder: Recorder, request: Request) -> Json:
    host, message = HOSTS[request.host], json.loads(request.body)
    if message["method"] == "tools/list":
        if not (setup := recorder.setup_for(request)):
            return {"tools": []}
        home.note_seen(f"{setup.name}.served")
        return {"tools": [_listed(host, setup, tool) for tool in builtin_tools.definitions()]}
    params = message["params"]
    tool, arguments, meta = params.get("name"), params.get("arguments") or {}, meta_of(params)
    if tool == tool_hooks.TOOL:
        # Only a model's call has an id. A host that gives none could not be told from its model.
        if not host.meta_call_id or host.meta_call_id in meta:
            log.warning("%s: a call of the hooks' tool that no hook made was ignored.", host.name)
            return {}
        scoped = replace(request, scope=arguments[tool_hooks.SCOPE])
        return recorder.hook(scoped, tool_hooks.payload(host, arguments, meta))
    try:
        return _call(recorder, request, tool, arguments, meta)
    except CounterfoilError as error:
        return refusal(error)


def _listed(host: Host, setup: Setup, tool: Json) -> Json:
    if tool["name"] != builtin_tools.RECALL:
        return tool
    tool = project_recall.definition(tool) if setup.recall == "project" else tool
    return tool | {"_meta": dict(host.always_load_meta)} if host.always_load_meta else tool


def _call(recorder: Recorder, request: Request, tool: str, arguments: Json, meta: Json) -> Json:
    """The hook before this very call has recorded it, and that says whose it is."""
    host = HOSTS[request.host]
    if tool not in builtin_tools.NAMES:
        raise CounterfoilError("unknown_tool", f"There is no tool {tool!r}.")
    if not (setup := recorder.setup_for(request)):
        raise CounterfoilError("not_found", "Counterfoil records nothing in this directory.")
    arguments = {name: value for name, value in arguments.items() if name not in host.added_arguments}
    with recorder.opened(setup) as opened:
        session = opened.hooks.session_for(host, meta, tool, arguments, request.pid)
        if session is None:
            raise CounterfoilError(
                "not_found",
                "This conversation is not being recorded. The user can run `counterfoil doctor` to see why.",
            )
        listed_as = host.mcp_tool_name(SERVER, tool)
        is_for_code = host.is_from_script(text_at(meta, host.meta_call_id or ""))
        shows_whole = (lambda _: True) if is_for_code else host.shows_whole
        if tool == builtin_tools.RECALL and setup.recall == "project":
            return project_recall.answer(
                opened.store, opened.hooks, session, arguments, listed_as, shows_whole
            )
        return builtin_tools.answer(opened.store, session, tool, arguments, listed_as, shows_whole)


def main(path: str) -> None:
    home = Home(Path(path))
    recorder = Recorder(home)
    Resident(home).serve(partial(answer, home, recorder), recorder.close)


if __name__ == "__main__":
    main(*sys.argv[1:])
