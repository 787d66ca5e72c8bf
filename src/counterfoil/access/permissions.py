"""Who may do what. This table is the only place that says so, and whatever it does not list is denied."""

import getpass
import os
from dataclasses import dataclass
from typing import Literal

Role = Literal["owner", "agent"]

# A keeper is an owner who opened the store directly, and so could read its files anyway.
KEEPER, OWNER, AGENT = "keeper", "owner", "agent"

# fmt: off
PERMISSIONS: dict[str, set[str]] = {
    "tools":                   {KEEPER, OWNER, AGENT},
    "inspect":                 {KEEPER, OWNER},
    "resolve":                 {KEEPER, OWNER},
    "undo":                    {KEEPER, OWNER},
    "accept_drift":            {KEEPER, OWNER},
    "import":                  {KEEPER, OWNER},
    "export":                  {KEEPER, OWNER},
    "snapshot":                {KEEPER, OWNER},
    "restore":                 {KEEPER, OWNER},
    "fork":                    {KEEPER, OWNER},
    "check":                   {KEEPER, OWNER},
    "gc":                      {KEEPER, OWNER},
    "delete":                  {KEEPER, OWNER},
    "scrub":                   {KEEPER, OWNER},
    "artifacts.delete":        {KEEPER, OWNER},
    "conversations.write":     {KEEPER, OWNER},
    "conversations.read":      {KEEPER, OWNER},
    "conversations.list":      {KEEPER, OWNER},
    "conversations.keys":      {KEEPER, OWNER},
    "conversations.delete":    {KEEPER, OWNER},
    "conversations.purge":     {KEEPER, OWNER},
    "conversations.configure": {KEEPER, OWNER},
    "tokens.create":           {KEEPER, OWNER},
    "tokens.list":             {KEEPER, OWNER},
    "tokens.revoke":           {KEEPER, OWNER},
    "audit.read":              {KEEPER, OWNER},
    "copy":                    {KEEPER},
    "all_tenants":             {KEEPER},
}
# fmt: on


@dataclass(frozen=True, kw_only=True)
class Caller:
    """`name` is what the audit log calls them. `token` is the id of the token that they showed, if any."""

    name: str
    tenant: str
    role: Role
    token: str | None = None

    def may(self, action: str) -> bool:
        standing = KEEPER if self.role == OWNER and self.token is None else self.role
        return standing in PERMISSIONS.get(action, ())


def keeper(tenant: str) -> Caller:
    try:
        account = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        account = str(os.getuid())
    return Caller(name=f"local:{ascii(account)[1:-1]}", tenant=tenant, role="owner")
