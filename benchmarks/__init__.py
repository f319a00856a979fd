"""Baton's speed and memory against their targets. See docs/reference/benchmarks.md."""
