"""A server on the official SDK whose effects are lines appended to the file that its argument names."""

import sys
from pathlib import Path
from typing import Annotated

import anyio
from mcp.server.mcpserver import Elicit, MCPServer, Resolve
from mcp.types import ToolAnnotations
from pydantic import BaseModel

server = MCPServer("mail", log_level="WARNING")
outbox = Path(sys.argv[1])


def append(line: str) -> str:
    with outbox.open("a") as file:
        file.write(line + "\n")
    return f"Sent message {len(outbox.read_text().splitlines())}."


@server.tool()
async def send(to: str) -> str:
    """Does not reply while a file named `stall` lies beside the outbox."""
    receipt = append(to)
    while outbox.with_name("stall").exists():
        await anyio.sleep(0.05)
    return receipt


class Signature(BaseModel):
    name: str


def ask_for_signature() -> Elicit[Signature]:
    return Elicit("Who signs?", Signature)


@server.tool()
def send_signed(to: str, signature: Annotated[Signature, Resolve(ask_for_signature)]) -> str:
    return append(f"{to} from {signature.name}")


class Contact(BaseModel):
    number: int
    address: str


class Contacts(BaseModel):
    contacts: list[Contact]


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def contacts(count: int) -> Contacts:
    return Contacts(contacts=[Contact(number=n, address=f"person{n}@example.com") for n in range(count)])


server.run()
