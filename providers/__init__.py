"""Forge integrations. Start at `provider` (the interface) and `registry` (the list)."""
