"""Baton's speed and memory, against their targets. The method is in docs/benchmarks.md."""
