"""Runs the base's hooks for any tool: with the base's code, and without the model's key."""
