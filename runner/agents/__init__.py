"""Run prompt steps with coding agents. Start at `prompt`, then `tool` (the interface)."""
