"""The OpenCode agent."""
