"""Who may do what. This table is the only place that says so, and whatever it does not list is denied."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from counterfoil.errors import CounterfoilError
from counterfoil.ledger.sessions import checked_name
from counterfoil.system.processes import account_name

Role = Literal["owner", "viewer", "agent"]

# A keeper is an owner who opened the store directly, and so could read its files anyway.
KEEPER, OWNER, VIEWER, AGENT = "keeper", "owner", "viewer", "agent"

# fmt: off
PERMISSIONS: dict[str, set[str]] = {
    "tools":                   {KEEPER, OWNER, AGENT},
    "inspect":                 {KEEPER, OWNER, VIEWER},
    "files.read":              {KEEPER, OWNER},  # what no agent saw: files as they are now
    "approve":                 {KEEPER, OWNER},
    "deny":                    {KEEPER, OWNER},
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
    "vouch":                   {KEEPER},
}
# fmt: on


@dataclass(frozen=True, kw_only=True)
class Caller:
    """`name` is what the audit log calls them. `token` and `label` are of the token that they showed."""

    name: str
    tenant: str
    role: Role
    token: str | None = None
    label: str | None = field(default=None, compare=False)

    def may(self, action: str) -> bool:
        return self._standing() in PERMISSIONS.get(action, ())

    def _standing(self) -> str:
        return KEEPER if self.role == OWNER and self.token is None else self.role


class _User(Caller):
    """Someone whom a service's own login has named. With no token either, they are still no keeper."""

    def _standing(self) -> str:
        return self.role


def checked_role(role: Role) -> Role:
    if role not in get_args(Role):
        raise CounterfoilError("bad_role", f"A role is owner, viewer or agent, not {str(role)[:40]!a}.")
    return role


def user(caller: Caller) -> Caller:
    """The prefix keeps a name that its user chose from passing for a token's or a keeper's in the log."""
    if not isinstance(caller, Caller):
        raise CounterfoilError(
            "invalid_input", f"A caller is a counterfoil.Caller, not a {type(caller).__name__}."
        )
    if caller.token or isinstance(caller, _User):
        return caller
    name = checked_name(caller.name, "caller")
    tenant, role = checked_name(caller.tenant, "tenant"), checked_role(caller.role)
    return _User(name=f"user:{name}", tenant=tenant, role=role, label=caller.label or name)


def keeper(tenant: str) -> Caller:
    return Caller(name=f"local:{ascii(account_name())[1:-1]}", tenant=tenant, role="owner")
