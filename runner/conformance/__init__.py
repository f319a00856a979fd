"""Checking an outside driver against scenario runs."""
