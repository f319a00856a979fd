"""Dry runs: simulates a workflow, alone (simulator.py) or in the jobs of a CI file (pipeline/)."""
