"""Calls git: the client, its configuration, the remote, objects and typed errors."""
