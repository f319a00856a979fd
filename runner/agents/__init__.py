"""Prompt steps: the coding agents' own programs, behind one interface."""
