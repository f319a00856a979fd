"""Benchmarks of Baton's speed and memory. See docs/reference/benchmarks.md."""
