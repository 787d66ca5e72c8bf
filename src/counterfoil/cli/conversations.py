"""Keep an application's chat records, filed under document keys.

A KEY is lower-case letters, a colon and a name, such as doc:report-7. A record is JSON text, and comes back
byte for byte. Only owners can reach records, and each operation is in the audit log.

Examples:
  counterfoil conversations write doc:report-7 chat-1 chat.json
  counterfoil conversations list doc:report-7
  counterfoil conversations read doc:report-7 chat-1
  counterfoil conversations purge doc:report-7
"""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import counterfoil
from counterfoil.cli._output import counted, note, print_json, print_table, say
from counterfoil.cli._parser import Parser, whole_number
from counterfoil.cli._stores import open_or_create


def configure(parser: Parser) -> None:
    def command(name: str, function: Any, *positionals: str) -> Parser:
        new = parser.subcommand(name, function)
        for positional in positionals:
            about = {"key": "the document's key, such as doc:report-7", "id": "the record's id"}[positional]
            new.add_argument(positional, metavar=positional.upper(), help=about)
        new.takes_tenant()
        return new

    writing = command("write", write, "key", "id")
    writing.add_argument(
        "file", metavar="FILE", nargs="?", default="-", help="the JSON text (default: standard input)"
    )
    condition = writing.add_mutually_exclusive_group()
    condition.add_argument("--if-version", metavar="VERSION", help="only if it still has this version")
    condition.add_argument("--if-absent", action="store_true", help="only if it does not exist")
    command("read", read, "key", "id")
    command("list", list_records, "key")
    command("keys", keys)
    command("delete", delete, "key", "id")
    command("purge", purge, "key").add_argument(
        "--only", nargs="*", action="extend", metavar="ID", help="only these; none removes nothing"
    )
    settings = command("configure", change_settings)
    switch = settings.add_mutually_exclusive_group()
    switch.add_argument("--on", dest="enabled", action="store_const", const=True, help="answer again")
    switch.add_argument("--off", dest="enabled", action="store_const", const=False, help="answer `disabled`")
    settings.add_argument("--cap", type=whole_number, metavar="N", help="records kept under a key; 0 for all")


def write(
    key: str,
    id: str,
    file: str,
    if_version: str | None,
    if_absent: bool,
    tenant: str,
    location: str | None,
    as_json: bool,
) -> None:
    """Create or replace a record.

    Examples:
      echo '{"messages": []}' | counterfoil conversations write doc:report-7 chat-1 --if-absent
    """
    if file == "-" and sys.stdin.isatty():
        note("Type the record, then Ctrl-D.")
    data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    with open_or_create(location, tenant) as store:
        written = store.conversations.write(key, id, data, if_version=if_version, if_absent=if_absent)
    if as_json:
        print_json({**_described(written), "trimmed": written.trimmed})
        return
    say(f"Wrote {counted(written.size, 'byte')} as version {written.version}.")
    if written.trimmed:
        say(f"The cap removed {', '.join(written.trimmed)}.")


def read(key: str, id: str, tenant: str, location: str | None, as_json: bool) -> None:
    """Print a record exactly as it was written. --json adds its version.

    Examples:
      counterfoil conversations read doc:report-7 chat-1 > chat.json
    """
    with open_or_create(location, tenant) as store:
        record = store.conversations.get(key, id)
    text = record.text or ""
    if as_json:
        print_json({**_described(record), "text": text})
    elif sys.stdout.isatty():
        say(text.removesuffix("\n"))
    else:
        sys.stdout.buffer.write(text.encode("utf-8", "backslashreplace"))


def list_records(key: str, tenant: str, location: str | None, as_json: bool) -> None:
    """List a key's records, newest first.

    Examples:
      counterfoil conversations list doc:report-7 --json
    """
    with open_or_create(location, tenant) as store:
        records = store.conversations.list(key)
    if as_json:
        print_json([_described(record) for record in records])
    elif records:
        rows = ((record.id, record.size, record.updated, record.version) for record in records)
        print_table(("id", "size", "updated", "version"), rows)
    else:
        note(f"There are no records under {key}.")


def keys(tenant: str, location: str | None, as_json: bool) -> None:
    """List the keys that have records.

    Examples:
      counterfoil conversations keys --tenant acme
    """
    with open_or_create(location, tenant) as store:
        found = store.conversations.keys()
    if as_json:
        print_json(found)
    elif found:
        say("\n".join(found))
    else:
        note("There are no conversations. `counterfoil conversations write` stores one.")


def delete(key: str, id: str, tenant: str, location: str | None, as_json: bool) -> None:
    """Remove a record for good. That it does not exist is no error.

    Examples:
      counterfoil conversations delete doc:report-7 chat-1
    """
    with open_or_create(location, tenant) as store:
        existed = store.conversations.delete(key, id)
    if as_json:
        print_json({"deleted": existed})
    else:
        say("Deleted." if existed else "There was no such record.")


def purge(key: str, only: list[str] | None, tenant: str, location: str | None, as_json: bool) -> None:
    """Remove a key's records for good.

    Examples:
      counterfoil conversations purge doc:report-7 --only chat-1 chat-2
    """
    with open_or_create(location, tenant) as store:
        removed = store.conversations.purge(key, only)
    if as_json:
        print_json({"removed": removed})
    else:
        say(f"Removed {counted(removed, 'record')}.")


def change_settings(
    enabled: bool | None, cap: int | None, tenant: str, location: str | None, as_json: bool
) -> None:
    """Turn conversations on or off, cap the records under each key, or show these settings.

    Turning them off removes nothing. A cap takes effect at a key's next write.

    Examples:
      counterfoil conversations configure --cap 20
    """
    with open_or_create(location, tenant) as store:
        settings = store.conversations.configure(enabled=enabled, cap=cap)
    if as_json:
        print_json(asdict(settings))
        return
    kept = f"its newest {counted(settings.cap, 'record')}" if settings.cap else "all its records"
    say(f"Conversations are {'on' if settings.enabled else 'off'}. Each key keeps {kept}.")


def _described(record: counterfoil.Conversation) -> dict[str, Any]:
    return {name: getattr(record, name) for name in ("key", "id", "size", "updated", "version")}
