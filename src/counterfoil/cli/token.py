"""Create, list and revoke the tokens that callers show over HTTP.

A token has a tenant and a role. An agent reaches its tenant's tools and nothing else. A viewer sees the
tenant's sessions in the inspector, and changes nothing. An owner does both, settles and approves calls, and
reaches chat records, tokens and the audit log. The store keeps only a hash, so a token is shown once.

Examples:
  counterfoil token create --role agent --label ci --lifetime 30d
  counterfoil token create --role viewer --label "Support desk"
  counterfoil token list
  counterfoil token revoke 7ztwgvf4bc
"""

from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

import counterfoil
from counterfoil.cli._output import local_time, note, print_json, print_table, say
from counterfoil.cli._parser import Parser
from counterfoil.cli._spans import span
from counterfoil.cli._stores import open_existing, open_or_create


def configure(parser: Parser) -> None:
    new = parser.subcommand("create", create)
    new.add_argument(
        "--role", choices=("agent", "viewer", "owner"), default="agent", help="whose it is (default: agent)"
    )
    new.add_argument("--label", metavar="TEXT", help="what the token is for")
    new.add_argument(
        "--lifetime", type=span, metavar="SPAN", help="such as 90m, 12h or 30d (default: no end)"
    )
    new.takes_tenant()
    listing = parser.subcommand("list", list_tokens)
    ending = parser.subcommand("revoke", revoke)
    ending.add_argument("id", metavar="ID", help="the token's id, or the whole token")
    for command in (listing, ending):
        command.takes_tenant(or_all=True)


def create(
    role: Literal["agent", "viewer", "owner"],
    label: str | None,
    lifetime: timedelta | None,
    tenant: str,
    location: str | None,
    as_json: bool,
) -> None:
    """Make a token, and print it this once.

    Examples:
      TOKEN=$(counterfoil token create --role owner --tenant acme)
    """
    with open_or_create(location, tenant) as store:
        token = store.tokens.create(role, label=label, lifetime=lifetime)
    if as_json:
        print_json({"token": token.secret, **_described(token)})
        return
    say(token.secret or "")
    until = f"until {local_time(token.expires)}" if token.expires else "until it is revoked"
    holder = "a viewer" if role == "viewer" else f"an {role}"
    note(f"Token {token.id} is for {holder} of the tenant {tenant}, {until}. It cannot be shown again.")


def list_tokens(tenant: str | None, location: str | None, as_json: bool) -> None:
    """List tokens, without their secrets.

    Examples:
      counterfoil token list --tenant acme
    """
    with open_or_create(location, tenant or "default") as store:
        tokens = [_described(token) for token in store.tokens.list(all_tenants=not tenant)]
    columns = ("id", "tenant", "role", "state", "created", "expires", "label")
    if as_json:
        print_json(tokens)
    elif tokens:
        print_table(columns, ([token[column] for column in columns] for token in tokens))
    else:
        note("There are no tokens. `counterfoil token create` makes one.")


def revoke(id: str, tenant: str | None, location: str | None, as_json: bool) -> None:
    """End a token. A running server refuses it from its next request on.

    Examples:
      counterfoil token revoke 7ztwgvf4bc
    """
    id = id.strip()
    if not tenant:
        with open_existing(location, "default") as store:
            tokens = store.tokens.list(all_tenants=True)
        tenant = next((token.tenant for token in tokens if token.id in id.split("_")), "default")
    with open_existing(location, tenant) as store:
        revoked = store.tokens.revoke(id)
    if as_json:
        print_json({"revoked": revoked})
    else:
        say("Revoked." if revoked else "That token was revoked before.")


def _described(token: counterfoil.Token) -> dict[str, Any]:
    has_expired = token.expires and token.expires <= datetime.now(UTC)
    state = "revoked" if token.revoked else "expired" if has_expired else "active"
    return {name: value for name, value in asdict(token).items() if name != "secret"} | {"state": state}
