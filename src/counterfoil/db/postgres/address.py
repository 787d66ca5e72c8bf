"""A PostgreSQL URL, taken apart. No message repeats it, since any part of a bad one may be a password."""

import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from counterfoil.errors import CounterfoilError

_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "fallback_application_name": "counterfoil",
}
_DEFAULT_SCHEMA = "counterfoil"
_SCHEMA = re.compile(r"(?!pg_)[a-z_][a-z0-9_]{0,62}")


@dataclass(frozen=True)
class Address:
    location: str
    schema: str
    settings: dict[str, str] = field(repr=False)


def parse(url: str) -> Address:
    rest = url.partition("://")[2]
    login = match[0] if (match := re.match(r"[^@/]*@", rest)) else ""
    place, _, query = rest.removeprefix(login).partition("?")
    options = [option for option in query.split("&") if option]
    schemas = [unquote(option.removeprefix("schema=")) for option in options if option.startswith("schema=")]
    query = "&".join(option for option in options if not option.startswith("schema="))
    try:
        if "@" in place or "password=" in login.partition("?")[2] or "\x00" in url:
            raise ValueError
        given = {k: str(v) for k, v in conninfo_to_dict(f"postgresql://{login}{place}?{query}").items()}
        if not re.fullmatch(r"[0-9,]*", given.get("port", "")):
            raise ValueError
    except (psycopg.Error, ValueError):
        given = None
    if given is None:
        raise CounterfoilError(
            "bad_location",
            "The store's URL cannot be read. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "with libpq's options or schema=NAME after a ?, and percent-encode any @ / % or space in a part.",
        )
    schemas += re.findall(r"search_path=([^,\s]+)", given.get("options", ""))
    schema = schemas[0] if schemas else _DEFAULT_SCHEMA
    if not _SCHEMA.fullmatch(schema):
        raise CounterfoilError(
            "bad_location", "A schema's name is up to 63 of a-z, 0-9 and _, and starts with no digit or pg_."
        )
    return Address(_shown(given, schema), schema, {**_DEFAULTS, **given, "client_encoding": "UTF8"})


def _shown(given: dict[str, str], schema: str) -> str:
    user = f"{quote(given['user'], safe='')}@" if "user" in given else ""
    hosts = given.get("host", given.get("hostaddr", "")).split(",")
    ports = given.get("port", "").split(",")
    servers = ",".join(
        (f"[{host}]" if ":" in host else quote(host, safe="")) + (f":{port}" if port else "")
        for host, port in zip(hosts, ports * len(hosts), strict=False)
    )
    options = [f"service={quote(given['service'])}"] if "service" in given else []
    options += [] if schema == _DEFAULT_SCHEMA else [f"schema={schema}"]
    query = f"?{'&'.join(options)}" if options else ""
    return f"postgresql://{user}{servers}/{quote(given.get('dbname', ''), safe='')}{query}"
