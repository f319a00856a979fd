"""Executes one leased step: the executor, and one handler for each kind of step."""
