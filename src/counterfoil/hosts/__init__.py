"""What is known of the programs that run agents, such as Claude Code and Codex."""
