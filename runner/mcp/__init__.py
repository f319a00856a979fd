"""Runs a prompt's MCP servers, so that the agent can call their tools but holds none of their keys.

    agent -> bridge.py -> hub.py -> client.py -> stdio.py or http.py -> server

Baton is each server's only client. It opens one session before the agent starts, and every
connection of the agent shares it.
"""
