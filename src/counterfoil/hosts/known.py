"""The hosts, by name."""

from counterfoil.hosts import claude_code, codex, gemini, opencode

HOSTS = {host.name: host for host in (claude_code.HOST, codex.HOST, gemini.HOST, opencode.HOST)}
