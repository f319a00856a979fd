"""Isolates a step with bubblewrap or Landlock. Start reading at `confined` in backends.py."""
