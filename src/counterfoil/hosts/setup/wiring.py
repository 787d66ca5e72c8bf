"""Where each host keeps its settings, what goes into them, and what only the owner can do there.

No entry says where Counterfoil or the store is, so the text is the same on every machine and in every
release. Codex would otherwise ask for its trust again, and a dotfiles repository would see a change.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

from counterfoil.hosts.base import SERVER
from counterfoil.hosts.known import HOSTS
from counterfoil.hosts.resident import client, tool_hooks
from counterfoil.hosts.setup import toml_text
from counterfoil.hosts.setup.json_text import JsonText
from counterfoil.hosts.setup.settings import MARK, File, JsonFile, TomlFile, our_hooks, read

# A shell splits nothing that `~` stands for, whatever spaces and quotes a home directory has.
_LAUNCHER = f"~{MARK}"
_TIMEOUT_SECONDS = 2 * int(client.HOOK_SECONDS)
_HOOKS, _TOOLS, _BOTH = "hooks", "MCP server", "hooks, MCP server"


class Wiring:
    """One host, for the user or for a project's directory."""

    name: str
    program: str
    reads_comments = reads_bom = False  # in JSON
    allow_step = ""  # lets the model use the server's tools

    def __init__(self, project: Path | None = None) -> None:
        self.host, self.project = HOSTS[self.name], project
        self._scope = "project" if project else "user"

    @property
    def directory(self) -> Path:
        """Of the user's own settings."""
        raise NotImplementedError

    def files(self) -> list[File]:
        """The server comes before the hooks that call it."""
        raise NotImplementedError

    def approvals(self) -> list[str]:
        """What the owner must do in the host, and `setup` never does."""
        return [*self.trust_steps(), *filter(None, [self.allow_step])]

    def trust_steps(self) -> list[str]:
        """Those without which no hook runs."""
        return []

    def after_removal(self) -> list[str]:
        """What the owner must do once the entries that are there now have been taken out."""
        return []

    def obstacles(self) -> Iterator[str]:
        """What in the host's settings keeps the hooks from running, each with its cure."""
        return iter(())

    def unread_files(self) -> Iterator[str]:
        """Files that `setup` can edit and that the host itself turns down, each with its cure."""
        for path in (file.path for file in self.files() if isinstance(file, JsonFile)):
            document = _json(path)
            if document.has_comments() and not self.reads_comments:
                yield f"{self.host.title} does not load {path} while it has comments. Take them out."
            if document.text.startswith("\ufeff") and not self.reads_bom:
                yield f"{self.host.title} does not load {path}. Save it without its byte-order mark."

    def is_installed(self) -> bool:
        """The directory counts, for a host that is an alias or an editor's extension."""
        return bool(shutil.which(self.program)) or self.directory.is_dir()

    def _server(self) -> dict[str, Any]:
        return {"command": "/bin/sh", "args": ["-c", f"exec {_LAUNCHER} mcp {self.name}"]}

    def _command(self, timeout: int = _TIMEOUT_SECONDS) -> dict[str, Any]:
        """Gemini CLI refuses a call whose hook is not found, so a launcher that is gone counts as a pass."""
        words = f"hook {self.name} project" if self.project else f"hook {self.name}"
        return {
            "type": "command",
            "command": f"test ! -x {_LAUNCHER} || exec {_LAUNCHER} {words}",
            "timeout": timeout,
        }

    def _hook(self, event: str) -> dict[str, Any]:
        """Those of each call go to the server, which spares a process. The rest may come before it is up."""
        if "Tool" not in event:
            return self._command()
        arguments = tool_hooks.template(self.host, event, self._scope)
        call = {"type": "mcp_tool", "server": SERVER, "tool": tool_hooks.TOOL, "input": arguments}
        return call | {"timeout": _TIMEOUT_SECONDS}


class ClaudeCode(Wiring):
    name, program = "claude-code", "claude"
    reads_bom = True
    allow_step = f"Allow `recall` when it asks, or add `mcp__{SERVER}` in `/permissions`."

    @property
    def directory(self) -> Path:
        return _named("CLAUDE_CONFIG_DIR") or Path.home() / ".claude"

    def files(self) -> list[File]:
        servers, settings = self._state, self.directory / "settings.json"
        if self.project:
            servers, settings = self.project / ".mcp.json", self.project / ".claude/settings.local.json"
        hooks = {event: self._hook(event) for event in self.host.hooks}
        return [
            JsonFile(servers, _TOOLS, server={"type": "stdio", **self._server()}),
            JsonFile(
                settings, _HOOKS, hooks=hooks, matchers={e: tool_hooks.matcher(self.host, e) for e in hooks}
            ),
        ]

    @property
    def _state(self) -> Path:
        return (_named("CLAUDE_CONFIG_DIR") or Path.home()) / ".claude.json"

    def trust_steps(self) -> list[str]:
        step = f"Start `claude` here, and say yes to the server `{SERVER}`, which the hooks need."
        return [step] if self.project else []

    def obstacles(self) -> Iterator[str]:
        here = self.project or Path.cwd()
        layers = [
            here / ".claude/settings.local.json",
            here / ".claude/settings.json",
            self.directory / "settings.json",
        ]
        if path := _deciding(layers, ("disableAllHooks",), True):
            yield f'"disableAllHooks" is set in {path}. Take it out.'
        state = _json(self._state)
        if SERVER in (state.get(("projects", str(here), "disabledMcpServers")) or ()):
            yield f"The server `{SERVER}`, which the hooks need, is disabled here. Enable it in `/mcp`."
        for path in layers if self.project else ():
            if SERVER in (_json(path).get(("disabledMcpjsonServers",)) or ()):
                yield f'The hooks need their server. Take it out of "disabledMcpjsonServers" in {path}.'
        rival = _json(here / ".mcp.json").get(("mcpServers", SERVER))
        if rival and MARK not in str(rival):
            yield f"A server in {here / '.mcp.json'} hides the one named `{SERVER}`. Give it another name."


class Codex(Wiring):
    name = program = "codex"
    _TRUST = "Start `codex`, and trust the new hooks when it asks. Until then it skips them."

    @property
    def directory(self) -> Path:
        return _named("CODEX_HOME") or Path.home() / ".codex"

    def files(self) -> list[File]:
        directory = self.project / ".codex" if self.project else self.directory
        hooks = {event: self._hook(event) for event in self.host.hooks}
        if "Interrupt" in hooks:
            hooks["Interrupt"]["timeout"] = 3  # it warns of more
        # Or else the model is told only that a server of that name has tools to be searched for.
        server = self._server() | {"env_vars": ["COUNTERFOIL_OFF"], "omit_tools_from": ["deferred"]}
        return [
            TomlFile(directory / "config.toml", _TOOLS, server=server),
            JsonFile(directory / "hooks.json", _HOOKS, hooks=hooks),
        ]

    def approvals(self) -> list[str]:
        return self.trust_steps() if self._untrusted() else []

    def trust_steps(self) -> list[str]:
        return ["Trust this directory when `codex` asks."] * bool(self.project) + [self._TRUST]

    def after_removal(self) -> list[str]:
        document = _json(self.files()[1].path)
        if any(document.get(("hooks", event, int(group) + 1)) for _, event, group, *_ in our_hooks(document)):
            return ["Hooks of yours have moved up a place. Start `codex` and trust them again."]
        return []

    def obstacles(self) -> Iterator[str]:
        settings = self._settings()
        if settings.get("features", {}).get("hooks") is False:
            yield f"`hooks = false` is under [features] in {self.directory / 'config.toml'}. Take it out."
        if settings.get("mcp_servers", {}).get(SERVER, {}).get("enabled") is False:
            yield f"The hooks need the server `{SERVER}`, which {self.directory / 'config.toml'} disables."
        if self._untrusted():
            yield f"Its hooks are not trusted yet. {' '.join(self.trust_steps())}"

    def _untrusted(self) -> bool:
        """Whether any lacks an entry. That an entry's hash still fits shows only when its hook fires."""
        path, states = self.files()[1].path, self._settings().get("hooks", {}).get("state", {})
        trusted = {
            (os.path.realpath(key.rsplit(":", 3)[0]), *key.rsplit(":", 3)[1:])
            for key, state in states.items()
            if state.get("trusted_hash") and state.get("enabled") is not False
        }
        ours = {
            (os.path.realpath(path), re.sub(r"\B([A-Z])", r"_\1", str(event)).lower(), str(group), str(at))
            for _, event, group, _, at in our_hooks(_json(path))
        }
        return not ours or not ours <= trusted

    def _settings(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            return toml_text.parse(read(self.directory / "config.toml") or "")
        return {}


class Gemini(Wiring):
    name = program = "gemini"
    reads_comments = True
    allow_step = (
        f'Allow `recall` when it asks. For `gemini -p`, add `"trust": true` to the server `{SERVER}`.'
    )

    @property
    def directory(self) -> Path:
        return (_named("GEMINI_CLI_HOME") or Path.home()) / ".gemini"

    def files(self) -> list[File]:
        path = (self.project / ".gemini" if self.project else self.directory) / "settings.json"
        hook = {"name": SERVER, **self._command(timeout=_TIMEOUT_SECONDS * 1000)}
        hooks = dict.fromkeys(self.host.hooks, hook)
        return [JsonFile(path, _BOTH, hooks=hooks, server=self._server())]

    def trust_steps(self) -> list[str]:
        return ["Trust a folder when `gemini` asks. In others it runs no hook."]

    def obstacles(self) -> Iterator[str]:
        layers = [(self.project or Path.cwd()) / ".gemini/settings.json", self.directory / "settings.json"]
        if path := _deciding(layers, ("hooksConfig", "enabled"), False):
            yield f'"hooksConfig.enabled" is false in {path}. Take it out.'
        if any(SERVER in (_json(path).get(("hooksConfig", "disabled")) or ()) for path in layers):
            yield f"Its hooks are disabled. In `gemini`, run `/hooks enable {SERVER}`."


class Opencode(Wiring):
    name = program = "opencode"

    @property
    def directory(self) -> Path:
        usual = (_named("XDG_CONFIG_HOME") or Path.home() / ".config") / "opencode"
        return _named("OPENCODE_CONFIG_DIR") or usual

    def files(self) -> list[File]:
        path = (self.project / ".opencode" if self.project else self.directory) / "plugins/counterfoil.js"
        plugin = files(__package__).joinpath("opencode_plugin.js").read_text().replace("@SCOPE@", self._scope)
        return [File(path, _BOTH, content=plugin)]


WIRINGS: dict[str, type[Wiring]] = {wiring.name: wiring for wiring in (ClaudeCode, Codex, Gemini, Opencode)}


def _named(variable: str) -> Path | None:
    return Path(os.environ[variable]).expanduser().absolute() if os.environ.get(variable) else None


def _json(path: Path) -> JsonText:
    """Empty if it cannot be read, as it then is to its host."""
    with suppress(OSError, ValueError):
        return JsonText(read(path) or "")
    return JsonText("")


def _deciding(layers: list[Path], keys: tuple[str, ...], value: bool) -> Path | None:
    """The first file that has a setting, if it has this value."""
    for path in layers:
        if (found := _json(path).get(keys)) is not None:
            return path if found is value else None
    return None
