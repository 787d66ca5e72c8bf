"""An MCP server whose effects are lines in the file that its argument names.

It does without the SDK, whose import would cost more than the rest of a host's run.
"""

import json
import sys
import threading
import time
from pathlib import Path

outbox = Path(sys.argv[1])
writing = threading.Lock()

TOOLS = [
    {
        "name": "send",
        "description": "Send a mail.",
        "inputSchema": {"type": "object", "properties": {"to": {"type": "string"}}, "required": ["to"]},
    },
    {
        "name": "contacts",
        "description": "List contacts.",
        "inputSchema": {"type": "object", "properties": {"count": {"type": "integer"}}},
        "annotations": {"readOnlyHint": True},
    },
]


def send(to, **_):
    """Does not reply while a file named `stall` lies beside the outbox."""
    if "@" not in to:
        raise ValueError(f"{to} is not an address.")
    with outbox.open("a") as file:
        file.write(to + "\n")
    while outbox.with_name("stall").exists():
        time.sleep(0.05)
    return f"Sent to {to}."


def contacts(count=3, **_):
    return "\n".join(f"{number} person{number}@example.com" for number in range(count))


def call(name, arguments):
    try:
        return {
            "content": [{"type": "text", "text": {"send": send, "contacts": contacts}[name](**arguments)}]
        }
    except ValueError as error:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}


def answer(request):
    match request["method"]:
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "mail", "version": "1"}}
            reply = {"result": {"protocolVersion": request["params"]["protocolVersion"], **about}}
        case "ping":
            reply = {"result": {}}
        case "tools/list":
            reply = {"result": {"tools": TOOLS}}
        case "tools/call":
            reply = {"result": call(request["params"]["name"], request["params"].get("arguments", {}))}
        case _:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
    with writing:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)


for message in map(json.loads, sys.stdin):
    if "id" in message and "method" in message:
        threading.Thread(target=answer, args=[message], daemon=True).start()
