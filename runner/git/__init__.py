"""Run git, isolated from settings that a step could change. Start with `client`, then `config`."""
