"""Dry runs: simulates a workflow, alone or through the jobs of a CI pipeline."""
